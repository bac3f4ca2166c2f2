/* The public runtime API, on a small plan whose expected results are derived by arithmetic. */
#include <shears/runtime.h>
#include <unistd.h>

#include "base/checksum.h"
#include "check.h"
#include "kernel/elementwise.h"
#include "plan/plan_writer.h"

constexpr int SESSION_CAPACITY = 1 << 16;

static context ctx;
static uint8_t *file;
static size_t file_size;

static operand create_operand(operand_space space, uint32_t offset, uint32_t length) {
  return (operand){.space = space, .offset = 4 * offset, .rank = 1, .sizes = {length}, .strides = {1}};
}

/* total += relu(W x + b), where W x = (x0 + 2 x8, -x1) and b = (0.5, 1); gathered = (10, 20, 30)[index].
 * x has its batch dimension second, so its rows are interleaved in the host's buffer. */
static void write_plan() {
  constexpr int X = 0;
  constexpr int INDEX = 9;
  constexpr int TOTAL = 10;
  constexpr int SUM = 12;
  constexpr int GATHERED = 14;
  constexpr int FRAME = 15;
  static const float weights[2][9] = {{1, 0, 0, 0, 0, 0, 0, 0, 2}, {0, -1}};
  plan_writer writer = {.ctx = &ctx};
  plan_writer_add_port(&writer, PORT_INPUT, "x", SHEARS_FLOAT32, SHAPE(9, 1), 1, X);
  plan_writer_add_port(&writer, PORT_INPUT, "index", SHEARS_INT64, SHAPE(1), 0, INDEX);
  plan_writer_add_port(&writer, PORT_STATE, "total", SHEARS_FLOAT32, SHAPE(1, 2), 0, TOTAL);
  plan_writer_add_port(&writer, PORT_OUTPUT, "sum", SHEARS_FLOAT32, SHAPE(1, 2), 0, SUM);
  plan_writer_add_port(&writer, PORT_OUTPUT, "gathered", SHEARS_INT32, SHAPE(1), 0, GATHERED);
  CHECK_EQUAL(plan_writer_add_constants(&writer, (const float[]){0.5F, 1, 10, 20, 30}, 5), 0);
  CHECK_EQUAL(plan_writer_add_matrix(&writer, "fc.weight", &weights[0][0], nullptr, 2, 9), 0);
  operand sum = create_operand(SPACE_FRAME, SUM, 2);
  operand total = create_operand(SPACE_FRAME, TOTAL, 2);
  operand table = {SPACE_CONSTANTS, .offset = 8, .rank = 2, .sizes = {3, 1}, .strides = {1, 0}};
  const instruction instructions[] = {
      {OPCODE_LINEAR,
       3,
       2,
       2,
       {sum, create_operand(SPACE_FRAME, X, 9), create_operand(SPACE_CONSTANTS, 0, 2)},
       .integers = {UNARY_RELU, 0}},
      {OPCODE_BINARY, 3, 1, 0, {sum, sum, total}, .integers = {BINARY_ADD}},
      {OPCODE_GATHER, 3,
       .operands = {create_operand(SPACE_FRAME, GATHERED, 1), create_operand(SPACE_FRAME, INDEX, 1), table}},
      {OPCODE_COPY, 2, .operands = {total, sum}},
  };
  for (size_t i = 0; i < COUNT_OF(instructions); i++)
    plan_writer_add_instruction(&writer, &instructions[i]);
  CHECK_OK(&ctx, plan_writer_finish(&writer, 2, FRAME, &file, &file_size));
  plan_writer_release(&writer);
}

static shears_plan *open_plan(const shears_plan_options *options) {
  shears_plan *plan;
  shears_error error;
  shears_status status = shears_plan_from_memory(file, file_size, options, &plan, &error);
  CHECK_THAT(status == SHEARS_OK, "%s", error.message);
  return plan;
}

typedef struct buffers {
  float x[9][2];
  int64_t index[2];
  float sum[2][2];
  int32_t gathered[2];
} buffers;

static const buffers example = {.x = {[0] = {1, 2}, [1] = {3, -3}, [8] = {10, 20}}, .index = {2, 0}};

