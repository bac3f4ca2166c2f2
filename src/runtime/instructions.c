#include "runtime/instructions.h"

#include <string.h>

#define AS_DEFINITION(enumerator, name, ...) [enumerator] = &name##_instruction,
static const instruction_def *const definitions[OPCODE_COUNT] = {OPCODES(AS_DEFINITION)};

#define AS_NAME(enumerator, name, ...) [enumerator] = #name,
const char *opcode_get_name(opcode code) {
  static const char *const names[OPCODE_COUNT] = {OPCODES(AS_NAME)};
  return names[code];
}

static int get_core_rank(const instruction_def *def) {
  int core_rank = 1;
  while (def->pattern[core_rank] > ' ')
    core_rank++;
  return core_rank;
}

static void expand_rank(operand *view, int rank) {
  int missing_count = rank - view->rank;
  for (int axis = rank - 1; axis >= 0 && missing_count > 0; axis--) {
    view->sizes[axis] = axis < missing_count ? 1 : view->sizes[axis - missing_count];
    view->strides[axis] = axis < missing_count ? 0 : view->strides[axis - missing_count];
  }
  view->rank += missing_count > 0 ? missing_count : 0;
}

/* `sizes` holds the size that is bound to each letter, or 0. */
static bool match_operand(const operand *view, const char *letters, int core_rank, uint32_t sizes[]) {
  uint32_t contiguous_stride = 1;
  for (int index = core_rank - 1, axis = view->rank - 1; index >= 0; index--, axis--) {
    uint32_t size = view->sizes[axis];
    bool is_uppercase = letters[index] >= 'A' && letters[index] <= 'Z';
    uint32_t *expected =
        letters[index] == '1' ? &(uint32_t){1} : &sizes[letters[index] - (is_uppercase ? 'A' : 'a')];
    if ((*expected != 0 && *expected != size) ||
        (is_uppercase && size > 1 && view->strides[axis] != contiguous_stride))
      return false;
    *expected = size;
    contiguous_stride *= size;
  }
  return true;
}

static bool match_pattern(instruction *instr, const instruction_def *def) {
  const int core_rank = get_core_rank(def);
  int missing_count = (int)(strlen(def->pattern) + 1) / (core_rank + 1) - instr->operand_count;
  if (missing_count < 0 || missing_count > def->optional_operands)
    return false;
  const operand *output = &instr->operands[0];
  uint32_t sizes['z' - 'a' + 1] = {};
  const char *letters = def->pattern;
  for (int i = 0; i < instr->operand_count; i++, letters += core_rank + 1) {
    operand *view = &instr->operands[i];
    expand_rank(view, core_rank);
    if (view->rank != output->rank || (has_bytes(instr, i) && i >= def->byte_operands) ||
        !match_operand(view, letters, core_rank, sizes) ||
        memcmp(view->sizes, output->sizes, (size_t)(view->rank - core_rank) * sizeof(uint32_t)) != 0)
      return false;
  }
  return output->space == SPACE_FRAME;
}

shears_status instruction_reject(shears_plan *plan, const instruction *instr) {
  return FAIL_DAMAGED(plan, "a %s instruction has invalid arguments", opcode_get_name(instr->opcode));
}

shears_status plan_reserve_scratch(shears_plan *plan, uint64_t floats) {
  if (floats > PLAN_MAX_FLOATS)
    return FAIL_LIMIT(plan, "floats of scratch", PLAN_MAX_FLOATS, floats);
  if (floats > plan->scratch_size)
    plan->scratch_size = round_up((size_t)floats, CACHE_LINE_FLOATS);
  return SHEARS_OK;
}

shears_status instruction_prepare(shears_plan *plan, instruction *instr) {
  const instruction_def *def = definitions[instr->opcode];
  int extra_reals = instr->real_count - def->real_count;
  bool has_valid_reals = extra_reals == 0 || extra_reals == def->optional_reals[0] ||
                         extra_reals == def->optional_reals[0] + def->optional_reals[1];
  if (instr->integer_count != def->integer_count || !has_valid_reals || !match_pattern(instr, def))
    return instruction_reject(plan, instr);
  if (def->kind_count != 0 && instr->integers[0] >= def->kind_count)
    return FAIL(&plan->ctx, SHEARS_ERROR_UNSUPPORTED,
                "the plan uses %s function %lu, which needs a shears newer than %s",
                opcode_get_name(instr->opcode), (unsigned long)instr->integers[0], SHEARS_VERSION);
  return def->prepare ? def->prepare(plan, instr) : SHEARS_OK;
}

/* Increments the multi-index `position` over the first `rank` dimensions. Returns false after the last. */
static bool advance_position(invocation *call, int rank, uint32_t position[MAX_RANK]) {
  const instruction *instr = call->instr;
  for (int axis = rank - 1; axis >= 0; axis--) {
    bool wraps = position[axis] + 1 == instr->operands[0].sizes[axis];
    ptrdiff_t delta = wraps ? -(ptrdiff_t)position[axis] : 1;
    for (int i = 0; i < instr->operand_count; i++)
      call->bytes[i] += delta * (ptrdiff_t)(instr->operands[i].strides[axis] * get_element_size(instr, i));
    position[axis] = wraps ? 0 : position[axis] + 1;
    if (!wraps)
      return true;
  }
  return false;
}

bool instruction_run(shears_session *session, const instruction *instr, size_t batch) {
  const shears_plan *plan = session->plan;
  const instruction_def *def = definitions[instr->opcode];
  const int rank = instr->operands[0].rank - get_core_rank(def);
  invocation call = {
      .session = session, .instr = instr, .isa = plan->ctx.isa, .batch = def->takes_batch ? batch : 1};
  for (size_t frame = 0; frame < batch; frame += call.batch) {
    for (int i = 0; i < instr->operand_count; i++) {
      const operand *view = &instr->operands[i];
      float *space =
          view->space == SPACE_FRAME ? session->frames + frame * plan->frame_stride : plan->constants;
      call.bytes[i] = (uint8_t *)space + view->offset;
    }
    uint32_t position[MAX_RANK] = {};
    do {
      if (!def->run(&call))
        return false;
    } while (advance_position(&call, rank, position));
  }
  return true;
}
