/* Slices, worker threads, cancelling and swapping. `./build.sh stress` runs this under ThreadSanitizer. */
#include <pthread.h>

#include "engine_fixture.h"

static outputs expected;

static void test_interleaved_jobs_match_uninterrupted_run() {
  shears_error error;
  shears_engine *engine = open_engine(0, 0);
  shears_job *jobs[] = {start_job(engine, TRAINING_SCRIPT), start_job(engine, TRAINING_SCRIPT)};
  shears_job *infinite_job = start_job(
      engine, "local sh = require 'shears' sh.no_grad() "
              "sh.trace(function(x) while true do sh.rand(1) math.random() end end, {example = sh.ones(1)})");
  int slice_count = 0;
  for (bool is_running = true; is_running; slice_count++) {
    is_running = shears_job_resume(jobs[0], 20, nullptr) == SHEARS_RUNNING;
    is_running |= shears_job_resume(jobs[1], 170, nullptr) == SHEARS_RUNNING;
    FAILS(shears_job_resume(infinite_job, 10, &error), SHEARS_RUNNING, "still running");
  }
  CHECK(slice_count > 20);
  for (int i = 0; i < 2; i++) {
    SUCCEEDS(shears_job_resume(jobs[i], 0, &error));
    check_outputs_equal(copy_outputs(shears_job_result(jobs[i], 0)), expected);
    shears_job_close(jobs[i]);
  }
  shears_engine_close(engine);
  FAILS(shears_job_wait(infinite_job, &error), SHEARS_ERROR_CANCELLED, "cancelled");
  shears_job_close(infinite_job);
}

static void test_job_paused_in_evaluate_does_not_suspend_statistics() {
  shears_error error;
  shears_engine *engine = open_engine(0, 0);
  SUCCEEDS(shears_engine_run_string(engine,
                                    "sh = require 'shears' layer = sh.nn.Linear(4, 1, {bias = false}) "
                                    "layer.weight = sh.ones(1, 4) "
                                    "pruner = sh.Pruner(layer, {sparsity = 0.5, criterion = 'wanda'})",
                                    &error));
  shears_job *job = start_job(
      engine, "local function wait(y) is_waiting = true repeat until is_pruned return y:sum() end "
              "local x = sh.tensor{{0, 0, 9, 9}} "
              "sh.evaluate{model = layer, data = {x, sh.zeros(1)}, loss = wait} assert(layer.training)");
  do
    CHECK_EQUAL(shears_job_resume(job, 1000, nullptr), SHEARS_RUNNING);
  while (shears_engine_run_string(engine, "assert(is_waiting)", nullptr) != SHEARS_OK);
  SUCCEEDS(shears_engine_run_string(engine,
                                    "assert(layer(sh.tensor{{2, 2, 1, 1}}).requires_grad) pruner:step() "
                                    "is_pruned = true",
                                    &error));
  SUCCEEDS(shears_job_wait(job, &error));
  SUCCEEDS(shears_engine_run_string(engine, "assert(layer.weight:equal(sh.tensor{{1, 1, 0, 0}}))", &error));
  shears_job_close(job);
  shears_engine_close(engine);
}

