/* The elementwise and row kernels on every instruction set, against their definitions in double. */
#include <float.h>

#include "check.h"
#include "kernel/elementwise.h"
#include "kernel/row_ops.h"

static instruction_set isa;

static double clamp(double x, double low, double high) {
  return isnan(x) ? x : fmin(fmax(x, low), high);
}

static double softplus(double x) {
  return x > 0 ? x + log1p(exp(-x)) : log1p(exp(x));
}

static double compute_expected_unary(unary_function f, double x) {
  static double (*const libm_functions[UNARY_KIND_COUNT])(double) = {
      [UNARY_ABS] = fabs,    [UNARY_SQRT] = sqrt,   [UNARY_EXP] = exp,   [UNARY_EXPM1] = expm1,
      [UNARY_LOG] = log,     [UNARY_LOG1P] = log1p, [UNARY_SIN] = sin,   [UNARY_COS] = cos,
      [UNARY_TAN] = tan,     [UNARY_ASIN] = asin,   [UNARY_ACOS] = acos, [UNARY_ATAN] = atan,
      [UNARY_ERF] = erf,     [UNARY_FLOOR] = floor, [UNARY_CEIL] = ceil, [UNARY_ROUND] = rint,
      [UNARY_TRUNC] = trunc, [UNARY_TANH] = tanh};
  switch (f.kind) {
  case UNARY_IDENTITY:
    return x;
  case UNARY_NEG:
    return -x;
  case UNARY_SIGN:
    return (x > 0) - (x < 0);
  case UNARY_SQUARE:
    return x * x;
  case UNARY_RSQRT:
    return 1 / sqrt(x);
  case UNARY_RECIPROCAL:
    return 1 / x;
  case UNARY_SIGMOID:
    return 1 / (1 + exp(-x));
  case UNARY_RELU:
    return x < 0 ? 0 : x;
  case UNARY_LEAKY_RELU:
    return x > 0 ? x : x * f.alpha;
  case UNARY_ELU:
    return x > 0 ? x : expm1(x) * f.alpha;
  case UNARY_SELU:
    return 1.0507009873554805 * (x > 0 ? x : 1.6732632423543772 * expm1(x));
  case UNARY_GELU:
    return x * erfc(-x / sqrt(2)) / 2;
  case UNARY_GELU_TANH:
    return x / (1 + exp(-2 * sqrt(2 / acos(-1)) * (x + 0.044715 * x * x * x)));
  case UNARY_SILU:
    return x / (1 + exp(-x));
  case UNARY_MISH:
    return x * tanh(softplus(x));
  case UNARY_SOFTPLUS:
    return x * f.alpha > f.beta ? x : softplus(x * f.alpha) / f.alpha;
  case UNARY_HARDTANH:
    return clamp(x, f.alpha, f.beta);
  case UNARY_HARDSIGMOID:
    return clamp(x + 3, 0, 6) / 6;
  case UNARY_HARDSWISH:
    return x * clamp(x + 3, 0, 6) / 6;
  case UNARY_LOGSIGMOID:
    return -softplus(-x);
  default:
    return libm_functions[f.kind](x);
  }
}

static bool is_within_tolerance(float actual, double exact, double ulps, double absolute) {
  float expected = (float)exact;
  if (isnan(expected) || isinf(expected))
    return isnan(expected) ? isnan(actual) : actual == expected;
  return fabs(actual - exact) <= ulps * FLT_EPSILON * fabs(exact) + absolute;
}

/* In GELU's lower tail, rounding the exponent adds about as many ULP as the exponent's magnitude. */
static double get_ulp_tolerance(unary_kind kind, float x) {
  if (kind == UNARY_GELU_TANH && x < 0)
    return 6 + (double)x * x * 2;
  return kind == UNARY_GELU ? 6 : 4;
}

/* A denormal exponential may be 0, also as a factor of x. The lower tail of GELU has the absolute accuracy of
 * x * (1 + erf(x / sqrt(2))) / 2 in float32, which is how PyTorch computes it. */
static double get_absolute_tolerance(unary_kind kind, float x) {
  return kind == UNARY_GELU && x < -0.5F ? 2 * FLT_EPSILON : 128 * FLT_MIN;
}

static const float special_values[] = {0,     -0.0F,  1,        -1,        0.5F,  2.5F, -3,
                                       2,     7,      1e-30F,   -1e-40F,   88.7F, 89,   -104,
                                       1e30F, -1e30F, INFINITY, -INFINITY, NAN};

static void test_unary_every_kind_is_within_tolerance() {
  constexpr int COUNT = 40003;
  static float input[COUNT];
  static float output[COUNT];
  random_state random;
  random_seed(&random, 1);
  for (size_t i = 0; i < COUNT; i++)
    input[i] = ldexpf(random_normal(&random), (int)(i % 16) - 10);
  memcpy(input, special_values, sizeof special_values);

  for (int kind = 0; kind < UNARY_KIND_COUNT; kind++) {
    unary_function function = {(unary_kind)kind, 0.5F, 6};
    kernel_unary(isa, function, input, output, COUNT);
    for (size_t i = 0; i < COUNT; i++) {
      double expected = compute_expected_unary(function, input[i]);
      CHECK_THAT(is_within_tolerance(output[i], expected, get_ulp_tolerance(function.kind, input[i]),
                                     get_absolute_tolerance(function.kind, input[i])),
                 "%s: function %d of %.9g is %.9g, expected %.9g", isa_get_name(isa), kind, input[i],
                 output[i], expected);
    }
  }
}

