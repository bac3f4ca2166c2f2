#include "op/recurrent/recurrence.h"

#include <string.h>

static cell_kind get_cell_kind(const op_call *call) {
  if (call->def->code == LSTM_GATES)
    return CELL_LSTM;
  bool variant = call->attributes[RECURRENCE_VARIANT].integer != 0;
  if (call->def->code == GRU_GATES)
    return variant ? CELL_GRU : CELL_GRU_RESET_FIRST;
  return variant ? CELL_RELU : CELL_TANH;
}

recurrence recurrence_from_call(const op_call *call) {
  shape input = call->inputs[RECURRENCE_INPUT]->shape;
  shape weight = call->inputs[RECURRENCE_WEIGHT_HH]->shape;
  tensor *const *saved = call->outputs + call->output_count - RECURRENCE_SAVED_COUNT;
  const tensor *lengths = call->inputs[RECURRENCE_LENGTHS];
  recurrence r = {.kind = get_cell_kind(call),
                  .reverse = call->attributes[RECURRENCE_REVERSE].integer != 0,
                  .steps = (size_t)input.sizes[0],
                  .batch = (size_t)input.sizes[1],
                  .features = (size_t)input.sizes[2],
                  .gate_count = (size_t)call->def->code,
                  .units = (size_t)(weight.sizes[0] / call->def->code),
                  .width = (size_t)weight.sizes[1],
                  .lengths = lengths ? tensor_data(lengths) : nullptr,
                  .gates = tensor_data(saved[0]),
                  .previous = tensor_data(saved[1]),
                  .inner = tensor_data(saved[2])};
  for (size_t i = 0; i < call->input_count; i++)
    r.inputs[i] = call->inputs[i];
  return r;
}

static bool has_ended(const recurrence *r, size_t sequence, size_t step) {
  return r->lengths && r->lengths[sequence] <= (int64_t)step;
}

bool recurrence_next_run(const recurrence *r, size_t step, recurrence_run *run) {
  size_t first = run->sequence + run->count;
  while (first < r->batch && has_ended(r, first, step))
    first++;
  size_t end = first;
  while (end < r->batch && !has_ended(r, end, step))
    end++;
  *run = (recurrence_run){step * r->batch + first, first, end - first};
  return run->count > 0;
}

void recurrence_clear_padding(const recurrence *r, float *array, size_t width) {
  for (size_t sequence = 0; r->lengths && sequence < r->batch; sequence++)
    for (size_t step = (size_t)r->lengths[sequence]; step < r->steps; step++)
      memset(array + (step * r->batch + sequence) * width, 0, width * sizeof(float));
}
