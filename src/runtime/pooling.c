/* Sliding windows, and pooling over them. */
#include "kernel/byte_pool.h"
#include "kernel/pool.h"
#include "runtime/instructions.h"

static sliding_axis get_axis(const instruction *instr, const uint32_t *fields, int from_end) {
  return (sliding_axis){.inputs = get_size(instr, 1, from_end),
                        .outputs = get_size(instr, 0, from_end),
                        .taps = fields[0],
                        .stride = fields[1],
                        .dilation = fields[2],
                        .padding = fields[3]};
}

sliding_window get_window(const instruction *instr, int first) {
  const uint32_t *fields = &instr->integers[first];
  return (sliding_window){.y = get_axis(instr, fields, 2),
                          .x = get_axis(instr, fields + WINDOW_INTEGERS / 2, 1)};
}

static bool is_valid_axis(sliding_axis axis) {
  return axis.taps > 0 && axis.stride > 0 && axis.dilation > 0;
}

/* An upper bound on each field of `axis`, and on the span of its windows. */
static double get_extent(sliding_axis axis) {
  double window_span =
      (double)axis.outputs * (double)axis.stride + (double)(axis.taps - 1) * (double)axis.dilation;
  double padded_size = (double)axis.inputs + (double)axis.padding + (double)(axis.dilation - 1);
  return window_span > padded_size ? window_span : padded_size;
}

shears_status check_window(shears_plan *plan, const instruction *instr, int first) {
  sliding_window window = get_window(instr, first);
  if (!is_valid_axis(window.y) || !is_valid_axis(window.x))
    return instruction_reject(plan, instr);
  if (get_extent(window.y) * get_extent(window.x) * (double)get_size(instr, 1, 3) > PLAN_MAX_FLOATS)
    return FAIL(&plan->ctx, SHEARS_ERROR_UNSUPPORTED,
                "the padded input of a %s exceeds the limit of %d values", opcode_get_name(instr->opcode),
                PLAN_MAX_FLOATS);
  return SHEARS_OK;
}

enum { KIND, WINDOW, BOTTOM_PADDING = WINDOW + WINDOW_INTEGERS, RIGHT_PADDING, POOL_INTEGERS };

static void pool_partition(const void *job, partition part, void *scratch) {
  const invocation *call = job;
  const instruction *instr = call->instr;
  pooling pool = {(pool_kind)instr->integers[KIND], get_window(instr, WINDOW),
                  instr->integers[BOTTOM_PADDING], instr->integers[RIGHT_PADDING], instr->reals[0]};
  index_range planes = get_partition_range(part, get_size(instr, 0, 3));
  size_t input_offset = planes.first * pool.window.y.inputs * pool.window.x.inputs;
  size_t output_offset = planes.first * pool.window.y.outputs * pool.window.x.outputs;
  if (has_bytes(instr, 0))
    pool_byte_planes(call->isa, &pool.window, call->bytes[1] + input_offset, call->bytes[0] + output_offset,
                     planes.end - planes.first, scratch);
  else
    pool_planes(call->isa, &pool, call->data[1] + input_offset, call->data[0] + output_offset,
                planes.end - planes.first);
}

static bool run_pool(const invocation *call) {
  size_t inputs = get_size(call->instr, 1, 3) * get_size(call->instr, 1, 2) * get_size(call->instr, 1, 1);
  run_partitioned(call->session, (double)inputs, pool_partition, call);
  return true;
}

/* With ceil_mode, the last window may extend less than one stride past the padding. */
static bool is_within_padding(sliding_axis axis, uint64_t end_padding) {
  uint64_t last = (uint64_t)(axis.outputs - 1) * axis.stride + (uint64_t)(axis.taps - 1) * axis.dilation;
  return end_padding <= PLAN_MAX_FLOATS &&
         last + 1 < (uint64_t)axis.padding + axis.inputs + end_padding + axis.stride;
}

static shears_status prepare_pool(shears_plan *plan, instruction *instr) {
  TRY(check_window(plan, instr, WINDOW));
  sliding_window window = get_window(instr, WINDOW);
  if (!is_within_padding(window.y, instr->integers[BOTTOM_PADDING]) ||
      !is_within_padding(window.x, instr->integers[RIGHT_PADDING]) ||
      !is_same_quant(&instr->operands[0].quant, &instr->operands[1].quant) ||
      (has_bytes(instr, 0) && instr->integers[KIND] != POOL_MAX))
    return instruction_reject(plan, instr);
  return plan_reserve_scratch(
      plan, has_bytes(instr, 0) ? divide_up(pool_get_scratch_bytes(&window), sizeof(float)) : 0);
}

const instruction_def pool_instruction = {run_pool,
                                          "PHW PYX",
                                          .byte_operands = 2,
                                          .integer_count = POOL_INTEGERS,
                                          .real_count = 1,
                                          .kind_count = POOL_AVERAGE_PADDED + 1,
                                          .prepare = prepare_pool};
