/* Elementwise instructions. */
#include <string.h>

#include "kernel/elementwise.h"
#include "kernel/quantization.h"
#include "kernel/staging.h"
#include "kernel/strided_copy.h"
#include "runtime/instructions.h"

constexpr int TILE_SIZE = 16;

/* Copies in tiles, so that a transposition uses all of each cache line that it fetches. */
static void copy_in_tiles(const invocation *call) {
  const size_t length = get_length(call->instr, 0);
  const size_t target_stride = get_stride(call->instr, 0);
  const size_t source_stride = get_stride(call->instr, 1);
  for (int dense = 0; dense < 2; dense++) {
    /* One operand has dense lines, and the other dense columns. */
    if (get_stride(call->instr, dense) != 1 || get_line_stride(call->instr, 1 - dense) != 1)
      continue;
    const size_t sizes[] = {length, get_line_count(call->instr, 0)};
    KERNEL_SELECT(staging_kernels, call->isa)
        ->transpose(call->data[1], dense ? get_line_stride(call->instr, 1) : source_stride, sizes[dense],
                    sizes[1 - dense], call->data[0], dense ? target_stride : get_line_stride(call->instr, 0));
    return;
  }
  const bool is_transposed = get_line_stride(call->instr, 1) < source_stride;
  const size_t tile = is_transposed ? TILE_SIZE : length;
  for (size_t first = 0; first < length; first += tile) {
    size_t end = size_min(first + tile, length);
    for (size_t line = 0; line < get_line_count(call->instr, 0); line++) {
      copy_strided(get_line(call, 1, line) + first * source_stride, source_stride, end - first,
                   get_line(call, 0, line) + first * target_stride, target_stride);
    }
  }
}

static bool has_dense_lines(const instruction *instr, int index) {
  return get_stride(instr, index) == 1 || get_length(instr, index) == 1;
}

constexpr int MAX_LINE_OPERANDS = 4;

/* Part of a line, as floats. The output is dense. */
typedef struct float_line {
  const instruction *instr;
  instruction_set isa;
  size_t count;
  float *data[MAX_LINE_OPERANDS];
  size_t strides[MAX_LINE_OPERANDS];
} float_line;

typedef void line_function(const float_line *line);

constexpr int CHUNK_SIZE = 512; /* of the floats that are converted from or to bytes at a time */

static void dequantize_chunk(const invocation *call, int index, size_t first, size_t count, float *target) {
  size_t stride = get_stride(call->instr, index);
  const uint8_t *source = call->bytes[index] + first * stride;
  uint8_t dense[CHUNK_SIZE];
  for (size_t i = 0; stride > 1 && i < count; i++)
    dense[i] = source[i * stride];
  get_quantization_kernels(call->isa)->dequantize(&call->instr->operands[index].quant,
                                                  stride > 1 ? dense : source, stride ? count : 1, target);
}

/* Applies a function of floats to one line, whose operands may be bytes. */
static inline bool map_line(const invocation *call, line_function *function) {
  const instruction *instr = call->instr;
  const size_t length = get_length(instr, 0);
  const bool scatters = !has_dense_lines(instr, 0);
  const bool converts = scatters || has_bytes(instr, 0) || has_bytes(instr, 1) || has_bytes(instr, 2);
  alignas(MEMORY_ALIGNMENT) float chunks[MAX_LINE_OPERANDS][CHUNK_SIZE];
  float_line line = {.instr = instr, .isa = call->isa};
  for (size_t first = 0; first < length; first += line.count) {
    line.count = converts ? size_min(CHUNK_SIZE, length - first) : length;
    for (int i = 0; i < instr->operand_count; i++) {
      line.strides[i] = has_bytes(instr, i) ? get_stride(instr, i) != 0 : get_stride(instr, i);
      line.data[i] = has_bytes(instr, i) ? chunks[i] : get_element(call, i, first);
      if (i > 0 && has_bytes(instr, i))
        dequantize_chunk(call, i, first, line.count, chunks[i]);
    }
    if (scatters)
      line.data[0] = chunks[0];
    function(&line);
    if (scatters)
      copy_strided(chunks[0], 1, line.count, get_element(call, 0, first), get_stride(instr, 0));
    if (has_bytes(instr, 0))
      get_quantization_kernels(call->isa)->quantize(&instr->operands[0].quant, line.data[0], line.count,
                                                    call->bytes[0] + first);
  }
  return true;
}