static shears_status run_session(shears_session *session, buffers *io, size_t batch) {
  return shears_session_run(session, (const void *[]){io->x, io->index}, (void *[]){io->sum, io->gathered},
                            batch);
}

/* `run_count` is the number of runs since the state was reset, including this one. */
static void check_run(shears_session *session, float run_count) {
  buffers io = example;
  CHECK_EQUAL(run_session(session, &io, 2), SHEARS_OK);
  CHECK(io.sum[0][0] == 21.5F * run_count && io.sum[0][1] == 0);
  CHECK(io.sum[1][0] == 42.5F * run_count && io.sum[1][1] == 4 * run_count);
  CHECK(io.gathered[0] == 30 && io.gathered[1] == 10);
}

static void test_plan_describes_ports() {
  shears_plan *plan = open_plan(nullptr);
  CHECK_EQUAL(shears_plan_input_count(plan), 2);
  CHECK_EQUAL(shears_plan_output_count(plan), 2);
  CHECK_EQUAL(shears_plan_max_batch(plan), 2);
  const shears_port *x = shears_plan_input(plan, 0);
  CHECK(strcmp(x->name, "x") == 0 && x->rank == 2 && x->shape[0] == 9 && x->batch_axis == 1 && x->size == 36);
  CHECK_EQUAL(shears_plan_output(plan, 1)->dtype, SHEARS_INT32);
  CHECK(!shears_plan_input(plan, 2) && !shears_plan_output(plan, 2));
  shears_plan_close(plan);
  shears_plan_close(nullptr);
}

static void test_session_runs_at_any_alignment() {
  for (size_t shift = 0; shift < 64; shift++) {
    shears_plan_options options = shears_plan_default_options();
    options.portable = (int)(shift % 2);
    shears_plan *plan = open_plan(&options);
    size_t size = shears_session_size(plan);
    char *memory = malloc(shift + size);
    shears_session *session;
    CHECK_EQUAL(shears_session_init(plan, memory + shift, size - 1, &session), SHEARS_ERROR_ARGUMENT);
    CHECK_EQUAL(shears_session_init(plan, memory + shift, size, &session), SHEARS_OK);
    check_run(session, 1);
    check_run(session, 2);
    shears_session_reset(session);
    check_run(session, 1);
    free(memory);
    shears_plan_close(plan);
  }
}

static void test_session_failed_run_leaves_state_unchanged() {
  shears_plan *plan = open_plan(nullptr);
  char memory[SESSION_CAPACITY];
  shears_session *session;
  CHECK_EQUAL(shears_session_init(plan, memory, sizeof memory, &session), SHEARS_OK);
  buffers io = example;
  io.x[0][0] = NAN;
  io.x[8][1] = INFINITY;
  CHECK_EQUAL(run_session(session, &io, 2), SHEARS_OK);
  shears_session_reset(session);
  check_run(session, 1);

  io = example;
  CHECK_EQUAL(run_session(session, &io, 0), SHEARS_ERROR_ARGUMENT);
  CHECK_EQUAL(run_session(session, &io, 3), SHEARS_ERROR_ARGUMENT);
  CHECK_EQUAL(shears_session_run(session, nullptr, nullptr, 1), SHEARS_ERROR_ARGUMENT);
  static const int64_t bad_indices[] = {3, -1, INT64_MAX};
  for (size_t i = 0; i < COUNT_OF(bad_indices); i++) {
    io.index[1] = bad_indices[i];
    CHECK_EQUAL(run_session(session, &io, 2), SHEARS_ERROR_ARGUMENT);
  }
  CHECK(io.sum[0][0] == 0 && io.gathered[0] == 0);
  check_run(session, 2);
  shears_plan_close(plan);
}

