/* The unary functions that are worth vectorizing: arithmetic and activations. */

/* GCC interleaves independent dependency chains only if it schedules before it allocates registers. */
#ifndef __clang__
#pragma GCC optimize("schedule-insns", "sched-pressure")
#endif

#include "kernel/elementwise.h"
#include "kernel/vector/vec_math.h"

static inline vec sign(vec x) {
  vec zero = vec_set(0);
  return vec_select(vec_less(zero, x), vec_set(1), vec_select(vec_less(x, zero), vec_set(-1), zero));
}

static inline vec elu(vec x, float alpha) {
  return vec_select(vec_less(x, vec_set(0)), vec_expm1_negative(x) * alpha, x);
}

/* (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel in the lower tail. */
static inline vec gelu_tanh(vec x) {
  const float scale = 1.59576912F; /* 2 sqrt(2 / pi) */
  return vec_multiply_sigmoid(x, x * vec_fma(x * x, vec_set(scale * 0.044715F), vec_set(scale)));
}

static inline vec softplus(vec x, float beta, float threshold) {
  vec scaled = x * beta;
  return vec_select(vec_less(vec_set(threshold), scaled), x, vec_softplus(scaled) / beta);
}

SPECIALIZED vec evaluate(unary_kind kind, float alpha, float beta, vec x) {
  switch (kind) {
  case UNARY_NEG:
    return -x;
  case UNARY_ABS:
    return vec_abs(x);
  case UNARY_SIGN:
    return sign(x);
  case UNARY_SQUARE:
    return x * x;
  case UNARY_SQRT:
    return vec_sqrt(x);
  case UNARY_RSQRT:
    return 1.0F / vec_sqrt(x);
  case UNARY_RECIPROCAL:
    return 1.0F / x;
  case UNARY_EXP:
    return vec_exp(x);
  case UNARY_ERF:
    return vec_erf(x);
  case UNARY_TANH:
    return vec_tanh(x);
  case UNARY_SIGMOID:
    return vec_sigmoid(x);
  case UNARY_RELU:
    return vec_max(vec_set(0), x);
  case UNARY_LEAKY_RELU:
    return vec_select(vec_less(vec_set(0), x), x, x * alpha);
  case UNARY_ELU:
    return elu(x, alpha);
  case UNARY_SELU:
    return elu(x, 1.67326324F) * 1.05070099F;
  case UNARY_GELU:
    return x * vec_normal_cdf(x);
  case UNARY_GELU_TANH:
    return gelu_tanh(x);
  case UNARY_SILU:
    return vec_multiply_sigmoid(x, x);
  case UNARY_MISH:
    return x * vec_tanh(vec_softplus(x));
  case UNARY_SOFTPLUS:
    return softplus(x, alpha, beta);
  case UNARY_HARDTANH:
    return vec_clamp(x, alpha, beta);
  case UNARY_HARDSIGMOID:
    return vec_clamp(x + 3.0F, 0, 6) / 6.0F;
  case UNARY_HARDSWISH:
    return x * vec_clamp(x + 3.0F, 0, 6) / 6.0F;
  case UNARY_LOGSIGMOID:
    return -vec_softplus(-x);
  default:
    return x;
  }
}

/* Independent chains, which the compiler interleaves to hide their latency. */
constexpr int INTERLEAVED_VECTORS = VEC_REGISTERS / 8;

SPECIALIZED void map_elements(unary_kind kind, unary_function function, const float *input, float *output,
                              size_t count) {
  size_t i = 0;
  for (; i + INTERLEAVED_VECTORS * VEC_LANES <= count; i += INTERLEAVED_VECTORS * VEC_LANES) {
    vec values[INTERLEAVED_VECTORS];
    UNROLLED
    for (size_t j = 0; j < INTERLEAVED_VECTORS; j++)
      values[j] = evaluate(kind, function.alpha, function.beta, vec_load(input + i + j * VEC_LANES));
    UNROLLED
    for (size_t j = 0; j < INTERLEAVED_VECTORS; j++)
      vec_store(output + i + j * VEC_LANES, values[j]);
  }
  for (; i + VEC_LANES <= count; i += VEC_LANES)
    vec_store(output + i, evaluate(kind, function.alpha, function.beta, vec_load(input + i)));
  if (i < count) {
    vec tail = vec_load_first(input + i, count - i);
    vec_store_first(output + i, evaluate(kind, function.alpha, function.beta, tail), count - i);
  }
}

// clang-format off
#define FOR_EACH_KIND(X) \
  X(UNARY_IDENTITY) X(UNARY_NEG) X(UNARY_ABS) X(UNARY_SIGN) \
  X(UNARY_SQUARE) X(UNARY_SQRT) X(UNARY_RSQRT) X(UNARY_RECIPROCAL) \
  X(UNARY_EXP) X(UNARY_ERF) X(UNARY_TANH) X(UNARY_SIGMOID) \
  X(UNARY_RELU) X(UNARY_LEAKY_RELU) X(UNARY_ELU) X(UNARY_SELU) \
  X(UNARY_GELU) X(UNARY_GELU_TANH) X(UNARY_SILU) X(UNARY_MISH) \
  X(UNARY_SOFTPLUS) X(UNARY_HARDTANH) X(UNARY_HARDSIGMOID) X(UNARY_HARDSWISH) \
  X(UNARY_LOGSIGMOID)
// clang-format on

/* Each kind has its own function. In a shared one, GCC loads the constants of all kinds on every call. */
#define DEFINE_MAP(kind)                                                                                     \
  static void map_##kind(unary_function function, const float *input, float *output, size_t count) {         \
    map_elements(kind, function, input, output, count);                                                      \
  }
#define LIST_MAP(kind) [kind] = map_##kind,

FOR_EACH_KIND(DEFINE_MAP) /* NOLINT(readability-identifier-naming) */

static bool apply(unary_function function, const float *input, float *output, size_t count) {
  static void (*const maps[UNARY_KIND_COUNT])(unary_function, const float *, float *,
                                              size_t) = {FOR_EACH_KIND(LIST_MAP)};
  if (!maps[function.kind])
    return false;
  maps[function.kind](function, input, output, count);
  return true;
}

const unary_kernels KERNEL_TABLE(unary_kernels) = {apply};