/* Pauses a job in the loss function of `call`, and writes to its model from another script. */
static void check_paused_job_is_isolated(const char *call, bool should_cancel) {
  shears_error error;
  shears_engine *engine = open_engine(0, 0);
  SUCCEEDS(shears_engine_run_string(
      engine,
      "sh = require 'shears' model = sh.nn.Sequential{sh.nn.Linear(2, 2), sh.nn.BatchNorm1d(2)} "
      "data = {sh.randn(4, 2), sh.zeros(4)} model[1]:eval() "
      "function sum(y) return y:sum() end "
      "function wait(y) local mode, zeros = model[1].training, sh.sparsity(model) "
      "  is_waiting = is_waiting or zeros > 0 or not needs_mask "
      "  while is_waiting and not is_written do end "
      "  assert(model[1].training == mode and model[2].training == mode and sh.sparsity(model) == zeros) "
      "  return y:sum() end",
      &error));
  shears_job *job = start_job(engine, call);
  do
    CHECK_EQUAL(shears_job_resume(job, 200, nullptr), SHEARS_RUNNING);
  while (shears_engine_run_string(engine, "assert(is_waiting)", nullptr) != SHEARS_OK);
  SUCCEEDS(shears_engine_run_string(engine,
                                    "assert(not model[1].training and model[2].training) "
                                    "assert(sh.sparsity(model) == 0) model[1]:train() model[2]:eval() "
                                    "model[2].running_mean:fill_(7) model.label = 'new' is_written = true",
                                    &error));
  if (!should_cancel)
    SUCCEEDS(shears_job_wait(job, &error));
  shears_job_close(job);
  SUCCEEDS(
      shears_engine_run_string(engine,
                               "assert(model[1].training and not model[2].training) "
                               "assert(model[2].running_mean:eq(7):all():item() and model.label == 'new') "
                               "assert(sh.sparsity(model) == 0)",
                               &error));
  shears_engine_close(engine);
}

static void test_scopes_belong_to_their_job() {
  static const char *const calls[] = {
      "sh.evaluate{model = model, data = data, loss = wait}",
      "coroutine.wrap(sh.evaluate){model = model, data = data, loss = wait}",
      "needs_mask = true sh.sensitivity(model, {data = data, loss = wait, sparsities = {0.5}})",
      "sh.train{model = model, data = data, loss = sum, on_step = function() wait(sh.zeros(1)) end}",
  };
  for (size_t i = 0; i < COUNT_OF(calls); i++) {
    check_paused_job_is_isolated(calls[i], false);
    check_paused_job_is_isolated(calls[i], true);
  }
}

/* The job pauses at many points of entering and leaving its scopes. */
static void test_no_write_is_lost_to_a_sliced_job() {
  shears_error error;
  shears_engine *engine = open_engine(0, 0);
  SUCCEEDS(shears_engine_run_string(engine,
                                    "sh = require 'shears' model = sh.nn.BatchNorm1d(2) count = 0 "
                                    "function write() assert(model.training and (model.count or 0) == count) "
                                    "  assert(model.num_batches_tracked:item() == count) "
                                    "  count = count + 1 model.count = count model(sh.randn(2, 2)) end",
                                    &error));
  shears_job *job =
      start_job(engine, "local function loss(y) assert(not model.training) "
                        "  if coroutine.isyieldable() then coroutine.yield() end return y:sum() end "
                        "local options = {model = model, data = {sh.ones(2, 2)}, loss = loss} "
                        "while count < 1000 do "
                        "  sh.evaluate(options) "
                        "  local step = coroutine.wrap(sh.evaluate) step(options) step() end");
  for (uint64_t slice = 0; shears_job_resume(job, slice % 23, nullptr) == SHEARS_RUNNING; slice++)
    SUCCEEDS(shears_engine_call(engine, "write", nullptr, 0, &error));
  SUCCEEDS(shears_job_wait(job, &error));
  shears_job_close(job);
  shears_engine_close(engine);
}

static void test_worker_job_can_be_cancelled() {
  shears_error error;
  shears_engine *engine = open_engine(0, 0);
  shears_job *pending_job = start_job(engine, "ran = true");
  shears_job *job = start_job(engine, "while true do pcall(function() while true do end end) end");
  CHECK_EQUAL(shears_job_resume(job, 500, nullptr), SHEARS_RUNNING);
  SUCCEEDS(shears_job_spawn(job, &error));
  FAILS(shears_engine_run_string(engine, "", &error), SHEARS_ERROR_BUSY, "busy");
  CHECK_EQUAL(shears_job_resume(job, 500, nullptr), SHEARS_RUNNING);
  shears_job_close(pending_job);
  shears_job_cancel(job);
  FAILS(shears_job_wait(job, &error), SHEARS_ERROR_CANCELLED, "cancelled");
  shears_job_close(job);
  SUCCEEDS(shears_engine_run_string(engine, "assert(not ran)", &error));
  shears_engine_close(engine);
}

