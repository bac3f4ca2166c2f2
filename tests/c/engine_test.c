/* The engine's C API: values, callbacks, failures and limits. */
#include <locale.h>

#include "engine_fixture.h"
#include "infinite_scripts.h"

static shears_error error;

static void test_values_convert_in_both_directions() {
  shears_engine *engine = open_engine(0, 0);
  SUCCEEDS(shears_engine_set(engine, "rate", shears_number_value(0.5), &error));
  SUCCEEDS(shears_engine_run_string(
      engine, "t = {f = function(n, s, b) return n * rate, s .. n, not b, {} end, n = 7}", &error));
  shears_value arguments[] = {shears_integer_value(3), shears_string_value("x"), shears_boolean_value(0)};
  SUCCEEDS(shears_engine_call(engine, "t.f", arguments, 3, &error));
  CHECK_EQUAL(shears_engine_result_count(engine), 4);
  CHECK_NEAR(shears_engine_result(engine, 0)->number, 1.5, 0);
  CHECK(strcmp(shears_engine_result(engine, 1)->bytes, "x3") == 0);
  CHECK_EQUAL(shears_engine_result(engine, 2)->integer, 1);
  CHECK_EQUAL(shears_engine_result(engine, 3)->kind, SHEARS_OTHER);
  CHECK(!shears_engine_result(engine, 4));
  shears_value value;
  SUCCEEDS(shears_engine_get(engine, "t.n", &value, &error));
  CHECK_EQUAL(value.integer, 7);
  FAILS(shears_engine_get(engine, "t.n.x", &value, &error), SHEARS_ERROR_ARGUMENT, "expected a table");
  FAILS(shears_engine_call(engine, "t.g", nullptr, 0, &error), SHEARS_ERROR_ARGUMENT, "t.g");
  shears_engine_close(engine);
}

static void test_host_buffers_are_borrowed_then_released() {
  shears_engine *engine = open_engine(0, 0);
  SUCCEEDS(shears_engine_run_string(engine, "function double(t) saved = t:mul_(2) return t end", &error));
  float numbers[] = {1, 2, 3};
  shears_value borrowed = shears_tensor_value(numbers, SHEARS_FLOAT32, 1, (int64_t[]){3}), actual;
  SUCCEEDS(shears_engine_call(engine, "double", &borrowed, 1, &error));
  CHECK(shears_engine_result(engine, 0)->tensor.data == numbers);
  CHECK_NEAR(numbers[2], 6, 0);
  SUCCEEDS(shears_engine_run_string(engine, "return saved:add_(1):sum():item()", &error));
  CHECK_NEAR(shears_engine_result(engine, 0)->number, 15, 0);
  CHECK_NEAR(numbers[2], 6, 0);

  SUCCEEDS(shears_engine_set(engine, "shared", borrowed, &error));
  SUCCEEDS(shears_engine_get(engine, "shared", &actual, &error));
  CHECK(actual.tensor.data == numbers);
  SUCCEEDS(shears_engine_reclaim(engine, numbers, &error));
  SUCCEEDS(shears_engine_run_string(engine, "shared:zero_()", &error));
  CHECK_NEAR(numbers[2], 6, 0);

  borrowed.tensor.read_only = 1;
  FAILS(shears_engine_call(engine, "double", &borrowed, 1, &error), SHEARS_ERROR_SCRIPT, "mul_");
  borrowed.tensor.data = nullptr;
  FAILS(shears_engine_call(engine, "double", &borrowed, 1, &error), SHEARS_ERROR_ARGUMENT, "aligned");
  shears_engine_close(engine);
}

static shears_status halve_number(void *engine, const shears_value arguments[], size_t count,
                                  shears_value *result, shears_error *callback_error) {
  CHECK_EQUAL(shears_engine_run_string(engine, "", nullptr), SHEARS_ERROR_BUSY);
  if (count != 1) {
    (void)snprintf(callback_error->message, sizeof callback_error->message, "expected one number");
    return SHEARS_ERROR_ARGUMENT;
  }
  *result = shears_number_value(arguments[0].number / 2);
  return SHEARS_OK;
}

static void record_line(void *text, shears_log_level level, const char *line) {
  (void)snprintf((char *)text + strlen(text), 200, "%d:%s;", (int)level, line);
}

static void record_progress(void *text, const shears_progress *progress) {
  if (progress->finished)
    record_line(text, SHEARS_LOG_OUTPUT, progress->label);
}

static void test_callbacks_receive_calls_logs_and_progress() {
  char text[4096] = "";
  shears_engine_options options = shears_engine_default_options();
  options.log = record_line;
  options.progress = record_progress;
  options.user = text;
  shears_engine *engine = nullptr;
  SUCCEEDS(shears_engine_open(&options, &engine, &error));
  SUCCEEDS(shears_engine_register(engine, "halve", halve_number, engine, &error));
  SUCCEEDS(shears_engine_run_string(engine, "print(halve(5), 'a') warn('b', 'c') io.write('d')", &error));
  CHECK_CONTAINS(text, "0:2.5\ta;1:bc;0:d;");
  FAILS(shears_engine_run_string(engine, "halve()", &error), SHEARS_ERROR_SCRIPT,
        "script:1: halve: expected one");
  SUCCEEDS(shears_engine_run_string(
      engine,
      "local sh = require 'shears' sh.train{model = sh.nn.Linear(2, 2), epochs = 1,"
      "data = sh.data.Loader({sh.ones(4, 2), sh.zeros(4):long()}, {batch_size = 2})}",
      &error));
  CHECK_CONTAINS(text, "0:training;");
  shears_engine_close(engine);
}

