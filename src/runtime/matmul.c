/* Products of matrices of which neither is constant: one, or the two of attention. */
#include "kernel/matmul.h"

#include "kernel/attention.h"
#include "runtime/instructions.h"

constexpr int PRODUCTS_PER_CYCLE = 16;

/* The unit of work. It is independent of the partition count, and therefore so is the summation order. */
constexpr int BLOCK_ROWS = 96;

static float *get_matrix(const invocation *call, int index, size_t position) {
  const operand *view = &call->instr->operands[index];
  return call->data[index] + position * view->strides[view->rank - 3];
}

static strided_matrix get_operand(const invocation *call, int index, size_t position) {
  return (strided_matrix){get_matrix(call, index, position), get_line_stride(call->instr, index),
                          get_stride(call->instr, index)};
}

static void multiply_partition(const void *job, partition part, [[maybe_unused]] void *scratch) {
  const invocation *call = job;
  const instruction *instr = call->instr;
  const size_t rows = get_line_count(instr, 0);
  const size_t blocks = divide_up(rows, BLOCK_ROWS);
  const index_range units = get_partition_range(part, get_size(instr, 0, 3) * blocks);
  for (size_t unit = units.first; unit < units.end; unit++) {
    const size_t position = unit / blocks;
    const index_range block = get_partition_range((partition){unit % blocks, blocks}, rows);
    matmul product = {
        .rows = block.end - block.first,
        .depth = get_length(instr, 1),
        .columns = get_length(instr, 0),
        .left = get_submatrix(get_operand(call, 1, position), block.first, 0),
        .right = get_operand(call, 2, position),
        .scale = instr->reals[0],
        .output = get_matrix(call, 0, position) + block.first * get_line_stride(instr, 0),
        .output_stride = get_line_stride(instr, 0),
    };
    kernel_matmul(call->isa, &product);
  }
}

static bool run_matmul(const invocation *call) {
  const instruction *instr = call->instr;
  double outputs = (double)(get_size(instr, 0, 3) * get_line_count(instr, 0) * get_length(instr, 0));
  run_partitioned(call->session, outputs * (double)get_length(instr, 1) / PRODUCTS_PER_CYCLE,
                  multiply_partition, call);
  return true;
}

enum { OUTPUT, QUERY, KEY, VALUE, MASK };

static void attend_partition(const void *job, partition part, void *scratch) {
  static constexpr float zero = 0;
  const invocation *call = job;
  const instruction *instr = call->instr;
  const size_t query_count = get_line_count(instr, QUERY);
  const size_t blocks = divide_up(query_count, ATTENTION_BLOCK);
  const index_range units = get_partition_range(part, get_size(instr, OUTPUT, 3) * blocks);
  for (size_t unit = units.first; unit < units.end; unit++) {
    const size_t position = unit / blocks;
    const size_t first = unit % blocks * ATTENTION_BLOCK;
    attention head = {
        .query_count = size_min(ATTENTION_BLOCK, query_count - first),
        .key_count = get_length(instr, KEY),
        .depth = get_length(instr, QUERY),
        .value_depth = get_length(instr, VALUE),
        .query = get_submatrix(get_operand(call, QUERY, position), first, 0),
        .key = get_operand(call, KEY, position),
        .value = get_operand(call, VALUE, position),
        .mask = call->data[MASK] ? get_submatrix(get_operand(call, MASK, position), first, 0)
                                 : (strided_matrix){.data = &zero},
        .scale = instr->reals[0],
        .zeroes_nan = instr->integers[0] != 0,
        .output = get_matrix(call, OUTPUT, position) + first * get_line_stride(instr, OUTPUT),
        .output_stride = get_line_stride(instr, OUTPUT),
        .scratch = scratch,
    };
    KERNEL_SELECT(attention_kernels, call->isa)->attend(&head);
  }
}

static bool run_attention(const invocation *call) {
  const instruction *instr = call->instr;
  double scores =
      (double)(get_size(instr, OUTPUT, 3) * get_line_count(instr, QUERY)) * (double)get_length(instr, KEY);
  run_partitioned(call->session,
                  scores * (double)(get_length(instr, QUERY) + get_length(instr, VALUE)) / PRODUCTS_PER_CYCLE,
                  attend_partition, call);
  return true;
}

static shears_status prepare_attention(shears_plan *plan, instruction *instr) {
  uint64_t rows = (uint64_t)get_length(instr, QUERY) + get_length(instr, KEY) + get_length(instr, VALUE);
  return plan_reserve_scratch(plan, ATTENTION_BLOCK * rows);
}

const instruction_def attention_instruction = {run_attention,          "smV smk skn snv smn",
                                               .optional_operands = 1, .integer_count = 1,
                                               .real_count = 1,        .prepare = prepare_attention};
const instruction_def matmul_instruction = {run_matmul, "smN smk skn", .real_count = 1};
