/* The terminal, if a standard stream is connected to one. */
#pragma once

bool terminal_is_stdin();
bool terminal_is_stderr();

/* The width of standard error's terminal, or 0 if it reports none. */
int terminal_get_column_count();