static void test_engine_is_usable_after_failures() {
  shears_engine *engine = open_engine(32 << 20, 0);
  FAILS(shears_engine_run_string(
            engine, "local function f() require('shears').no_grad() error('oh') end\nf()", &error),
        SHEARS_ERROR_SCRIPT, "script:1: oh");
  CHECK_CONTAINS(shears_engine_traceback(engine), "script:1: in function 'f'\nscript:2:");
  FAILS(shears_engine_run_string(engine, "x =", &error), SHEARS_ERROR_SCRIPT, "script:1:");
  FAILS(shears_engine_run_file(engine, "quickstar", &error), SHEARS_ERROR_FILE, "did you mean 'quickstart'");
  shears_request request = {.file = "quickstart", .options = (const char *[]){"--epochs", "many", nullptr}};
  FAILS(shears_engine_run(engine, &request, &error), SHEARS_ERROR_ARGUMENT,
        "--epochs: expected a whole number");
  FAILS(shears_engine_run(engine, &(shears_request){}, &error), SHEARS_ERROR_ARGUMENT, "one of file");
  FAILS(shears_engine_run_string(engine, "local t = {} while true do t[#t + 1] = ('x'):rep(1e5) end", &error),
        SHEARS_ERROR_MEMORY, "memory limit");
  FAILS(shears_engine_run_string(engine, "local s, t = ('x'):rep(12e6), require('shears').zeros(5500000)",
                                 &error),
        SHEARS_ERROR_MEMORY, "memory limit");
  SUCCEEDS(shears_engine_run_string(
      engine,
      "local sh = require 'shears' for _ = 1, 20 do sh.zeros(1500000); local _ = ('x'):rep(4e6) end "
      "assert(sh.is_grad_enabled())",
      &error));
  size_t peak = 0;
  CHECK(shears_engine_memory(engine, &peak) <= peak && peak <= 32 << 20);
  shears_engine_close(engine);
}

static void test_error_in_tail_call_names_its_line() {
  shears_engine *engine = open_engine(0, 0);
  FAILS(shears_engine_run_string(engine, "local sh = require 'shears'\nreturn sh.compile(3)", &error),
        SHEARS_ERROR_SCRIPT, "script:2: ");
  shears_engine_close(engine);
}

static void record_character_size(void *size, [[maybe_unused]] shears_log_level level,
                                  [[maybe_unused]] const char *line) {
  *(size_t *)size = MB_CUR_MAX;
}

static void test_scripts_run_in_c_locale() {
  size_t callback_size = 0;
  shears_engine_options options = shears_engine_default_options();
  options.log = record_character_size;
  options.user = &callback_size;
  CHECK(setlocale(LC_ALL, "C.UTF-8") != nullptr);
  shears_engine *engine = nullptr;
  SUCCEEDS(shears_engine_open(&options, &engine, &error));
  SUCCEEDS(shears_engine_run_string(engine, "print()", &error));
  CHECK(callback_size == 1 && MB_CUR_MAX > 1);
  shears_engine_close(engine);
  CHECK(setlocale(LC_ALL, "C") != nullptr);
}

static void test_trusted_script_opens_files_but_cannot_exit() {
  shears_engine_options options = shears_engine_default_options();
  options.sandbox = 0;
  shears_engine *engine = nullptr;
  SUCCEEDS(shears_engine_open(&options, &engine, &error));
  SUCCEEDS(shears_engine_run_string(engine, "assert(io.open('README.md')):close()", &error));
  FAILS(shears_engine_run_string(engine, "os.exit(0)", &error), SHEARS_ERROR_SCRIPT, "cannot end its host");
  shears_engine_close(engine);
}

static void test_time_limit_stops_infinite_scripts() {
  shears_engine *engine = open_engine(256 << 20, 0.1);
  for (size_t i = 0; i < COUNT_OF(infinite_scripts); i++) {
    shears_status status = shears_engine_run_string(engine, infinite_scripts[i].source, &error);
    CHECK_THAT(status == SHEARS_ERROR_TIME, "%s: %s", infinite_scripts[i].name, error.message);
    CHECK_CONTAINS(error.message, "time limit");
  }
  SUCCEEDS(shears_engine_run_string(engine, "return 1", &error));
  shears_engine_close(engine);
}

int main() {
  RUN(test_values_convert_in_both_directions);
  RUN(test_host_buffers_are_borrowed_then_released);
  RUN(test_callbacks_receive_calls_logs_and_progress);
  RUN(test_engine_is_usable_after_failures);
  RUN(test_error_in_tail_call_names_its_line);
  RUN(test_scripts_run_in_c_locale);
  RUN(test_trusted_script_opens_files_but_cannot_exit);
  RUN(test_time_limit_stops_infinite_scripts);
  return 0;
}
