/* Elementwise functions of one operand. kernel/elementwise.h computes them; the derivatives are here. */
#include <math.h>

#include "kernel/elementwise.h"
#include "op/compose.h"
#include "op/float64.h"

static unary_function get_function(const op_call *call) {
  unary_function function = {(unary_kind)call->def->code, (float)call->attributes[0].number,
                             (float)call->attributes[1].number};
  if (function.kind == UNARY_GELU && call->attributes[0].integer == 1)
    function.kind = UNARY_GELU_TANH;
  return function;
}

static bool preserves_integers(unary_kind kind) {
  return kind == UNARY_NEG || kind == UNARY_ABS || kind == UNARY_SIGN || kind == UNARY_SQUARE ||
         kind == UNARY_RELU || (kind >= UNARY_FLOOR && kind <= UNARY_TRUNC);
}

static shears_status unary_shape(op_call *call) {
  const tensor *x = call->inputs[0];
  bool is_integer = !dtype_is_float(x->dtype) && preserves_integers((unary_kind)call->def->code);
  if (is_integer && x->dtype == SHEARS_BOOL)
    return OP_FAIL(call, "expected numbers, got bool (convert it with :long(), or use logical_not)");
  return op_add_output(call, is_integer ? x->dtype : call->float_dtype, x->shape);
}

/* Wraps around, as PyTorch does. */
static int64_t apply_integer(unary_kind kind, int64_t x) {
  if (kind == UNARY_NEG || (kind == UNARY_ABS && x < 0))
    return (int64_t)(0 - (uint64_t)x);
  if (kind == UNARY_SIGN)
    return (x > 0) - (x < 0);
  if (kind == UNARY_SQUARE)
    return (int64_t)((uint64_t)x * (uint64_t)x);
  return kind == UNARY_RELU && x < 0 ? 0 : x;
}

static void unary_forward(op_call *call) {
  const tensor *x = call->inputs[0];
  tensor *y = call->outputs[0];
  if (y->dtype == SHEARS_FLOAT32) {
    if (x->dtype != SHEARS_FLOAT32 || !tensor_is_dense(x)) {
      tensor_copy(y, x);
      x = y;
    }
    kernel_unary(call->ctx->isa, get_function(call), tensor_data(x), tensor_data(y), (size_t)tensor_count(y));
    return;
  }
  if (y->dtype == SHEARS_FLOAT64) {
    tensor_copy(y, x);
    double *values = tensor_data(y);
    unary_kind kind = get_function(call).kind;
    for (int64_t i = 0, count = tensor_count(y); i < count; i++)
      values[i] =
          float64_apply_unary(kind, values[i], call->attributes[0].number, call->attributes[1].number);
    return;
  }
  tensor *wide = op_adopt(call->scope, tensor_clone(call->ctx, x, SHEARS_INT64));
  if (!wide)
    return;
  int64_t *values = tensor_data(wide);
  for (int64_t i = 0, count = tensor_count(wide); i < count; i++)
    values[i] = apply_integer((unary_kind)call->def->code, values[i]);
  tensor_copy(y, wide);
}

static float sigmoid(float x) {
  return 1 / (1 + expf(-x));
}

static float differentiate_gelu_tanh(float x) {
  const float scale = 0.7978845608F; /* the square root of 2 / pi */
  float t = tanhf(scale * (x + 0.044715F * x * x * x));
  return 0.5F * (1 + t) + 0.5F * x * (1 - t * t) * scale * (1 + 3 * 0.044715F * x * x);
}

static float differentiate_mish(float x) {
  float t = tanhf(log1pf(expf(x)));
  return t + x * sigmoid(x) * (1 - t * t);
}

/* One loop per function, so that the compiler can vectorize it. `x` is the saved input, `y` the saved output,
 * and `d` the output's gradient. */
#define GRADIENT(kind, value, expression)                                                                    \
  case kind:                                                                                                 \
    for (int64_t i = 0; i < count; i++) {                                                                    \
      const float(value) = saved[i];                                                                         \
      const float d = grad[i];                                                                               \
      result[i] = (expression);                                                                              \
    }                                                                                                        \
    break

