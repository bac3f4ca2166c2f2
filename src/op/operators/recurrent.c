/* Recurrent layers. An operator runs one layer in one direction on an input of [steps, batch, features], and
 * returns the outputs of all steps and the final state. */
#include <inttypes.h>

#include "op/recurrent/gate_matrix.h"
#include "op/recurrent/recurrence.h"

static bool has_projection(const op_call *call) {
  return call->def->code == LSTM_GATES && call->inputs[RECURRENCE_WEIGHT_HR];
}

static shears_status check_lengths(op_call *call, int64_t steps, int64_t batch) {
  const tensor *lengths = call->inputs[RECURRENCE_LENGTHS];
  TRY(op_check_shape(call, RECURRENCE_LENGTHS, SHAPE(batch)));
  for (int64_t i = 0; lengths && i < batch; i++) {
    int64_t length = ((const int64_t *)tensor_data(lengths))[i];
    if (length < 0 || length > steps)
      return OP_FAIL(call, "lengths: expected 0 to %" PRId64 " steps, got %" PRId64 " for sequence %" PRId64,
                     steps, length, i + 1);
  }
  return SHEARS_OK;
}

/* The sizes of the layer follow from weight_hh. */
static shears_status check_weights(op_call *call, int64_t features) {
  int gate_count = call->def->code;
  shape weight = call->inputs[RECURRENCE_WEIGHT_HH]->shape;
  if (weight.rank != 2 || shape_count_elements(weight) == 0 || weight.sizes[0] % gate_count != 0)
    return OP_FAIL(call, "weight_hh: expected a matrix with %d * hidden_size rows, got shape %s", gate_count,
                   shape_format(weight).text);
  int64_t rows = weight.sizes[0];
  if (has_projection(call))
    TRY(op_check_shape(call, RECURRENCE_WEIGHT_HR, SHAPE(weight.sizes[1], rows / gate_count)));
  else
    TRY(op_check_shape(call, RECURRENCE_WEIGHT_HH, SHAPE(rows, rows / gate_count)));
  TRY(op_check_shape(call, RECURRENCE_WEIGHT_IH, SHAPE(rows, features)));
  TRY(op_check_shape(call, RECURRENCE_BIAS_IH, SHAPE(rows)));
  TRY(op_check_shape(call, RECURRENCE_BIAS_HH, SHAPE(rows)));
  return op_check_shape(call, RECURRENCE_PANELS, gate_panels_get_shape(weight, gate_count, GATES_FORWARD));
}

static shears_status recurrent_shape(op_call *call) {
  shape input = call->inputs[RECURRENCE_INPUT]->shape;
  if (input.rank != 3)
    return OP_FAIL(call, "input: expected the shape [steps, batch, features], got %s",
                   shape_format(input).text);
  TRY(check_weights(call, input.sizes[2]));
  int gate_count = call->def->code;
  int64_t steps = input.sizes[0];
  int64_t batch = input.sizes[1];
  int64_t units = call->inputs[RECURRENCE_WEIGHT_HH]->shape.sizes[0] / gate_count;
  int64_t width = call->inputs[RECURRENCE_WEIGHT_HH]->shape.sizes[1];
  TRY(op_check_shape(call, RECURRENCE_HIDDEN, SHAPE(batch, width)));
  TRY(op_check_shape(call, RECURRENCE_CELL, SHAPE(batch, units)));
  TRY(check_lengths(call, steps, batch));

  TRY(op_add_output(call, SHEARS_FLOAT32, SHAPE(steps, batch, width)));
  TRY(op_add_output(call, SHEARS_FLOAT32, SHAPE(batch, width)));
  if (gate_count == LSTM_GATES)
    TRY(op_add_output(call, SHEARS_FLOAT32, SHAPE(batch, units)));
  int64_t inner_count = (gate_count != RNN_GATES) + has_projection(call);
  TRY(op_add_output(call, SHEARS_FLOAT32, SHAPE(steps, batch, gate_count * units)));
  TRY(op_add_output(call, SHEARS_FLOAT32, SHAPE(steps, batch, width)));
  return op_add_output(call, SHEARS_FLOAT32, SHAPE(inner_count, steps, batch, units));
}

/* In the order of recurrence_input. `panels` is weight_hh as packed by module/flat_weights.h: a cache, which
 * traces omit. */
#define SHARED_PARAMETERS                                                                                    \
  OP_REQUIRED("input", PARAMETER_FLOATS, .saved = true),                                                     \
      OP_REQUIRED("weight_ih", PARAMETER_FLOATS, .saved = true),                                             \
      OP_REQUIRED("weight_hh", PARAMETER_FLOATS, .saved = true), OP_OPTIONAL("bias_ih", PARAMETER_FLOATS),   \
      OP_OPTIONAL("bias_hh", PARAMETER_FLOATS), OP_OPTIONAL("hidden", PARAMETER_FLOATS),                     \
      OP_OPTIONAL("lengths", PARAMETER_INDICES, .saved = true), OP_OPTIONAL("panels", PARAMETER_FLOATS),     \
      OP_OPTIONAL("reverse", PARAMETER_FLAG)

#define RECURRENT(gate_count, states)                                                                        \
  .extra_output_count = (states), .hidden_output_count = RECURRENCE_SAVED_COUNT, .shape = recurrent_shape,   \
  .forward = recurrence_forward, .backward = recurrence_backward, .channels = CHANNELS_WEIGHTED,             \
  .code = (gate_count)

static const char *const nonlinearities[] = {"tanh", "relu", nullptr};

const op_def recurrent_defs[] = {
    {.name = "rnn",
     .summary = "One layer of an Elman network over a batch of sequences.",
     .parameters = {SHARED_PARAMETERS,
                    OP_OPTIONAL("nonlinearity", PARAMETER_CHOICE, .choices = nonlinearities)},
     RECURRENT(RNN_GATES, 1)},
    {.name = "gru",
     .summary = "One layer of gated recurrent units over a batch of sequences.",
     .parameters = {SHARED_PARAMETERS, OP_DEFAULT("linear_before_reset", PARAMETER_FLAG, 1)},
     RECURRENT(GRU_GATES, 1)},
    {.name = "lstm",
     .summary = "One layer of long short-term memory over a batch of sequences.",
     .parameters = {SHARED_PARAMETERS, OP_OPTIONAL("cell", PARAMETER_FLOATS),
                    OP_OPTIONAL("weight_hr", PARAMETER_FLOATS, .saved = true)},
     RECURRENT(LSTM_GATES, 2)},
    {},
};
