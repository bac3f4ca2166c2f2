/* Pooling on every instruction set, against its definition. */
#include "kernel/pool.h"

#include "guard_page.h"
#include "kernel/byte_pool.h"

static context ctx;

static size_t random_size(size_t min, size_t max) {
  return min + (size_t)(random_uniform(&ctx.random) * 0.9999F * (float)(max - min + 1));
}

static sliding_axis create_random_axis(size_t max_inputs) {
  sliding_axis axis;
  axis.inputs = random_size(1, max_inputs);
  axis.taps = random_size(1, 4);
  axis.stride = random_size(1, 3);
  axis.dilation = random_size(1, 2);
  axis.padding = random_size(0, 2);
  axis.outputs = axis.inputs / axis.stride + random_size(1, 2);
  return axis;
}

static double compute_expected(const pooling *pool, const float *plane, size_t row, size_t column) {
  sliding_axis y = pool->window.y;
  sliding_axis x = pool->window.x;
  double max_value = -INFINITY;
  double sum = 0;
  double valid_count = 0;
  double padded_count = 0;
  for (size_t tap = 0; tap < y.taps * x.taps; tap++) {
    size_t padded_y = row * y.stride + tap / x.taps * y.dilation;
    size_t padded_x = column * x.stride + tap % x.taps * x.dilation;
    padded_count += padded_y < y.padding + y.inputs + pool->padding_bottom &&
                    padded_x < x.padding + x.inputs + pool->padding_right;
    if (padded_y - y.padding >= y.inputs || padded_x - x.padding >= x.inputs)
      continue;
    double value = plane[(padded_y - y.padding) * x.inputs + padded_x - x.padding];
    max_value = value > max_value || isnan(value) ? value : max_value;
    sum += value;
    valid_count++;
  }
  if (pool->kind == POOL_MAX)
    return max_value;
  return sum / (pool->divisor != 0 ? pool->divisor : pool->kind == POOL_AVERAGE ? valid_count : padded_count);
}

static void test_pool_random_windows_match_reference() {
  static guarded_region regions[2];
  for (int i = 0; i < 600; i++) {
    pooling pool = {.kind = (pool_kind)(i % 3),
                    .padding_bottom = i % 2,
                    .padding_right = i % 5,
                    .divisor = i % 7 ? 0 : 3};
    pool.window.y = create_random_axis(6);
    pool.window.x = create_random_axis(70);
    size_t inputs = pool.window.y.inputs * pool.window.x.inputs;
    size_t width = pool.window.x.outputs;
    size_t outputs = pool.window.y.outputs * width;
    float *input = guarded_fill_normal(&regions[0], &ctx.random, 2, inputs, inputs);
    input[random_size(0, inputs - 1)] = NAN;
    input[random_size(0, inputs - 1)] = i % 2 ? INFINITY : -INFINITY;
    float *output = guarded_allocate(&regions[1], 2 * outputs * sizeof(float));
    pool_planes(ctx.isa, &pool, input, output, 2);
    for (size_t index = 0; index < 2 * outputs; index++) {
      double expected =
          compute_expected(&pool, input + index / outputs * inputs, index % outputs / width, index % width);
      if (isnan(expected))
        CHECK(isnan(output[index]));
      else if (isinf(expected))
        CHECK(output[index] == expected);
      else
        CHECK_NEAR(output[index], expected, 1e-5);
    }
  }
}

static void test_pool_bytes_match_reference() {
  static guarded_region regions[4];
  for (int i = 0; i < 300; i++) {
    pooling pool = {.kind = POOL_MAX, .window = {create_random_axis(6), create_random_axis(150)}};
    size_t inputs = pool.window.y.inputs * pool.window.x.inputs;
    size_t width = pool.window.x.outputs;
    size_t outputs = pool.window.y.outputs * width;
    uint8_t *input = guarded_allocate(&regions[0], 2 * inputs);
    float *values = guarded_allocate(&regions[1], 2 * inputs * sizeof(float));
    for (size_t index = 0; index < 2 * inputs; index++)
      values[index] = input[index] = (uint8_t)random_size(0, UINT8_MAX);
    uint8_t *output = guarded_allocate(&regions[2], 2 * outputs);
    pool_byte_planes(ctx.isa, &pool.window, input, output, 2,
                     guarded_allocate(&regions[3], pool_get_scratch_bytes(&pool.window)));
    for (size_t index = 0; index < 2 * outputs; index++)
      CHECK_EQUAL(output[index], fmax(0, compute_expected(&pool, values + index / outputs * inputs,
                                                          index % outputs / width, index % width)));
  }
}

int main() {
  context_init(&ctx, nullptr);
  for (ctx.isa = 0; ctx.isa < ISA_COUNT; ctx.isa++) {
    if (!isa_is_available(ctx.isa))
      continue;
    RUN(test_pool_random_windows_match_reference);
    RUN(test_pool_bytes_match_reference);
  }
  return 0;
}
