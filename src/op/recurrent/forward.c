/* Runs a recurrence over its steps, and saves what backward needs. */
#include <string.h>

#include "kernel/cell.h"
#include "kernel/denormals.h"
#include "op/recurrent/gate_matrix.h"
#include "op/recurrent/recurrence.h"

typedef struct forward {
  recurrence r;
  const cell_kernels *kernels;
  gate_matrix weight_hh;
  gate_matrix weight_hr;
  float *output;
  float *hidden; /* each sequence's state at the current step */
  float *cell;
} forward;

/* Copies `count` floats of `source` from index `first`, or writes zeros if `source` is nullptr. */
static void copy_or_zero(const tensor *source, size_t first, size_t count, float *target) {
  if (source)
    memcpy(target, (const float *)tensor_data(source) + first, count * sizeof(float));
  else
    memset(target, 0, count * sizeof(float));
}

/* Initializes each token's gate pre-activations to the biases plus the input product. */
static shears_status init_gates(context *ctx, const forward *f) {
  const recurrence *r = &f->r;
  size_t token_count = r->steps * r->batch;
  size_t stride = r->gate_count * r->units;
  if (token_count == 0)
    return SHEARS_OK;
  const tensor *bias_hh = r->inputs[RECURRENCE_BIAS_HH];
  copy_or_zero(r->inputs[RECURRENCE_BIAS_IH], 0, stride, r->gates);
  if (bias_hh) /* A GRU adds the bias of its new gate inside the reset product. */
    f->kernels->add(r->kind == CELL_GRU ? stride - r->units : stride, tensor_data(bias_hh), r->gates);
  for (size_t token = 1; token < token_count; token++)
    memcpy(r->gates + token * stride, r->gates, stride * sizeof(float));

  blas_matrix input = blas_dense(tensor_data(r->inputs[RECURRENCE_INPUT]), token_count, r->features);
  blas_matrix weight = blas_dense(tensor_data(r->inputs[RECURRENCE_WEIGHT_IH]), stride, r->features);
  return blas_multiply(ctx, input, blas_transpose(weight), r->gates, true);
}

/* Adds the state products to the pre-activations of the first `count` gates. */
static void add_state_products(const forward *f, recurrence_run run, size_t count) {
  const recurrence *r = &f->r;
  size_t stride = r->gate_count * r->units;
  for (size_t gate = 0; gate < count; gate++)
    gate_multiply(&f->weight_hh, gate, run.count, r->previous + run.token * r->width, r->width,
                  r->gates + run.token * stride + gate * r->units, stride);
}

static void step_rnn(const forward *f, recurrence_run run) {
  const recurrence *r = &f->r;
  size_t start = run.token * r->units;
  add_state_products(f, run, RNN_GATES);
  f->kernels->rnn(run.count * r->units, r->kind == CELL_RELU, r->gates + start, f->output + start);
}

static void step_lstm(const forward *f, recurrence_run run) {
  const recurrence *r = &f->r;
  const size_t units = r->units;
  bool has_projection = r->inputs[RECURRENCE_WEIGHT_HR] != nullptr;
  float *cell = f->cell + run.sequence * units;
  float *output = f->output + run.token * r->width;
  float *result = has_projection ? r->inner + (r->steps * r->batch + run.token) * units : output;

  add_state_products(f, run, LSTM_GATES);
  memcpy(r->inner + run.token * units, cell, run.count * units * sizeof(float));
  for (size_t i = 0; i < run.count; i++) {
    float *gates = r->gates + (run.token + i) * LSTM_GATES * units;
    f->kernels->lstm(units, gates, cell + i * units, gates, cell + i * units, result + i * units);
  }
  if (has_projection) {
    memset(output, 0, run.count * r->width * sizeof(float));
    gate_multiply(&f->weight_hr, 0, run.count, result, units, output, r->width);
  }
}