static void test_session_state_get_set_and_transfer_round_trip() {
  shears_plan *plan = open_plan(nullptr);
  char memory[2][SESSION_CAPACITY];
  shears_session *first, *second;
  CHECK_EQUAL(shears_session_init(plan, memory[0], SESSION_CAPACITY, &first), SHEARS_OK);
  CHECK_EQUAL(shears_session_init(plan, memory[1], SESSION_CAPACITY, &second), SHEARS_OK);
  CHECK(shears_plan_state_count(plan) == 1 && shears_plan_state(plan, 0)->size == 8 &&
        !shears_plan_state(plan, 1));
  check_run(first, 1);
  float saved[2][2];
  for (size_t row = 0; row < 2; row++)
    CHECK_EQUAL(shears_session_get_state(first, 0, row, saved[row]), SHEARS_OK);
  CHECK(saved[0][0] == 21.5F && saved[1][1] == 4);
  check_run(first, 2);
  CHECK_EQUAL(shears_session_transfer(second, first), 1);
  check_run(second, 3);
  for (size_t row = 0; row < 2; row++)
    CHECK_EQUAL(shears_session_set_state(first, 0, row, saved[row]), SHEARS_OK);
  CHECK_EQUAL(shears_session_set_state(first, 0, 0, (float[]){1, __builtin_nanf("")}), SHEARS_ERROR_ARGUMENT);
  CHECK_EQUAL(shears_session_set_state(first, 1, 0, saved), SHEARS_ERROR_ARGUMENT);
  CHECK_EQUAL(shears_session_get_state(first, 0, 2, saved), SHEARS_ERROR_ARGUMENT);
  CHECK_EQUAL(shears_session_get_state(first, 0, 0, nullptr), SHEARS_ERROR_ARGUMENT);
  check_run(first, 2);
  shears_plan_close(plan);
}

static shears_plan *finish_and_open(plan_writer *writer, uint32_t max_batch, uint32_t frame_size,
                                    size_t threads) {
  uint8_t *bytes = nullptr;
  size_t size = 0;
  CHECK_OK(&ctx, plan_writer_finish(writer, max_batch, frame_size, &bytes, &size));
  plan_writer_release(writer);
  shears_plan_options options = shears_plan_default_options();
  options.threads = threads;
  shears_plan *plan;
  CHECK_EQUAL(shears_plan_from_memory(bytes, size, &options, &plan, nullptr), SHEARS_OK);
  memory_release(&ctx, bytes);
  return plan;
}

static void test_session_transfer_copies_only_matching_state() {
  plan_writer writer = {.ctx = &ctx};
  plan_writer_add_port(&writer, PORT_STATE, "other", SHEARS_FLOAT32, SHAPE(1, 2), 0, 0);
  plan_writer_add_port(&writer, PORT_STATE, "total", SHEARS_FLOAT32, SHAPE(1, 1, 2), 0, 2);
  plan_writer_add_port(&writer, PORT_STATE, "total", SHEARS_FLOAT32, SHAPE(1, 2), 0, 4);
  shears_plan *plan = open_plan(nullptr), *next = finish_and_open(&writer, 3, 6, 1);
  char memory[2][SESSION_CAPACITY];
  shears_session *source, *target;
  CHECK_EQUAL(shears_session_init(plan, memory[0], SESSION_CAPACITY, &source), SHEARS_OK);
  CHECK_EQUAL(shears_session_init(next, memory[1], SESSION_CAPACITY, &target), SHEARS_OK);
  check_run(source, 1);
  float values[2] = {7, 7};
  CHECK_EQUAL(shears_session_set_state(target, 2, 2, values), SHEARS_OK);
  CHECK_EQUAL(shears_session_transfer(target, source), 1);
  static const float expected[3][3] = {[2] = {21.5F, 42.5F, 0}};
  for (size_t state = 0; state < 3; state++) {
    for (size_t row = 0; row < 3; row++) {
      CHECK_EQUAL(shears_session_get_state(target, state, row, values), SHEARS_OK);
      CHECK(values[0] == expected[state][row]);
    }
  }
  shears_plan_close(plan);
  shears_plan_close(next);
}

static void run_tasks_in_reverse(void *user, shears_task task, void *data, size_t count) {
  *(size_t *)user += count;
  while (count > 0)
    task(data, --count);
}

