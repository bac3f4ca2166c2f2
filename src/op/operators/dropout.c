/* dropout. The hidden output holds each element's factor, and is empty if dropout is inactive. */
#include "op/compose.h"

enum { PROBABILITY, TRAINING };

static bool is_active(const op_call *call) {
  return call->attributes[TRAINING].integer && call->attributes[PROBABILITY].number > 0;
}

static shears_status dropout_shape(op_call *call) {
  double probability = call->attributes[PROBABILITY].number;
  if (!(probability >= 0 && probability <= 1))
    return OP_FAIL(call, "p: expected a probability from 0 to 1, got %g", probability);
  TRY(op_same_shape(call));
  return op_add_output(call, SHEARS_FLOAT32, is_active(call) ? call->inputs[0]->shape : SHAPE(0));
}

static void dropout_forward(op_call *call) {
  if (!is_active(call)) {
    tensor_copy(call->outputs[0], call->inputs[0]);
    return;
  }
  double probability = call->attributes[PROBABILITY].number;
  float scale = probability < 1 ? (float)(1 / (1 - probability)) : 0;
  random_state *random = op_get_random_state(call, nullptr);
  const float *input = tensor_data(call->inputs[0]);
  float *output = tensor_data(call->outputs[0]);
  float *factors = tensor_data(call->outputs[1]);
  for (int64_t i = 0, count = tensor_count(call->inputs[0]); i < count; i++) {
    factors[i] = scale * (float)(random_uniform(random) >= probability);
    output[i] = input[i] * factors[i];
  }
}

static void dropout_backward(op_gradient *g) {
  g->results[0] = is_active(g->call) ? op_mul(g->scope, g->grads[0], g->call->outputs[1]) : g->grads[0];
}

const op_def dropout_defs[] = {
    {.name = "dropout",
     .summary =
         "In training, zeroes each element with probability p and scales up the rest to keep the mean.",
     .parameters = {OP_REQUIRED("input", PARAMETER_FLOATS), OP_DEFAULT("p", PARAMETER_NUMBER, 0.5),
                    OP_DEFAULT("training", PARAMETER_FLAG, 1)},
     .flags = OP_FUNCTIONAL | OP_RANDOM,
     .hidden_output_count = 1,
     .shape = dropout_shape,
     .forward = dropout_forward,
     .backward = dropout_backward,
     .channels = CHANNELS_ELEMENTWISE,
     .lowering = "dropout"},
    {},
};