static void step_gru(const forward *f, recurrence_run run) {
  const recurrence *r = &f->r;
  const size_t units = r->units;
  const size_t stride = GRU_GATES * units;
  const size_t new_gate = GRU_GATES - 1;
  const float *previous = r->previous + run.token * units;
  float *gates = r->gates + run.token * stride;
  float *inner = r->inner + run.token * units;

  add_state_products(f, run, new_gate);
  if (r->kind == CELL_GRU) {
    for (size_t i = 0; i < run.count; i++)
      copy_or_zero(r->inputs[RECURRENCE_BIAS_HH], new_gate * units, units, inner + i * units);
    gate_multiply(&f->weight_hh, new_gate, run.count, previous, units, inner, units);
    for (size_t i = 0; i < run.count; i++)
      f->kernels->gru_reset(units, gates + i * stride, inner + i * units,
                            gates + i * stride + new_gate * units);
  } else {
    memset(inner, 0, run.count * units * sizeof(float));
    for (size_t i = 0; i < run.count; i++)
      f->kernels->gru_reset(units, gates + i * stride, previous + i * units, inner + i * units);
    gate_multiply(&f->weight_hh, new_gate, run.count, inner, units, gates + new_gate * units, stride);
  }
  for (size_t i = 0; i < run.count; i++)
    f->kernels->gru_update(units, gates + i * stride, previous + i * units,
                           f->output + (run.token + i) * units);
}

static void run_step(const forward *f, recurrence_run run) {
  const recurrence *r = &f->r;
  float *hidden = f->hidden + run.sequence * r->width;
  size_t bytes = run.count * r->width * sizeof(float);
  memcpy(r->previous + run.token * r->width, hidden, bytes);
  if (r->kind == CELL_LSTM)
    step_lstm(f, run);
  else if (r->gate_count == GRU_GATES)
    step_gru(f, run);
  else
    step_rnn(f, run);
  memcpy(hidden, f->output + run.token * r->width, bytes);
}

/* Backward multiplies entire arrays, so the rows that no step writes must be zero. */
static void clear_padding(const forward *f) {
  const recurrence *r = &f->r;
  recurrence_clear_padding(r, f->output, r->width);
  recurrence_clear_padding(r, r->previous, r->width);
  if (r->kind == CELL_GRU_RESET_FIRST)
    recurrence_clear_padding(r, r->inner, r->units);
  if (r->inputs[RECURRENCE_WEIGHT_HR])
    recurrence_clear_padding(r, r->inner + r->steps * r->batch * r->units, r->units);
}

void recurrence_forward(op_call *call) {
  forward f = {.r = recurrence_from_call(call),
               .kernels = get_cell_kernels(call->ctx->isa),
               .output = tensor_data(call->outputs[RECURRENCE_OUTPUT]),
               .hidden = tensor_data(call->outputs[RECURRENCE_LAST_HIDDEN])};
  const recurrence *r = &f.r;
  bool is_reused = r->steps > 1;
  f.weight_hh = gate_matrix_create(call->scope, r->inputs[RECURRENCE_WEIGHT_HH], r->inputs[RECURRENCE_PANELS],
                                   r->gate_count, GATES_FORWARD, is_reused);
  f.weight_hr =
      gate_matrix_create(call->scope, r->inputs[RECURRENCE_WEIGHT_HR], nullptr, 1, GATES_FORWARD, is_reused);
  copy_or_zero(r->inputs[RECURRENCE_HIDDEN], 0, r->batch * r->width, f.hidden);
  if (r->kind == CELL_LSTM) {
    f.cell = tensor_data(call->outputs[RECURRENCE_LAST_CELL]);
    copy_or_zero(r->inputs[RECURRENCE_CELL], 0, r->batch * r->units, f.cell);
  }

  float_mode saved_mode = denormals_flush();
  op_check(call->scope, init_gates(call->ctx, &f));
  double pending_work = 0;
  for (size_t i = 0;
       i < r->steps && op_check(call->scope, op_poll(call, &pending_work, recurrence_get_step_work(r))); i++)
    for (recurrence_run run = {}; recurrence_next_run(r, r->reverse ? r->steps - 1 - i : i, &run);)
      run_step(&f, run);
  denormals_restore(saved_mode);
  clear_padding(&f);
}