/* Row r of the weights is all r + 1, and half of the inputs are 1. */
static void test_session_large_layer_uses_host_task_runner() {
  constexpr int SIZE = 2048;
  constexpr int THREADS = 3;
  static float weights[SIZE][SIZE], input[SIZE], output[SIZE];
  for (int row = 0; row < SIZE; row++) {
    input[row] = (float)(row % 2);
    for (int column = 0; column < SIZE; column++)
      weights[row][column] = (float)(row + 1);
  }
  plan_writer writer = {.ctx = &ctx};
  plan_writer_add_port(&writer, PORT_INPUT, "x", SHEARS_FLOAT32, SHAPE(SIZE), -1, 0);
  plan_writer_add_port(&writer, PORT_OUTPUT, "y", SHEARS_FLOAT32, SHAPE(SIZE), -1, SIZE);
  plan_writer_add_matrix(&writer, "weight", &weights[0][0], nullptr, SIZE, SIZE);
  instruction instr = {
      OPCODE_LINEAR, 2, 2, 2,
      .operands = {create_operand(SPACE_FRAME, SIZE, SIZE), create_operand(SPACE_FRAME, 0, SIZE)}};
  plan_writer_add_instruction(&writer, &instr);
  shears_plan *plan = finish_and_open(&writer, 1, 2 * SIZE, THREADS);
  void *memory = malloc(shears_session_size(plan));
  shears_session *session;
  CHECK_EQUAL(shears_session_init(plan, memory, shears_session_size(plan), &session), SHEARS_OK);
  size_t task_count = 0;
  shears_session_set_runner(session, run_tasks_in_reverse, &task_count);
  CHECK_EQUAL(shears_session_run(session, (const void *[]){input}, (void *[]){output}, 1), SHEARS_OK);
  CHECK_EQUAL(task_count, THREADS);
  for (int row = 0; row < SIZE; row++)
    CHECK(output[row] == (float)(row + 1) * SIZE / 2);
  free(memory);
  shears_plan_close(plan);
}

typedef struct allocation_stats {
  size_t allocation_count;
  size_t failing_index; /* the 1-based index of the allocation that fails */
  size_t bytes;
} allocation_stats;

static void *counting_allocate(void *user, size_t size) {
  allocation_stats *stats = user;
  if (++stats->allocation_count == stats->failing_index)
    return nullptr;
  stats->bytes += size;
  return malloc(size);
}

static void counting_release(void *user, void *block, size_t size) {
  ((allocation_stats *)user)->bytes -= size;
  free(block);
}

static void test_plan_survives_allocation_failures_and_runs_without_allocating() {
  allocation_stats stats = {};
  shears_plan_options options = shears_plan_default_options();
  options.allocator = (shears_allocator){counting_allocate, counting_release, &stats};
  shears_plan *plan = nullptr;
  for (size_t failing_index = 1; !plan; failing_index++) {
    stats = (allocation_stats){.failing_index = failing_index};
    shears_status status = shears_plan_from_memory(file, file_size, &options, &plan, nullptr);
    CHECK(plan ? stats.allocation_count < failing_index : status == SHEARS_ERROR_MEMORY && stats.bytes == 0);
  }
  size_t allocation_count = stats.allocation_count;
  char memory[SESSION_CAPACITY];
  shears_session *session;
  CHECK_EQUAL(shears_session_init(plan, memory, sizeof memory, &session), SHEARS_OK);
  check_run(session, 1);
  CHECK_EQUAL(stats.allocation_count, allocation_count);
  shears_plan_close(plan);
  CHECK_EQUAL(stats.bytes, 0);

  options = shears_plan_default_options();
  options.memory_limit = 1000;
  CHECK_EQUAL(shears_plan_from_memory(file, file_size, &options, &plan, nullptr), SHEARS_ERROR_MEMORY);
}

