/* The command's Lua state. Unlike an engine's, it prints, has the whole standard library, and has no hook. */
#pragma once

#include <stddef.h>

/* Passes the command line to lua/shears/cli/, and returns the exit status. `memory_limit` is in bytes, for
 * Lua and tensors together; 0 for none. */
int interpreter_run(int argc, char *argv[], size_t memory_limit);

/* Returns the signal that interrupted the script (SIGINT, SIGTERM or SIGHUP), or 0. Each unwinds it. */
int interpreter_get_signal();

/* Resets that state after Ctrl-C, so that the next one counts as the first. Returns false after SIGTERM or
 * SIGHUP, which must end the process. */
bool interpreter_clear_interrupt();
