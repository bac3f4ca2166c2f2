/* Backpropagation through time. The loop over steps computes the gradients of the gates' pre-activations;
 * those of the input, weights and biases are then computed for all steps at once. */
#include <string.h>

#include "kernel/cell.h"
#include "kernel/denormals.h"
#include "op/recurrent/gate_matrix.h"
#include "op/recurrent/recurrence.h"

typedef struct backward {
  recurrence r;
  op_gradient *g;
  const cell_kernels *kernels;
  gate_matrix weight_hh;
  gate_matrix weight_hr;
  const float *output_grad;
  float *hidden_grad; /* of each sequence's state at the current step */
  float *cell_grad;
  float *gate_grads;
  float *inner_grads; /* `width` per token: the gradient of a GRU's `inner`, or of a projection's output */
  float *scratch;     /* `units` per sequence: the gradient of a projection's input */
} backward;

/* Adds the gradient that flows to the previous state through the first `count` gates. */
static void add_state_products(const backward *b, recurrence_run run, size_t count) {
  const recurrence *r = &b->r;
  size_t stride = r->gate_count * r->units;
  for (size_t gate = 0; gate < count; gate++)
    gate_multiply(&b->weight_hh, gate, run.count, b->gate_grads + run.token * stride + gate * r->units,
                  stride, b->hidden_grad + run.sequence * r->width, r->width);
}

static void step_rnn(const backward *b, recurrence_run run) {
  const recurrence *r = &b->r;
  float *hidden_grad = b->hidden_grad + run.sequence * r->units;
  size_t start = run.token * r->units;
  size_t count = run.count * r->units;
  b->kernels->rnn_backward(count, r->kind == CELL_RELU, r->gates + start, hidden_grad, b->gate_grads + start);
  memset(hidden_grad, 0, count * sizeof(float));
  add_state_products(b, run, RNN_GATES);
}

static void step_lstm(const backward *b, recurrence_run run) {
  const recurrence *r = &b->r;
  const size_t units = r->units;
  float *hidden_grad = b->hidden_grad + run.sequence * r->width;
  const float *result_grad = hidden_grad;
  if (r->inputs[RECURRENCE_WEIGHT_HR]) {
    memcpy(b->inner_grads + run.token * r->width, hidden_grad, run.count * r->width * sizeof(float));
    memset(b->scratch, 0, run.count * units * sizeof(float));
    gate_multiply(&b->weight_hr, 0, run.count, hidden_grad, r->width, b->scratch, units);
    result_grad = b->scratch;
  }
  for (size_t i = 0; i < run.count; i++) {
    size_t start = (run.token + i) * units;
    b->kernels->lstm_backward(units, r->gates + LSTM_GATES * start, r->inner + start, result_grad + i * units,
                              b->cell_grad + (run.sequence + i) * units, b->gate_grads + LSTM_GATES * start);
  }
  memset(hidden_grad, 0, run.count * r->width * sizeof(float));
  add_state_products(b, run, LSTM_GATES);
}

static void step_gru(const backward *b, recurrence_run run) {
  const recurrence *r = &b->r;
  const size_t units = r->units;
  const size_t stride = GRU_GATES * units;
  const size_t new_gate = GRU_GATES - 1;
  const float *gates = r->gates + run.token * stride;
  const float *previous = r->previous + run.token * units;
  float *hidden_grad = b->hidden_grad + run.sequence * units;
  float *gate_grads = b->gate_grads + run.token * stride;
  float *inner_grads = b->inner_grads + run.token * units;

  for (size_t i = 0; i < run.count; i++)
    b->kernels->gru_update_backward(units, gates + i * stride, previous + i * units, hidden_grad + i * units,
                                    gate_grads + i * stride);
  if (r->kind == CELL_GRU) {
    for (size_t i = 0; i < run.count; i++)
      b->kernels->gru_reset_backward(units, gates + i * stride, r->inner + (run.token + i) * units,
                                     gate_grads + i * stride + new_gate * units, inner_grads + i * units,
                                     gate_grads + i * stride);
    gate_multiply(&b->weight_hh, new_gate, run.count, inner_grads, units, hidden_grad, units);
  } else {
    gate_multiply(&b->weight_hh, new_gate, run.count, gate_grads + new_gate * units, stride, inner_grads,
                  units);
    for (size_t i = 0; i < run.count; i++)
      b->kernels->gru_reset_backward(units, gates + i * stride, previous + i * units, inner_grads + i * units,
                                     hidden_grad + i * units, gate_grads + i * stride);
  }
  add_state_products(b, run, new_gate);
}

