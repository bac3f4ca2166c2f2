/* Fails allocations in turn: those of Lua, of the core, and of the libraries under it. Each run must end in a
 * memory error or in the result of a run without failures, with no partial update and no leak.
 *
 *   out_of_memory_test [--each | --all] [STAGE...]
 *
 * By default it fails an evenly spaced sample of each stage's allocations, and the last ones. --each fails
 * all, alternating between the two failure modes, and --all uses both modes; those take many minutes. */
#include <dirent.h>
#include <errno.h>
#include <unistd.h>

#include "engine_fixture.h"

/* ---- The C library's allocator, for the whole process ---- */

/* Lua and the binding collect garbage and retry, so a single failure would have no effect. */
typedef enum failure_mode {
  FAIL_PERMANENTLY, /* every later allocation fails too, even for the rollback or the message */
  FAIL_TWICE,       /* only the allocation and its retry fail, which exposes swallowed errors */
} failure_mode;

static struct {
  bool is_armed;
  failure_mode mode;
  size_t call_count, first_failure, failure_count, failed_size;
} fault;

static bool should_fail(size_t size) {
  if (!fault.is_armed || ++fault.call_count < fault.first_failure)
    return false;
  if (fault.call_count == fault.first_failure)
    fault.failed_size = size;
  if (fault.mode == FAIL_TWICE && (fault.failure_count == 2 || size != fault.failed_size))
    return false;
  fault.failure_count++;
  errno = ENOMEM;
  return true;
}

/* These interpose AddressSanitizer's or glibc's functions, and run before the former is initialized. */
// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming, readability-inconsistent-*)
#define INTERPOSED(name, parameters, arguments, bytes)                                                       \
  void *__libc_##name parameters;                                                                            \
  __attribute__((weak)) void *__interceptor_##name parameters;                                               \
  __attribute__((visibility("default"), no_sanitize_address)) void *name parameters {                        \
    if (fault.is_armed && should_fail(bytes))                                                                \
      return nullptr;                                                                                        \
    return __interceptor_##name ? __interceptor_##name arguments : __libc_##name arguments;                  \
  }
INTERPOSED(malloc, (size_t size), (size), size)
INTERPOSED(calloc, (size_t count, size_t size), (count, size), (count) * (size))
INTERPOSED(realloc, (void *block, size_t size), (block, size), size)
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming, readability-inconsistent-*)

static size_t allocated_bytes;

static void *allocate([[maybe_unused]] void *user, size_t size) {
  void *block = malloc(size);
  allocated_bytes += block ? size : 0;
  return block;
}

static void release([[maybe_unused]] void *user, void *block, size_t size) {
  allocated_bytes -= size;
  free(block);
}

/* ---- The sweep ---- */

constexpr int SAMPLE_COUNT = 8;
constexpr int TAIL_COUNT = 4;

static bool is_exhaustive, uses_both_modes;
static char **selected_stages;
static size_t faulted_run_count, defect_count;

typedef struct stage {
  const char *name;
  void (*prepare)(const char *name); /* may be nullptr */
  shears_status (*run)(shears_error *error);
  const char *(*verify)(shears_status status); /* returns the defect, or nullptr */
} stage;

/* Returns the number of allocations requested. */
static size_t run_stage(const stage *s, size_t first_failure, failure_mode mode) {
  if (s->prepare)
    s->prepare(s->name);
  shears_error error = {};
  fault.mode = mode;
  fault.call_count = fault.failure_count = 0;
  fault.first_failure = first_failure;
  fault.is_armed = true;
  shears_status status = s->run(&error);
  fault.is_armed = false;

  const char *defect = s->verify(status);
  bool is_memory_error = status == SHEARS_ERROR_MEMORY && strstr(error.message, "memory");
  if (status != SHEARS_OK && !(fault.failure_count != 0 && is_memory_error))
    defect = "the error is not a memory error";
  if (defect) {
    defect_count++;
    printf("%s, allocation %zu, failed %s: %s (%s)\n", s->name, first_failure,
           mode == FAIL_TWICE ? "twice" : "permanently", defect, error.message);
    (void)fflush(stdout);
  }
  faulted_run_count += fault.failure_count != 0;
  return fault.call_count;
}

