#include <dirent.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "check.h"
#include "os/file.h"

static context state;
static context *const ctx = &state;

static shears_status save_file(const char *path, const void *bytes, size_t size) {
  file_writer file;
  TRY(file_create(ctx, path, &file));
  return file_finish(ctx, &file, file_write(ctx, &file, bytes, size));
}

static void check_content(const char *path, const char *expected) {
  file_reader file;
  char *content = nullptr;
  CHECK_OK(ctx, file_open(ctx, path, &file));
  CHECK_OK(ctx, file_read_block(ctx, &file, 0, file.size, "all", &content));
  CHECK(content && strcmp(content, expected) == 0);
  memory_release(ctx, content);
  file_close(ctx, &file);
}

static int count_files() {
  DIR *directory = opendir(".");
  int count = 0;
  for (struct dirent *entry; directory && (entry = readdir(directory));)
    count += entry->d_name[0] != '.';
  CHECK(directory && closedir(directory) == 0);
  return count;
}

static void test_writer_keeps_old_file_until_finish() {
  CHECK_OK(ctx, save_file("a", "old", 3));
  file_writer file;
  CHECK_OK(ctx, file_create(ctx, "a", &file));
  CHECK_OK(ctx, file_write(ctx, &file, "new", 3));
  check_content("a", "old");
  CHECK_OK(ctx, file_finish(ctx, &file, SHEARS_OK));
  check_content("a", "new");
  CHECK_EQUAL(count_files(), 1);
}

static void test_two_writers_of_one_path_do_not_collide() {
  file_writer first, second;
  CHECK_OK(ctx, file_create(ctx, "a", &first));
  CHECK_OK(ctx, file_create(ctx, "a", &second));
  CHECK_OK(ctx, file_finish(ctx, &first, file_write(ctx, &first, "first", 5)));
  CHECK_OK(ctx, file_write(ctx, &second, "second", 6));
  CHECK_EQUAL(file_finish(ctx, &second, SHEARS_ERROR_ARGUMENT), SHEARS_ERROR_ARGUMENT);
  check_content("a", "first");
  CHECK_EQUAL(count_files(), 1);
}

static void test_writer_keeps_old_file_when_disk_is_full() {
  static const char zeros[100000];
  CHECK_OK(ctx, save_file("a", "old", 3));
  struct rlimit old_limit;
  CHECK(getrlimit(RLIMIT_FSIZE, &old_limit) == 0 && signal(SIGXFSZ, SIG_IGN) != SIG_ERR);
  /* The small write fails only when it is flushed. */
  const size_t sizes[] = {20, sizeof zeros};
  for (size_t i = 0; i < COUNT_OF(sizes); i++) {
    CHECK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){10, old_limit.rlim_max}) == 0);
    shears_status status = save_file("a", zeros, sizes[i]);
    CHECK(setrlimit(RLIMIT_FSIZE, &old_limit) == 0);
    CHECK_FAILS(ctx, status, SHEARS_ERROR_FILE, "cannot write");
    check_content("a", "old");
    CHECK_EQUAL(count_files(), 1);
  }
}

static void test_writer_preserves_links_and_permissions() {
  CHECK_OK(ctx, save_file("a", "old", 3));
  CHECK(chmod("a", 0600) == 0 && symlink("a", "link") == 0);
  CHECK_OK(ctx, save_file("link", "new", 3));
  check_content("a", "new");
  struct stat file_stat;
  CHECK(stat("a", &file_stat) == 0 && (file_stat.st_mode & 0777) == 0600);
  CHECK(remove("link") == 0);
}

