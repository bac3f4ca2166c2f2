/* Reductions, normalizations and scans along the last dimension. */
#include <math.h>

#include "kernel/row_ops.h"
#include "runtime/instructions.h"

/* Returns the index of the first NaN, or else of the first maximum (or minimum). */
static size_t find_extreme(const float *values, size_t count, bool is_max) {
  size_t best = 0;
  for (size_t i = 1; i < count && !isnan(values[best]); i++) {
    if (isnan(values[i]) || (is_max ? values[i] > values[best] : values[i] < values[best]))
      best = i;
  }
  return best;
}

static float compute_product(const float *values, size_t count) {
  float product = 1;
  for (size_t i = 0; i < count; i++)
    product *= values[i];
  return product;
}

static bool run_reduce(const invocation *call) {
  const float *values = call->data[1];
  size_t count = get_length(call->instr, 1);
  reduction_kind kind = (reduction_kind)call->instr->integers[0];
  if (kind == REDUCTION_SUM)
    *call->data[0] = KERNEL_SELECT(row_kernels, call->isa)->sum(values, count);
  else if (kind == REDUCTION_PRODUCT)
    *call->data[0] = compute_product(values, count);
  else if (kind == REDUCTION_MAX || kind == REDUCTION_MIN)
    *call->data[0] = values[find_extreme(values, count, kind == REDUCTION_MAX)];
  else
    *call->data[0] = (float)find_extreme(values, count, kind == REDUCTION_ARGMAX);
  return true;
}

static bool run_softmax(const invocation *call) {
  KERNEL_SELECT(row_kernels, call->isa)->softmax(call->data[1], call->data[0], get_length(call->instr, 0));
  return true;
}

static bool run_log_softmax(const invocation *call) {
  KERNEL_SELECT(row_kernels, call->isa)
      ->log_softmax(call->data[1], call->data[0], get_length(call->instr, 0));
  return true;
}

static bool run_standardize(const invocation *call) {
  KERNEL_SELECT(row_kernels, call->isa)
      ->standardize(call->data[1], call->data[2], call->data[3], call->data[0], get_length(call->instr, 0),
                    call->instr->reals[0]);
  return true;
}

static bool run_dot(const invocation *call) {
  *call->data[0] =
      KERNEL_SELECT(row_kernels, call->isa)->dot(call->data[1], call->data[2], get_length(call->instr, 1));
  return true;
}

static bool run_scan(const invocation *call) {
  const bool is_sum = call->instr->integers[0] == SCAN_SUM;
  double total = is_sum ? 0 : 1;
  for (size_t i = 0; i < get_length(call->instr, 0); i++) {
    total = is_sum ? total + *get_element(call, 1, i) : total * *get_element(call, 1, i);
    *get_element(call, 0, i) = (float)total;
  }
  return true;
}

const instruction_def reduce_instruction = {run_reduce, "1 N", .integer_count = 1,
                                            .kind_count = REDUCTION_KIND_COUNT};
const instruction_def softmax_instruction = {run_softmax, .pattern = "N N"};
const instruction_def log_softmax_instruction = {run_log_softmax, .pattern = "N N"};
const instruction_def standardize_instruction = {run_standardize, "N N N N", .optional_operands = 2,
                                                 .real_count = 1};
const instruction_def dot_instruction = {run_dot, .pattern = "1 N N"};
const instruction_def scan_instruction = {run_scan, "n n", .integer_count = 1, .kind_count = SCAN_KIND_COUNT};
