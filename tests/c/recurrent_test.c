/* The recurrent kernels and operators on each instruction set, and out-of-memory handling in the recurrent
 * and linear algebra operators. */
#include "check.h"
#include "kernel/panels.h"
#include "module/flat_weights.h"
#include "op/autograd.h"
#include "op/compose.h"

/* Small integers, so that sums do not depend on their order. Arrays have their exact size, so that a
 * sanitizer detects any access past the end. */
static float *create_array(size_t count, size_t seed) {
  float *array = calloc(count, sizeof(float));
  if (!array)
    abort();
  for (size_t i = 0; i < count; i++)
    array[i] = (float)((i * i + seed * i + seed) % 11) - 5;
  return array;
}

static void check_product(instruction_set isa, size_t rows, size_t depth, size_t columns) {
  size_t output_stride = columns + 3;
  size_t output_count = (rows - 1) * output_stride + columns;
  float *weights = create_array(columns * depth, 1);
  float *panels = create_array(count_panels(columns) * depth * PANEL_WIDTH, 2);
  float *input = create_array(rows * depth, 3);
  float *output = create_array(output_count, 4);
  float *expected = create_array(output_count, 4);
  for (size_t row = 0; row < rows; row++)
    for (size_t column = 0; column < columns; column++)
      for (size_t k = 0; k < depth; k++)
        expected[row * output_stride + column] += input[row * depth + k] * weights[column * depth + k];

  panels_pack((panel_source){weights, depth, columns, 1, depth}, panels);
  panels_multiply(isa, &(panel_product){panels, depth, columns, rows, input, depth, output, output_stride});
  for (size_t i = 0; i < output_count; i++)
    CHECK_THAT(output[i] == expected[i], "%s, %zu x %zu x %zu: element %zu is %g, expected %g",
               isa_get_name(isa), rows, depth, columns, i, output[i], expected[i]);
  free(weights);
  free(panels);
  free(input);
  free(output);
  free(expected);
}

static void test_panels_multiply_matches_loop_for_every_tile_shape() {
  static const size_t widths[] = {1, 15, 16, 17, 32, 49, 64, 65, 130};
  for (instruction_set isa = 0; isa < ISA_COUNT; isa++)
    for (size_t rows = 1; rows <= 20 && isa_is_available(isa); rows++)
      for (size_t i = 0; i < COUNT_OF(widths); i++)
        check_product(isa, rows, 1 + (rows + i) % 7, widths[i]);
}

static tensor *create_leaf(op_scope *scope, shape s) {
  tensor *t = op_empty(scope, SHEARS_FLOAT32, s);
  for (int64_t i = 0; t && i < tensor_count(t); i++)
    ((float *)tensor_data(t))[i] = 0.4F * sinf((float)(i * i + s.sizes[0]));
  return t && op_check(scope, autograd_set_requires_grad(scope->ctx, t, true)) ? t : nullptr;
}

static void run_backward(op_scope *scope, tensor *output) {
  tensor *loss = op_unary(scope, "sum", op_mul(scope, output, output));
  autograd_pass *pass = loss ? autograd_begin(scope->ctx, false) : nullptr;
  bool done = !op_check(scope, pass ? autograd_seed(pass, loss, nullptr) : SHEARS_ERROR_MEMORY);
  while (!done && op_check(scope, autograd_step(pass, nullptr, &done)))
    continue;
  if (scope->status == SHEARS_OK)
    op_check(scope, autograd_finish(pass));
  autograd_end(pass);
}

typedef struct example {
  const char *name;
  int64_t gate_count; /* 0 for a function of one matrix */
  int variant;        /* for an LSTM, whether it has a projection */
} example;

static const example examples[] = {{"rnn", 1, 0},        {"rnn", 1, 1},  {"gru", 3, 0}, {"gru", 3, 1},
                                   {"lstm", 4, 0},       {"lstm", 4, 1}, {"qr", 0, 0},  {"svd", 0, 0},
                                   {"matrix_exp", 0, 0}, {"eigh", 0, 0}};

