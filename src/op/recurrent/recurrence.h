/* One recurrent layer in one direction over a batch of sequences, shared by rnn, lstm and gru. The input
 * products are computed for all steps at once; only the state products are sequential. */
#pragma once

#include "op/op.h"

/* An operator's `code` is its gate count. */
constexpr int RNN_GATES = 1;
constexpr int GRU_GATES = 3;
constexpr int LSTM_GATES = 4;

typedef enum recurrence_input {
  RECURRENCE_INPUT,
  RECURRENCE_WEIGHT_IH,
  RECURRENCE_WEIGHT_HH,
  RECURRENCE_BIAS_IH,
  RECURRENCE_BIAS_HH,
  RECURRENCE_HIDDEN,
  RECURRENCE_LENGTHS,
  RECURRENCE_PANELS,
  RECURRENCE_CELL, /* this and the next: LSTM only */
  RECURRENCE_WEIGHT_HR,
  RECURRENCE_INPUT_COUNT
} recurrence_input;

/* The variant is the nonlinearity of an RNN, or linear_before_reset of a GRU. */
enum { RECURRENCE_REVERSE, RECURRENCE_VARIANT };

/* The last three outputs are hidden. */
enum { RECURRENCE_OUTPUT, RECURRENCE_LAST_HIDDEN, RECURRENCE_LAST_CELL, RECURRENCE_SAVED_COUNT = 3 };

typedef enum cell_kind {
  CELL_TANH,
  CELL_RELU,
  CELL_LSTM,
  CELL_GRU,            /* the reset gate scales the product with the state, as in PyTorch */
  CELL_GRU_RESET_FIRST /* it scales the state before the product */
} cell_kind;

/* A token is one sequence at one step, with the index step * batch + sequence. The saved arrays have one row
 * per token, which is zero or unused past the end of a sequence. */
typedef struct recurrence {
  cell_kind kind;
  bool reverse;
  size_t steps;
  size_t batch;
  size_t features;
  size_t gate_count;
  size_t units;
  size_t width; /* of the state and the output: `units`, unless they are projected */
  const tensor *inputs[RECURRENCE_INPUT_COUNT];
  const int64_t *lengths; /* or nullptr */

  float *gates;    /* gate_count * units per token: the gate activations */
  float *previous; /* `width` per token: the state before the step */
  /* `units` per token. LSTM: the cell before the step, followed by an array of the projection's inputs, if it
   * has one. GRU: the product that the reset gate scales or, if it resets first, the scaled state. */
  float *inner;
} recurrence;

/* Consecutive sequences that are active at one step. */
typedef struct recurrence_run {
  size_t token;
  size_t sequence;
  size_t count;
} recurrence_run;

/* The outputs of `call` must have been declared. */
recurrence recurrence_from_call(const op_call *call);

/* The multiplications in the state products of one step, for op_poll. */
static inline double recurrence_get_step_work(const recurrence *r) {
  return (double)r->batch * (double)(r->gate_count * r->units) * (double)r->width;
}

/* Advances `run`, which starts zeroed, to the next run of `step`. Returns false after the last. */
bool recurrence_next_run(const recurrence *r, size_t step, recurrence_run *run);

/* Zeroes the rows past the end of each sequence in `array`, which has `width` floats per token. */
void recurrence_clear_padding(const recurrence *r, float *array, size_t width);

void recurrence_forward(op_call *call);
void recurrence_backward(op_gradient *g);
