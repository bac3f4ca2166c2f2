/* nll_loss and cross_entropy. Scores are [classes], [batch, classes] or [batch, classes, ...]; a sample is
 * one position in the other dimensions. Its loss is -sum(weight * probability * log_probability) over the
 * classes, where `probability` is the smoothed target distribution. */
#include <inttypes.h>

#include "op/compose.h"
#include "op/loss.h"
#include "op/softmax.h"

enum { INPUT, TARGET, WEIGHT };
enum { IGNORE_INDEX, REDUCTION, LABEL_SMOOTHING };
enum { FROM_LOG_PROBABILITIES, FROM_LOGITS };

typedef struct class_loss {
  op_axis axis;
  int64_t sample_count;
  const int64_t *labels;      /* nullptr if the target holds probabilities */
  const float *probabilities; /* nullptr if it holds labels */
  const float *weights;       /* may be nullptr */
  int64_t ignore_index;
  double smoothing;
  loss_reduction reduction;
} class_loss;

static int get_class_dim(const op_call *call) {
  return call->inputs[INPUT]->shape.rank > 1 ? 1 : 0;
}

static shape get_sample_shape(const op_call *call) {
  shape scores = call->inputs[INPUT]->shape;
  shape samples = SCALAR_SHAPE;
  for (int dim = 0; dim < scores.rank; dim++)
    if (dim != get_class_dim(call))
      samples.sizes[samples.rank++] = scores.sizes[dim];
  return samples;
}

static shears_status check_target(op_call *call) {
  const tensor *target = call->inputs[TARGET];
  shape scores = call->inputs[INPUT]->shape;
  if (!dtype_is_float(target->dtype) && target->dtype != SHEARS_BOOL) {
    if (shape_equal(target->shape, get_sample_shape(call)))
      return SHEARS_OK;
    return OP_FAIL(call, "target: expected class indices of shape %s for an input of shape %s, got shape %s",
                   shape_format(get_sample_shape(call)).text, shape_format(scores).text,
                   shape_format(target->shape).text);
  }
  if (call->def->code != FROM_LOGITS || target->dtype == SHEARS_BOOL)
    return OP_FAIL(call, "target: expected integer class indices, got %s (convert it with :long())",
                   dtype_get_name(target->dtype));
  if (!shape_equal(target->shape, scores))
    return OP_FAIL(call,
                   "target: expected integer class indices of shape %s (convert floats with :long()) or "
                   "probabilities of shape %s, got %s of shape %s",
                   shape_format(get_sample_shape(call)).text, shape_format(scores).text,
                   dtype_get_name(target->dtype), shape_format(target->shape).text);
  if (call->attributes[IGNORE_INDEX].integer >= 0)
    return OP_FAIL(call, "ignore_index: expected a target of class indices, got probabilities");
  return SHEARS_OK;
}

static shears_status class_loss_shape(op_call *call) {
  shape scores = call->inputs[INPUT]->shape;
  if (scores.rank == 0 || scores.sizes[get_class_dim(call)] == 0)
    return OP_FAIL(call,
                   "input: expected shape [classes] or [batch, classes, ...] with at least one class, got %s",
                   shape_format(scores).text);
  TRY(check_target(call));
  const tensor *weight = call->inputs[WEIGHT];
  shape classes = SHAPE(scores.sizes[get_class_dim(call)]);
  if (weight && !shape_equal(weight->shape, classes))
    return OP_FAIL(call, "weight: expected shape %s, one for each class, got %s", shape_format(classes).text,
                   shape_format(weight->shape).text);
  bool from_logits = call->def->code == FROM_LOGITS;
  double smoothing = from_logits ? call->attributes[LABEL_SMOOTHING].number : 0;
  if (!(smoothing >= 0 && smoothing <= 1))
    return OP_FAIL(call, "label_smoothing: expected a number from 0 to 1, got %g", smoothing);

  bool is_reduced = call->attributes[REDUCTION].integer != LOSS_NONE;
  TRY(op_add_output(call, SHEARS_FLOAT32, is_reduced ? SCALAR_SHAPE : get_sample_shape(call)));
  return from_logits ? op_add_output(call, SHEARS_FLOAT32, scores) : SHEARS_OK;
}

