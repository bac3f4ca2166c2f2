/* Child processes and temporary directories that do not outlive this process. Each belongs to a supervisor:
 * a forked process that releases it when their socket is closed, which the kernel also does after SIGKILL. */
#pragma once

#include "base/context.h"
#include "os/path.h"

/* A zeroed supervisor is closed. */
typedef struct supervisor {
  int process_id;
  int socket;
} supervisor;

/* Kills the command and its descendants, or removes the directory, and returns when that is done. */
void supervisor_close(supervisor *owner);

/* Creates a private directory under $TMPDIR or /tmp. If this process is killed, the directory is removed
 * after the commands that were started later have ended. */
[[nodiscard]] shears_status supervisor_create_directory(context *ctx, char path[PATH_BUFFER_SIZE],
                                                        supervisor *owner);

/* Starts argv[0], found through PATH, without a shell, in a new process group with no controlling terminal.
 * Its standard input is empty, and its standard output is redirected to standard error, to keep this
 * process's output clean. When it exits, its remaining descendants are killed. */
[[nodiscard]] shears_status supervisor_start_command(context *ctx, char *const argv[], supervisor *owner);

/* Waits for the command for at most `milliseconds`, or until a signal arrives. `exit_status` is -1 if it is
 * still running, and 128 plus the signal's number if a signal ended it. Fails if it could not start. */
[[nodiscard]] shears_status supervisor_wait(context *ctx, const supervisor *owner, int milliseconds,
                                            int *exit_status);
