#include "runtime/layers.h"

#include <math.h>

#include "runtime/instructions.h"

enum { OUTPUT, INPUT, BIAS, RESIDUAL };
enum { ACTIVATION, MATRIX, WINDOW, GROUPS = WINDOW + WINDOW_INTEGERS, CONVOLUTION_INTEGERS };
enum { ALPHA, BETA, QUANTIZATION };

static bool is_quant_level(float value) {
  return fabsf(value) < 256 && value == floorf(value);
}

static bool read_quantization(const instruction *instr, const plan_matrix *matrix, matrix_usage *usage) {
  usage->has_byte_input = has_bytes(instr, INPUT);
  usage->quant = instr->operands[INPUT].quant;
  usage->output_quant = instr->operands[OUTPUT].quant;
  if ((usage->has_byte_input || has_bytes(instr, OUTPUT)) && !matrix->is_int8)
    return false;
  if (instr->real_count <= QUANTIZATION)
    return usage->has_byte_input || !has_bytes(instr, OUTPUT);
  if (usage->has_byte_input)
    return false;
  const float *reals = &instr->reals[QUANTIZATION];
  if (reals[QUANT_SCALE] == 0) {
    usage->quantizes_dynamically = true;
    return matrix->is_int8 && !has_bytes(instr, OUTPUT) && reals[QUANT_ZERO_POINT] == 0 &&
           reals[QUANT_MIN] == -INT8_MAX && reals[QUANT_MAX] == INT8_MAX;
  }
  if (!isnormal(reals[QUANT_SCALE]) || reals[QUANT_SCALE] < 0 || !is_quant_level(reals[QUANT_ZERO_POINT]) ||
      !is_quant_level(reals[QUANT_MIN]) || !is_quant_level(reals[QUANT_MAX]))
    return false;
  quant_params *quant = &usage->quant;
  *quant = (quant_params){reals[QUANT_SCALE], (int32_t)reals[QUANT_ZERO_POINT], (int32_t)reals[QUANT_MIN],
                          (int32_t)reals[QUANT_MAX], reals[QUANT_DIVIDES] != 0};
  return quant->min <= quant->zero_point && quant->zero_point <= quant->max &&
         quant->max - quant->min <= UINT8_MAX;
}

/* Whether a matrix that is packed for `a` also computes the results of `b`, possibly more slowly. */
static bool is_equivalent(const matrix_usage *a, const matrix_usage *b) {
  return a->groups == b->groups && a->quantizes_dynamically == b->quantizes_dynamically &&
         a->has_byte_input == b->has_byte_input && is_same_quant(&a->quant, &b->quant) &&
         is_same_quant(&a->output_quant, &b->output_quant) &&
         memcmp(&a->window, &b->window, sizeof a->window) == 0;
}

static shears_status add_layer(shears_plan *plan, plan_matrix *matrix, const matrix_usage *usage) {
  plan_layer *layers = memory_reserve(&plan->ctx, plan->layers, plan->layer_count + 1, sizeof *layers);
  if (!layers)
    return SHEARS_ERROR_MEMORY;
  plan->layers = layers;
  plan_layer *layer = &layers[plan->layer_count];
  *layer = (plan_layer){.matrix = matrix, .usage = *usage, .previous = matrix->last_layer};
  TRY(plan_matrix_pack(&plan->ctx, matrix, usage, &layer->packed));
  matrix->last_layer = ++plan->layer_count;
  return plan_reserve_scratch(plan, layer->packed.scratch_bytes / sizeof(float));
}

/* Each packing copies the weights. A layer that runs on several line counts gets a few tuned ones, and
 * MAX_PACKINGS bounds the memory that a small file can demand. */
constexpr int MAX_TUNED_PACKINGS = 8;
constexpr int MAX_PACKINGS = 256;

static shears_status find_or_add_layer(shears_plan *plan, plan_matrix *matrix, const matrix_usage *usage,
                                       size_t *index) {
  size_t packing_count = 0, equivalent_count = 0;
  for (size_t next = matrix->last_layer; next != 0; next = plan->layers[next - 1].previous, packing_count++) {
    const matrix_usage *other = &plan->layers[next - 1].usage;
    if (!is_equivalent(other, usage))
      continue;
    bool is_same = other->min_count == usage->min_count && other->max_count == usage->max_count;
    if (is_same || equivalent_count == 0)
      *index = next - 1;
    if (is_same || ++equivalent_count == MAX_TUNED_PACKINGS)
      return SHEARS_OK;
  }
  if (packing_count == MAX_PACKINGS)
    return FAIL_LIMIT(plan, "windows and input quantizations for one matrix", MAX_PACKINGS,
                      packing_count + 1);
  *index = plan->layer_count;
  return add_layer(plan, matrix, usage);
}

