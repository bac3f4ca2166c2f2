/* Recurrent cells, one vector of units at a time. */
#include "kernel/cell.h"

#include "kernel/elementwise.h"
#include "kernel/vector/vec_math.h"

/* The units of one vector: from `first`, out of `units`. */
typedef struct span {
  size_t first;
  size_t units;
} span;

#define FOR_EACH_SPAN(s, count) for (span s = {0, (count)}; (s).first < (s).units; (s).first += VEC_LANES)

static inline vec load_gate(span s, const float *gates, size_t gate) {
  return vec_load_up_to(gates + gate * s.units + s.first, s.units - s.first);
}

static inline void store_gate(span s, float *gates, size_t gate, vec value) {
  vec_store_up_to(gates + gate * s.units + s.first, value, s.units - s.first);
}

static inline vec load_span(span s, const float *array) {
  return load_gate(s, array, 0);
}

static inline void store_span(span s, float *array, vec value) {
  store_gate(s, array, 0, value);
}

/* Derivatives in terms of the function's output. */
static inline vec sigmoid_derivative(vec value) {
  return value * (1.0F - value);
}

static inline vec tanh_derivative(vec value) {
  return 1.0F - value * value;
}

static void rnn(size_t units, bool relu, float *gates, float *hidden) {
  FOR_EACH_SPAN(s, units) {
    vec value = relu ? vec_max(vec_set(0), load_span(s, gates)) : vec_tanh(load_span(s, gates));
    store_span(s, gates, value);
    store_span(s, hidden, value);
  }
}

static void rnn_backward(size_t units, bool relu, const float *gates, const float *hidden_grad,
                         float *gate_grads) {
  FOR_EACH_SPAN(s, units) {
    vec value = load_span(s, gates);
    vec grad = load_span(s, hidden_grad);
    if (relu)
      store_span(s, gate_grads, vec_select(vec_less_equal(value, vec_set(0)), vec_set(0), grad));
    else
      store_span(s, gate_grads, grad * tanh_derivative(value));
  }
}

enum { LSTM_INPUT, LSTM_FORGET, LSTM_CELL, LSTM_OUTPUT };

static void activate(unary_kind kind, const float *input, float *output, size_t count) {
  (void)KERNEL_TABLE(unary_kernels).apply((unary_function){.kind = kind}, input, output, count);
}

/* Separate passes keep the dependency chains short. */
static void lstm(size_t units, const float *inputs, const float *previous_cell, float *gates, float *cell,
                 float *hidden) {
  activate(UNARY_SIGMOID, inputs, gates, LSTM_CELL * units);
  activate(UNARY_TANH, inputs + LSTM_CELL * units, gates + LSTM_CELL * units, units);
  activate(UNARY_SIGMOID, inputs + LSTM_OUTPUT * units, gates + LSTM_OUTPUT * units, units);
  FOR_EACH_SPAN(s, units) {
    vec increment = load_gate(s, gates, LSTM_INPUT) * load_gate(s, gates, LSTM_CELL);
    store_span(s, cell, vec_fma(load_gate(s, gates, LSTM_FORGET), load_span(s, previous_cell), increment));
  }
  activate(UNARY_TANH, cell, hidden, units);
  FOR_EACH_SPAN(s, units) {
    store_span(s, hidden, load_gate(s, gates, LSTM_OUTPUT) * load_span(s, hidden));
  }
}

static void lstm_backward(size_t units, const float *gates, const float *previous_cell,
                          const float *hidden_grad, float *cell_grad, float *gate_grads) {
  FOR_EACH_SPAN(s, units) {
    vec input = load_gate(s, gates, LSTM_INPUT);
    vec forget = load_gate(s, gates, LSTM_FORGET);
    vec candidate = load_gate(s, gates, LSTM_CELL);
    vec output = load_gate(s, gates, LSTM_OUTPUT);
    vec previous = load_span(s, previous_cell);
    vec tanh_cell = vec_tanh(vec_fma(forget, previous, input * candidate));
    vec upstream = load_span(s, hidden_grad);
    vec grad = vec_fma(upstream * output, tanh_derivative(tanh_cell), load_span(s, cell_grad));
    store_gate(s, gate_grads, LSTM_INPUT, grad * candidate * sigmoid_derivative(input));
    store_gate(s, gate_grads, LSTM_FORGET, grad * previous * sigmoid_derivative(forget));
    store_gate(s, gate_grads, LSTM_CELL, grad * input * tanh_derivative(candidate));
    store_gate(s, gate_grads, LSTM_OUTPUT, upstream * tanh_cell * sigmoid_derivative(output));
    store_span(s, cell_grad, grad * forget);
  }
}

enum { GRU_RESET, GRU_UPDATE, GRU_NEW };

static void gru_reset(size_t units, float *gates, const float *source, float *target) {
  FOR_EACH_SPAN(s, units) {
    vec gate = vec_sigmoid(load_gate(s, gates, GRU_RESET));
    store_gate(s, gates, GRU_RESET, gate);
    store_span(s, target, vec_fma(gate, load_span(s, source), load_span(s, target)));
  }
}

static void gru_reset_backward(size_t units, const float *gates, const float *source,
                               const float *target_grad, float *source_grad, float *gate_grads) {
  FOR_EACH_SPAN(s, units) {
    vec gate = load_gate(s, gates, GRU_RESET);
    vec grad = load_span(s, target_grad);
    store_gate(s, gate_grads, GRU_RESET, grad * load_span(s, source) * sigmoid_derivative(gate));
    store_span(s, source_grad, vec_fma(grad, gate, load_span(s, source_grad)));
  }
}

static void gru_update(size_t units, float *gates, const float *previous, float *hidden) {
  FOR_EACH_SPAN(s, units) {
    vec update = vec_sigmoid(load_gate(s, gates, GRU_UPDATE));
    vec candidate = vec_tanh(load_gate(s, gates, GRU_NEW));
    store_gate(s, gates, GRU_UPDATE, update);
    store_gate(s, gates, GRU_NEW, candidate);
    store_span(s, hidden, vec_fma(update, load_span(s, previous) - candidate, candidate));
  }
}

static void gru_update_backward(size_t units, const float *gates, const float *previous, float *hidden_grad,
                                float *gate_grads) {
  FOR_EACH_SPAN(s, units) {
    vec update = load_gate(s, gates, GRU_UPDATE);
    vec candidate = load_gate(s, gates, GRU_NEW);
    vec grad = load_span(s, hidden_grad);
    store_gate(s, gate_grads, GRU_UPDATE,
               grad * (load_span(s, previous) - candidate) * sigmoid_derivative(update));
    store_gate(s, gate_grads, GRU_NEW, grad * (1.0F - update) * tanh_derivative(candidate));
    store_span(s, hidden_grad, grad * update);
  }
}

static void add(size_t count, const float *term, float *sum) {
  FOR_EACH_SPAN(s, count) {
    store_span(s, sum, load_span(s, sum) + load_span(s, term));
  }
}

const cell_kernels KERNEL_TABLE(cell_kernels) = {.rnn = rnn,
                                                 .rnn_backward = rnn_backward,
                                                 .lstm = lstm,
                                                 .lstm_backward = lstm_backward,
                                                 .gru_reset = gru_reset,
                                                 .gru_reset_backward = gru_reset_backward,
                                                 .gru_update = gru_update,
                                                 .gru_update_backward = gru_update_backward,
                                                 .add = add};