static bool is_selected(const char *name) {
  for (char **argument = selected_stages; *argument; argument++)
    if (strcmp(*argument, name) == 0)
      return true;
  return !*selected_stages;
}

static void sweep_stage(stage s) {
  if (!is_selected(s.name))
    return;
  run_stage(&s, SIZE_MAX, FAIL_PERMANENTLY); /* loads the modules that it needs */
  size_t allocation_count = run_stage(&s, SIZE_MAX, FAIL_PERMANENTLY),
         stride = is_exhaustive ? 1 : 1 + allocation_count / SAMPLE_COUNT;
  for (size_t offset = 0, i = 0; offset < allocation_count; offset += offset < TAIL_COUNT ? 1 : stride, i++) {
    if (uses_both_modes || i % 2 == 0)
      run_stage(&s, allocation_count - offset, FAIL_PERMANENTLY);
    if (uses_both_modes || i % 2 == 1)
      run_stage(&s, allocation_count - offset, FAIL_TWICE);
  }
  printf("%s: %zu allocations\n", s.name, allocation_count);
  (void)fflush(stdout);
}

/* ---- The stages of a recipe, which are in out_of_memory.lua ---- */

static shears_engine *engine;

static shears_engine_options get_counting_options() {
  shears_engine_options options = shears_engine_default_options();
  options.allocator = (shears_allocator){allocate, release, nullptr};
  options.time_limit = 0;
  return options;
}

static const shears_value *call_global(const char *function, shears_value argument) {
  shears_error error;
  SUCCEEDS(shears_engine_call(engine, function, &argument, 1, &error));
  return shears_engine_result(engine, 0);
}

static char directory[] = "/tmp/shears-out-of-memory-XXXXXX";

/* Removes the files whose names contain `suffix`, and returns their count. */
static size_t remove_files(const char *suffix) {
  size_t count = 0;
  DIR *stream = opendir(directory);
  int descriptor = stream ? dirfd(stream) : -1;
  if (descriptor < 0)
    abort();
  for (const struct dirent *entry = readdir(stream); entry; entry = readdir(stream))
    count += strstr(entry->d_name, suffix) && unlinkat(descriptor, entry->d_name, 0) == 0;
  (void)closedir(stream);
  return count;
}

static void prepare_script(const char *name) {
  call_global("prepare_stage", shears_string_value(name));
}

static shears_status run_script(shears_error *error) {
  return shears_engine_call(engine, "run_action", nullptr, 0, error);
}

static const char *verify_script([[maybe_unused]] shears_status status) {
  if (remove_files(".tmp") != 0)
    return "a temporary file is left";
  const shears_value *defect = call_global("verify_state", shears_boolean_value(fault.failure_count != 0));
  return defect ? defect->bytes : nullptr;
}

/* ---- The stages of a host ---- */

static char *plan_path;

static shears_status open_and_close_plan(shears_error *error) {
  shears_plan_options options = shears_plan_default_options();
  options.allocator = get_counting_options().allocator;
  shears_plan *plan = nullptr;
  shears_status status = shears_plan_open(plan_path, &options, &plan, error);
  CHECK((plan != nullptr) == (status == SHEARS_OK));
  shears_plan_close(plan);
  return status;
}

static shears_status open_and_close_engine(shears_error *error) {
  shears_engine_options options = get_counting_options();
  shears_engine *new_engine = nullptr;
  shears_status status = shears_engine_open(&options, &new_engine, error);
  CHECK((new_engine != nullptr) == (status == SHEARS_OK));
  shears_engine_close(new_engine);
  return status;
}

static const char *verify_no_leak([[maybe_unused]] shears_status status) {
  return allocated_bytes != 0 ? "memory is not released" : nullptr;
}

static void open_new_engine([[maybe_unused]] const char *name) {
  shears_engine_options options = get_counting_options();
  shears_error error;
  SUCCEEDS(shears_engine_open(&options, &engine, &error));
}