static shears_status prepare_layer(shears_plan *plan, instruction *instr, matrix_usage usage, size_t rows,
                                   uint64_t columns) {
  if (instr->integers[MATRIX] >= plan->matrix_count ||
      (instr->operand_count > BIAS && instr->operands[BIAS].space != SPACE_CONSTANTS))
    return instruction_reject(plan, instr);
  plan_matrix *matrix = &plan->matrices[instr->integers[MATRIX]];
  if (matrix->rows != rows || matrix->columns != columns || !read_quantization(instr, matrix, &usage))
    return instruction_reject(plan, instr);
  return find_or_add_layer(plan, matrix, &usage, &instr->layer);
}

static shears_status prepare_linear(shears_plan *plan, instruction *instr) {
  const size_t count = get_line_count(instr, OUTPUT);
  matrix_usage usage = {.min_count = count, .max_count = size_max(count, plan->max_batch)};
  return prepare_layer(plan, instr, usage, get_length(instr, OUTPUT), get_length(instr, INPUT));
}

static shears_status prepare_convolution(shears_plan *plan, instruction *instr) {
  TRY(check_window(plan, instr, WINDOW));
  matrix_usage usage = {.min_count = 1,
                        .max_count = plan->max_batch,
                        .groups = instr->integers[GROUPS],
                        .window = get_window(instr, WINDOW)};
  const size_t rows = get_size(instr, OUTPUT, 3);
  const size_t channels = get_size(instr, INPUT, 3);
  if (usage.groups == 0 || rows % usage.groups != 0 || channels % usage.groups != 0)
    return instruction_reject(plan, instr);
  return prepare_layer(plan, instr, usage, rows,
                       (uint64_t)(channels / usage.groups) * usage.window.y.taps * usage.window.x.taps);
}

/* The inputs of one product: the frames of a batch, or the lines of one frame. */
typedef struct layer_job {
  const invocation *call;
  const packed_matrix *matrix;
  bool is_over_lines;
  size_t count;
  size_t index; /* of the frame if `is_over_lines`, and otherwise of the line */
} layer_job;

static inline size_t get_input_stride(const invocation *call, bool is_over_lines, int operand_index) {
  return is_over_lines ? get_line_stride(call->instr, operand_index) : get_frame_stride(call, operand_index);
}

static inline void *get_first_input(const layer_job *job, int operand_index) {
  uint8_t *bytes = job->call->bytes[operand_index];
  if (!bytes || job->index == 0)
    return bytes;
  return (float *)bytes + job->index * get_input_stride(job->call, !job->is_over_lines, operand_index);
}

static void multiply_partition(const void *data, partition part, void *scratch) {
  const layer_job *job = data;
  const invocation *call = job->call;
  matrix_product product = {
      .input_bytes = get_first_input(job, INPUT),
      .input_stride = get_input_stride(call, job->is_over_lines, INPUT),
      .output_bytes = get_first_input(job, OUTPUT),
      .output_stride = get_input_stride(call, job->is_over_lines, OUTPUT),
      .count = job->count,
      .bias = call->data[BIAS],
      .activation = get_unary_function(call->instr),
      .residual = get_first_input(job, RESIDUAL),
      .residual_stride = call->data[RESIDUAL] ? get_input_stride(call, job->is_over_lines, RESIDUAL) : 0,
      .scratch = scratch,
      .part = part,
  };
  matrix_multiply(job->matrix, &product);
}

/* Batches either the lines of a frame or the frames of a line, whichever count is greater. */
static inline bool multiply_lines(const invocation *call, size_t line_count) {
  const shears_session *session = call->session;
  layer_job job = {.call = call,
                   .matrix = &session->plan->layers[call->instr->layer].packed,
                   .is_over_lines = line_count > call->batch,
                   .count = size_max(line_count, call->batch)};
  const double cycles = session->runner ? matrix_estimate_cycles(job.matrix, job.count) : 0;
  for (; job.index < size_min(line_count, call->batch); job.index++)
    run_partitioned(session, cycles, multiply_partition, &job);
  return true;
}

static bool run_linear(const invocation *call) {
  return multiply_lines(call, get_line_count(call->instr, OUTPUT));
}

static bool run_convolution(const invocation *call) {
  return multiply_lines(call, 1);
}

#define LAYER_FIELDS                                                                                         \
  .optional_operands = 2, .real_count = QUANTIZATION, .optional_reals = {QUANT_DIVIDES, 1},                  \
  .kind_count = UNARY_KIND_COUNT, .takes_batch = true

const instruction_def linear_instruction = {run_linear, "mR mC mR mR", .integer_count = WINDOW,
                                            .prepare = prepare_linear, LAYER_FIELDS};
const instruction_def convolution_instruction = {run_convolution,
                                                 "RHW CYX R11 RHW",
                                                 .byte_operands = 2,
                                                 .integer_count = CONVOLUTION_INTEGERS,
                                                 .prepare = prepare_convolution,
                                                 LAYER_FIELDS};
