#include "os/file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

constexpr int PIPE_CHUNK_SIZE = 1 << 16;
constexpr int TEMPORARY_NAME_SIZE = 48;
constexpr int MAX_LINK_COUNT = 40;
constexpr int MAX_NAME_ATTEMPTS = 1000;

static shears_status fail_with_errno(context *ctx, const char *action) {
  if (errno == ENOMEM)
    return FAIL(ctx, SHEARS_ERROR_MEMORY, "cannot %s: out of memory", action);
  char reason[128] = "unknown error";
  (void)strerror_r(errno, reason, sizeof reason);
  return FAIL(ctx, SHEARS_ERROR_FILE, "cannot %s: %s", action, reason);
}

static shears_status read_to_end(context *ctx, file_reader *file) {
  while (!feof(file->stream)) {
    unsigned char *buffer = memory_reserve(ctx, file->memory, file->size + PIPE_CHUNK_SIZE, 1);
    if (!buffer)
      return SHEARS_ERROR_MEMORY;
    file->memory = buffer;
    file->size += fread(file->memory + file->size, 1, PIPE_CHUNK_SIZE, file->stream);
    if (ferror(file->stream))
      return fail_with_errno(ctx, "read");
  }
  (void)fclose(file->stream);
  file->stream = nullptr;
  return SHEARS_OK;
}

static shears_status find_size(context *ctx, file_reader *file) {
  struct stat file_stat;
  if (fstat(fileno(file->stream), &file_stat) != 0)
    return fail_with_errno(ctx, "read");
  if (S_ISDIR(file_stat.st_mode))
    return FAIL(ctx, SHEARS_ERROR_FILE, "expected a file, got a directory");
  if (S_ISCHR(file_stat.st_mode) || S_ISBLK(file_stat.st_mode))
    return FAIL(ctx, SHEARS_ERROR_FILE, "expected a file, got a device");
  if (!S_ISREG(file_stat.st_mode))
    return read_to_end(ctx, file);
  file->size = (uint64_t)file_stat.st_size;
  return SHEARS_OK;
}

shears_status file_open(context *ctx, const char *path, file_reader *file) {
  *file = (file_reader){.stream = fopen(path, "rb")};
  if (!file->stream)
    return fail_with_errno(ctx, "open");
  shears_status status = find_size(ctx, file);
  if (status != SHEARS_OK)
    file_close(ctx, file);
  return status;
}

void file_close(context *ctx, file_reader *file) {
  if (file->stream)
    (void)fclose(file->stream);
  memory_release(ctx, file->memory);
  *file = (file_reader){};
}

shears_status file_allocate(context *ctx, uint64_t size, file_reader *file) {
  *file = (file_reader){.memory = memory_allocate(ctx, size < SIZE_MAX ? (size_t)size : SIZE_MAX, 1)};
  if (!file->memory)
    return SHEARS_ERROR_MEMORY;
  file->size = size;
  return SHEARS_OK;
}

shears_status file_check_range(context *ctx, const file_reader *file, uint64_t offset, uint64_t size,
                               const char *description) {
  uint64_t remaining = offset < file->size ? file->size - offset : 0;
  if (offset > file->size || size > remaining)
    return FAIL(ctx, SHEARS_ERROR_FORMAT,
                "the file is truncated: %s needs %" PRIu64 " bytes, and %" PRIu64 " remain", description,
                size, remaining);
  return SHEARS_OK;
}

static shears_status read_chunk(context *ctx, file_reader *file, uint64_t offset, void *buffer, size_t size) {
  if (!file->stream) {
    memcpy(buffer, file->memory + offset, size);
    return SHEARS_OK;
  }
  /* Avoids a system call per seek: a zip's central directory is read in small pieces. */
  if (ftello(file->stream) != (off_t)offset && fseeko(file->stream, (off_t)offset, SEEK_SET) != 0)
    return fail_with_errno(ctx, "read");
  if (fread(buffer, 1, size, file->stream) == size)
    return SHEARS_OK;
  if (ferror(file->stream))
    return fail_with_errno(ctx, "read");
  return FAIL(ctx, SHEARS_ERROR_FILE, "the file was truncated while it was being read");
}

shears_status file_read(context *ctx, file_reader *file, uint64_t offset, void *buffer, size_t size) {
  constexpr int CHUNK_SIZE = 1 << 20;
  TRY(file_check_range(ctx, file, offset, size, "the next field"));
  for (size_t position = 0; position < size; position += CHUNK_SIZE) {
    TRY(context_poll(ctx));
    TRY(read_chunk(ctx, file, offset + position, (char *)buffer + position,
                   size - position < CHUNK_SIZE ? size - position : CHUNK_SIZE));
  }
  return SHEARS_OK;
}

