/* Shared fixtures of the engine tests. They use only the public API. */
#pragma once

#include <shears/engine.h>

#include "check.h"

/* Both need a `shears_error error` in scope. */
#define SUCCEEDS(call)                                                                                       \
  CHECK_THAT(((error.message[0] = 0), (call)) == SHEARS_OK, "%s: %s", #call, error.message)
#define FAILS(call, expected, part)                                                                          \
  (CHECK_THAT((call) == (expected), "%s: %s", #call, error.message), CHECK_CONTAINS(error.message, part))

/* Trains, prunes and compiles, using both random generators, a link and a coroutine. Returns a tensor. */
#define TRAINING_SCRIPT                                                                                      \
  "local sh = require 'shears'\n"                                                                            \
  "local model = sh.nn.Sequential{sh.nn.Linear(6, 12), sh.nn.Tanh(), sh.nn.Linear(12, 3)}\n"                 \
  "sh.parametrize.register_parametrization(model[1], 'weight', function(w) return w * 2 end)\n"              \
  "local pruner, optimizer = sh.Pruner(model, {sparsity = 0.5}), sh.optim.Adam(model:parameters())\n"        \
  "for x in coroutine.wrap(function()\n"                                                                     \
  "  for _ = 1, 6 do coroutine.yield(sh.randn(4, 6) + math.random()) end end) do\n"                          \
  "  optimizer:zero_grad(); model(x):pow(2):mean():backward(); optimizer:step(); pruner:step()\n"            \
  "end\n"                                                                                                    \
  "return sh.compile(model, {example = sh.zeros(1, 6)})(sh.ones(1, 6))"

static inline shears_engine *open_engine(size_t memory_limit, double time_limit) {
  shears_engine_options options = shears_engine_default_options();
  options.memory_limit = memory_limit;
  options.time_limit = time_limit;
  shears_engine *engine = nullptr;
  shears_error error;
  SUCCEEDS(shears_engine_open(&options, &engine, &error));
  return engine;
}

static inline shears_job *start_job(shears_engine *engine, const char *source) {
  shears_job *job = nullptr;
  shears_error error;
  SUCCEEDS(shears_job_start(engine, &(shears_request){.source = source}, &job, &error));
  return job;
}

typedef struct outputs {
  float values[3];
} outputs;

static inline outputs copy_outputs(const shears_value *result) {
  CHECK(result && result->kind == SHEARS_TENSOR && result->tensor.shape[1] == 3);
  outputs copy;
  memcpy(copy.values, result->tensor.data, sizeof copy.values);
  return copy;
}

static inline void check_outputs_equal(outputs actual, outputs expected) {
  for (size_t i = 0; i < COUNT_OF(actual.values); i++)
    CHECK_NEAR(actual.values[i], expected.values[i], 0);
}

static inline outputs train_uninterrupted() {
  shears_engine *engine = open_engine(0, 0);
  shears_error error;
  SUCCEEDS(shears_engine_run_string(engine, TRAINING_SCRIPT, &error));
  outputs result = copy_outputs(shears_engine_result(engine, 0));
  shears_engine_close(engine);
  return result;
}