static void copy_line(const float_line *line) {
  copy_strided(line->data[1], line->strides[1], line->count, line->data[0], 1);
}

static void copy_or_convert_line(const invocation *call) {
  const operand *operands = call->instr->operands;
  const quantization_kernels *kernels = get_quantization_kernels(call->isa);
  const size_t length = get_length(call->instr, 0);
  bool is_dense = get_stride(call->instr, 1) == 1;
  if (is_dense && is_same_quant(&operands[0].quant, &operands[1].quant))
    memmove(call->bytes[0], call->bytes[1], length * get_element_size(call->instr, 0));
  else if (is_dense && !has_bytes(call->instr, 1))
    kernels->quantize(&operands[0].quant, call->data[1], length, call->bytes[0]);
  else if (is_dense && !has_bytes(call->instr, 0))
    kernels->dequantize(&operands[1].quant, call->bytes[1], length, call->data[0]);
  else
    (void)map_line(call, copy_line);
}

/* Makes the longest dimension the last, if the lines are so short that their overhead would dominate. */
static shears_status lengthen_lines([[maybe_unused]] shears_plan *plan, instruction *instr) {
  constexpr int MIN_LINE_LENGTH = 8;
  const int last = instr->operands[0].rank - 1;
  const uint32_t *sizes = instr->operands[0].sizes;
  if (sizes[last] >= MIN_LINE_LENGTH || has_bytes(instr, 0) || has_bytes(instr, 1))
    return SHEARS_OK;
  int longest = last;
  for (int axis = 0; axis < last; axis++)
    longest = sizes[axis] > sizes[longest] ? axis : longest;
  for (int i = 0; i < instr->operand_count; i++) {
    operand *view = &instr->operands[i];
    const operand original = *view;
    view->sizes[last] = original.sizes[longest];
    view->strides[last] = original.strides[longest];
    view->sizes[longest] = original.sizes[last];
    view->strides[longest] = original.strides[last];
  }
  return SHEARS_OK;
}

static shears_status prepare_copy(shears_plan *plan, instruction *instr) {
  bool converts = has_bytes(instr, 0) || has_bytes(instr, 1);
  return converts && !has_dense_lines(instr, 0) ? instruction_reject(plan, instr)
                                                : lengthen_lines(plan, instr);
}

static bool run_copy(const invocation *call) {
  const instruction *instr = call->instr;
  if (!has_bytes(instr, 0) && !has_bytes(instr, 1) &&
      !(has_dense_lines(instr, 0) && get_stride(instr, 1) == 1)) {
    copy_in_tiles(call);
    return true;
  }
  invocation line_call = *call;
  for (size_t line = 0; line < get_line_count(instr, 0); line++) {
    for (int i = 0; i < 2; i++)
      line_call.bytes[i] = call->bytes[i] + line * get_line_stride(instr, i) * get_element_size(instr, i);
    copy_or_convert_line(&line_call);
  }
  return true;
}

static void apply_unary(const float_line *line) {
  kernel_unary(line->isa, get_unary_function(line->instr), line->data[1], line->data[0], line->count);
}

static bool run_unary(const invocation *call) {
  return map_line(call, apply_unary);
}

static void apply_binary(const float_line *line) {
  kernel_binary(line->isa, (binary_kind)line->instr->integers[0], line->data[1], line->strides[1],
                line->data[2], line->strides[2], line->data[0], line->count);
}

