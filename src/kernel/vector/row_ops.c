#include "kernel/row_ops.h"

#include <math.h>

#include "kernel/vector/vec_math.h"

/* Partial sums are accumulated in double after this many floats, which keeps long rows accurate. */
constexpr int SUM_BLOCK = 1024;
constexpr int SUM_SETS = 4; /* independent sums, which hide the latency of an addition */

typedef enum sum_term { TERM_VALUE, TERM_PRODUCT, TERM_SQUARED_DISTANCE, TERM_SHIFTED_EXP } sum_term;

SPECIALIZED vec evaluate(sum_term term, vec x, vec other) {
  switch (term) {
  case TERM_PRODUCT:
    return x * other;
  case TERM_SQUARED_DISTANCE:
    return (x - other) * (x - other);
  case TERM_SHIFTED_EXP:
    return vec_exp_bounded(x - other);
  default:
    return x;
  }
}

/* The second operand is `factors` for TERM_PRODUCT, and otherwise `center`. */
SPECIALIZED vec evaluate_at(sum_term term, const float *input, const float *factors, float center,
                            size_t index) {
  return evaluate(term, vec_load(input + index),
                  term == TERM_PRODUCT ? vec_load(factors + index) : vec_set(center));
}

SPECIALIZED float sum_terms(sum_term term, const float *input, const float *factors, float center,
                            size_t count) {
  double total = 0;
  size_t i = 0;
  while (i + VEC_LANES <= count) {
    size_t end = count - i > SUM_BLOCK ? i + SUM_BLOCK : count;
    vec sums[SUM_SETS] = {};
    for (; term != TERM_SHIFTED_EXP && i + SUM_SETS * VEC_LANES <= end; i += SUM_SETS * VEC_LANES) {
      UNROLLED
      for (size_t set = 0; set < SUM_SETS; set++)
        sums[set] += evaluate_at(term, input, factors, center, i + set * VEC_LANES);
    }
    for (; i + VEC_LANES <= end; i += VEC_LANES)
      sums[0] += evaluate_at(term, input, factors, center, i);
    total += vec_sum((sums[0] + sums[1]) + (sums[2] + sums[3]));
  }
  if (i < count) {
    vec other = term == TERM_PRODUCT ? vec_load_first(factors + i, count - i) : vec_set(center);
    vec terms = evaluate(term, vec_load_first(input + i, count - i), other);
    total += vec_sum(
        vec_select(vec_less(vec_lane_indices(), vec_set((float)(int)(count - i))), terms, vec_set(0)));
  }
  return (float)total;
}

static float sum(const float *input, size_t count) {
  return sum_terms(TERM_VALUE, input, nullptr, 0, count);
}

static float dot(const float *left, const float *right, size_t count) {
  return sum_terms(TERM_PRODUCT, left, right, 0, count);
}

/* May skip a NaN, which still propagates through the sum of exponentials. */
static float find_max(const float *input, size_t count) {
  vec maxima = vec_set(input[0]);
  size_t i = 0;
  for (; i + VEC_LANES <= count; i += VEC_LANES)
    maxima = vec_max(vec_load(input + i), maxima);
  float max_value = maxima[0];
  UNROLLED
  for (size_t lane = 1; lane < VEC_LANES; lane++)
    max_value = maxima[lane] > max_value ? maxima[lane] : max_value;
  for (; i < count; i++)
    max_value = input[i] > max_value ? input[i] : max_value;
  return max_value;
}

/* output = (input - center) * scale - shift */
static void rescale(const float *input, float *output, size_t count, float center, float scale, float shift) {
  for (size_t i = 0; i < count; i++)
    output[i] = (input[i] - center) * scale - shift;
}

static void softmax(const float *input, float *output, size_t count) {
  float max_value = find_max(input, count);
  size_t i = 0;
  for (; i + VEC_LANES <= count; i += VEC_LANES)
    vec_store(output + i, vec_exp_bounded(vec_load(input + i) - max_value));
  if (i < count)
    vec_store_first(output + i, vec_exp_bounded(vec_load_first(input + i, count - i) - max_value), count - i);
  rescale(output, output, count, 0, 1 / sum(output, count), 0);
}

static void log_softmax(const float *input, float *output, size_t count) {
  float max_value = find_max(input, count);
  rescale(input, output, count, max_value, 1,
          logf(sum_terms(TERM_SHIFTED_EXP, input, nullptr, max_value, count)));
}

static void standardize(const float *input, const float *scales, const float *shifts, float *output,
                        size_t count, float epsilon) {
  float mean = sum(input, count) / (float)count;
  float variance = sum_terms(TERM_SQUARED_DISTANCE, input, nullptr, mean, count) / (float)count;
  float factor = 1 / sqrtf(variance + epsilon);
  for (size_t i = 0; i < count; i++) {
    float value = (input[i] - mean) * factor;
    value = scales ? value * scales[i] : value;
    output[i] = shifts ? value + shifts[i] : value;
  }
}

const row_kernels KERNEL_TABLE(row_kernels) = {sum, dot, softmax, log_softmax, standardize};