/* The 4x4 Winograd layout has 36 components for each filter of 9 weights. */
static void test_convolution_opens_in_compact_layout_under_memory_limit() {
  constexpr int CHANNELS = 64;
  constexpr int SIDE = 32;
  constexpr int IMAGE_FLOATS = CHANNELS * SIDE * SIDE;
  static float weights[CHANNELS * CHANNELS * 9];
  for (size_t i = 0; i < COUNT_OF(weights); i++)
    weights[i] = 1;
  plan_writer writer = {.ctx = &ctx};
  plan_writer_add_port(&writer, PORT_INPUT, "x", SHEARS_FLOAT32, SHAPE(CHANNELS, SIDE, SIDE), -1, 0);
  plan_writer_add_port(&writer, PORT_OUTPUT, "y", SHEARS_FLOAT32, SHAPE(CHANNELS, SIDE, SIDE), -1,
                       IMAGE_FLOATS);
  CHECK_EQUAL(plan_writer_add_matrix(&writer, "conv.weight", weights, nullptr, CHANNELS, CHANNELS * 9), 0);
  operand input = {SPACE_FRAME, .rank = 3, .sizes = {CHANNELS, SIDE, SIDE},
                   .strides = {SIDE * SIDE, SIDE, 1}};
  operand output = input;
  output.offset = 4 * IMAGE_FLOATS;
  plan_writer_add_instruction(&writer,
                              &(instruction){OPCODE_CONVOLUTION,
                                             2,
                                             11,
                                             2,
                                             {output, input},
                                             .integers = {UNARY_IDENTITY, 0, 3, 1, 1, 1, 3, 1, 1, 1, 1}});
  uint8_t *bytes;
  size_t size;
  CHECK_OK(&ctx, plan_writer_finish(&writer, 1, 2 * IMAGE_FLOATS, &bytes, &size));
  plan_writer_release(&writer);

  for (int is_limited = 0; is_limited < 2; is_limited++) {
    allocation_stats stats = {};
    shears_plan_options options = shears_plan_default_options();
    options.allocator = (shears_allocator){counting_allocate, counting_release, &stats};
    options.memory_limit = is_limited ? 4 * sizeof weights : 0;
    shears_plan *plan;
    CHECK_EQUAL(shears_plan_from_memory(bytes, size, &options, &plan, nullptr), SHEARS_OK);
    CHECK(is_limited ? stats.bytes < 2 * sizeof weights : stats.bytes > 4 * sizeof weights);
    shears_plan_close(plan);
    CHECK_EQUAL(stats.bytes, 0);
  }
  memory_release(&ctx, bytes);
}

static void test_plan_open_accepts_only_complete_file() {
  char path[] = "/tmp/shears-plan-XXXXXX";
  int descriptor = mkstemp(path);
  shears_plan *plan;
  shears_error error;
  CHECK_EQUAL(shears_plan_open(path, nullptr, &plan, &error), SHEARS_ERROR_FORMAT);
  CHECK_CONTAINS(error.message, "not a plan");
  CHECK_EQUAL(write(descriptor, file, file_size - 1), file_size - 1);
  CHECK_EQUAL(shears_plan_open(path, nullptr, &plan, &error), SHEARS_ERROR_FORMAT);
  CHECK_CONTAINS(error.message, "truncated");
  CHECK_EQUAL(write(descriptor, file + file_size - 1, 1), 1);
  CHECK_EQUAL(shears_plan_open(path, nullptr, &plan, &error), SHEARS_OK);
  CHECK_EQUAL(shears_plan_input_count(plan), 2);
  shears_plan_close(plan);
  CHECK_EQUAL(write(descriptor, "!", 1), 1);
  CHECK_EQUAL(shears_plan_open(path, nullptr, &plan, &error), SHEARS_ERROR_FORMAT);
  CHECK(close(descriptor) == 0 && remove(path) == 0);
  CHECK_EQUAL(shears_plan_open(path, nullptr, &plan, &error), SHEARS_ERROR_FILE);
  CHECK_CONTAINS(error.message, path);
  CHECK(!plan);
}

static uint8_t *copy_file_bytes(size_t size) {
  uint8_t *copy = malloc(size ? size : 1);
  if (!copy)
    abort();
  return memcpy(copy, file, size);
}

static void store_u32(uint8_t *bytes, size_t value) {
  for (int i = 0; i < 4; i++)
    bytes[i] = (uint8_t)(value >> (8 * i));
}

/* Recomputes the size and the checksum, so that the later checks are reached. */
static void update_header(uint8_t *bytes, size_t size) {
  store_u32(bytes + 16, size);
  store_u32(bytes + 8, checksum_crc32(bytes + 12, size - 12));
}

