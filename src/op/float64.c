#include "op/float64.h"

#include <math.h>

static double (*const libm_functions[UNARY_KIND_COUNT])(double) = {
    [UNARY_ABS] = fabs,    [UNARY_SQRT] = sqrt,   [UNARY_EXP] = exp,   [UNARY_EXPM1] = expm1,
    [UNARY_LOG] = log,     [UNARY_LOG1P] = log1p, [UNARY_SIN] = sin,   [UNARY_COS] = cos,
    [UNARY_TAN] = tan,     [UNARY_ASIN] = asin,   [UNARY_ACOS] = acos, [UNARY_ATAN] = atan,
    [UNARY_ERF] = erf,     [UNARY_FLOOR] = floor, [UNARY_CEIL] = ceil, [UNARY_ROUND] = rint,
    [UNARY_TRUNC] = trunc, [UNARY_TANH] = tanh,
};

/* NaN is preserved. */
static double clamp(double x, double low, double high) {
  return x < low ? low : x > high ? high : x;
}

double float64_apply_unary(unary_kind kind, double x, double alpha, double beta) {
  switch (kind) {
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
    return x > 0 ? x : alpha * x;
  case UNARY_ELU:
    return x > 0 ? x : alpha * expm1(x);
  case UNARY_SELU:
    return 1.0507009873554805 * (x > 0 ? x : 1.6732632423543772 * expm1(x));
  case UNARY_GELU:
    return x / 2 * erfc(-x / sqrt(2));
  case UNARY_GELU_TANH:
    return x / 2 * (1 + tanh(0.7978845608028654 * (x + 0.044715 * x * x * x)));
  case UNARY_SILU:
    return x / (1 + exp(-x));
  case UNARY_MISH:
    return x * tanh(log1p(exp(x)));
  case UNARY_SOFTPLUS:
    return alpha * x > beta ? x : log1p(exp(alpha * x)) / alpha;
  case UNARY_HARDTANH:
    return clamp(x, alpha, beta);
  case UNARY_HARDSIGMOID:
    return clamp(x + 3, 0, 6) / 6;
  case UNARY_HARDSWISH:
    return x * clamp(x + 3, 0, 6) / 6;
  case UNARY_LOGSIGMOID:
    return fmin(x, 0) - log1p(exp(-fabs(x)));
  default:
    return libm_functions[kind] ? libm_functions[kind](x) : x;
  }
}

double float64_apply_binary(binary_kind kind, double a, double b) {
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
    return a > b || isnan(a) ? a : b;
  case BINARY_MINIMUM:
    return a < b || isnan(a) ? a : b;
  case BINARY_FLOOR_DIVIDE:
  case BINARY_REMAINDER: {
    double modulus = fmod(a, b);
    bool wraps = modulus != 0 && (modulus < 0) != (b < 0);
    if (kind == BINARY_REMAINDER)
      return wraps ? modulus + b : modulus;
    return b == 0 ? a / b : round((a - modulus) / b) - wraps;
  }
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