static void run_step(const backward *b, recurrence_run run) {
  const recurrence *r = &b->r;
  b->kernels->add(run.count * r->width, b->output_grad + run.token * r->width,
                  b->hidden_grad + run.sequence * r->width);
  if (r->kind == CELL_LSTM)
    step_lstm(b, run);
  else if (r->gate_count == GRU_GATES)
    step_gru(b, run);
  else
    step_rnn(b, run);
}

/* Returns `count` columns from `first` of `array`, which has `width` floats per token. */
static blas_matrix slice_columns(const recurrence *r, const float *array, size_t width, size_t first,
                                 size_t count) {
  return (blas_matrix){array + first, r->steps * r->batch, count, width, 1};
}

/* Accumulates a linear map's `weight_grad` and `bias_grad` from its output's `grads`. Either may be null. */
static void add_linear_grads(const backward *b, blas_matrix grads, const float *input, size_t input_width,
                             float *weight_grad, float *bias_grad) {
  op_scope *scope = b->g->scope;
  if (weight_grad)
    op_check(scope, blas_multiply(scope->ctx, blas_transpose(grads),
                                  blas_dense(input, grads.rows, input_width), weight_grad, true));
  for (int64_t token = 0; bias_grad && token < grads.rows; token++)
    /* NOLINTNEXTLINE(clang-analyzer-core.NullPointerArithm): every GRU has `inner_grads` */
    b->kernels->add(grads.columns, grads.data + token * grads.row_stride, bias_grad);
}

static void compute_input_grads(const backward *b) {
  const recurrence *r = &b->r;
  op_scope *scope = b->g->scope;
  size_t stride = r->gate_count * r->units;
  blas_matrix grads = slice_columns(r, b->gate_grads, stride, 0, stride);
  const float *input = tensor_data(r->inputs[RECURRENCE_INPUT]);
  if (r->lengths && b->g->needs_grad[RECURRENCE_WEIGHT_IH]) {
    /* Padding may contain NaN, and 0 * NaN is not 0. */
    float *copy = op_get_floats(op_clone(scope, r->inputs[RECURRENCE_INPUT]));
    if (!copy)
      return;
    recurrence_clear_padding(r, copy, r->features);
    input = copy;
  }
  float *weight_grad = op_create_gradient(b->g, RECURRENCE_WEIGHT_IH);
  add_linear_grads(b, grads, input, r->features, weight_grad, op_create_gradient(b->g, RECURRENCE_BIAS_IH));

  float *input_grad = op_create_gradient(b->g, RECURRENCE_INPUT);
  blas_matrix weight = blas_dense(tensor_data(r->inputs[RECURRENCE_WEIGHT_IH]), stride, r->features);
  if (input_grad)
    op_check(scope, blas_multiply(scope->ctx, grads, weight, input_grad, true));
}