static void test_plan_truncation_and_bit_flips_are_rejected() {
  CHECK_EQUAL(checksum_crc32("123456789", 9), 0xCBF43926); /* the standard's check value */
  shears_plan *plan;
  for (size_t size = 0; size < file_size; size++) {
    uint8_t *bytes = copy_file_bytes(size);
    CHECK_EQUAL(shears_plan_from_memory(bytes, size, nullptr, &plan, nullptr), SHEARS_ERROR_FORMAT);
    if (size >= PLAN_HEADER_SIZE)
      update_header(bytes, size);
    CHECK_EQUAL(shears_plan_from_memory(bytes, size, nullptr, &plan, nullptr), SHEARS_ERROR_FORMAT);
    free(bytes);
  }
  uint8_t *bytes = copy_file_bytes(file_size);
  for (size_t bit = 0; bit < 8 * file_size; bit++) {
    bytes[bit / 8] ^= (uint8_t)(1 << bit % 8);
    CHECK_EQUAL(shears_plan_from_memory(bytes, file_size, nullptr, &plan, nullptr), SHEARS_ERROR_FORMAT);
    bytes[bit / 8] = file[bit / 8];
  }
  shears_error error;
  store_u32(bytes + 12, 99);
  update_header(bytes, file_size);
  CHECK_EQUAL(shears_plan_from_memory(bytes, file_size, nullptr, &plan, &error), SHEARS_ERROR_UNSUPPORTED);
  CHECK_CONTAINS(error.message, "version 99");
  free(bytes);
}

/* Uses buffers of exactly the sizes that the plan declares. */
static void run_mutated_plan(const shears_plan *plan) {
  size_t batch = shears_plan_max_batch(plan);
  void *memory = malloc(shears_session_size(plan));
  void *inputs[2] = {calloc(batch, shears_plan_input(plan, 0)->size),
                     calloc(batch, shears_plan_input(plan, 1)->size)};
  void *outputs[2] = {calloc(batch, shears_plan_output(plan, 0)->size),
                      calloc(batch, shears_plan_output(plan, 1)->size)};
  shears_session *session;
  CHECK_EQUAL(shears_session_init(plan, memory, shears_session_size(plan), &session), SHEARS_OK);
  shears_status status = shears_session_run(session, (const void *const *)inputs, outputs, batch);
  CHECK(status == SHEARS_OK || status == SHEARS_ERROR_ARGUMENT);
  shears_session_reset(session);
  for (int i = 0; i < 2; i++) {
    free(inputs[i]);
    free(outputs[i]);
  }
  free(memory);
}

/* With a valid checksum, every value of every byte is either rejected with a message or safe to run. */
static void test_plan_mutations_stay_in_bounds() {
  size_t rejected_count = 0;
  size_t accepted_count = 0;
  uint8_t *bytes = copy_file_bytes(file_size);
  for (size_t position = PLAN_HEADER_SIZE; position < file_size; position++) {
    for (int value = 0; value < 256; value++) {
      bytes[position] = (uint8_t)value;
      update_header(bytes, file_size);
      shears_plan *plan;
      shears_error error;
      if (shears_plan_from_memory(bytes, file_size, nullptr, &plan, &error) != SHEARS_OK) {
        CHECK(!plan && error.message[0] != '\0' && error.status != SHEARS_ERROR_MEMORY);
        rejected_count++;
      } else if (shears_session_size(plan) < 1 << 20) {
        run_mutated_plan(plan);
        accepted_count++;
      }
      shears_plan_close(plan);
    }
    bytes[position] = file[position];
  }
  CHECK(rejected_count > 0 && accepted_count > 0);
  free(bytes);
}

int main() {
  context_init(&ctx, nullptr);
  write_plan();
  RUN(test_plan_describes_ports);
  RUN(test_session_runs_at_any_alignment);
  RUN(test_session_failed_run_leaves_state_unchanged);
  RUN(test_plan_survives_allocation_failures_and_runs_without_allocating);
  RUN(test_session_state_get_set_and_transfer_round_trip);
  RUN(test_session_transfer_copies_only_matching_state);
  RUN(test_session_large_layer_uses_host_task_runner);
  RUN(test_convolution_opens_in_compact_layout_under_memory_limit);
  RUN(test_plan_open_accepts_only_complete_file);
  RUN(test_plan_truncation_and_bit_flips_are_rejected);
  RUN(test_plan_mutations_stay_in_bounds);
  memory_release(&ctx, file);
  return 0;
}
