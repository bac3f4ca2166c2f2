/* One time step of a recurrent cell, after its matrix products. The kernels overwrite a copy of the gates. */
#include <string.h>

#include "kernel/cell.h"
#include "runtime/instructions.h"

static bool run_lstm(const invocation *call) {
  const size_t units = get_length(call->instr, 2);
  get_cell_kernels(call->isa)->lstm(units, call->data[1], call->data[2], call->session->scratch,
                                    call->data[0] + units, call->data[0]);
  return true;
}

static shears_status prepare_lstm(shears_plan *plan, instruction *instr) {
  const uint64_t units = get_length(instr, 2);
  if (get_length(instr, 0) != 2 * units || get_length(instr, 1) != 4 * units)
    return instruction_reject(plan, instr);
  return plan_reserve_scratch(plan, 4 * units);
}

static bool run_gru(const invocation *call) {
  const cell_kernels *kernels = get_cell_kernels(call->isa);
  const size_t units = get_length(call->instr, 0);
  float *gates = memcpy(call->session->scratch, call->data[1], 3 * units * sizeof(float));
  kernels->add(2 * units, call->data[2], gates);
  kernels->gru_reset(units, gates, call->data[2] + 2 * units, gates + 2 * units);
  kernels->gru_update(units, gates, call->data[3], call->data[0]);
  return true;
}

static shears_status prepare_gru(shears_plan *plan, instruction *instr) {
  const uint64_t units = get_length(instr, 0);
  if (get_length(instr, 1) != 3 * units)
    return instruction_reject(plan, instr);
  return plan_reserve_scratch(plan, 3 * units);
}

const instruction_def lstm_instruction = {run_lstm, "S G N", .prepare = prepare_lstm};
const instruction_def gru_instruction = {run_gru, "N G G N", .prepare = prepare_gru};