static void test_writer_follows_dangling_links() {
  CHECK(mkdir("sub", 0700) == 0 && symlink("sub/inner", "outer") == 0 && symlink("target", "sub/inner") == 0);
  CHECK_OK(ctx, save_file("outer", "new", 3));
  check_content("sub/target", "new");
  CHECK(remove("sub/target") == 0 && symlink("inner", "sub/target") == 0);
  CHECK_FAILS(ctx, save_file("outer", "new", 3), SHEARS_ERROR_FILE, "symbolic links");
  CHECK(remove("sub/target") == 0 && remove("sub/inner") == 0 && remove("outer") == 0 && remove("sub") == 0);
}

static void test_writer_accepts_longest_name() {
  char name[256] = "";
  memset(name, 'n', sizeof name - 1);
  CHECK_OK(ctx, save_file(name, "new", 3));
  check_content(name, "new");
  CHECK(remove(name) == 0);
}

/* Only root can create another user's file. */
static void test_writer_preserves_owner() {
  constexpr int OWNER = 12345;
  constexpr int WRITER = 12346;
  CHECK_OK(ctx, save_file("a", "old", 3));
  if (chown("a", OWNER, OWNER) != 0)
    return;
  CHECK(chmod("a", 0666) == 0 && chmod(".", 0777) == 0);
  const uid_t users[] = {0, WRITER, WRITER};
  const char *const contents[] = {"root", "a longer text", "short"};
  for (size_t i = 0; i < COUNT_OF(users); i++) {
    CHECK(seteuid(users[i]) == 0);
    CHECK_OK(ctx, save_file("a", contents[i], strlen(contents[i])));
    CHECK(seteuid(0) == 0);
    check_content("a", contents[i]);
    struct stat file_stat;
    CHECK(stat("a", &file_stat) == 0 && file_stat.st_uid == OWNER && file_stat.st_gid == OWNER);
    CHECK_EQUAL(count_files(), 1);
  }
}

static void test_invalid_paths_report_cause() {
  file_reader file;
  CHECK_FAILS(ctx, file_open(ctx, "missing", &file), SHEARS_ERROR_FILE, "No such file");
  CHECK_FAILS(ctx, file_open(ctx, ".", &file), SHEARS_ERROR_FILE, "got a directory");
  CHECK_FAILS(ctx, save_file(".", "", 0), SHEARS_ERROR_FILE, "it is a directory");
  CHECK_FAILS(ctx, save_file("missing/a", "", 0), SHEARS_ERROR_FILE, "its directory does not exist");
}

static void test_ranges_are_checked_before_allocating() {
  CHECK_OK(ctx, save_file("a", "12345", 5));
  file_reader file;
  char *block;
  CHECK_OK(ctx, file_open(ctx, "a", &file));
  CHECK_FAILS(ctx, file_read_block(ctx, &file, 2, 4, "the rest", &block), SHEARS_ERROR_FORMAT,
              "the rest needs 4 bytes, and 3 remain");
  CHECK_FAILS(ctx, file_read_block(ctx, &file, 2, UINT64_MAX, "x", &block), SHEARS_ERROR_FORMAT, "truncated");
  CHECK_FAILS(ctx, file_check_range(ctx, &file, UINT64_MAX, 2, "x"), SHEARS_ERROR_FORMAT, "truncated");
  file_close(ctx, &file);
}

int main() {
  char directory[] = "/tmp/shears-file-test-XXXXXX";
  CHECK(mkdtemp(directory) && chdir(directory) == 0);
  context_init(ctx, nullptr);
  RUN(test_writer_keeps_old_file_until_finish);
  RUN(test_two_writers_of_one_path_do_not_collide);
  RUN(test_writer_keeps_old_file_when_disk_is_full);
  RUN(test_writer_preserves_links_and_permissions);
  RUN(test_writer_follows_dangling_links);
  RUN(test_writer_accepts_longest_name);
  RUN(test_writer_preserves_owner);
  RUN(test_invalid_paths_report_cause);
  RUN(test_ranges_are_checked_before_allocating);
  CHECK_EQUAL(ctx->memory_used, 0);
  CHECK(remove("a") == 0 && chdir("/") == 0 && remove(directory) == 0);
  return 0;
}