static bool run_binary(const invocation *call) {
  return map_line(call, apply_binary);
}

static void apply_select(const float_line *line) {
  KERNEL_SELECT(binary_kernels, line->isa)
      ->select(line->data[1], line->strides[1],
               (binary_operands){line->data[2], line->strides[2], line->data[3], line->strides[3],
                                 line->data[0], line->count});
}

static bool run_select(const invocation *call) {
  return map_line(call, apply_select);
}

/* Writes the input's levels, less the zero point. */
static void round_to_levels(const invocation *call) {
  const float *reals = call->instr->reals;
  const bool divides = reals[QUANT_DIVIDES] != 0;
  const float factor = divides ? reals[QUANT_SCALE] : 1 / reals[QUANT_SCALE];
  const unary_function clamp = {UNARY_HARDTANH, reals[QUANT_MIN] - reals[QUANT_ZERO_POINT],
                                reals[QUANT_MAX] - reals[QUANT_ZERO_POINT]};
  const size_t length = get_length(call->instr, 0);
  float *values = call->data[0];
  kernel_binary(call->isa, divides ? BINARY_DIV : BINARY_MUL, call->data[1], 1, &factor, 0, values, length);
  kernel_unary(call->isa, (unary_function){.kind = UNARY_ROUND}, values, values, length);
  kernel_unary(call->isa, clamp, values, values, length);
}

/* Combines the operand `index` with reals[real_index], into the output. */
static void apply_real(const invocation *call, binary_kind kind, int index, int real_index) {
  kernel_binary(call->isa, kind, call->data[index], get_stride(call->instr, index),
                &call->instr->reals[real_index], 0, call->data[0], get_length(call->instr, 0));
}

static bool run_quantize(const invocation *call) {
  round_to_levels(call);
  apply_real(call, BINARY_ADD, 0, QUANT_ZERO_POINT);
  return true;
}

static bool run_dequantize(const invocation *call) {
  apply_real(call, BINARY_SUB, 1, QUANT_ZERO_POINT);
  apply_real(call, BINARY_MUL, 0, QUANT_SCALE);
  return true;
}

static bool run_requantize(const invocation *call) {
  round_to_levels(call);
  apply_real(call, BINARY_MUL, 0, QUANT_SCALE);
  return true;
}

static bool run_random(const invocation *call) {
  random_state *state = &call->session->random;
  for (size_t i = 0; i < get_length(call->instr, 0); i++)
    *get_element(call, 0, i) =
        call->instr->integers[0] == RANDOM_NORMAL ? random_normal(state) : random_uniform(state);
  return true;
}

#define QUANTIZATION_FIELDS .real_count = QUANT_DIVIDES, .optional_reals = {1}

const instruction_def copy_instruction = {run_copy, "mn mn", .byte_operands = 2, .prepare = prepare_copy};
const instruction_def unary_instruction = {run_unary,          "N N",
                                           .byte_operands = 2, .integer_count = 1,
                                           .real_count = 2,    .kind_count = UNARY_KIND_COUNT};
const instruction_def binary_instruction = {run_binary,
                                            "N n n",
                                            .byte_operands = 3,
                                            .integer_count = 1,
                                            .kind_count = BINARY_KIND_COUNT,
                                            .prepare = lengthen_lines};
const instruction_def select_instruction = {run_select, "n n n n", .prepare = lengthen_lines};
const instruction_def quantize_instruction = {run_quantize, "N N", QUANTIZATION_FIELDS};
const instruction_def dequantize_instruction = {run_dequantize, "N n", QUANTIZATION_FIELDS};
const instruction_def requantize_instruction = {run_requantize, "N N", QUANTIZATION_FIELDS};
const instruction_def random_instruction = {run_random, "n", .integer_count = 1,
                                            .kind_count = RANDOM_KIND_COUNT};
