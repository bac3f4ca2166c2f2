/* Elementwise functions of two broadcast operands: arithmetic, comparisons and logic. */
#include "kernel/elementwise.h"
#include "op/compose.h"
#include "op/float64.h"
#include "tensor/iterator.h"

static binary_kind get_kind(const op_call *call) {
  return (binary_kind)call->def->code;
}

/* The factor on the second operand, which only add and sub have. */
static double get_alpha(const op_call *call) {
  return call->attributes[0].is_set ? call->attributes[0].number : 1;
}

static bool computes_floats(const op_call *call) {
  return get_kind(call) == BINARY_DIV || get_kind(call) == BINARY_ATAN2 ||
         dtype_is_float(op_promote_dtypes(call, 0));
}

static shears_status binary_shape(op_call *call) {
  shape s;
  TRY(op_broadcast_shape(call, &s));
  if (get_kind(call) >= BINARY_EQ)
    return op_add_output(call, SHEARS_BOOL, s);
  if (computes_floats(call))
    return op_add_output(call, call->float_dtype, s);
  shears_dtype dtype = op_promote_dtypes(call, 0);
  if (dtype == SHEARS_BOOL && get_kind(call) == BINARY_SUB)
    return OP_FAIL(call, "expected numbers, got two bools (use logical_xor or logical_not)");
  double alpha = get_alpha(call);
  if (!(alpha > -0x1p63 && alpha < 0x1p63) || alpha != (double)(int64_t)alpha)
    return OP_FAIL(call, "alpha: expected an integer for integer tensors, got %g", alpha);
  return op_add_output(call, dtype, s);
}

static uint64_t raise_integer(uint64_t base, uint64_t exponent) {
  uint64_t power = 1;
  for (; exponent > 0; exponent /= 2, base *= base)
    if (exponent % 2 == 1)
      power *= base;
  return power;
}

static int64_t divide_integers(binary_kind kind, int64_t a, int64_t b) {
  if (b == -1) /* the one divisor whose quotient can overflow */
    return kind == BINARY_FLOOR_DIVIDE ? (int64_t)(0 - (uint64_t)a) : 0;
  bool rounded_up = a % b != 0 && (a < 0) != (b < 0);
  if (kind == BINARY_FLOOR_DIVIDE)
    return a / b - rounded_up;
  return a % b + (kind == BINARY_REMAINDER && rounded_up ? b : 0);
}

/* Wraps around, as PyTorch does. */
static int64_t apply_integer(binary_kind kind, int64_t a, int64_t b) {
  switch (kind) {
  case BINARY_ADD:
    return (int64_t)((uint64_t)a + (uint64_t)b);
  case BINARY_SUB:
    return (int64_t)((uint64_t)a - (uint64_t)b);
  case BINARY_MUL:
    return (int64_t)((uint64_t)a * (uint64_t)b);
  case BINARY_POW:
    return (int64_t)raise_integer((uint64_t)a, (uint64_t)b);
  case BINARY_MAXIMUM:
    return a > b ? a : b;
  case BINARY_MINIMUM:
    return a < b ? a : b;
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
    return a && b;
  case BINARY_OR:
    return a || b;
  case BINARY_XOR:
    return !a != !b;
  default:
    return divide_integers(kind, a, b);
  }
}

/* Operands and results of other types pass through buffers of this many elements. */
constexpr int CHUNK = 512;

static void *get_address(const tensor_iterator *it, int operand, shears_dtype dtype, int64_t position) {
  return (char *)it->data[operand] + position * it->steps[operand] * (int64_t)dtype_get_size(dtype);
}

static shears_status integer_forward(op_call *call) {
  const tensor *operands[] = {call->outputs[0], call->inputs[0], call->inputs[1]};
  binary_kind kind = get_kind(call);
  bool is_division = kind == BINARY_FLOOR_DIVIDE || kind == BINARY_REMAINDER || kind == BINARY_FMOD;
  int64_t alpha = (int64_t)get_alpha(call);
  int64_t a[CHUNK];
  int64_t b[CHUNK];
  tensor_iterator it = iterator_create(operands[0]->shape, 3, operands);
  while (iterator_next(&it)) {
    for (int64_t start = 0; start < it.length; start += CHUNK) {
      int64_t count = it.length - start < CHUNK ? it.length - start : CHUNK;
      convert_elements(a, SHEARS_INT64, 1, get_address(&it, 1, operands[1]->dtype, start), operands[1]->dtype,
                       it.steps[1], count);
      convert_elements(b, SHEARS_INT64, 1, get_address(&it, 2, operands[2]->dtype, start), operands[2]->dtype,
                       it.steps[2], count);
      for (int64_t i = 0; i < count; i++) {
        if (is_division && b[i] == 0)
          return OP_FAIL(call, "cannot divide an integer by zero");
        if (kind == BINARY_POW && b[i] < 0)
          return OP_FAIL(call, "cannot raise an integer to a negative power (convert it with :float())");
        a[i] = apply_integer(kind, a[i], apply_integer(BINARY_MUL, b[i], alpha));
      }
      convert_elements(get_address(&it, 0, operands[0]->dtype, start), operands[0]->dtype, 1, a, SHEARS_INT64,
                       1, count);
    }
  }
  return SHEARS_OK;
}

