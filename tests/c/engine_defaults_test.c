/* The engine returns no stale or misclassified result, and its memory stays flat. */
#include <unistd.h>

#include "engine_fixture.h"

static shears_error error;

static shears_engine *open_engine_with_sandbox(int sandbox) {
  shears_engine_options options = shears_engine_default_options();
  options.sandbox = sandbox;
  shears_engine *engine = nullptr;
  SUCCEEDS(shears_engine_open(&options, &engine, &error));
  SUCCEEDS(shears_engine_run_string(engine, "sh = require 'shears'", &error));
  return engine;
}

static double evaluate_number(shears_engine *engine, const char *source) {
  SUCCEEDS(shears_engine_run_string(engine, source, &error));
  const shears_value *result = shears_engine_result(engine, 0);
  CHECK(result);
  return result->number;
}

static shears_status double_weight(void *weight, const shears_value[], size_t, shears_value *,
                                   shears_error *) {
  *(float *)weight *= 2;
  return SHEARS_OK;
}

static void test_pruned_layer_sees_host_writes() {
  shears_engine *engine = open_engine_with_sandbox(1);
  float weight[] = {1, 2};
  const char *forward = "return layer(sh.ones(2)):item()";
  shears_value value = shears_tensor_value(weight, SHEARS_FLOAT32, 2, (int64_t[]){1, 2});
  SUCCEEDS(shears_engine_set(engine, "weight", value, &error));
  SUCCEEDS(shears_engine_register(engine, "double_weight", double_weight, weight, &error));
  SUCCEEDS(
      shears_engine_run_string(engine,
                               "layer = sh.nn.Linear(2, 1, false); layer.weight = sh.nn.Parameter(weight)\n"
                               "sh.prune.identity(layer, 'weight')",
                               &error));
  CHECK_NEAR(evaluate_number(engine, forward), 3, 0);
  weight[0] = 10;
  CHECK_NEAR(evaluate_number(engine, forward), 12, 0);
  CHECK_NEAR(evaluate_number(engine, "layer(sh.ones(2)); double_weight(); return layer(sh.ones(2)):item()"),
             22, 0);

  /* A backward pass may follow in a later run. */
  SUCCEEDS(shears_engine_run_string(engine, "loss = layer.weight_orig:pow(2):sum()", &error));
  CHECK_NEAR(evaluate_number(engine, "loss:backward(); return layer.weight_orig.grad:sum():item()"), 44, 0);

  CHECK_NEAR(evaluate_number(engine, forward), 22, 0);
  weight[0] = 30;
  SUCCEEDS(shears_engine_reclaim(engine, weight, &error));
  CHECK_NEAR(evaluate_number(engine, forward), 32, 0);

  SUCCEEDS(shears_engine_get(engine, "weight", &value, &error));
  for (int i = 0; i < 2; i++) {
    *(float *)value.tensor.data = (float)i;
    CHECK_NEAR(evaluate_number(engine, forward), i + 2, 0);
  }
  shears_engine_close(engine);
}

static void test_recurrent_layer_sees_host_writes() {
  shears_engine *engine = open_engine_with_sandbox(1);
  float weight = 2;
  const char *forward = "return rnn(sh.zeros(1, 1, 1), sh.ones(1, 1, 1)):item()";
  shears_value value = shears_tensor_value(&weight, SHEARS_FLOAT32, 2, (int64_t[]){1, 1});
  SUCCEEDS(shears_engine_set(engine, "weight", value, &error));
  SUCCEEDS(shears_engine_run_string(engine,
                                    "rnn = sh.nn.RNN(1, 1, {bias = false, nonlinearity = 'relu'})\n"
                                    "rnn.weight_hh_l0 = sh.nn.Parameter(weight)",
                                    &error));
  CHECK_NEAR(evaluate_number(engine, forward), 2, 0);
  weight = 5;
  CHECK_NEAR(evaluate_number(engine, forward), 5, 0);
  shears_engine_close(engine);
}

static void test_generational_collector_frees_tensors() {
  shears_engine *engine = open_engine_with_sandbox(0);
  SUCCEEDS(shears_engine_run_string(engine,
                                    "collectgarbage 'generational'\n"
                                    "for _ = 1, 200 do sh.empty(1 << 20) end\n"
                                    "assert(collectgarbage 'incremental' == 'generational')",
                                    &error));
  size_t peak = 0;
  (void)shears_engine_memory(engine, &peak);
  CHECK(peak < 100 << 20);
  shears_engine_close(engine);
}