shears_status file_read_block(context *ctx, file_reader *file, uint64_t offset, uint64_t size,
                              const char *description, char **block) {
  TRY(file_check_range(ctx, file, offset, size, description));
  if (size >= SIZE_MAX)
    return FAIL(ctx, SHEARS_ERROR_MEMORY, "out of memory: %s is too large to address", description);
  char *bytes = memory_allocate(ctx, (size_t)size + 1, 1);
  if (!bytes)
    return SHEARS_ERROR_MEMORY;
  shears_status status = file_read(ctx, file, offset, bytes, (size_t)size);
  if (status != SHEARS_OK) {
    memory_release(ctx, bytes);
    return status;
  }
  bytes[size] = '\0';
  *block = bytes;
  return SHEARS_OK;
}

static size_t get_directory_length(const char *path) {
  const char *slash = strrchr(path, '/');
  return slash ? (size_t)(slash + 1 - path) : 0;
}

/* Follows the symbolic links at the end of `path`. The last one's target need not exist. */
static shears_status follow_links(context *ctx, const char *path, char target[PATH_MAX]) {
  char link[PATH_MAX];
  size_t start = 0, length = strlen(path);
  for (int count = 0; count <= MAX_LINK_COUNT && start + length < PATH_MAX; count++) {
    memcpy(target + start, path, length);
    target[start + length] = '\0';
    ssize_t link_length = readlink(target, link, sizeof link);
    if (link_length <= 0)
      return errno == EINVAL || errno == ENOENT ? SHEARS_OK : fail_with_errno(ctx, "write");
    path = link;
    length = (size_t)link_length;
    start = link[0] == '/' ? 0 : get_directory_length(target);
  }
  errno = start + length < PATH_MAX ? ELOOP : ENAMETOOLONG;
  return fail_with_errno(ctx, "write");
}

static shears_status store_paths(context *ctx, const char *path, file_writer *file) {
  char target[PATH_MAX] = "";
  TRY(follow_links(ctx, path, target));
  size_t size = strlen(target) + 1;
  file->path = memory_allocate(ctx, 2 * size + TEMPORARY_NAME_SIZE, 1);
  if (!file->path)
    return SHEARS_ERROR_MEMORY;
  memcpy(file->path, target, size);
  file->temporary_path = memcpy(file->path + size, target, size);
  return SHEARS_OK;
}

/* On Linux, a file without a directory entry vanishes with the process, even after SIGKILL. */
static bool open_anonymous([[maybe_unused]] file_writer *file) {
#ifdef __O_TMPFILE
  constexpr mode_t READ_WRITE_MODE = 0666;
  memcpy(file->temporary_path + get_directory_length(file->path), ".", sizeof ".");
  int descriptor = open(file->temporary_path, __O_TMPFILE | O_RDWR, READ_WRITE_MODE);
  if (descriptor < 0)
    return false;
  (void)snprintf(file->temporary_path, TEMPORARY_NAME_SIZE, "/proc/self/fd/%d", descriptor);
  file->stream = access(file->temporary_path, F_OK) == 0 ? fdopen(descriptor, "wb+") : nullptr;
  if (!file->stream)
    (void)close(descriptor);
#endif
  file->is_anonymous = file->stream != nullptr;
  return file->is_anonymous;
}

/* Creates the temporary file, or gives the anonymous one a name. Exclusive creation avoids collisions with
 * concurrent writers and with stale temporary files. The name omits the destination's, which may already have
 * the maximum length. */
static shears_status create_temporary_name(context *ctx, file_writer *file) {
  char descriptor_path[TEMPORARY_NAME_SIZE];
  (void)snprintf(descriptor_path, sizeof descriptor_path, "%s",
                 file->is_anonymous ? file->temporary_path : "");
  char *name = stpncpy(file->temporary_path, file->path, get_directory_length(file->path));
  for (int attempt = 0; attempt < MAX_NAME_ATTEMPTS; attempt++) {
    (void)snprintf(name, TEMPORARY_NAME_SIZE, "shears-%ld-%d.tmp", (long)getpid(), attempt);
    if (!file->is_anonymous)
      file->stream = fopen(file->temporary_path, "wb+x");
    else if (linkat(AT_FDCWD, descriptor_path, AT_FDCWD, file->temporary_path, AT_SYMLINK_FOLLOW) == 0)
      file->is_anonymous = false;
    if (file->stream && !file->is_anonymous)
      return SHEARS_OK;
    if (errno != EEXIST)
      break;
  }
  if (errno == ENOENT)
    return FAIL(ctx, SHEARS_ERROR_FILE, "cannot write: its directory does not exist");
  return fail_with_errno(ctx, "write");
}

/* Gives the temporary file the old file's owner, group and permissions, or else makes it private and returns
 * false. The calls fail harmlessly on file systems without owners or permissions. */
