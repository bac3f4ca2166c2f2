#include "os/terminal.h"

#include <sys/ioctl.h>
#include <unistd.h>

bool terminal_is_stdin() {
  return isatty(STDIN_FILENO);
}

bool terminal_is_stderr() {
  return isatty(STDERR_FILENO);
}

int terminal_get_column_count() {
  struct winsize size = {};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 ? size.ws_col : 0;
}