/* Fills `loss` and validates the labels. Returns false after recording a failure in the scope. */
static bool parse_call(const op_call *call, class_loss *loss) {
  bool has_labels = !dtype_is_float(call->inputs[TARGET]->dtype);
  const tensor *target =
      op_dense(call->scope, call->inputs[TARGET], has_labels ? SHEARS_INT64 : SHEARS_FLOAT32);
  if (!target)
    return false;
  op_axis axis = op_get_axis(call->inputs[INPUT]->shape, get_class_dim(call));
  *loss = (class_loss){
      .axis = axis,
      .sample_count = axis.outer * axis.inner,
      .labels = has_labels ? tensor_data(target) : nullptr,
      .probabilities = has_labels ? nullptr : tensor_data(target),
      .weights = op_get_floats(call->inputs[WEIGHT]),
      .ignore_index = call->attributes[IGNORE_INDEX].integer,
      .smoothing = call->def->code == FROM_LOGITS ? call->attributes[LABEL_SMOOTHING].number : 0,
      .reduction = (loss_reduction)call->attributes[REDUCTION].integer,
  };
  for (int64_t sample = 0; loss->labels && sample < loss->sample_count; sample++) {
    int64_t label = loss->labels[sample];
    if (label != loss->ignore_index && (label < 0 || label >= axis.size))
      return op_check(call->scope,
                      OP_FAIL(call, "target: expected classes from 0 to %" PRId64 ", got %" PRId64,
                              axis.size - 1, label));
  }
  return true;
}

static double get_class_weight(const class_loss *loss, int64_t class_index) {
  return loss->weights ? loss->weights[class_index] : 1;
}

static int64_t get_score_index(const class_loss *loss, int64_t sample, int64_t class_index) {
  return op_get_line_offset(loss->axis, sample) + class_index * loss->axis.inner;
}

/* Returns the end, and sets `*first` to the start, of the classes that contribute to a sample's loss. Other
 * scores are not read, so they may be infinite. */
static int64_t get_class_range(const class_loss *loss, int64_t sample, int64_t *first) {
  *first = 0;
  if (loss->labels && loss->labels[sample] == loss->ignore_index)
    return 0;
  if (!loss->labels || loss->smoothing > 0)
    return loss->axis.size;
  *first = loss->labels[sample];
  return *first + 1;
}

/* The derivative of a sample's loss with respect to one log-probability. */
static double compute_derivative(const class_loss *loss, int64_t sample, int64_t class_index) {
  double probability = loss->labels && loss->labels[sample] == class_index;
  if (loss->probabilities)
    probability = loss->probabilities[get_score_index(loss, sample, class_index)];
  probability = probability * (1 - loss->smoothing) + loss->smoothing / (double)loss->axis.size;
  return -probability * get_class_weight(loss, class_index);
}

static double compute_divisor(const class_loss *loss) {
  if (loss->reduction != LOSS_MEAN)
    return 1;
  if (!loss->labels)
    return (double)loss->sample_count;
  double total = 0;
  for (int64_t sample = 0; sample < loss->sample_count; sample++)
    if (loss->labels[sample] != loss->ignore_index)
      total += get_class_weight(loss, loss->labels[sample]);
  return total;
}