static void float64_forward(op_call *call) {
  const tensor *operands[] = {call->outputs[0], call->inputs[0], call->inputs[1]};
  double alpha = get_alpha(call), values[2][CHUNK];
  tensor_iterator it = iterator_create(operands[0]->shape, 3, operands);
  while (iterator_next(&it)) {
    for (int64_t start = 0; start < it.length; start += CHUNK) {
      int64_t count = it.length - start < CHUNK ? it.length - start : CHUNK;
      for (int i = 1; i <= 2; i++)
        convert_elements(values[i - 1], SHEARS_FLOAT64, 1, get_address(&it, i, operands[i]->dtype, start),
                         operands[i]->dtype, it.steps[i], count);
      for (int64_t i = 0; i < count; i++)
        values[0][i] = float64_apply_binary(get_kind(call), values[0][i], values[1][i] * alpha);
      convert_elements(get_address(&it, 0, operands[0]->dtype, start), operands[0]->dtype, 1, values[0],
                       SHEARS_FLOAT64, 1, count);
    }
  }
}

static void compare_run(const op_call *call, const tensor_iterator *it) {
  float results[CHUNK];
  for (int64_t start = 0; start < it->length; start += CHUNK) {
    int64_t count = it->length - start < CHUNK ? it->length - start : CHUNK;
    kernel_binary(call->ctx->isa, get_kind(call), get_address(it, 1, SHEARS_FLOAT32, start),
                  (size_t)it->steps[1], get_address(it, 2, SHEARS_FLOAT32, start), (size_t)it->steps[2],
                  results, (size_t)count);
    uint8_t *flags = get_address(it, 0, SHEARS_BOOL, start);
    for (int64_t i = 0; i < count; i++)
      flags[i] = results[i] != 0;
  }
}

static void binary_forward(op_call *call) {
  if (call->float_dtype == SHEARS_FLOAT64) {
    float64_forward(call);
    return;
  }
  if (!computes_floats(call)) {
    op_check(call->scope, integer_forward(call));
    return;
  }
  tensor *y = call->outputs[0];
  tensor *a = op_cast(call->scope, call->inputs[0], SHEARS_FLOAT32);
  tensor *b = op_scale(call->scope, op_cast(call->scope, call->inputs[1], SHEARS_FLOAT32), get_alpha(call));
  if (call->scope->status != SHEARS_OK)
    return;
  tensor_iterator it = iterator_create(y->shape, 3, (const tensor *[]){y, a, b});
  while (iterator_next(&it)) {
    if (y->dtype == SHEARS_BOOL)
      compare_run(call, &it);
    else
      kernel_binary(call->ctx->isa, get_kind(call), it.data[1], (size_t)it.steps[1], it.data[2],
                    (size_t)it.steps[2], it.data[0], (size_t)it.length);
  }
}

static void add_backward(op_gradient *g) {
  g->results[0] = g->grads[0];
  if (g->needs_grad[1])
    g->results[1] =
        op_scale(g->scope, g->grads[0], (get_kind(g->call) == BINARY_SUB ? -1 : 1) * get_alpha(g->call));
}

static void mul_backward(op_gradient *g) {
  for (int i = 0; i < 2; i++)
    if (g->needs_grad[i])
      g->results[i] = op_mul(g->scope, g->grads[0], g->call->inputs[1 - i]);
}

static void div_backward(op_gradient *g) {
  op_scope *s = g->scope;
  tensor *a = g->call->inputs[0];
  tensor *b = g->call->inputs[1];
  g->results[0] = op_div(s, g->grads[0], b);
  if (g->needs_grad[1])
    g->results[1] = op_unary(s, "neg", op_mul(s, g->results[0], op_div(s, a, b)));
}

/* As in PyTorch, the derivative of x^0 in x is 0, and that of 0^y in y is 0 for y >= 0. */
static void pow_backward(op_gradient *g) {
  op_scope *s = g->scope;
  tensor *a = op_cast(s, g->call->inputs[0], SHEARS_FLOAT32);
  tensor *b = op_cast(s, g->call->inputs[1], SHEARS_FLOAT32);
  tensor *zero = op_number(s, 0);
  if (g->needs_grad[0]) {
    tensor *derivative = op_mul(s, b, op_binary(s, "pow", a, op_sub(s, b, op_number(s, 1))));
    g->results[0] = op_where(s, op_binary(s, "eq", b, zero), zero, op_mul(s, g->grads[0], derivative));
  }
  if (g->needs_grad[1]) {
    tensor *derivative = op_mul(s, op_binary(s, "pow", a, b), op_unary(s, "log", a));
    tensor *is_constant =
        op_binary(s, "logical_and", op_binary(s, "eq", a, zero), op_binary(s, "ge", b, zero));
    g->results[1] = op_mul(s, g->grads[0], op_where(s, is_constant, zero, derivative));
  }
}

