/* Dispatches to the vector kernels, and to libm for the rarely used functions. */
#include "kernel/elementwise.h"

#include <math.h>

/* Subtracts the remainder first, so that the quotient is consistent with it even if a / b rounds up. */
static float floor_divide(float a, float b) {
  if (b == 0)
    return a / b;
  float modulus = fmodf(a, b);
  float quotient = (a - modulus) / b;
  if (modulus != 0 && (modulus < 0) != (b < 0))
    quotient -= 1;
  if (quotient == 0)
    return copysignf(0, a / b);
  float floored = floorf(quotient);
  return quotient - floored > 0.5F ? floored + 1 : floored;
}

static float floor_remainder(float a, float b) {
  float modulus = fmodf(a, b);
  return modulus != 0 && (modulus < 0) != (b < 0) ? modulus + b : modulus;
}

static float (*const scalar_unary[UNARY_KIND_COUNT])(float) = {
    [UNARY_EXPM1] = expm1f, [UNARY_LOG] = logf,     [UNARY_LOG1P] = log1pf, [UNARY_SIN] = sinf,
    [UNARY_COS] = cosf,     [UNARY_TAN] = tanf,     [UNARY_ASIN] = asinf,   [UNARY_ACOS] = acosf,
    [UNARY_ATAN] = atanf,   [UNARY_FLOOR] = floorf, [UNARY_CEIL] = ceilf,   [UNARY_ROUND] = rintf,
    [UNARY_TRUNC] = truncf,
};

static float (*const scalar_binary[BINARY_KIND_COUNT])(float, float) = {
    [BINARY_POW] = powf,
    [BINARY_FLOOR_DIVIDE] = floor_divide,
    [BINARY_REMAINDER] = floor_remainder,
    [BINARY_FMOD] = fmodf,
    [BINARY_ATAN2] = atan2f,
};

void kernel_unary(instruction_set isa, unary_function function, const float *input, float *output,
                  size_t count) {
  if (KERNEL_SELECT(unary_kernels, isa)->apply(function, input, output, count))
    return;
  float (*scalar)(float) = scalar_unary[function.kind];
  for (size_t i = 0; i < count; i++)
    output[i] = scalar(input[i]);
}

void kernel_binary(instruction_set isa, binary_kind kind, const float *left, size_t left_stride,
                   const float *right, size_t right_stride, float *output, size_t count) {
  if (count == 0)
    return;
  binary_operands operands = {left, left_stride, right, right_stride, output, count};
  /* x * x is the correctly rounded pow(x, 2), the most common power, and x * 1 is in its derivative. */
  if (kind == BINARY_POW && right_stride == 0 && (*right == 2 || *right == 1)) {
    if (*right == 2) {
      operands.right = left;
      operands.right_stride = left_stride;
    }
    (void)KERNEL_SELECT(binary_kernels, isa)->apply(BINARY_MUL, operands);
    return;
  }
  if (KERNEL_SELECT(binary_kernels, isa)->apply(kind, operands))
    return;
  float (*scalar)(float, float) = scalar_binary[kind];
  for (size_t i = 0; i < count; i++)
    output[i] = scalar(left[i * left_stride], right[i * right_stride]);
}
