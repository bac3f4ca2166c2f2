/* Elementwise float32 functions. Plan files store the values of both enumerations, so their lists only grow
 * at the end. All functions follow PyTorch for NaN, infinities and signed zeros. */
#pragma once

#include <stddef.h>

#include "base/enumeration.h"
#include "kernel/dispatch.h"

#define UNARY_KINDS(X)                                                                                       \
  X(UNARY_IDENTITY, "identity")                                                                              \
  X(UNARY_NEG, "neg")                                                                                        \
  X(UNARY_ABS, "abs")                                                                                        \
  X(UNARY_SIGN, "sign")                                                                                      \
  X(UNARY_SQUARE, "square")                                                                                  \
  X(UNARY_SQRT, "sqrt")                                                                                      \
  X(UNARY_RSQRT, "rsqrt")                                                                                    \
  X(UNARY_RECIPROCAL, "reciprocal")                                                                          \
  X(UNARY_EXP, "exp")                                                                                        \
  X(UNARY_EXPM1, "expm1")                                                                                    \
  X(UNARY_LOG, "log")                                                                                        \
  X(UNARY_LOG1P, "log1p")                                                                                    \
  X(UNARY_SIN, "sin")                                                                                        \
  X(UNARY_COS, "cos")                                                                                        \
  X(UNARY_TAN, "tan")                                                                                        \
  X(UNARY_ASIN, "asin")                                                                                      \
  X(UNARY_ACOS, "acos")                                                                                      \
  X(UNARY_ATAN, "atan")                                                                                      \
  X(UNARY_ERF, "erf")                                                                                        \
  X(UNARY_FLOOR, "floor")                                                                                    \
  X(UNARY_CEIL, "ceil")                                                                                      \
  X(UNARY_ROUND, "round") /* ties to even */                                                                 \
  X(UNARY_TRUNC, "trunc")                                                                                    \
  X(UNARY_TANH, "tanh")                                                                                      \
  X(UNARY_SIGMOID, "sigmoid")                                                                                \
  X(UNARY_RELU, "relu")                                                                                      \
  X(UNARY_LEAKY_RELU, "leaky_relu") /* alpha: the negative slope */                                          \
  X(UNARY_ELU, "elu")               /* alpha: the scale of the negative part */                              \
  X(UNARY_SELU, "selu")                                                                                      \
  X(UNARY_GELU, "gelu")                                                                                      \
  X(UNARY_GELU_TANH, "gelu_tanh")                                                                            \
  X(UNARY_SILU, "silu")                                                                                      \
  X(UNARY_MISH, "mish")                                                                                      \
  X(UNARY_SOFTPLUS, "softplus") /* alpha: PyTorch's beta; beta: the threshold on alpha * x */                \
  X(UNARY_HARDTANH, "hardtanh") /* clamps between alpha and beta */                                          \
  X(UNARY_HARDSIGMOID, "hardsigmoid")                                                                        \
  X(UNARY_HARDSWISH, "hardswish")                                                                            \
  X(UNARY_LOGSIGMOID, "logsigmoid")

typedef enum unary_kind { UNARY_KINDS(AS_ENUMERATOR) UNARY_KIND_COUNT } unary_kind;

typedef struct unary_function {
  unary_kind kind;
  float alpha;
  float beta;
} unary_function;

/* Comparisons and logical operators return 1 or 0; the latter treat any nonzero value as true. */
#define BINARY_KINDS(X)                                                                                      \
  X(BINARY_ADD, "add")                                                                                       \
  X(BINARY_SUB, "sub")                                                                                       \
  X(BINARY_MUL, "mul")                                                                                       \
  X(BINARY_DIV, "div")                                                                                       \
  X(BINARY_POW, "pow")                                                                                       \
  X(BINARY_MAXIMUM, "maximum")                                                                               \
  X(BINARY_MINIMUM, "minimum")                                                                               \
  X(BINARY_FLOOR_DIVIDE, "floor_divide")                                                                     \
  X(BINARY_REMAINDER, "remainder") /* with the sign of the divisor */                                        \
  X(BINARY_FMOD, "fmod")           /* with the sign of the dividend */                                       \
  X(BINARY_ATAN2, "atan2")                                                                                   \
  X(BINARY_EQ, "eq")                                                                                         \
  X(BINARY_NE, "ne")                                                                                         \
  X(BINARY_LT, "lt")                                                                                         \
  X(BINARY_LE, "le")                                                                                         \
  X(BINARY_GT, "gt")                                                                                         \
  X(BINARY_GE, "ge")                                                                                         \
  X(BINARY_AND, "and")                                                                                       \
  X(BINARY_OR, "or")                                                                                         \
  X(BINARY_XOR, "xor")

typedef enum binary_kind { BINARY_KINDS(AS_ENUMERATOR) BINARY_KIND_COUNT } binary_kind;

/* `output` may be `input`. An element's result does not depend on its position or on `count`. */
void kernel_unary(instruction_set isa, unary_function function, const float *input, float *output,
                  size_t count);

/* Strides are in elements; 0 repeats one value, and only 0 and 1 are vectorized. `output` is contiguous, and
 * may alias an operand whose stride is 1. */
void kernel_binary(instruction_set isa, binary_kind kind, const float *left, size_t left_stride,
                   const float *right, size_t right_stride, float *output, size_t count);

/* Each `apply` returns false, and writes nothing, for a kind that has no vector implementation. */
typedef struct unary_kernels {
  bool (*apply)(unary_function function, const float *input, float *output, size_t count);
} unary_kernels;

typedef struct binary_operands {
  const float *left;
  size_t left_stride;
  const float *right;
  size_t right_stride;
  float *output;
  size_t count;
} binary_operands;

typedef struct binary_kernels {
  bool (*apply)(binary_kind kind, binary_operands operands);
  /* output = condition != 0 ? left : right, for any strides. */
  void (*select)(const float *condition, size_t condition_stride, binary_operands operands);
} binary_kernels;

KERNEL_DECLARE(unary_kernels, unary_kernels);
KERNEL_DECLARE(binary_kernels, binary_kernels);