static shears_status load_library(shears_error *error) {
  return shears_engine_run_string(engine, "require 'shears'", error);
}

static const char *verify_library(shears_status status) {
  static shears_error error;
  shears_status retry_status = shears_engine_run_string(
      engine, "local sh = require 'shears' assert(sh.nn.Linear(2, 3)(sh.ones(2)):numel() == 3)", &error);
  shears_engine_close(engine);
  return retry_status != SHEARS_OK ? error.message : verify_no_leak(status);
}

static shears_status double_value([[maybe_unused]] void *user, const shears_value arguments[],
                                  [[maybe_unused]] size_t count, shears_value *result,
                                  [[maybe_unused]] shears_error *error) {
  *result = shears_number_value(2 * *(const float *)arguments[0].tensor.data);
  return SHEARS_OK;
}

static shears_status use_host_api(shears_error *error) {
  static float buffer[] = {21};
  shears_value value = shears_tensor_value(buffer, SHEARS_FLOAT32, 1, (int64_t[]){1});
  TRY(shears_engine_register(engine, "twice", double_value, nullptr, error));
  TRY(shears_engine_set(engine, "borrowed", value, error));
  shears_job *job = nullptr;
  TRY(shears_job_start(engine, &(shears_request){.source = "answer = twice(borrowed) print(answer)"}, &job,
                       error));
  shears_status status = shears_job_wait(job, error);
  shears_job_close(job);
  TRY(status);
  TRY(shears_engine_reclaim(engine, buffer, error));
  TRY(shears_engine_call(engine, "twice", &value, 1, error));
  CHECK_NEAR(shears_engine_result(engine, 0)->number, 42, 0);
  TRY(shears_engine_get(engine, "answer", &value, error));
  CHECK_NEAR(value.number, 42, 0);
  return SHEARS_OK;
}

static const char *verify_host_api([[maybe_unused]] shears_status status) {
  static shears_error error;
  return use_host_api(&error) != SHEARS_OK ? error.message : nullptr;
}

static void sweep_recipe() {
  shears_engine_options options = get_counting_options();
  options.sandbox = 0;
  shears_error error;
  SUCCEEDS(shears_engine_open(&options, &engine, &error));
  shears_value argument = shears_string_value(directory);
  shears_request request = {.file = "tests/c/out_of_memory.lua", .arguments = &argument, .argument_count = 1};
  SUCCEEDS(shears_engine_run(engine, &request, &error));
  plan_path = strdup(shears_engine_result(engine, 0)->bytes);
  for (int64_t index = 1;; index++) {
    const shears_value *result = call_global("get_stage_name", shears_integer_value(index));
    if (result->kind == SHEARS_NIL)
      break;
    char name[64];
    (void)snprintf(name, sizeof name, "%s", result->bytes);
    sweep_stage((stage){name, prepare_script, run_script, verify_script});
  }
  sweep_stage((stage){"interface", nullptr, use_host_api, verify_host_api});
  shears_engine_close(engine);
  CHECK_EQUAL(allocated_bytes, 0);
}

int main(int argc, char *argv[]) {
  uses_both_modes = argc > 1 && strcmp(argv[1], "--all") == 0;
  is_exhaustive = uses_both_modes || (argc > 1 && strcmp(argv[1], "--each") == 0);
  selected_stages = argv + 1 + is_exhaustive;
  CHECK(mkdtemp(directory) != nullptr);
  sweep_recipe();
  sweep_stage((stage){"open_plan", nullptr, open_and_close_plan, verify_no_leak});
  sweep_stage((stage){"open_engine", nullptr, open_and_close_engine, verify_no_leak});
  sweep_stage((stage){"require", open_new_engine, load_library, verify_library});
  free(plan_path);
  remove_files("");
  CHECK(rmdir(directory) == 0);
  printf("%zu runs had a failed allocation\n", faulted_run_count);
  CHECK(faulted_run_count != 0);
  CHECK_EQUAL(defect_count, 0);
  return 0;
}
