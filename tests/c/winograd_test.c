/* The Winograd layouts on every instruction set, against a direct convolution in double precision. */
#include "guard_page.h"
#include "kernel/packed_layout.h"

/* Relative to the sum of a window's absolute inputs, each times the largest weight of its filter. */
constexpr double TOLERANCE = 1e-5;

static const matrix_layout layouts[] = {LAYOUT_WINOGRAD_2X2, LAYOUT_WINOGRAD_4X4};

static context ctx;

typedef struct convolution {
  sparse_rows weights;
  size_t channel_count;
  matrix_usage usage;
  float *input;
  matrix_product product;
} convolution;

static size_t draw_size(size_t min, size_t max) {
  return min + (size_t)(random_uniform(&ctx.random) * 0.9999F * (float)(max - min + 1));
}

static sliding_axis create_axis(size_t inputs, size_t outputs, size_t padding) {
  return (sliding_axis){inputs, outputs, 3, 1, 1, padding};
}

static sliding_window create_padded_window(size_t height, size_t width) {
  return (sliding_window){create_axis(height, height, 1), create_axis(width, width, 1)};
}

/* Weights and inputs are standard normal. Images are one float apart. */
static convolution create_convolution(size_t rows, size_t channel_count, sliding_window window,
                                      size_t image_count) {
  static guarded_region region;
  convolution c = {.channel_count = channel_count, .usage = {.groups = 1, .window = window}};
  size_t columns = channel_count * 9;
  CHECK_OK(&ctx, sparse_rows_create(&ctx, rows, columns, rows * columns, &c.weights));
  for (size_t entry = 0; entry < rows * columns; entry++) {
    c.weights.entry_columns[entry] = (uint32_t)(entry % columns);
    c.weights.entry_values[entry] = random_normal(&ctx.random);
    c.weights.starts[entry / columns + 1] = entry + 1;
  }
  size_t inputs = channel_count * window.y.inputs * window.x.inputs;
  size_t outputs = rows * window.y.outputs * window.x.outputs;
  c.input = guarded_fill_normal(&region, &ctx.random, image_count, inputs, inputs + 1);
  c.product = (matrix_product){.input = c.input,
                               .input_stride = inputs + 1,
                               .output_stride = outputs + 1,
                               .residual_stride = outputs + 1,
                               .count = image_count};
  return c;
}

typedef struct reference {
  double value;
  double magnitude;
} reference;

static double get_max_weight(const float *filter) {
  float max_weight = 0;
  for (size_t tap = 0; tap < 9; tap++)
    max_weight = fabsf(filter[tap]) > max_weight ? fabsf(filter[tap]) : max_weight;
  return max_weight;
}

static reference compute_reference(const convolution *c, size_t offset) {
  const matrix_product *product = &c->product;
  sliding_axis y = c->usage.window.y;
  sliding_axis x = c->usage.window.x;
  size_t index = offset % product->output_stride;
  if (index == product->output_stride - 1)
    return (reference){NAN, 0}; /* between two images, and never written */
  size_t row = index / x.outputs / y.outputs;
  const float *image = product->input + offset / product->output_stride * product->input_stride;
  double bias = product->bias ? product->bias[row] : 0;
  double residual = product->residual ? product->residual[offset] : 0;
  reference result = {bias + residual, fabs(bias) + fabs(residual)};
  for (size_t tap = 0; tap < 9; tap++) {
    size_t input_y = index / x.outputs % y.outputs + tap / 3 - y.padding;
    size_t input_x = index % x.outputs + tap % 3 - x.padding;
    for (size_t channel = 0; input_y < y.inputs && input_x < x.inputs && channel < c->channel_count;
         channel++) {
      const float *filter = c->weights.entry_values + row * c->weights.columns + channel * 9;
      double input = image[(channel * y.inputs + input_y) * x.inputs + input_x];
      result.value += filter[tap] * input;
      result.magnitude += get_max_weight(filter) * fabs(input);
    }
  }
  if (product->activation.kind != UNARY_IDENTITY && result.value < 0)
    result.value *= product->activation.alpha;
  return result;
}

static size_t count_outputs(const convolution *c) {
  return c->product.count * c->product.output_stride - 1;
}