static void fill_gradient(unary_function f, const float *saved, const float *grad, float *result,
                          int64_t count) {
  const float selu_scale = 1.0507009873554805F;
  const float selu_alpha = 1.6732632423543772F;
  switch (f.kind) {
    GRADIENT(UNARY_ABS, x, d * (float)((x > 0) - (x < 0)));
    GRADIENT(UNARY_SQUARE, x, d * 2 * x);
    GRADIENT(UNARY_SQRT, y, d / (2 * y));
    GRADIENT(UNARY_RSQRT, y, -0.5F * d * y * y * y);
    GRADIENT(UNARY_RECIPROCAL, y, -d * y * y);
    GRADIENT(UNARY_EXP, y, d * y);
    GRADIENT(UNARY_EXPM1, y, d * (y + 1));
    GRADIENT(UNARY_LOG, x, d / x);
    GRADIENT(UNARY_LOG1P, x, d / (1 + x));
    GRADIENT(UNARY_SIN, x, d * cosf(x));
    GRADIENT(UNARY_COS, x, -d * sinf(x));
    GRADIENT(UNARY_TAN, y, d * (1 + y * y));
    GRADIENT(UNARY_ASIN, x, d / sqrtf(1 - x * x));
    GRADIENT(UNARY_ACOS, x, -d / sqrtf(1 - x * x));
    GRADIENT(UNARY_ATAN, x, d / (1 + x * x));
    GRADIENT(UNARY_ERF, x, d * 1.1283791671F * expf(-x * x));
    GRADIENT(UNARY_TANH, y, d * (1 - y * y));
    GRADIENT(UNARY_SIGMOID, y, d * y * (1 - y));
    GRADIENT(UNARY_RELU, y, y <= 0 ? 0 : d);
    GRADIENT(UNARY_LEAKY_RELU, x, d * (x > 0 ? 1 : f.alpha));
    GRADIENT(UNARY_ELU, x, x > 0 ? d : d * f.alpha * expf(x));
    GRADIENT(UNARY_SELU, y, d * (y > 0 ? selu_scale : y + selu_scale * selu_alpha));
    GRADIENT(UNARY_GELU, x,
             d * (0.5F * (1 + erff(x * 0.7071067812F)) + x * 0.3989422804F * expf(-0.5F * x * x)));
    GRADIENT(UNARY_GELU_TANH, x, d * differentiate_gelu_tanh(x));
    GRADIENT(UNARY_SILU, x, d * sigmoid(x) * (1 + x * (1 - sigmoid(x))));
    GRADIENT(UNARY_MISH, x, d * differentiate_mish(x));
    GRADIENT(UNARY_SOFTPLUS, x, f.alpha * x > f.beta ? d : d * sigmoid(f.alpha * x));
    GRADIENT(UNARY_HARDTANH, x, x <= f.alpha || x >= f.beta ? 0 : d);
    GRADIENT(UNARY_HARDSIGMOID, x, x > -3 && x < 3 ? d / 6 : 0);
    GRADIENT(UNARY_HARDSWISH, x, x <= -3 ? 0 : d * (x < 3 ? x / 3 + 0.5F : 1));
    GRADIENT(UNARY_LOGSIGMOID, x, d * sigmoid(-x));
  default:
    break;
  }
}

static void unary_backward(op_gradient *g) {
  const op_call *call = g->call;
  const tensor *saved = call->def->flags & OP_SAVES_OUTPUT ? call->outputs[0] : call->inputs[0];
  saved = op_dense(g->scope, saved, SHEARS_FLOAT32);
  const tensor *grad = op_dense(g->scope, g->grads[0], SHEARS_FLOAT32);
  g->results[0] = op_empty(g->scope, SHEARS_FLOAT32, call->inputs[0]->shape);
  if (g->results[0])
    fill_gradient(get_function(call), tensor_data(saved), tensor_data(grad), tensor_data(g->results[0]),
                  tensor_count(grad));
}

static void step_backward(op_gradient *g) {
  op_create_gradient(g, 0);
}

#define UNARY(op_name, kind, extra_flags, gradient, text, ...)                                               \
  {.name = (op_name),                                                                                        \
   .summary = (text),                                                                                        \
   .parameters = {__VA_ARGS__},                                                                              \
   .flags = (extra_flags) | OP_IN_PLACE,                                                                     \
   .shape = unary_shape,                                                                                     \
   .forward = unary_forward,                                                                                 \
   .backward = (gradient),                                                                                   \
   .channels = CHANNELS_ELEMENTWISE,                                                                         \
   .lowering = "unary",                                                                                      \
   .code = (kind)}
#define INPUT OP_REQUIRED("input", PARAMETER_TENSOR)
#define SAVED_INPUT OP_REQUIRED("input", PARAMETER_TENSOR, .saved = true)
#define OPTION(key, value) OP_DEFAULT(key, PARAMETER_NUMBER, value)

/* Named after the tensor that backward reads. */
#define FROM_INPUT(name, kind, flags, text) UNARY(name, kind, flags, unary_backward, text, SAVED_INPUT)
#define FROM_OUTPUT(name, kind, flags, text)                                                                 \
  UNARY(name, kind, (flags) | OP_SAVES_OUTPUT, unary_backward, text, INPUT)
#define STEP(name, kind, text) UNARY(name, kind, OP_PUBLIC, step_backward, text, INPUT)

static const char *const approximations[] = {"none", "tanh", nullptr};