static void *train_in_slices_then_on_worker(void *unused) {
  shears_error error;
  shears_engine *engine = open_engine(0, 0);
  shears_job *job = start_job(engine, TRAINING_SCRIPT);
  for (int i = 0; i < 10; i++)
    (void)shears_job_resume(job, 100, nullptr);
  SUCCEEDS(shears_job_spawn(job, &error));
  SUCCEEDS(shears_job_wait(job, &error));
  check_outputs_equal(copy_outputs(shears_job_result(job, 0)), expected);
  shears_job_close(job);
  shears_engine_close(engine);
  return unused;
}

static void test_concurrent_engines_match_single_engine() {
  pthread_t threads[8];
  for (size_t i = 0; i < COUNT_OF(threads); i++)
    CHECK_EQUAL(pthread_create(&threads[i], nullptr, train_in_slices_then_on_worker, nullptr), 0);
  for (size_t i = 0; i < COUNT_OF(threads); i++)
    CHECK_EQUAL(pthread_join(threads[i], nullptr), 0);
}

/* Compiles a plan that adds `gain` times its input to its state, and outputs the sum. */
static shears_plan *compile_adder(shears_engine *engine, int gain, int width) {
  shears_error error;
  shears_value arguments[] = {shears_integer_value(gain), shears_integer_value(width)};
  shears_request request = {
      .source = "local sh, gain, width = require 'shears', ...\n"
                "return sh.compile(function(x, h) return h + x * gain, h + x * gain end,\n"
                "  {example = {sh.zeros(1, width), sh.zeros(1, width)}, state = {input2 = 'output2'}})",
      .arguments = arguments,
      .argument_count = 2};
  shears_plan *plan = nullptr;
  SUCCEEDS(shears_engine_run(engine, &request, &error));
  SUCCEEDS(shears_plan_from_value(shears_engine_result(engine, 0), nullptr, &plan, &error));
  return plan;
}

static void test_plan_swap_preserves_state() {
  shears_error error;
  shears_engine *engine = open_engine(0, 0);
  shears_plan *plans[] = {compile_adder(engine, 1, 1), compile_adder(engine, 10, 1),
                          compile_adder(engine, 1, 2)},
              *missing_plan = nullptr;
  FAILS(shears_engine_run_string(engine, "error 'a bad reload'", &error), SHEARS_ERROR_SCRIPT, "reload");
  FAILS(shears_plan_from_value(shears_engine_result(engine, 0), nullptr, &missing_plan, &error),
        SHEARS_ERROR_ARGUMENT, "got nothing");
  shears_engine_close(engine);
  FAILS(shears_plan_check_swap(plans[0], plans[2], &error), SHEARS_ERROR_ARGUMENT, "got float32 [1, 2]");
  SUCCEEDS(shears_plan_check_swap(plans[0], plans[1], &error));

  static char memory[2][1 << 16];
  shears_session *sessions[2];
  float input = 2, output = 0;
  for (int i = 0; i < 2; i++) {
    SUCCEEDS(shears_session_init(plans[i], memory[i], sizeof memory[i], &sessions[i]));
    if (i == 1)
      CHECK_EQUAL(shears_session_transfer(sessions[1], sessions[0]), 1);
    SUCCEEDS(shears_session_run(sessions[i], (const void *[]){&input}, (void *[]){&output}, 1));
  }
  CHECK_NEAR(output, 2 + 20, 0);
  for (size_t i = 0; i < COUNT_OF(plans); i++)
    shears_plan_close(plans[i]);
}

int main() {
  expected = train_uninterrupted();
  RUN(test_interleaved_jobs_match_uninterrupted_run);
  RUN(test_job_paused_in_evaluate_does_not_suspend_statistics);
  RUN(test_scopes_belong_to_their_job);
  RUN(test_no_write_is_lost_to_a_sliced_job);
  RUN(test_worker_job_can_be_cancelled);
  RUN(test_concurrent_engines_match_single_engine);
  RUN(test_plan_swap_preserves_state);
  return 0;
}