/* With several partitions, the residual aliases the output. */
static const float *run_partitions(const convolution *c, const packed_matrix *matrix, size_t partition_count,
                                   guarded_region *region) {
  static guarded_region scratch;
  matrix_product product = c->product;
  product.output = guarded_allocate(region, count_outputs(c) * sizeof(float));
  if (partition_count > 1 && product.residual)
    product.residual = memcpy(product.output, product.residual, count_outputs(c) * sizeof(float));
  for (size_t part = partition_count; part-- > 0;) {
    product.scratch = guarded_allocate(&scratch, matrix->scratch_bytes);
    product.part = (partition){part, partition_count};
    matrix_multiply(matrix, &product);
  }
  return product.output;
}

static bool is_same_value(double a, double b) {
  return a == b || (isnan(a) && isnan(b));
}

static void check_layout(const convolution *c, matrix_layout layout, const reference *expected) {
  static guarded_region regions[2];
  packed_matrix matrix;
  CHECK_OK(&ctx, matrix_pack_as(&ctx, &c->weights, &c->usage, layout, &matrix));
  const float *serial = run_partitions(c, &matrix, 1, &regions[0]);
  const float *partitioned = run_partitions(c, &matrix, 3, &regions[1]);
  for (size_t i = 0; i < count_outputs(c); i++) {
    bool is_close = isfinite(expected[i].value)
                        ? fabs(serial[i] - expected[i].value) <= TOLERANCE * expected[i].magnitude
                        : is_same_value(serial[i], expected[i].value);
    if (!is_close || !is_same_value(serial[i], partitioned[i]))
      CHECK_THAT(false,
                 "%s on %s, %zu to %zu channels of %zux%zu: output %zu is %g, partitioned %g, expected %g",
                 matrix_get_layout_name(layout), isa_get_name(ctx.isa), c->channel_count, matrix.rows,
                 c->usage.window.y.outputs, c->usage.window.x.outputs, i, serial[i], partitioned[i],
                 expected[i].value);
  }
  matrix_release(&ctx, &matrix);
}

/* Releases the weights. */
static void check_convolution(convolution *c) {
  reference *expected = memory_allocate(&ctx, count_outputs(c), sizeof(reference));
  for (size_t i = 0; i < count_outputs(c); i++)
    expected[i] = compute_reference(c, i);
  for (ctx.isa = 0; ctx.isa < ISA_COUNT; ctx.isa++) {
    for (size_t i = 0; i < COUNT_OF(layouts) && isa_is_available(ctx.isa); i++)
      check_layout(c, layouts[i], expected);
  }
  memory_release(&ctx, expected);
  sparse_rows_release(&ctx, &c->weights);
}

static void draw_epilogue(convolution *c) {
  static const unary_function activations[] = {
      {UNARY_IDENTITY, 0, 0}, {UNARY_RELU, 0, 0}, {UNARY_LEAKY_RELU, 0.5F, 0}};
  static guarded_region regions[2];
  size_t stride = c->product.output_stride;
  c->product.activation = activations[draw_size(0, COUNT_OF(activations) - 1)];
  if (draw_size(0, 2) > 0)
    c->product.bias = guarded_fill_normal(&regions[0], &ctx.random, 1, c->weights.rows, 0);
  if (draw_size(0, 1) > 0)
    c->product.residual = guarded_fill_normal(&regions[1], &ctx.random, c->product.count, stride - 1, stride);
}

/* The outputs may end before or after the last window that is inside the padding. */
static sliding_axis draw_axis(size_t max_inputs) {
  size_t inputs = draw_size(1, max_inputs);
  size_t padding = draw_size(0, 3) > 0 ? draw_size(0, 1) : draw_size(2, 4);
  return create_axis(inputs, size_max(inputs + 2 * padding + draw_size(0, 2), 4) - 3, padding);
}

static void test_random_shapes_match_reference() {
  for (int i = 0; i < 80; i++) {
    sliding_window window = {draw_axis(i % 2 ? 5 : 15), draw_axis(i % 3 ? 10 : 35)};
    convolution c = create_convolution(draw_size(1, 36), draw_size(1, 35), window, draw_size(1, 2));
    draw_epilogue(&c);
    check_convolution(&c);
  }
}

/* Several blocks along each axis, several slabs, and several chunks of channels. Each shape runs again with
 * an outlier, for which one block is convolved directly. */