static void test_unary_result_is_independent_of_index_and_count() {
  constexpr int COUNT = 20;
  for (int kind = 0; kind < UNARY_KIND_COUNT; kind++) {
    unary_function function = {(unary_kind)kind, 0.5F, 6};
    float expected = 0.7F;
    kernel_unary(isa, function, &expected, &expected, 1);
    for (size_t count = 0; count < COUNT; count++) {
      float values[COUNT];
      for (size_t i = 0; i < COUNT; i++)
        values[i] = 0.7F;
      kernel_unary(isa, function, values, values, count);
      for (size_t i = 0; i < COUNT; i++)
        CHECK(values[i] == (i < count ? expected : 0.7F));
    }
  }
}

static double compute_expected_binary(binary_kind kind, double a, double b) {
  switch (kind) {
  case BINARY_ADD:
    return a + b;
  case BINARY_SUB:
    return a - b;
  case BINARY_MUL:
    return a * b;
  case BINARY_DIV:
    return a / b;
  case BINARY_POW:
    return pow(a, b);
  case BINARY_MAXIMUM:
    return isnan(a) || isnan(b) ? NAN : fmax(a, b);
  case BINARY_MINIMUM:
    return isnan(a) || isnan(b) ? NAN : fmin(a, b);
  case BINARY_FLOOR_DIVIDE:
    return floor(a / b);
  case BINARY_REMAINDER:
    return a - b * floor(a / b);
  case BINARY_FMOD:
    return fmod(a, b);
  case BINARY_ATAN2:
    return atan2(a, b);
  case BINARY_EQ:
    return a == b;
  case BINARY_NE:
    return a != b;
  case BINARY_LT:
    return a < b;
  case BINARY_LE:
    return a <= b;
  case BINARY_GT:
    return a > b;
  case BINARY_GE:
    return a >= b;
  case BINARY_AND:
    return a != 0 && b != 0;
  case BINARY_OR:
    return a != 0 || b != 0;
  default:
    return (a != 0) != (b != 0);
  }
}

static void test_binary_every_stride_matches_reference() {
  static const float values[] = {0, 1, -1, 2, -2.5F, 7, 0.25F, -6, NAN};
  constexpr int VALUE_COUNT = COUNT_OF(values);
  constexpr int COUNT = VALUE_COUNT * VALUE_COUNT;
  float left[2 * COUNT];
  float right[2 * COUNT];
  float output[COUNT];
  for (size_t i = 0; i < COUNT_OF(left); i++) {
    left[i] = values[(i + 5) % VALUE_COUNT];
    right[i] = values[(i / VALUE_COUNT + 3) % VALUE_COUNT];
  }
  for (int kind = 0; kind < BINARY_KIND_COUNT; kind++) {
    for (size_t strides = 0; strides < 9; strides++) {
      kernel_binary(isa, (binary_kind)kind, left, strides / 3, right, strides % 3, output, COUNT);
      for (size_t i = 0; i < COUNT; i++) {
        float a = left[i * (strides / 3)];
        float b = right[i * (strides % 3)];
        CHECK_THAT(
            is_within_tolerance(output[i], compute_expected_binary((binary_kind)kind, a, b), 2, FLT_MIN),
            "%s: function %d of %g and %g is %g", isa_get_name(isa), kind, a, b, output[i]);
      }
    }
  }
}

static void check_row_kernels(const float *input, float *output, size_t count) {
  const row_kernels *kernels = KERNEL_SELECT(row_kernels, isa);
  double sum = 0;
  double squares = 0;
  double exponentials = 0;
  for (size_t i = 0; i < count; i++) {
    sum += input[i];
    squares += (double)input[i] * input[i];
    exponentials += exp((double)input[i]);
  }
  double mean = sum / (double)count;
  double deviation = sqrt(squares / (double)count - mean * mean + 0.01);
  CHECK_NEAR(kernels->sum(input, count), sum, 1e-6 * sum);
  CHECK_NEAR(kernels->dot(input, input, count), squares, 1e-6 * squares);
  kernels->softmax(input, output, count);
  for (size_t i = 0; i < count; i++)
    CHECK_NEAR(output[i], exp((double)input[i]) / exponentials, 1e-6);
  kernels->log_softmax(input, output, count);
  for (size_t i = 0; i < count; i++)
    CHECK_NEAR(output[i], input[i] - log(exponentials), 1e-5);
  kernels->standardize(input, nullptr, nullptr, output, count, 0.01F);
  for (size_t i = 0; i < count; i++)
    CHECK_NEAR(output[i], (input[i] - mean) / deviation, 2e-4);
}

/* Values near 100 overflow a naive softmax, and cancel in a naive variance. */
static void test_row_kernels_with_large_mean_match_reference() {
  static const size_t counts[] = {1, 2, 7, 8, 9, 31, 255, 256, 257, 1001};
  float input[1001];
  float output[1001];
  for (size_t i = 0; i < COUNT_OF(input); i++)
    input[i] = 100 + 3 * sinf((float)i);
  for (size_t i = 0; i < COUNT_OF(counts); i++)
    check_row_kernels(input, output, counts[i]);
}

int main() {
  for (isa = 0; isa < ISA_COUNT; isa++) {
    if (!isa_is_available(isa))
      continue;
    RUN(test_unary_every_kind_is_within_tolerance);
    RUN(test_unary_result_is_independent_of_index_and_count);
    RUN(test_binary_every_stride_matches_reference);
    RUN(test_row_kernels_with_large_mean_match_reference);
  }
  return 0;
}