static bool copy_ownership(int descriptor, const struct stat *old_stat) {
  struct stat new_stat;
  bool is_copied = fchown(descriptor, old_stat->st_uid, old_stat->st_gid) == 0 ||
                   (fstat(descriptor, &new_stat) == 0 && new_stat.st_uid == old_stat->st_uid &&
                    new_stat.st_gid == old_stat->st_gid);
  (void)fchmod(descriptor, is_copied ? old_stat->st_mode & (S_IRWXU | S_IRWXG | S_IRWXO) : S_IRUSR | S_IWUSR);
  return is_copied;
}

shears_status file_create(context *ctx, const char *path, file_writer *file) {
  *file = (file_writer){};
  struct stat old_stat;
  bool is_replacing = stat(path, &old_stat) == 0;
  if (is_replacing && !S_ISREG(old_stat.st_mode))
    return FAIL(ctx, SHEARS_ERROR_FILE, "cannot write: it is %s",
                S_ISDIR(old_stat.st_mode) ? "a directory" : "not a regular file");
  /* This also rejects a link that the kernel refuses to follow. */
  if (is_replacing ? access(path, W_OK) != 0 : errno != ENOENT)
    return fail_with_errno(ctx, "write");

  TRY(store_paths(ctx, path, file));
  shears_status status = open_anonymous(file) ? SHEARS_OK : create_temporary_name(ctx, file);
  if (status != SHEARS_OK) {
    memory_release(ctx, file->path);
    *file = (file_writer){};
    return status;
  }
  file->is_in_place = is_replacing && !copy_ownership(fileno(file->stream), &old_stat);
  return SHEARS_OK;
}

shears_status file_seek(context *ctx, file_writer *file, uint64_t offset) {
  return fseeko(file->stream, (off_t)offset, SEEK_SET) == 0 ? SHEARS_OK : fail_with_errno(ctx, "write");
}

shears_status file_write(context *ctx, file_writer *file, const void *bytes, size_t size) {
  if (size != 0 && fwrite(bytes, 1, size, file->stream) != size)
    return fail_with_errno(ctx, "write");
  return SHEARS_OK;
}

shears_status file_open_written(context *ctx, file_writer *file, file_reader *reader) {
  if (fflush(file->stream) != 0)
    return fail_with_errno(ctx, "write");
  return file_open(ctx, file->temporary_path, reader);
}

/* Makes a rename durable, if the file system supports that. Strips the file name from `path`. */
static void sync_directory(char *path) {
  path[get_directory_length(path)] = '\0';
  int directory = open(path[0] ? path : ".", O_RDONLY);
  if (directory >= 0) {
    (void)fsync(directory);
    (void)close(directory);
  }
}

static bool copy_content(int source, int target, off_t size) {
  char buffer[PIPE_CHUNK_SIZE];
  ssize_t count = 0;
  for (off_t offset = 0; offset < size; offset += count) {
    count = pread(source, buffer, sizeof buffer, offset);
    count = count > 0 ? pwrite(target, buffer, (size_t)count, offset) : -1;
    if (count <= 0)
      return false;
  }
  return ftruncate(target, size) == 0 && fsync(target) == 0;
}

/* Copies the temporary file into the destination, whose space is allocated before its first byte changes. */
static shears_status overwrite_in_place(context *ctx, file_writer *file) {
  int source = fileno(file->stream), target = open(file->path, O_WRONLY | O_NOFOLLOW);
  if (target < 0)
    return fail_with_errno(ctx, "write");
  off_t size = lseek(source, 0, SEEK_END), old_size = lseek(target, 0, SEEK_END);
  int error_number = size > old_size ? posix_fallocate(target, old_size, size - old_size) : 0;
  if (error_number != 0 && ftruncate(target, old_size) == 0)
    errno = error_number;
  bool is_copied = error_number == 0 && copy_content(source, target, size);
  shears_status status = is_copied ? SHEARS_OK : fail_with_errno(ctx, "write");
  (void)close(target);
  return status;
}

shears_status file_finish(context *ctx, file_writer *file, shears_status status) {
  if (status == SHEARS_OK && (fflush(file->stream) != 0 || fsync(fileno(file->stream)) != 0))
    status = fail_with_errno(ctx, "write");
  if (status == SHEARS_OK && file->is_anonymous)
    status = create_temporary_name(ctx, file);
  if (status == SHEARS_OK && file->is_in_place)
    status = overwrite_in_place(ctx, file);
  if (fclose(file->stream) != 0 && status == SHEARS_OK)
    status = fail_with_errno(ctx, "write");
  if (status == SHEARS_OK && !file->is_in_place && rename(file->temporary_path, file->path) != 0)
    status = fail_with_errno(ctx, "replace the file");

  if (status == SHEARS_OK && !file->is_in_place)
    sync_directory(file->path);
  else if (!file->is_anonymous)
    (void)remove(file->temporary_path);
  memory_release(ctx, file->path);
  *file = (file_writer){};
  return status;
}