static void test_large_shapes_match_reference() {
  static const size_t shapes[][4] = {{3, 5, 61, 59},  {2, 3, 6, 1031},   {5, 4, 700, 3},
                                     {67, 290, 4, 5}, {33, 130, 13, 14}, {3, 70, 23, 41}};
  for (size_t i = 0; i < 2 * COUNT_OF(shapes); i++) {
    const size_t *shape = shapes[i / 2];
    convolution c = create_convolution(shape[0], shape[1], create_padded_window(shape[2], shape[3]), 1);
    c.input[shape[2] * shape[3] / 2] *= i % 2 ? 1e9F : 1;
    draw_epilogue(&c);
    check_convolution(&c);
  }
}

static void test_outlier_reaches_only_its_windows() {
  static const float outliers[] = {30, 100, 1e3F, -1e4F, 1e6F, -1e12F, 1e37F, INFINITY, -INFINITY, NAN};
  for (size_t i = 0; i < 8 * COUNT_OF(outliers); i++) {
    sliding_window window = {draw_axis(12), draw_axis(12)};
    convolution c = create_convolution(3, draw_size(1, 19), window, 2);
    c.input[draw_size(0, c.product.input_stride - 2)] = outliers[i % COUNT_OF(outliers)];
    check_convolution(&c);
  }
}

/* The tolerance of a window of zeros is 0. */
static void test_window_of_zeros_yields_exact_zero() {
  for (size_t edge = 1; edge < 12; edge++) {
    convolution c = create_convolution(3, 9, create_padded_window(12, 12), 1);
    for (size_t i = 0; i < c.product.input_stride - 1; i++)
      c.input[i] *= (float)(i % 12 < edge);
    check_convolution(&c);
  }
}

/* Channel 0 has large inputs and small weights, so the outlier of channel 1 is not the largest input. */
static void test_outlier_is_weighed_by_its_channel() {
  convolution c = create_convolution(3, 2, create_padded_window(8, 8), 1);
  for (size_t i = 0; i < 64; i++)
    c.input[i] *= 1e7F;
  for (size_t entry = 0; entry < c.weights.rows * c.weights.columns; entry++)
    c.weights.entry_values[entry] *= entry % c.weights.columns < 9 ? 1e-7F : 1;
  c.input[64 + 9] = 1e6F;
  check_convolution(&c);
}

static void test_inputs_near_overflow_stay_finite() {
  convolution c = create_convolution(3, 4, create_padded_window(8, 8), 1);
  for (size_t i = 0; i < c.product.input_stride - 1; i++)
    c.input[i] = copysignf(3e38F, c.input[i]);
  for (size_t entry = 0; entry < c.weights.rows * c.weights.columns; entry++)
    c.weights.entry_values[entry] *= 1e-30F;
  check_convolution(&c);
}

/* Releases the weights. */
static matrix_layout select_layout(convolution c) {
  packed_matrix matrix;
  CHECK_OK(&ctx, matrix_pack(&ctx, &c.weights, &c.usage, &matrix));
  matrix_layout layout = matrix.layout;
  matrix_release(&ctx, &matrix);
  sparse_rows_release(&ctx, &c.weights);
  return layout;
}

static void test_pack_selects_tile_size_by_shape() {
  for (ctx.isa = 0; ctx.isa < ISA_COUNT; ctx.isa++) {
    if (!isa_is_available(ctx.isa))
      continue;
    CHECK_EQUAL(select_layout(create_convolution(64, 64, create_padded_window(56, 56), 1)),
                LAYOUT_WINOGRAD_4X4);
    CHECK_EQUAL(select_layout(create_convolution(64, 64, create_padded_window(2, 16), 1)),
                LAYOUT_WINOGRAD_2X2);
    CHECK_EQUAL(select_layout(create_convolution(8, 1, create_padded_window(56, 56), 1)),
                LAYOUT_DENSE_STRIPS);
    convolution c = create_convolution(64, 64, create_padded_window(56, 56), 1);
    c.weights.entry_values[100] = INFINITY;
    CHECK_EQUAL(select_layout(c), LAYOUT_DENSE_STRIPS);
  }
  CHECK_EQUAL(ctx.memory_used, 0);
}

int main() {
  context_init(&ctx, nullptr);
  RUN(test_random_shapes_match_reference);
  RUN(test_large_shapes_match_reference);
  RUN(test_outlier_reaches_only_its_windows);
  RUN(test_window_of_zeros_yields_exact_zero);
  RUN(test_outlier_is_weighed_by_its_channel);
  RUN(test_inputs_near_overflow_stay_finite);
  RUN(test_pack_selects_tile_size_by_shape);
  return 0;
}