static void class_loss_forward(op_call *call) {
  class_loss loss;
  if (!parse_call(call, &loss))
    return;
  const float *scores = tensor_data(call->inputs[INPUT]);
  if (call->def->code == FROM_LOGITS) {
    softmax_compute(call->ctx->isa, loss.axis, true, scores, tensor_data(call->outputs[1]));
    scores = tensor_data(call->outputs[1]);
  }

  float *output = tensor_data(call->outputs[0]);
  double total = 0;
  for (int64_t sample = 0; sample < loss.sample_count; sample++) {
    double value = 0;
    int64_t first;
    int64_t end = get_class_range(&loss, sample, &first);
    for (int64_t c = first; c < end; c++)
      value += compute_derivative(&loss, sample, c) * scores[get_score_index(&loss, sample, c)];
    if (loss.reduction == LOSS_NONE)
      output[sample] = (float)value;
    total += value;
  }
  if (loss.reduction != LOSS_NONE)
    *output = (float)(total / compute_divisor(&loss));
}

static void class_loss_backward(op_gradient *g) {
  const op_call *call = g->call;
  shape scores = call->inputs[INPUT]->shape;
  const float *log_probabilities = call->def->code == FROM_LOGITS ? tensor_data(call->outputs[1]) : nullptr;
  const tensor *grad = op_dense(g->scope, g->grads[0], SHEARS_FLOAT32);
  tensor *score_grad = op_zeros(g->scope, SHEARS_FLOAT32, scores);
  tensor *logit_grad = log_probabilities ? op_empty(g->scope, SHEARS_FLOAT32, scores) : nullptr;
  tensor *target_grad =
      log_probabilities && g->needs_grad[TARGET] ? op_zeros(g->scope, SHEARS_FLOAT32, scores) : nullptr;
  class_loss loss;
  if (!parse_call(call, &loss))
    return;

  const float *grads = tensor_data(grad);
  float *score_grads = tensor_data(score_grad);
  float *target_grads = op_get_floats(target_grad);
  double count = compute_divisor(&loss);
  for (int64_t sample = 0; sample < loss.sample_count; sample++) {
    double scale = grads[loss.reduction == LOSS_NONE ? sample : 0] / count;
    int64_t first;
    int64_t end = get_class_range(&loss, sample, &first);
    for (int64_t c = first; c < end; c++) {
      int64_t index = get_score_index(&loss, sample, c);
      score_grads[index] = (float)(scale * compute_derivative(&loss, sample, c));
      if (target_grads)
        target_grads[index] =
            (float)(-scale * (1 - loss.smoothing) * get_class_weight(&loss, c) * log_probabilities[index]);
    }
  }
  if (logit_grad)
    log_softmax_backward(call->ctx->isa, loss.axis, log_probabilities, score_grads, tensor_data(logit_grad));
  g->results[INPUT] = logit_grad ? logit_grad : score_grad;
  g->results[TARGET] = target_grad;
}

#define CLASS_LOSS_PARAMETERS                                                                                \
  OP_REQUIRED("input", PARAMETER_FLOATS), OP_REQUIRED("target", PARAMETER_TENSOR, .saved = true),            \
      OP_OPTIONAL("weight", PARAMETER_FLOATS, .saved = true),                                                \
      OP_DEFAULT("ignore_index", PARAMETER_INTEGER, -100), LOSS_REDUCTION(loss_reductions)

const op_def class_loss_defs[] = {
    {.name = "nll_loss",
     .summary = "The negative log-probability of each target class.",
     .parameters = {CLASS_LOSS_PARAMETERS},
     .flags = OP_FUNCTIONAL,
     .shape = class_loss_shape,
     .forward = class_loss_forward,
     .backward = class_loss_backward,
     .code = FROM_LOG_PROBABILITIES},
    {.name = "cross_entropy",
     .summary = "The cross-entropy of logits against class indices or probabilities.",
     .parameters = {CLASS_LOSS_PARAMETERS, OP_OPTIONAL("label_smoothing", PARAMETER_NUMBER)},
     .flags = OP_FUNCTIONAL,
     .hidden_output_count = 1,
     .shape = class_loss_shape,
     .forward = class_loss_forward,
     .backward = class_loss_backward,
     .code = FROM_LOGITS},
    {},
};