static void test_script_error_with_memory_text_is_script_error() {
  shears_engine *engine = open_engine(32 << 20, 0);
  FAILS(shears_engine_run_string(engine, "error(select(2, pcall(require('shears').ones, 1 << 28)))", &error),
        SHEARS_ERROR_MEMORY, "memory limit");
  FAILS(shears_engine_run_string(engine, "error 'not enough memory slots'", &error), SHEARS_ERROR_SCRIPT,
        "slots");
  FAILS(shears_engine_run_string(engine, "error('not enough memory', 0)", &error), SHEARS_ERROR_SCRIPT,
        "enough");
  FAILS(shears_engine_run_string(engine, "error 'out of memory'", &error), SHEARS_ERROR_SCRIPT, "out of");
  shears_engine_close(engine);
}

static void test_memory_stays_flat_over_distinct_texts() {
  for (int sandbox = 0; sandbox < 2; sandbox++) {
    shears_engine *engine = open_engine_with_sandbox(sandbox);
    SUCCEEDS(shears_engine_grant(engine, "/tmp", SHEARS_READ_WRITE, &error));
    SUCCEEDS(shears_engine_run_string(engine, "function first() return 7 end", &error));
    size_t start = shears_engine_memory(engine, nullptr), peak = 0;
    for (int i = 0; i < 2000; i++) {
      char text[10100];
      (void)snprintf(text, sizeof text, "function last() return %d end --%10000s", i, "");
      SUCCEEDS(shears_engine_run_string(engine, text, &error));
    }
    (void)shears_engine_memory(engine, &peak);
    CHECK(peak - start < 5'000'000); /* the texts total 20 MB */

    char path[64];
    (void)snprintf(path, sizeof path, "/tmp/shears-texts-%ld.shears", (long)getpid());
    SUCCEEDS(shears_engine_set(engine, "path", shears_string_value(path), &error));
    CHECK_NEAR(evaluate_number(
                   engine, "sh.save({first, last}, path); local t = sh.load(path); return t[1]() + t[2]()"),
               2006, 0);
    CHECK(remove(path) == 0);
    shears_engine_close(engine);
  }
}

static void test_python_constants_are_errors() {
  for (int sandbox = 0; sandbox < 2; sandbox++) {
    shears_engine *engine = open_engine_with_sandbox(sandbox);
    FAILS(shears_engine_run_string(engine, "sh.nn.Linear(1, 1, {bias = False})", &error), SHEARS_ERROR_SCRIPT,
          "script:1: False is Python");
    shears_engine_close(engine);
  }
}

static void test_manual_seed_repeats_math_random() {
  shears_engine *engine = open_engine_with_sandbox(1);
  double first = evaluate_number(engine, "sh.manual_seed(1); return math.random()");
  CHECK(evaluate_number(engine, "return math.random()") != first);
  CHECK(evaluate_number(engine, "sh.manual_seed(1); return math.random()") == first);
  shears_engine_close(engine);
}

static void test_swap_rejects_reordered_ports() {
  shears_engine *engine = open_engine_with_sandbox(1);
  SUCCEEDS(shears_engine_run_string(
      engine,
      "local function compile(inputs, outputs) return sh.compile(function(a, b) return a - b, a + b end,\n"
      "  {example = {sh.ones(1, 1), sh.ones(1, 1)}, input_names = inputs, output_names = outputs}) end\n"
      "return compile({'pos', 'vel'}, {'u', 'v'}), compile({'vel', 'pos'}, {'u', 'v'}),\n"
      "  compile({'pos', 'vel'}, {'v', 'u'}), compile({'position', 'vel'}, {'u', 'v'})",
      &error));
  shears_plan *plans[4];
  for (size_t i = 0; i < COUNT_OF(plans); i++)
    SUCCEEDS(shears_plan_from_value(shears_engine_result(engine, i), nullptr, &plans[i], &error));
  FAILS(shears_plan_check_swap(plans[0], plans[1], &error), SHEARS_ERROR_ARGUMENT,
        "input vel: expected it at index 1");
  FAILS(shears_plan_check_swap(plans[0], plans[2], &error), SHEARS_ERROR_ARGUMENT,
        "output v: expected it at index 1");
  SUCCEEDS(shears_plan_check_swap(plans[0], plans[3], &error));
  for (size_t i = 0; i < COUNT_OF(plans); i++)
    shears_plan_close(plans[i]);
  shears_engine_close(engine);
}

int main() {
  RUN(test_pruned_layer_sees_host_writes);
  RUN(test_recurrent_layer_sees_host_writes);
  RUN(test_generational_collector_frees_tensors);
  RUN(test_script_error_with_memory_text_is_script_error);
  RUN(test_memory_stays_flat_over_distinct_texts);
  RUN(test_python_constants_are_errors);
  RUN(test_manual_seed_repeats_math_random);
  RUN(test_swap_rejects_reordered_ports);
  return 0;
}