static void compute_state_grads(const backward *b) {
  const recurrence *r = &b->r;
  size_t stride = r->gate_count * r->units;
  size_t split = r->gate_count == GRU_GATES ? stride - r->units : stride;
  float *weight_grad = op_create_gradient(b->g, RECURRENCE_WEIGHT_HH);
  float *bias_grad = op_create_gradient(b->g, RECURRENCE_BIAS_HH);
  add_linear_grads(b, slice_columns(r, b->gate_grads, stride, 0, split), r->previous, r->width, weight_grad,
                   bias_grad);

  weight_grad = weight_grad ? weight_grad + split * r->width : nullptr;
  bias_grad = bias_grad ? bias_grad + split : nullptr;
  if (r->kind == CELL_GRU)
    add_linear_grads(b, slice_columns(r, b->inner_grads, r->units, 0, r->units), r->previous, r->units,
                     weight_grad, bias_grad);
  else if (r->kind == CELL_GRU_RESET_FIRST)
    add_linear_grads(b, slice_columns(r, b->gate_grads, stride, split, r->units), r->inner, r->units,
                     weight_grad, bias_grad);
  else if (r->inputs[RECURRENCE_WEIGHT_HR])
    add_linear_grads(b, slice_columns(r, b->inner_grads, r->width, 0, r->width),
                     r->inner + r->steps * r->batch * r->units, r->units,
                     op_create_gradient(b->g, RECURRENCE_WEIGHT_HR), nullptr);
}

/* Copies the gradient of a final state, to be updated in place into that of the initial state. */
static float *init_state_grad(op_gradient *g, int output, recurrence_input input) {
  g->results[input] = op_clone(g->scope, g->grads[output]);
  return op_get_floats(g->results[input]);
}

static bool allocate_buffers(backward *b) {
  const recurrence *r = &b->r;
  op_scope *scope = b->g->scope;
  int64_t token_count = r->steps * r->batch;
  const tensor *weight_hr = r->inputs[RECURRENCE_WEIGHT_HR];
  bool is_reused = r->steps > 1;
  b->weight_hh = gate_matrix_create(scope, r->inputs[RECURRENCE_WEIGHT_HH], nullptr, r->gate_count,
                                    GATES_BACKWARD, is_reused);
  b->weight_hr = gate_matrix_create(scope, weight_hr, nullptr, 1, GATES_BACKWARD, is_reused);
  b->output_grad = op_get_floats(op_dense(scope, b->g->grads[RECURRENCE_OUTPUT], SHEARS_FLOAT32));
  b->hidden_grad = init_state_grad(b->g, RECURRENCE_LAST_HIDDEN, RECURRENCE_HIDDEN);
  if (r->kind == CELL_LSTM)
    b->cell_grad = init_state_grad(b->g, RECURRENCE_LAST_CELL, RECURRENCE_CELL);
  b->gate_grads =
      op_get_floats(op_empty(scope, SHEARS_FLOAT32, SHAPE(token_count, r->gate_count * r->units)));
  if (weight_hr || r->gate_count == GRU_GATES)
    b->inner_grads = op_get_floats(op_zeros(scope, SHEARS_FLOAT32, SHAPE(token_count, r->width)));
  if (weight_hr)
    b->scratch = op_get_floats(op_empty(scope, SHEARS_FLOAT32, SHAPE(r->batch, r->units)));
  return scope->status == SHEARS_OK;
}

void recurrence_backward(op_gradient *g) {
  backward b = {.r = recurrence_from_call(g->call), .g = g, .kernels = get_cell_kernels(g->scope->ctx->isa)};
  const recurrence *r = &b.r;
  if (!allocate_buffers(&b))
    return;
  recurrence_clear_padding(r, b.gate_grads, r->gate_count * r->units);

  /* Vanishing gradients become denormals, which are slow. */
  float_mode saved_mode = denormals_flush();
  double pending_work = 0;
  for (size_t i = 0; i < r->steps && r->batch > 0; i++) {
    if (!op_check(g->scope, op_poll(g->call, &pending_work, recurrence_get_step_work(r))))
      break;
    for (recurrence_run run = {}; recurrence_next_run(r, r->reverse ? i : r->steps - 1 - i, &run);)
      run_step(&b, run);
  }
  if (g->scope->status == SHEARS_OK) {
    compute_input_grads(&b);
    compute_state_grads(&b);
  }
  denormals_restore(saved_mode);
}