const op_def unary_defs[] = {
    UNARY("neg", UNARY_NEG, OP_PUBLIC, op_self_adjoint_backward, "Negates each element.", INPUT),
    FROM_INPUT("abs", UNARY_ABS, OP_PUBLIC, "The absolute value."),
    FROM_INPUT("square", UNARY_SQUARE, OP_PUBLIC, "The square."),
    FROM_OUTPUT("sqrt", UNARY_SQRT, OP_PUBLIC, "The square root."),
    FROM_OUTPUT("rsqrt", UNARY_RSQRT, OP_PUBLIC, "One over the square root."),
    FROM_OUTPUT("reciprocal", UNARY_RECIPROCAL, OP_PUBLIC, "One over each element."),
    FROM_OUTPUT("exp", UNARY_EXP, OP_PUBLIC, "The exponential."),
    FROM_OUTPUT("expm1", UNARY_EXPM1, OP_PUBLIC, "exp(x) - 1, accurate near 0."),
    FROM_INPUT("log", UNARY_LOG, OP_PUBLIC, "The natural logarithm."),
    FROM_INPUT("log1p", UNARY_LOG1P, OP_PUBLIC, "log(1 + x), accurate near 0."),
    FROM_INPUT("sin", UNARY_SIN, OP_PUBLIC, "The sine."),
    FROM_INPUT("cos", UNARY_COS, OP_PUBLIC, "The cosine."),
    FROM_OUTPUT("tan", UNARY_TAN, OP_PUBLIC, "The tangent."),
    FROM_INPUT("asin", UNARY_ASIN, OP_PUBLIC, "The inverse sine."),
    FROM_INPUT("acos", UNARY_ACOS, OP_PUBLIC, "The inverse cosine."),
    FROM_INPUT("atan", UNARY_ATAN, OP_PUBLIC, "The inverse tangent."),
    FROM_INPUT("erf", UNARY_ERF, OP_PUBLIC, "The error function."),
    STEP("sign", UNARY_SIGN, "-1, 0 or 1."),
    STEP("floor", UNARY_FLOOR, "Rounds down."),
    STEP("ceil", UNARY_CEIL, "Rounds up."),
    STEP("round", UNARY_ROUND, "Rounds to the nearest integer, with ties to even."),
    STEP("trunc", UNARY_TRUNC, "Rounds toward zero."),

    FROM_OUTPUT("tanh", UNARY_TANH, OP_PUBLIC | OP_FUNCTIONAL, "The hyperbolic tangent."),
    FROM_OUTPUT("sigmoid", UNARY_SIGMOID, OP_PUBLIC | OP_FUNCTIONAL, "1 / (1 + exp(-x))."),
    FROM_OUTPUT("relu", UNARY_RELU, OP_PUBLIC | OP_FUNCTIONAL, "max(x, 0)."),
    FROM_OUTPUT("selu", UNARY_SELU, OP_FUNCTIONAL, "The scaled exponential linear unit."),
    FROM_INPUT("silu", UNARY_SILU, OP_FUNCTIONAL, "x * sigmoid(x), also known as swish."),
    FROM_INPUT("mish", UNARY_MISH, OP_FUNCTIONAL, "x * tanh(softplus(x))."),
    FROM_INPUT("hardsigmoid", UNARY_HARDSIGMOID, OP_FUNCTIONAL, "x / 6 + 1 / 2, clamped between 0 and 1."),
    FROM_INPUT("hardswish", UNARY_HARDSWISH, OP_FUNCTIONAL, "x * hardsigmoid(x)."),
    FROM_INPUT("logsigmoid", UNARY_LOGSIGMOID, OP_FUNCTIONAL, "log(sigmoid(x)), without overflow."),
    UNARY("leaky_relu", UNARY_LEAKY_RELU, OP_FUNCTIONAL, unary_backward,
          "x above 0, and negative_slope * x below.", SAVED_INPUT, OPTION("negative_slope", 0.01)),
    UNARY("elu", UNARY_ELU, OP_FUNCTIONAL, unary_backward, "x above 0, and alpha * (exp(x) - 1) below.",
          SAVED_INPUT, OPTION("alpha", 1)),
    UNARY("gelu", UNARY_GELU, OP_FUNCTIONAL, unary_backward, "x times the normal distribution function at x.",
          SAVED_INPUT, OP_OPTIONAL("approximate", PARAMETER_CHOICE, .choices = approximations)),
    UNARY("softplus", UNARY_SOFTPLUS, OP_FUNCTIONAL, unary_backward, "log(1 + exp(beta * x)) / beta.",
          SAVED_INPUT, OPTION("beta", 1), OPTION("threshold", 20)),
    UNARY("hardtanh", UNARY_HARDTANH, OP_FUNCTIONAL, unary_backward, "Clamps between min_val and max_val.",
          SAVED_INPUT, OPTION("min_val", -1), OPTION("max_val", 1)),
    {},
};
