/* The elementwise part of recurrent cells, for one sequence at one time step. `gates` holds `units` floats
 * per gate, in PyTorch's order: input, forget, cell, output for an LSTM; reset, update, new for a GRU. A
 * forward function replaces the pre-activations there with the activations, from which the backward function
 * computes the gradients of the pre-activations. */
#pragma once

#include <stddef.h>

#include "kernel/dispatch.h"

typedef struct cell_kernels {
  void (*rnn)(size_t units, bool relu, float *gates, float *hidden);
  void (*rnn_backward)(size_t units, bool relu, const float *gates, const float *hidden_grad,
                       float *gate_grads);

  /* Writes the activated gates, which may replace `inputs`. `cell` may replace `previous_cell`. */
  void (*lstm)(size_t units, const float *inputs, const float *previous_cell, float *gates, float *cell,
               float *hidden);
  /* Updates `cell_grad` in place. */
  void (*lstm_backward)(size_t units, const float *gates, const float *previous_cell,
                        const float *hidden_grad, float *cell_grad, float *gate_grads);

  /* The first half of a GRU: target += reset gate * source. Backward accumulates into `source_grad`. */
  void (*gru_reset)(size_t units, float *gates, const float *source, float *target);
  void (*gru_reset_backward)(size_t units, const float *gates, const float *source, const float *target_grad,
                             float *source_grad, float *gate_grads);

  /* The second half: interpolates between `previous` and the new gate. Backward replaces `hidden_grad` with
   * the direct term of the gradient of `previous`. */
  void (*gru_update)(size_t units, float *gates, const float *previous, float *hidden);
  void (*gru_update_backward)(size_t units, const float *gates, const float *previous, float *hidden_grad,
                              float *gate_grads);

  /* sum += term */
  void (*add)(size_t count, const float *term, float *sum);
} cell_kernels;

KERNEL_DECLARE(cell_kernels, cell_kernels);

static inline const cell_kernels *get_cell_kernels(instruction_set isa) {
  return KERNEL_SELECT(cell_kernels, isa);
}
