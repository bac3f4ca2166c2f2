/* Queries about paths in the file system. */
#pragma once

#include <limits.h>

/* Holds any resolved path, with a trailing slash. */
constexpr int PATH_BUFFER_SIZE = PATH_MAX + 1;

typedef enum path_type { PATH_MISSING, PATH_FILE, PATH_DIRECTORY, PATH_SPECIAL } path_type;

/* Follows symbolic links. Devices, pipes and sockets are PATH_SPECIAL. */
path_type path_get_type(const char *path);

/* Whether `path` is a regular file that this process may execute. */
bool path_is_executable(const char *path);

/* Whether both paths name the same existing file. */
bool path_is_same_file(const char *first, const char *second);

/* Canonicalizes `path`. False if it does not exist. */
[[nodiscard]] bool path_resolve(const char *path, char resolved[PATH_BUFFER_SIZE]);

/* Canonicalizes the longest existing prefix of `path`. The result ends in a slash if that prefix is a
 * directory or is shorter than `path`. Fails at a dangling link, since writing through one creates a file at
 * its target. */
[[nodiscard]] bool path_resolve_prefix(const char *path, char resolved[PATH_BUFFER_SIZE]);