/* Equal operands each receive half of the gradient. */
static void extremum_backward(op_gradient *g) {
  op_scope *s = g->scope;
  tensor *const *operands = g->call->inputs;
  tensor *is_tie = op_binary(s, "eq", operands[0], operands[1]);
  tensor *grad = op_where(s, is_tie, op_scale(s, g->grads[0], 0.5), g->grads[0]);
  for (int i = 0; i < 2; i++) {
    if (!g->needs_grad[i])
      continue;
    tensor *is_unselected =
        op_binary(s, get_kind(g->call) == BINARY_MAXIMUM ? "lt" : "gt", operands[i], operands[1 - i]);
    g->results[i] = op_where(s, is_unselected, op_number(s, 0), grad);
  }
}

static void remainder_backward(op_gradient *g) {
  op_scope *s = g->scope;
  g->results[0] = g->grads[0];
  if (!g->needs_grad[1])
    return;
  tensor *quotient = op_div(s, g->call->inputs[0], g->call->inputs[1]);
  quotient = op_unary(s, get_kind(g->call) == BINARY_FMOD ? "trunc" : "floor", quotient);
  g->results[1] = op_unary(s, "neg", op_mul(s, g->grads[0], quotient));
}

static void atan2_backward(op_gradient *g) {
  op_scope *s = g->scope;
  tensor *a = op_cast(s, g->call->inputs[0], SHEARS_FLOAT32);
  tensor *b = op_cast(s, g->call->inputs[1], SHEARS_FLOAT32);
  tensor *factor = op_div(s, g->grads[0], op_add(s, op_mul(s, a, a), op_mul(s, b, b)));
  g->results[0] = op_mul(s, factor, b);
  g->results[1] = op_unary(s, "neg", op_mul(s, factor, a));
}

#define BINARY(op_name, kind, extra_flags, gradient, text, ...)                                              \
  {.name = (op_name),                                                                                        \
   .summary = (text),                                                                                        \
   .parameters = {__VA_ARGS__},                                                                              \
   .flags = OP_PUBLIC | OP_IN_PLACE | (extra_flags),                                                         \
   .shape = binary_shape,                                                                                    \
   .forward = binary_forward,                                                                                \
   .backward = (gradient),                                                                                   \
   .channels = CHANNELS_ELEMENTWISE,                                                                         \
   .lowering = "binary",                                                                                     \
   .code = (kind)}
#define OPERAND(key, is_saved) OP_REQUIRED(key, PARAMETER_OPERAND, .saved = (is_saved))
#define OPERANDS OPERAND("input", false), OPERAND("other", false)
#define SAVED_OPERANDS OPERAND("input", true), OPERAND("other", true)
#define ALPHA OP_DEFAULT("alpha", PARAMETER_NUMBER, 1)
#define PREDICATE(name, kind, text) BINARY(name, kind, 0, nullptr, text, OPERANDS)

const op_def binary_defs[] = {
    BINARY("add", BINARY_ADD, 0, add_backward, "input + alpha * other.", OPERANDS, ALPHA),
    BINARY("sub", BINARY_SUB, 0, add_backward, "input - alpha * other.", OPERANDS, ALPHA),
    BINARY("mul", BINARY_MUL, OP_BILINEAR, mul_backward, "The elementwise product.", SAVED_OPERANDS),
    BINARY("div", BINARY_DIV, 0, div_backward, "The quotient, always as floats.", SAVED_OPERANDS),
    BINARY("pow", BINARY_POW, 0, pow_backward, "The power.", OPERAND("input", true),
           OPERAND("exponent", true)),
    BINARY("maximum", BINARY_MAXIMUM, 0, extremum_backward, "The greater of each pair.", SAVED_OPERANDS),
    BINARY("minimum", BINARY_MINIMUM, 0, extremum_backward, "The lesser of each pair.", SAVED_OPERANDS),
    BINARY("floor_divide", BINARY_FLOOR_DIVIDE, 0, nullptr, "The quotient, rounded down.", OPERANDS),
    BINARY("remainder", BINARY_REMAINDER, 0, remainder_backward, "The remainder, with the sign of other.",
           SAVED_OPERANDS),
    BINARY("fmod", BINARY_FMOD, 0, remainder_backward, "The remainder, with the sign of input.",
           SAVED_OPERANDS),
    BINARY("atan2", BINARY_ATAN2, 0, atan2_backward, "The angle of the point (other, input).",
           SAVED_OPERANDS),
    PREDICATE("eq", BINARY_EQ, "Where input equals other."),
    PREDICATE("ne", BINARY_NE, "Where input differs from other."),
    PREDICATE("lt", BINARY_LT, "Where input is less than other."),
    PREDICATE("le", BINARY_LE, "Where input is at most other."),
    PREDICATE("gt", BINARY_GT, "Where input is greater than other."),
    PREDICATE("ge", BINARY_GE, "Where input is at least other."),
    PREDICATE("logical_and", BINARY_AND, "Where both are non-zero."),
    PREDICATE("logical_or", BINARY_OR, "Where either is non-zero."),
    PREDICATE("logical_xor", BINARY_XOR, "Where exactly one is non-zero."),
    {},
};
