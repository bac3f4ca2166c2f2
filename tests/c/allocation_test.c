/* Engines release all their memory, and sessions allocate none. The argument is the number of cycles. */
#include "engine_fixture.h"

typedef struct allocation_stats {
  size_t byte_count, call_count, first_failure;
  size_t max_size; /* 0 for any size */
} allocation_stats;

/* Returns misaligned blocks on purpose. */
static void *allocate(void *user, size_t size) {
  allocation_stats *stats = user;
  char *block = ++stats->call_count < stats->first_failure && (!stats->max_size || size <= stats->max_size)
                    ? malloc(size + 1)
                    : nullptr;
  stats->byte_count += block ? size : 0;
  return block ? block + 1 : nullptr; // NOLINT(clang-analyzer-unix.Malloc)
}

static void release(void *user, void *block, size_t size) {
  ((allocation_stats *)user)->byte_count -= size;
  free((char *)block - 1);
}

static size_t cycle_count = 40;

/* Returns the allocation count. The scripts must complete only if no allocation failed. */
static size_t run_cycle(size_t first_failure) {
  allocation_stats stats = {.first_failure = first_failure};
  shears_engine_options options = shears_engine_default_options();
  options.allocator = (shears_allocator){allocate, release, &stats};
  shears_engine *engine = nullptr;
  shears_job *job = nullptr;
  float numbers[] = {1, 2};
  (void)shears_engine_open(&options, &engine, nullptr);
  (void)shears_engine_grant(engine, "tests", SHEARS_READ, nullptr);
  (void)shears_engine_set(engine, "x", shears_tensor_value(numbers, SHEARS_FLOAT32, 1, (int64_t[]){2}),
                          nullptr);
  shears_status run_status = shears_engine_run_string(
      engine, "w = require('shears').ones(2):requires_grad_(); (w * x):sum():backward()", nullptr);
  shears_status failure_status =
      shears_engine_run_string(engine, "return (w * x):matmul(x:expand(3, 2))", nullptr);
  (void)shears_job_start(engine, &(shears_request){.source = "while true do y = w * x end"}, &job, nullptr);
  shears_status slice_status = shears_job_resume(job, 50, nullptr);
  shears_engine_close(engine);
  shears_job_close(job);
  CHECK(stats.call_count >= first_failure ||
        (run_status == SHEARS_OK && failure_status == SHEARS_ERROR_SCRIPT && slice_status == SHEARS_RUNNING));
  CHECK_EQUAL(stats.byte_count, 0);
  return stats.call_count;
}

static void test_engine_lifecycle_leaks_nothing() {
  for (size_t i = 0; i < cycle_count; i++)
    run_cycle(SIZE_MAX);
}

static void test_engine_survives_allocation_failure_at_any_point() {
  size_t call_count = run_cycle(SIZE_MAX);
  for (size_t first = 1; first < call_count; first += 1 + first / 5)
    run_cycle(first);
}

/* Lua alone would continue, with a full collection for each new string. */
static void test_full_string_table_raises_memory_error() {
  allocation_stats stats = {.first_failure = SIZE_MAX};
  shears_engine_options options = shears_engine_default_options();
  options.allocator = (shears_allocator){allocate, release, &stats};
  shears_engine *engine = nullptr;
  shears_error error;
  SUCCEEDS(shears_engine_open(&options, &engine, &error));
  stats.max_size = 100000;
  FAILS(shears_engine_run_string(engine, "local list for i = 1, 1e5 do list = {'s' .. i, list} end", &error),
        SHEARS_ERROR_MEMORY, "not enough memory");
  CHECK(!strstr(error.message, "limit"));
  SUCCEEDS(shears_engine_run_string(engine, "return 'another ' .. 1", &error));
  shears_engine_close(engine);
}

/* The linker redirects the library's calls here: see tests/CMakeLists.txt. */
static size_t malloc_count;
// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
#define WRAP_ALLOCATOR(name, parameters, arguments)                                                          \
  void *__real_##name parameters;                                                                            \
  void *__wrap_##name parameters;                                                                            \
  void *__wrap_##name parameters {                                                                           \
    malloc_count++;                                                                                          \
    return __real_##name arguments;                                                                          \
  }
WRAP_ALLOCATOR(malloc, (size_t size), (size))
WRAP_ALLOCATOR(calloc, (size_t count, size_t size), (count, size))
WRAP_ALLOCATOR(realloc, (void *block, size_t size), (block, size))
WRAP_ALLOCATOR(aligned_alloc, (size_t alignment, size_t size), (alignment, size))
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

static void test_session_allocates_nothing() {
  shears_error error;
  shears_engine *engine = open_engine(0, 0);
  SUCCEEDS(shears_engine_run_string(
      engine,
      "local sh = require 'shears' local nn = sh.nn\n"
      "local conv, cell, head = nn.Conv2d(1, 4, 3), nn.GRUCell(36, 32), nn.Linear(32, 4)\n"
      "sh.prune.l1_unstructured(cell, 'weight_ih', 0.9)\n"
      "return sh.compile(function(x, h)\n"
      "  h = cell(nn.MaxPool2d(2)(conv(x):relu()):flatten(2), h) return head(h):softmax(2), h end,\n"
      "  {example = {sh.zeros(1, 1, 8, 8), sh.zeros(1, 32)}, max_batch = 8, state = {input2 = 'output2'}})",
      &error));
  shears_plan *plan = nullptr;
  size_t count_before_open = malloc_count;
  SUCCEEDS(shears_plan_from_value(shears_engine_result(engine, 0), nullptr, &plan, &error));
  CHECK(malloc_count > count_before_open);
  shears_engine_close(engine);

  static char memory[1 << 20];
  static float input[8 * 64], output[8 * 4];
  shears_session *session = nullptr;
  size_t count_before_run = malloc_count;
  SUCCEEDS(shears_session_init(plan, memory, sizeof memory, &session));
  for (size_t batch = 1; batch <= 8; batch++)
    SUCCEEDS(shears_session_run(session, (const void *[]){input}, (void *[]){output}, batch));
  shears_session_reset(session);
  CHECK_EQUAL(malloc_count, count_before_run);
  CHECK_NEAR(output[0] + output[1] + output[2] + output[3], 1, 1e-5);
  shears_plan_close(plan);
}

int main(int argc, char *argv[]) {
  if (argc > 1)
    cycle_count = strtoul(argv[1], nullptr, 10);
  RUN(test_engine_lifecycle_leaks_nothing);
  RUN(test_engine_survives_allocation_failure_at_any_point);
  RUN(test_full_string_table_raises_memory_error);
  RUN(test_session_allocates_nothing);
  return 0;
}
