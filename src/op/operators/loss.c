/* Losses that compare an input with a target element by element, and then reduce. */
#include "op/loss.h"

#include <math.h>

#include "op/compose.h"

const char *const loss_reductions[] = {"none", "mean", "sum", nullptr};
static const char *const divergence_reductions[] = {"none", "mean", "sum", "batchmean", nullptr};

enum { INPUT, TARGET, WEIGHT, POS_WEIGHT, OPERAND_COUNT };
enum { REDUCTION, OPTION };
enum { MSE, L1, SMOOTH_L1, HUBER, BCE, BCE_WITH_LOGITS, KL_DIV };

/* One element's loss and its derivatives. */
typedef struct term {
  double value;
  double input_grad;
  double target_grad;
} term;

static term create_term(double value, double slope) {
  return (term){value, slope, -slope};
}

/* Quadratic within `width` of zero, and linear with `slope` outside. */
static term compute_huber(double difference, double width, double slope) {
  if (fabs(difference) < width)
    return create_term(slope * difference * difference / (2 * width), slope * difference / width);
  return create_term(slope * (fabs(difference) - width / 2), slope * ((difference > 0) - (difference < 0)));
}

/* The bounds are PyTorch's. They keep the loss and its gradient finite at 0 and 1. */
static term compute_bce(double x, double target) {
  double log_p = fmax(log(x), -100);
  double log_q = fmax(log1p(-x), -100);
  return (term){-target * log_p - (1 - target) * log_q, (x - target) / fmax(x * (1 - x), 1e-12),
                log_q - log_p};
}

static term compute_bce_with_logits(double x, double target, double pos_weight) {
  double exponential = exp(-fabs(x));
  double log_p = fmin(x, 0) - log1p(exponential);
  double q = (x < 0 ? 1 : exponential) / (1 + exponential);
  double log_weight = 1 + (pos_weight - 1) * target;
  return (term){(1 - target) * x - log_weight * log_p, 1 - target - log_weight * q,
                -x - (pos_weight - 1) * log_p};
}

static term compute_kl_div(double x, double target, bool log_target) {
  if (log_target)
    return (term){exp(target) * (target - x), -exp(target), exp(target) * (target - x + 1)};
  if (target == 0)
    return (term){0, 0, -x};
  return (term){target * (log(target) - x), -target, log(target) + 1 - x};
}

/* `operands` are dense and broadcast to the common shape; the weights may be nullptr. */
static term compute_term(const op_call *call, const float *const operands[OPERAND_COUNT], int64_t i) {
  double x = operands[INPUT][i];
  double target = operands[TARGET][i];
  const op_attribute *option = &call->attributes[OPTION];
  term t;
  switch (call->def->code) {
  case MSE:
    return create_term((x - target) * (x - target), 2 * (x - target));
  case L1:
    return compute_huber(x - target, 0, 1);
  case SMOOTH_L1:
    return compute_huber(x - target, option->number, 1);
  case HUBER:
    return compute_huber(x - target, option->number, option->number);
  case KL_DIV:
    return compute_kl_div(x, target, option->integer);
  case BCE:
    t = compute_bce(x, target);
    break;
  default:
    t = compute_bce_with_logits(x, target, operands[POS_WEIGHT] ? operands[POS_WEIGHT][i] : 1);
  }
  double weight = operands[WEIGHT] ? operands[WEIGHT][i] : 1;
  return (term){weight * t.value, weight * t.input_grad, weight * t.target_grad};
}

static shape get_common_shape(const op_call *call) {
  shape input = call->inputs[INPUT]->shape;
  return op_can_broadcast(call->inputs[TARGET]->shape, input) ? input : call->inputs[TARGET]->shape;
}

static shears_status check_probabilities(op_call *call, size_t input) {
  const float *values = tensor_data(call->inputs[input]);
  for (int64_t i = 0, count = tensor_count(call->inputs[input]); i < count && !call->is_shape_only; i++)
    if (!(values[i] >= 0 && values[i] <= 1))
      return OP_FAIL(call, "%s: expected probabilities from 0 to 1, got %g", op_get_input_name(call, input),
                     values[i]);
  return SHEARS_OK;
}

/* Either side may be broadcast to the other. Broadcasting both, as in [n, 1] with [n], is an error. */
static shears_status loss_shape(op_call *call) {
  int code = call->def->code;
  shape input = call->inputs[INPUT]->shape;
  shape target = call->inputs[TARGET]->shape;
  shape common = get_common_shape(call);
  bool is_binary = code == BCE || code == BCE_WITH_LOGITS;
  if (is_binary ? !shape_equal(input, target) : !op_can_broadcast(input, common))
    return OP_FAIL(call, "target: expected the input's shape %s, got %s", shape_format(input).text,
                   shape_format(target).text);
  for (size_t i = WEIGHT; i < call->input_count; i++)
    if (call->inputs[i] && !op_can_broadcast(call->inputs[i]->shape, common))
      return OP_FAIL(call, "%s: expected a shape that broadcasts to %s, got %s", op_get_input_name(call, i),
                     shape_format(common).text, shape_format(call->inputs[i]->shape).text);
  double option = call->attributes[OPTION].number;
  if (code == SMOOTH_L1 && !(option >= 0))
    return OP_FAIL(call, "beta: expected 0 or more, got %g", option);
  if (code == HUBER && !(option > 0))
    return OP_FAIL(call, "delta: expected more than 0, got %g", option);
  return op_add_output(call, SHEARS_FLOAT32,
                       call->attributes[REDUCTION].integer == LOSS_NONE ? common : SCALAR_SHAPE);
}

