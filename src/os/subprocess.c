#include "os/subprocess.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>
#ifdef __linux__
#include <sys/prctl.h>
#endif

extern char **environ; // NOLINT(readability-redundant-declaration): not every C library declares it

constexpr int SIGNAL_EXIT_STATUS_BASE = 128;
constexpr int POLL_MILLISECONDS = 5;
constexpr int GRACE_MILLISECONDS = 1000; /* between SIGTERM and SIGKILL */
constexpr int MAX_KILL_MILLISECONDS = 5000;
constexpr int MAX_OPEN_DIRECTORIES = 16;

static bool wait_until_readable(int socket, int milliseconds) {
  return poll(&(struct pollfd){.fd = socket, .events = POLLIN}, 1, milliseconds) > 0;
}

/* ---- In the supervisor ---- */

static int remove_entry(const char *path, const struct stat *, int, struct FTW *) {
  (void)remove(path);
  return 0;
}

static void remove_directory(const char *path) {
  (void)nftw(path, remove_entry, MAX_OPEN_DIRECTORIES, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}

static void supervise_directory(int socket, const void *path) {
  while (!wait_until_readable(socket, -1))
    continue;
  remove_directory(path);
}

/* Returns an error number. */
static int spawn_command(char *const argv[], pid_t *command) {
  posix_spawnattr_t attributes;
  sigset_t no_signals;
  sigemptyset(&no_signals);
  int empty_input = open("/dev/null", O_RDONLY);
  if (empty_input < 0 || dup2(empty_input, STDIN_FILENO) < 0 || dup2(STDERR_FILENO, STDOUT_FILENO) < 0)
    return errno;
  (void)posix_spawnattr_init(&attributes);
  (void)posix_spawnattr_setsigmask(&attributes, &no_signals);
  (void)posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK);
  return posix_spawnp(command, argv[0], nullptr, &attributes, argv, environ);
}

/* Reaps the children that have exited. Returns whether any remain. */
static bool reap_children() {
  pid_t child;
  while ((child = waitpid(-1, nullptr, WNOHANG)) > 0)
    continue;
  return child == 0;
}

/* On Linux, the children include orphaned descendants, also those that left the command's process group. */
static void kill_children() {
  char list[4096] = "";
  int file = open("/proc/thread-self/children", O_RDONLY);
  if (file < 0)
    return;
  /* Each identifier ends in a space, so a truncated one is skipped. */
  char *next = read(file, list, sizeof list - 1) > 0 ? list : nullptr;
  for (long child; next && (child = strtol(next, &next, 10)) > 0 && *next == ' ';)
    (void)kill((pid_t)child, SIGKILL);
  (void)close(file);
}

static void kill_descendants(pid_t group) {
  (void)kill(-group, SIGTERM);
  for (int time = 0; time < MAX_KILL_MILLISECONDS; time += POLL_MILLISECONDS) {
    bool has_children = reap_children(), has_group = kill(-group, 0) == 0;
    if (!has_children && !has_group)
      return;
    if (has_group && time >= GRACE_MILLISECONDS)
      (void)kill(-group, SIGKILL);
    if (!has_group || time >= GRACE_MILLISECONDS)
      kill_children();
    (void)poll(nullptr, 0, POLL_MILLISECONDS);
  }
}

/* Sends the exit status, or the negated error number if the command cannot start. */
static void supervise_command(int socket, const void *argv) {
  pid_t command = 0;
  int result = -spawn_command((char *const *)argv, &command), status = 0;
  if (result == 0) {
    while (waitpid(command, &status, WNOHANG) == 0 && !wait_until_readable(socket, POLL_MILLISECONDS))
      continue;
    result = WIFEXITED(status) ? WEXITSTATUS(status) : SIGNAL_EXIT_STATUS_BASE + WTERMSIG(status);
    kill_descendants(command);
  }
  (void)send(socket, &result, sizeof result, MSG_NOSIGNAL);
}

/* With its own session and name, the supervisor survives a SIGKILL that is sent to its parent's process group
 * or name. All other signals stay blocked. */
static void detach_supervisor() {
  (void)setsid();
  (void)signal(SIGCHLD, SIG_DFL);
#ifdef __linux__
  (void)prctl(PR_SET_NAME, "supervisor");
  (void)prctl(PR_SET_CHILD_SUBREAPER, 1);
#endif
}

/* ---- In the parent ---- */

/* A supervisor inherits the sockets of earlier ones, which therefore outlive it. */
static shears_status start_supervisor(context *ctx, void (*supervise)(int socket, const void *data),
                                      const void *data, supervisor *owner) {
  int sockets[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets) != 0)
    return FAIL(ctx, SHEARS_ERROR_FILE, "cannot create a socket: %s", strerror(errno));
  sigset_t all_signals, previous_mask;
  sigfillset(&all_signals);
  (void)pthread_sigmask(SIG_SETMASK, &all_signals, &previous_mask);
  pid_t child = fork();
  if (child == 0) {
    (void)close(sockets[0]);
    detach_supervisor();
    supervise(sockets[1], data);
    _exit(EXIT_SUCCESS);
  }
  int error = errno;
  (void)pthread_sigmask(SIG_SETMASK, &previous_mask, nullptr);
  (void)close(sockets[1]);
  if (child < 0) {
    (void)close(sockets[0]);
    return FAIL(ctx, SHEARS_ERROR_FILE, "cannot create a process: %s", strerror(error));
  }
  *owner = (supervisor){child, sockets[0]};
  return SHEARS_OK;
}

void supervisor_close(supervisor *owner) {
  if (owner->process_id == 0)
    return;
  (void)shutdown(owner->socket, SHUT_WR); /* takes effect even if another process has inherited the socket */
  (void)close(owner->socket);
  while (waitpid(owner->process_id, nullptr, 0) < 0 && errno == EINTR)
    continue;
  *owner = (supervisor){};
}

shears_status supervisor_create_directory(context *ctx, char path[PATH_BUFFER_SIZE], supervisor *owner) {
  const char *parent = getenv("TMPDIR");
  parent = parent && parent[0] ? parent : "/tmp";
  (void)snprintf(path, PATH_BUFFER_SIZE, "%s/shears-XXXXXX", parent);
  if (!mkdtemp(path))
    return FAIL(ctx, SHEARS_ERROR_FILE, "cannot create a temporary directory in %s: %s", parent,
                strerror(errno));
  shears_status status = start_supervisor(ctx, supervise_directory, path, owner);
  if (status != SHEARS_OK)
    remove_directory(path);
  return status;
}

shears_status supervisor_start_command(context *ctx, char *const argv[], supervisor *owner) {
  return start_supervisor(ctx, supervise_command, (const void *)argv, owner);
}

shears_status supervisor_wait(context *ctx, const supervisor *owner, int milliseconds, int *exit_status) {
  *exit_status = -1;
  if (!wait_until_readable(owner->socket, milliseconds))
    return SHEARS_OK;
  if (recv(owner->socket, exit_status, sizeof *exit_status, MSG_WAITALL) != sizeof *exit_status)
    return FAIL(ctx, SHEARS_ERROR_FILE, "its supervisor process was killed");
  return *exit_status >= 0 ? SHEARS_OK : FAIL(ctx, SHEARS_ERROR_FILE, "%s", strerror(-*exit_status));
}