/* Returns the gradient of the square matrix or of weight_hh, which depends on all of forward and backward. */
static const tensor *run_example(op_scope *scope, example e) {
  constexpr int STEPS = 3;
  constexpr int BATCH = 2;
  constexpr int UNITS = 11;
  bool has_projection = e.gate_count == 4 && e.variant;
  int64_t rows = e.gate_count * UNITS;
  tensor *weight = create_leaf(scope, e.gate_count ? SHAPE(rows, has_projection ? 5 : UNITS) : SHAPE(3, 3));
  tensor *inputs[10] = {weight};
  size_t count = 1;
  if (e.gate_count) {
    inputs[0] = create_leaf(scope, SHAPE(STEPS, BATCH, 2));
    inputs[1] = create_leaf(scope, SHAPE(rows, 2));
    inputs[2] = weight;
    inputs[4] = create_leaf(scope, SHAPE(rows));
    inputs[9] = has_projection ? create_leaf(scope, SHAPE(5, UNITS)) : nullptr;
    count = e.gate_count == 4 ? 10 : 8;
  }
  run_backward(scope, op_run(scope, e.name, inputs, count, ATTRIBUTES(INTEGER(0), INTEGER(e.variant))));
  return scope->status == SHEARS_OK ? autograd_get_grad(weight) : nullptr;
}

/* tests/parity compares the best instruction set with PyTorch. */
static void test_recurrent_gradients_match_across_instruction_sets() {
  context ctx;
  context_init(&ctx, nullptr);
  for (size_t i = 0; i < COUNT_OF(examples) && examples[i].gate_count; i++) {
    op_scope scope = {.ctx = &ctx};
    ctx.isa = isa_detect_best();
    const tensor *expected = run_example(&scope, examples[i]);
    ctx.isa = ISA_PORTABLE;
    const tensor *actual = run_example(&scope, examples[i]);
    CHECK_OK(&ctx, scope.status);
    for (int64_t k = 0; k < tensor_count(expected); k++)
      CHECK_NEAR(((float *)tensor_data(actual))[k], ((float *)tensor_data(expected))[k], 1e-4);
    (void)op_scope_close(&scope);
  }
}

static void test_operators_fail_without_leak_at_every_memory_limit() {
  for (size_t i = 0; i < COUNT_OF(examples); i++) {
    context ctx;
    context_init(&ctx, nullptr);
    shears_status status = SHEARS_ERROR_MEMORY;
    while (status == SHEARS_ERROR_MEMORY) {
      op_scope scope = {.ctx = &ctx};
      ctx.memory_limit += MEMORY_ALIGNMENT;
      run_example(&scope, examples[i]);
      status = op_scope_close(&scope);
      CHECK_EQUAL(ctx.memory_used, 0);
    }
    CHECK_OK(&ctx, status);
  }
}

/* The finalizer of a resurrected RNN's flat weights may run between the read of a weight and its packing. */
static void test_packing_fails_after_flat_weights_are_cleared() {
  context ctx;
  context_init(&ctx, nullptr);
  tensor *weight_hh = tensor_new_zeros(&ctx, SHEARS_FLOAT32, SHAPE(6, 2));
  CHECK(weight_hh != nullptr);
  const member_name names[FLAT_PART_COUNT] = {};
  flat_weights flat = {};
  CHECK_OK(&ctx, flat_weights_resolve(&ctx, &flat, &(module){}, names, 1));
  CHECK_OK(&ctx, flat_weights_pack(&ctx, &flat, 0, weight_hh, 3));
  flat_weights_clear(&ctx, &flat);
  CHECK_FAILS(&ctx, flat_weights_pack(&ctx, &flat, 0, weight_hh, 3), SHEARS_ERROR_ARGUMENT,
              "already collected");
  tensor_release(&ctx, weight_hh);
  CHECK_EQUAL(ctx.memory_used, 0);
}

int main() {
  RUN(test_panels_multiply_matches_loop_for_every_tile_shape);
  RUN(test_recurrent_gradients_match_across_instruction_sets);
  RUN(test_operators_fail_without_leak_at_every_memory_limit);
  RUN(test_packing_fails_after_flat_weights_are_cleared);
  return 0;
}
