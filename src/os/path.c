#include "os/path.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

path_type path_get_type(const char *path) {
  struct stat file_stat;
  if (stat(path, &file_stat) != 0)
    return PATH_MISSING;
  if (S_ISREG(file_stat.st_mode))
    return PATH_FILE;
  return S_ISDIR(file_stat.st_mode) ? PATH_DIRECTORY : PATH_SPECIAL;
}

bool path_is_executable(const char *path) {
  return path_get_type(path) == PATH_FILE && access(path, X_OK) == 0;
}

bool path_is_same_file(const char *first, const char *second) {
  struct stat a, b;
  return stat(first, &a) == 0 && stat(second, &b) == 0 && a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

bool path_resolve(const char *path, char resolved[PATH_BUFFER_SIZE]) {
  return realpath(path, resolved) != nullptr;
}

bool path_resolve_prefix(const char *path, char resolved[PATH_BUFFER_SIZE]) {
  char prefix[PATH_MAX];
  size_t length = strlen(path);
  if (length >= sizeof prefix)
    return false;
  memcpy(prefix, path, length + 1);
  struct stat file_stat;
  while (prefix[0] && lstat(prefix, &file_stat) != 0) {
    char *slash = strrchr(prefix, '/');
    *(slash ? slash : prefix) = '\0';
  }
  const char *base = path[0] == '/' ? "/" : ".";
  if (!path_resolve(prefix[0] ? prefix : base, resolved))
    return false;
  bool is_root = strcmp(resolved, "/") == 0;
  if (!is_root && (strlen(prefix) < length || path_get_type(resolved) == PATH_DIRECTORY))
    memcpy(resolved + strlen(resolved), "/", sizeof "/");
  return true;
}