static bool broadcast_operands(const op_call *call, const float *operands[OPERAND_COUNT]) {
  shape common = get_common_shape(call);
  for (size_t i = 0; i < OPERAND_COUNT; i++) {
    tensor *operand = i < call->input_count ? call->inputs[i] : nullptr;
    if (operand && !shape_equal(operand->shape, common)) {
      operand = op_empty(call->scope, SHEARS_FLOAT32, common);
      op_copy(call->scope, operand, call->inputs[i]);
    }
    operands[i] = op_get_floats(operand);
  }
  return call->scope->status == SHEARS_OK && operands[INPUT] && operands[TARGET];
}

static double compute_divisor(const op_call *call) {
  shape input = call->inputs[INPUT]->shape;
  if (call->attributes[REDUCTION].integer == LOSS_MEAN)
    return (double)shape_count_elements(get_common_shape(call));
  return call->attributes[REDUCTION].integer == LOSS_BATCH_MEAN && input.rank > 0 ? (double)input.sizes[0]
                                                                                  : 1;
}

static void loss_forward(op_call *call) {
  for (size_t i = INPUT; i <= TARGET && call->def->code == BCE; i++)
    if (!op_check(call->scope, check_probabilities(call, i)))
      return;
  const float *operands[OPERAND_COUNT];
  if (!broadcast_operands(call, operands))
    return;
  bool is_reduced = call->attributes[REDUCTION].integer != LOSS_NONE;
  float *output = tensor_data(call->outputs[0]);
  double total = 0;
  for (int64_t i = 0, count = shape_count_elements(get_common_shape(call)); i < count; i++) {
    double value = compute_term(call, operands, i).value;
    total += value;
    if (!is_reduced)
      output[i] = (float)value;
  }
  if (is_reduced)
    *output = (float)(total / compute_divisor(call));
}

static void loss_backward(op_gradient *g) {
  shape common = get_common_shape(g->call);
  const tensor *grad = op_dense(g->scope, g->grads[0], SHEARS_FLOAT32);
  float *results[] = {nullptr, nullptr};
  for (int i = INPUT; i <= TARGET; i++) {
    g->results[i] = g->needs_grad[i] ? op_empty(g->scope, SHEARS_FLOAT32, common) : nullptr;
    results[i] = op_get_floats(g->results[i]);
  }
  const float *operands[OPERAND_COUNT];
  if (!broadcast_operands(g->call, operands))
    return;
  bool is_reduced = g->call->attributes[REDUCTION].integer != LOSS_NONE;
  const float *grads = tensor_data(grad);
  double inverse_divisor = 1 / compute_divisor(g->call);
  for (int64_t i = 0, count = shape_count_elements(common); i < count; i++) {
    term t = compute_term(g->call, operands, i);
    double scale = inverse_divisor * grads[is_reduced ? 0 : i];
    if (results[INPUT])
      results[INPUT][i] = (float)(scale * t.input_grad);
    if (results[TARGET])
      results[TARGET][i] = (float)(scale * t.target_grad);
  }
}

#define LOSS_WEIGHT(text) OP_OPTIONAL(text, PARAMETER_FLOATS, .saved = true)
#define LOSS_WIDTH(text) OP_DEFAULT(text, PARAMETER_NUMBER, 1)
#define LOSS_DEF(op_name, op_code, op_summary, ...)                                                          \
  {.name = (op_name),                                                                                        \
   .summary = (op_summary),                                                                                  \
   .parameters = {OP_REQUIRED("input", PARAMETER_FLOATS, .saved = true),                                     \
                  OP_REQUIRED("target", PARAMETER_FLOATS, .saved = true), __VA_ARGS__},                      \
   .flags = OP_FUNCTIONAL,                                                                                   \
   .shape = loss_shape,                                                                                      \
   .forward = loss_forward,                                                                                  \
   .backward = loss_backward,                                                                                \
   .code = (op_code)}

const op_def loss_defs[] = {
    LOSS_DEF("mse_loss", MSE, "The squared difference.", LOSS_REDUCTION(loss_reductions)),
    LOSS_DEF("l1_loss", L1, "The absolute difference.", LOSS_REDUCTION(loss_reductions)),
    LOSS_DEF("smooth_l1_loss", SMOOTH_L1, "The absolute difference, quadratic within beta of zero.",
             LOSS_REDUCTION(loss_reductions), LOSS_WIDTH("beta")),
    LOSS_DEF("huber_loss", HUBER, "Half the squared difference, and linear beyond delta.",
             LOSS_REDUCTION(loss_reductions), LOSS_WIDTH("delta")),
    LOSS_DEF("binary_cross_entropy", BCE,
             "The cross-entropy of predicted probabilities against binary targets.", LOSS_WEIGHT("weight"),
             LOSS_REDUCTION(loss_reductions)),
    LOSS_DEF("binary_cross_entropy_with_logits", BCE_WITH_LOGITS,
             "Sigmoid and binary cross-entropy in one step, which cannot overflow.", LOSS_WEIGHT("weight"),
             LOSS_REDUCTION(loss_reductions), LOSS_WEIGHT("pos_weight")),
    LOSS_DEF("kl_div", KL_DIV, "The Kullback-Leibler divergence of the target from log-probabilities.",
             LOSS_REDUCTION(divergence_reductions), OP_OPTIONAL("log_target", PARAMETER_FLAG)),
    {},
};
