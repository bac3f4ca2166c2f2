/* Every layout on every instruction set, as a linear layer and as a convolution, against a scalar reference.
 * Layouts with integer sums must match it exactly. */
#include <float.h>

#include "guard_page.h"
#include "kernel/strips.h"

static context ctx;
static size_t layout_run_counts[LAYOUT_COUNT];

static size_t random_size(size_t min, size_t max) {
  return min + (size_t)(random_uniform(&ctx.random) * 0.9999F * (float)(max - min + 1));
}

#define RANDOM_CHOICE(array) ((array)[random_size(0, COUNT_OF(array) - 1)])

/* In a skewed pattern, as in a trained mask, row densities range from 0 to twice the mean. */
typedef enum pattern {
  UNIFORM,
  SKEWED,
  BLOCK_SPARSE,
  BLOCKS_16X4,
  BLOCKS_4X4,
  BLOCKS_1X4,
  TWO_OF_FOUR,
  PATTERN_COUNT
} pattern;

static bool is_kept(pattern kind, float density, size_t row, size_t column) {
  static const struct {
    size_t rows, columns;
  } blocks[PATTERN_COUNT] = {
      [BLOCK_SPARSE] = {16, 1}, [BLOCKS_16X4] = {16, 4}, [BLOCKS_4X4] = {4, 4}, [BLOCKS_1X4] = {1, 4}};
  if (blocks[kind].rows)
    return (float)((row / blocks[kind].rows * 37 + column / blocks[kind].columns * 61) % 100) < density * 100;
  if (kind == TWO_OF_FOUR)
    return (0x356C9A >> ((row + column / 4) % 6 * 4 + column % 4) & 1) &&
           random_uniform(&ctx.random) < 2 * density;
  return random_uniform(&ctx.random) < (kind == SKEWED ? density * (float)(row % 5) / 2 : density);
}

static sparse_rows create_rows(size_t rows, size_t columns, float density, pattern kind, bool int8) {
  static float scales[2048];
  sparse_rows source;
  CHECK_OK(&ctx, sparse_rows_create(&ctx, rows, columns, rows * columns, &source));
  source.row_scales = int8 ? scales : nullptr;
  /* Pairs of these are on both sides of the limit at which a 16-bit sum of products saturates. */
  static const float extreme_levels[] = {-128, -128, -127, -65, -64, 1, 64, 65, 127, 127};
  bool is_extreme = random_size(0, 2) == 0;
  size_t entry = 0;
  for (size_t row = 0; row < rows; row++) {
    scales[row] = 0.01F + random_uniform(&ctx.random) / 100;
    for (size_t column = 0; column < columns; column++) {
      if (!is_kept(kind, density, row, column))
        continue;
      source.entry_columns[entry] = (uint32_t)column;
      source.entry_values[entry++] = !int8        ? random_normal(&ctx.random)
                                     : is_extreme ? RANDOM_CHOICE(extreme_levels)
                                                  : (float)random_size(0, 255) - 128;
    }
    source.starts[row + 1] = entry;
  }
  return source;
}

typedef struct test_case {
  const sparse_rows *source;
  matrix_usage usage;
  sliding_window window;
  size_t inputs; /* of one product */
  size_t outputs;
  matrix_product product;
  double *expected;
  double *tolerances;
  double *expected_from_integers;
} test_case;

/* Relative to the zero point. */
static int32_t quantize(quant_params quant, float x) {
  double level = rintf(quant.divides ? x / quant.scale : x * (1 / quant.scale)) + (double)quant.zero_point;
  return (int32_t)fmin(fmax(level, quant.min), quant.max) - quant.zero_point;
}

static double apply_activation(unary_function activation, double x) {
  if (activation.kind == UNARY_HARDTANH)
    return fmin(fmax(x, activation.alpha), activation.beta);
  return activation.kind != UNARY_IDENTITY && x < 0 ? x * activation.alpha : x;
}

static quant_params get_expected_quant(const test_case *t, size_t item) {
  if (!t->usage.quantizes_dynamically)
    return t->usage.quant;
  float max_magnitude = 0;
  for (size_t i = 0; i < t->inputs; i++)
    max_magnitude = fmaxf(max_magnitude, fabsf(t->product.input[item * t->product.input_stride + i]));
  return (quant_params){fmaxf(max_magnitude / 127, FLT_MIN), 0, -127, 127, false};
}

static void compute_expected(test_case *t, quant_params quant, size_t index) {
  const sparse_rows *source = t->source;
  sliding_axis y = t->window.y;
  sliding_axis x = t->window.x;
  size_t item = index / t->outputs;
  size_t output_index = index % t->outputs;
  size_t row = output_index / x.outputs / y.outputs;
  size_t group = t->usage.groups ? row / (source->rows / t->usage.groups) : 0;
  float bias = t->product.bias ? t->product.bias[row] : 0;
  float residual =
      t->product.residual ? t->product.residual[item * t->product.residual_stride + output_index] : 0;
  float row_scale = source->row_scales ? source->row_scales[row] : 1;
  double sum = (double)bias + residual;
  int64_t integer_sum = 0;
  double magnitude = 1 + fabs(sum);
  for (size_t entry = source->starts[row]; entry < source->starts[row + 1]; entry++) {
    size_t column = group * source->columns + source->entry_columns[entry];
    size_t input_y =
        output_index / x.outputs % y.outputs * y.stride + column / x.taps % y.taps * y.dilation - y.padding;
    size_t input_x = output_index % x.outputs * x.stride + column % x.taps * x.dilation - x.padding;
    if (input_y >= y.inputs || input_x >= x.inputs)
      continue;
    size_t offset = (column / x.taps / y.taps * y.inputs + input_y) * x.inputs + input_x;
    float input = t->product.input[item * t->product.input_stride + offset];
    int32_t level = quant.scale != 0 ? quantize(quant, input) : 0;
    double term = (double)source->entry_values[entry] * row_scale *
                  (quant.scale != 0 ? (double)level * quant.scale : input);
    integer_sum += (int64_t)source->entry_values[entry] * level;
    sum += term;
    magnitude += fabs(term);
  }
  float scaled_sum = (float)integer_sum * (row_scale * quant.scale);
  t->expected_from_integers[index] = apply_activation(t->product.activation, scaled_sum + bias + residual);
  t->expected[index] = apply_activation(t->product.activation, sum);
  t->tolerances[index] = 1e-6 * magnitude;
}

/* With several partitions, the residual aliases the output. */
static const float *run_partitions(const test_case *t, const packed_matrix *matrix, size_t partition_count,
                                   guarded_region *region) {
  static guarded_region scratch;
  matrix_product product = t->product;
  size_t bytes = (product.count * product.output_stride - 1) * sizeof(float);
  product.output = guarded_allocate(region, bytes);
  if (partition_count > 1 && product.residual)
    product.residual = memcpy(product.output, product.residual, bytes);
  CHECK_EQUAL(matrix->scratch_bytes % MEMORY_ALIGNMENT, 0);
  for (size_t part = partition_count; part-- > 0;) {
    product.scratch = guarded_allocate(&scratch, matrix->scratch_bytes);
    product.part = (partition){part, partition_count};
    matrix_multiply(matrix, &product);
  }
  return product.output;
}

static void check_matrix(const test_case *t, packed_matrix *matrix) {
  static guarded_region regions[2];
  const float *serial = run_partitions(t, matrix, 1, &regions[0]);
  const float *partitioned = run_partitions(t, matrix, 3, &regions[1]);
  bool is_batched = matrix->batch_packed && t->product.count >= matrix->min_batch_count;
  bool is_exact = has_integer_sums(is_batched ? matrix->batch_packed->layout : matrix->layout);
  /* Winograd's transforms amplify rounding errors. */
  double error_factor =
      matrix->layout == LAYOUT_WINOGRAD_2X2 || matrix->layout == LAYOUT_WINOGRAD_4X4 ? 10 : 1;
  CHECK(is_exact || !t->usage.quantizes_dynamically || !t->source->row_scales || matrix->columns > 65536);
  for (size_t index = 0; index < t->product.count * t->outputs; index++) {
    size_t offset = index + index / t->outputs;
    if (!(fabs(serial[offset] - t->expected[index]) <= error_factor * t->tolerances[index]) ||
        serial[offset] != partitioned[offset] ||
        (is_exact && serial[offset] != t->expected_from_integers[index]))
      CHECK_THAT(false, "%s on %s, %zu by %zu in %zu groups: output %zu is %g, partitioned %g, expected %g",
                 matrix_get_layout_name(matrix->layout), isa_get_name(ctx.isa), matrix->rows, matrix->columns,
                 t->usage.groups, index, serial[offset], partitioned[offset], t->expected[index]);
  }
  for (size_t i = 1; i < t->product.count; i++)
    CHECK(isnan(serial[i * t->product.output_stride - 1]));
  layout_run_counts[matrix->layout]++;
  matrix_release(&ctx, matrix);
}

static uint8_t quantize_to_byte(quant_params quant, double x) {
  return (uint8_t)(quantize(quant, (float)x) + quant.zero_point - quant.min);
}

static void check_byte_outputs(const test_case *t, const packed_matrix *matrix,
                               const matrix_product *product) {
  quant_params quant = matrix->usage.output_quant;
  for (size_t index = 0; index < product->count * t->outputs; index++) {
    size_t offset = index + index / t->outputs;
    double expected = t->expected_from_integers[index];
    bool is_correct =
        quant.scale == 0
            ? product->output[offset] == expected
            : product->output_bytes[offset] >= quantize_to_byte(quant, expected - t->tolerances[index]) &&
                  product->output_bytes[offset] <= quantize_to_byte(quant, expected + t->tolerances[index]);
    if (!is_correct)
      CHECK_THAT(false, "%s on %s with bytes: output %zu differs from %g",
                 matrix_get_layout_name(matrix->layout), isa_get_name(ctx.isa), index, expected);
  }
}

/* With bytes as the inputs, as the outputs, or as both. */
static void check_bytes(const test_case *t, matrix_layout layout) {
  static const quant_params output_quants[] = {{},
                                               {0.05F, 0, 0, 255, false},
                                               {0.03F, -7, -128, 127, true},
                                               {0.1F, 65, 3, 127, false},
                                               {1e-12F, 9, 0, 99, false}};
  static guarded_region regions[3];
  matrix_usage usage = t->usage;
  usage.output_quant = RANDOM_CHOICE(output_quants);
  usage.has_byte_input = usage.output_quant.scale == 0 || random_size(0, 3);
  matrix_product product = t->product;
  size_t input_count = product.count * product.input_stride - 1;
  uint8_t *input = guarded_allocate(&regions[0], input_count);
  for (size_t i = 0; i < input_count; i++)
    input[i] = i % product.input_stride < t->inputs ? quantize_to_byte(usage.quant, t->product.input[i]) : 0;
  if (usage.has_byte_input)
    product.input_bytes = input;
  size_t element_size = usage.output_quant.scale != 0 ? 1 : sizeof(float);
  product.output_bytes =
      guarded_allocate(&regions[1], (product.count * product.output_stride - 1) * element_size);
  packed_matrix matrix;
  CHECK_OK(&ctx, matrix_pack_as(&ctx, t->source, &usage, layout, &matrix));
  for (size_t part_count = random_size(1, 3), part = part_count; part-- > 0;) {
    product.scratch = guarded_allocate(&regions[2], matrix.scratch_bytes);
    product.part = (partition){part, part_count};
    matrix_multiply(&matrix, &product);
  }
  check_byte_outputs(t, &matrix, &product);
  matrix_release(&ctx, &matrix);
}

static void check_layouts(const test_case *t) {
  bool allows_bytes = t->usage.groups && t->usage.quant.scale != 0 && !t->usage.quantizes_dynamically &&
                      t->source->row_scales;
  for (ctx.isa = 0; ctx.isa < ISA_COUNT; ctx.isa++) {
    if (!isa_is_available(ctx.isa))
      continue;
    packed_matrix matrix;
    for (int layout = 0; layout < LAYOUT_COUNT; layout++) {
      shears_status status = matrix_pack_as(&ctx, t->source, &t->usage, (matrix_layout)layout, &matrix);
      if (status == SHEARS_OK)
        check_matrix(t, &matrix);
      else
        CHECK_EQUAL(status, SHEARS_ERROR_UNSUPPORTED);
      if (status == SHEARS_OK && allows_bytes && layout_descriptors[layout].has_integer_sums &&
          layout_descriptors[layout].has_strips)
        check_bytes(t, (matrix_layout)layout);
    }
    CHECK_OK(&ctx, matrix_pack(&ctx, t->source, &t->usage, &matrix));
    check_matrix(t, &matrix);
  }
}

/* Generates random inputs and a random epilogue, checks all layouts, and releases `source`. */
static void check_usage(sparse_rows source, matrix_usage usage, size_t count) {
  static const unary_function activations[] = {{UNARY_IDENTITY, 0, 0},
                                               {UNARY_IDENTITY, 0, 0},
                                               {UNARY_RELU, 0, 0},
                                               {UNARY_LEAKY_RELU, 0.5F, 0},
                                               {UNARY_HARDTANH, -3, 6}};
  static const quant_params quant_choices[] = {{0.015F, 100, 0, 255, false},
                                               {0.02F, -5, -128, 127, true},
                                               {0.03F, 0, 0, 127, false},
                                               {0.001F, 0, -128, 127, false} /* clamps most inputs */};
  static guarded_region regions[3];
  if (random_size(0, 3) < (source.row_scales ? 2 : 1))
    usage.quant = RANDOM_CHOICE(quant_choices);
  else
    usage.quantizes_dynamically |= random_size(0, 5) < (source.row_scales ? 4 : 1);
  test_case t = {.source = &source,
                 .usage = usage,
                 .window = usage.groups ? usage.window : (sliding_window){SINGLE_ROW, SINGLE_ROW}};
  size_t channels = source.columns / t.window.y.taps / t.window.x.taps * (usage.groups ? usage.groups : 1);
  size_t inputs = channels * t.window.y.inputs * t.window.x.inputs;
  t.inputs = inputs;
  t.outputs = source.rows * t.window.y.outputs * t.window.x.outputs;
  t.product = (matrix_product){.input_stride = inputs + 1,
                               .output_stride = t.outputs + 1,
                               .residual_stride = t.outputs + 1,
                               .count = count};
  t.product.activation = RANDOM_CHOICE(activations);
  t.product.input = guarded_fill_normal(&regions[0], &ctx.random, count, inputs, inputs + 1);
  t.product.bias =
      random_size(0, 2) ? guarded_fill_normal(&regions[1], &ctx.random, 1, source.rows, 0) : nullptr;
  t.product.residual = random_size(0, 1)
                           ? guarded_fill_normal(&regions[2], &ctx.random, count, t.outputs, t.outputs + 1)
                           : nullptr;
  t.expected = memory_allocate(&ctx, 3 * count * t.outputs, sizeof(double));
  t.tolerances = t.expected + count * t.outputs;
  t.expected_from_integers = t.tolerances + count * t.outputs;
  for (size_t item = 0; item < count; item++) {
    quant_params quant = get_expected_quant(&t, item);
    for (size_t index = 0; index < t.outputs; index++)
      compute_expected(&t, quant, item * t.outputs + index);
  }
  check_layouts(&t);
  memory_release(&ctx, t.expected);
  sparse_rows_release(&ctx, &source);
}

static sparse_rows create_random_rows(size_t rows, size_t columns) {
  static const float densities[] = {0, 0.02F, 0.1F, 0.1F, 0.5F, 0.5F, 1, 1};
  float density = RANDOM_CHOICE(densities);
  pattern kind = (pattern)random_size(0, PATTERN_COUNT - 1);
  return create_rows(rows, columns, density, kind, random_size(0, 2));
}

static void test_linear_every_layout_matches_reference() {
  static const size_t sizes[] = {1, 2, 5, 7, 8, 9, 15, 16, 17, 33, 48, 63, 64, 65, 131};
  static const size_t counts[] = {1, 1, 2, 3, 5, 6, 9, 16, 17, 33};
  for (size_t i = 0; i < COUNT_OF(sizes) * COUNT_OF(sizes); i++) {
    sparse_rows source = create_random_rows(sizes[i / COUNT_OF(sizes)], sizes[i % COUNT_OF(sizes)]);
    matrix_usage usage = {.max_count = RANDOM_CHOICE(counts)};
    check_usage(source, usage, RANDOM_CHOICE(counts));
  }
  /* Several slabs, blocks, chunks and tiles, and the widths at which 16-bit indices overflow. */
  for (int kind = 0; kind < PATTERN_COUNT; kind++)
    check_usage(create_rows(1100, 70, 0.2F, (pattern)kind, true), (matrix_usage){.max_count = 2}, 3);
  check_usage(create_rows(21, 1500, 0.1F, SKEWED, true), (matrix_usage){.max_count = 200}, 170);
  check_usage(create_rows(130, 30, 0.3F, UNIFORM, true),
              (matrix_usage){.max_count = 700, .quantizes_dynamically = true}, 601);
  check_usage(create_rows(9, 1500, 0.2F, UNIFORM, true),
              (matrix_usage){.max_count = 170, .quantizes_dynamically = true}, 170);
  static const size_t widths[] = {16352, 16353, 16367, 16368, 65504, 65536, 65537};
  for (size_t i = 0; i < COUNT_OF(widths); i++)
    check_usage(create_rows(3, widths[i], 0.2F, UNIFORM, true), (matrix_usage){}, 1);
}

/* The window may extend one stride further past the end than before the start. */
static sliding_axis create_random_axis(size_t max_inputs) {
  sliding_axis axis;
  axis.inputs = random_size(1, max_inputs);
  axis.taps = random_size(1, random_size(0, 3) ? 4 : 9);
  axis.stride = random_size(0, 1) ? 1 : random_size(2, 4);
  axis.dilation = random_size(0, 2) ? 1 : random_size(2, 3);
  axis.padding = random_size(0, 3);
  size_t extent = (axis.taps - 1) * axis.dilation + 1;
  size_t span = axis.inputs + 2 * axis.padding;
  axis.outputs = (span > extent ? span - extent : 0) / axis.stride + random_size(1, 2);
  return axis;
}

static sliding_axis create_same_padding_axis(size_t inputs, size_t taps, size_t stride) {
  return (sliding_axis){inputs, (inputs - 1) / stride + 1, taps, stride, 1, taps / 2};
}

static void check_convolution(size_t rows, size_t channels, size_t groups, sliding_axis y, sliding_axis x) {
  size_t columns = channels / groups * y.taps * x.taps;
  for (int is_int8 = 0; is_int8 < 2; is_int8++)
    check_usage(create_rows(rows, columns, groups > 1 ? 1 : 0.15F, UNIFORM, is_int8),
                (matrix_usage){.groups = groups, .window = {y, x}, .quantizes_dynamically = is_int8}, 1);
}

static void test_convolution_every_layout_matches_reference() {
  for (int i = 0; i < 300; i++) {
    matrix_usage usage = {.groups = i % 3 ? 1 : random_size(2, 7)};
    usage.window.y = i % 4 ? create_random_axis(9) : SINGLE_ROW;
    usage.window.x = create_random_axis(i % 2 ? 8 : 40);
    size_t rows = usage.groups * random_size(1, usage.groups > 1 ? 3 : 20);
    sparse_rows source =
        create_random_rows(rows, random_size(1, 9) * usage.window.y.taps * usage.window.x.taps);
    check_usage(source, usage, random_size(1, 2));
  }
  /* Enough rows for each x tap to be staged by itself, and enough columns for several spans of windows. */
  for (int i = 0; i < 100; i++) {
    matrix_usage usage = {.groups = i % 5 ? 1 : 2};
    usage.window.y = i % 4 ? create_random_axis(5) : SINGLE_ROW;
    usage.window.x = create_random_axis(i % 4 ? 36 : 3000);
    size_t columns = random_size(1, 3) * usage.window.y.taps * usage.window.x.taps;
    check_usage(create_random_rows(usage.groups * random_size(32, 35), columns), usage, 1);
  }
  for (int i = 0; i < 10; i++)
    check_usage(create_random_rows(random_size(1, 40), random_size(1000, 3500)), (matrix_usage){}, 1);
  for (int i = 0; i < 90; i++) {
    matrix_usage usage = {.groups = 1};
    usage.window.y = create_same_padding_axis(random_size(1, 6), 3, 1);
    usage.window.x = create_same_padding_axis(random_size(1, 10), 3, 1);
    sparse_rows source = create_rows(random_size(1, 20), 9 * random_size(1, 10), 0.7F, UNIFORM, i % 5 == 0);
    check_usage(source, usage, random_size(1, 2));
  }
  for (size_t i = 0; i < 80; i++) {
    sliding_axis y = create_same_padding_axis(random_size(1, 35), 3, 1 + i % 2);
    sliding_axis x = create_same_padding_axis(1 + i / 2, 3, 1 + i % 2);
    y.padding = random_size(0, 2);
    x.padding = random_size(0, 2);
    check_convolution(2, 2, 2, y, x);
  }
  check_convolution(9, 3, 1, create_same_padding_axis(150, 7, 2), create_same_padding_axis(150, 7, 2));
  check_convolution(9, 9, 9, create_same_padding_axis(60, 3, 1), create_same_padding_axis(112, 3, 1));
  check_convolution(10, 5, 5, create_same_padding_axis(3, 3, 2), create_same_padding_axis(2500, 3, 2));
  check_convolution(5, 300, 1, create_same_padding_axis(23, 1, 1), create_same_padding_axis(23, 1, 1));
  check_convolution(140, 90, 1, create_same_padding_axis(7, 3, 1), create_same_padding_axis(7, 3, 1));
  check_convolution(6, 40, 1, SINGLE_ROW, create_same_padding_axis(4000, 5, 1));
  check_convolution(5, 1, 1, SINGLE_ROW, create_same_padding_axis(640, 256, 128));
}

static void test_random_cases_cover_every_layout() {
  for (int layout = 0; layout < (isa_detect_best() >= ISA_AVX2 ? LAYOUT_COUNT : LAYOUT_DEPTHWISE); layout++)
    CHECK_THAT(layout_run_counts[layout] >= 40, "%s ran %zu times",
               matrix_get_layout_name((matrix_layout)layout), layout_run_counts[layout]);
  CHECK_EQUAL(ctx.memory_used, 0);
}

/* The largest sums, on which a saturating instruction or a wrong offset would overflow. */
static void check_extreme_sum(matrix_layout layout, size_t columns, float weight, float level,
                              quant_params quant) {
  static guarded_region regions[2];
  sparse_rows source = create_rows(1, columns, 1, UNIFORM, true);
  source.row_scales = (const float[]){1};
  float *input = guarded_allocate(&regions[0], columns * sizeof(float));
  for (size_t i = 0; i < columns; i++) {
    source.entry_values[i] = weight;
    input[i] = level * INFINITY;
  }
  packed_matrix matrix;
  CHECK_OK(&ctx, matrix_pack_as(&ctx, &source, &(matrix_usage){.quant = quant}, layout, &matrix));
  float output;
  matrix_multiply(&matrix, &(matrix_product){.input = input,
                                             .output = &output,
                                             .count = 1,
                                             .scratch = guarded_allocate(&regions[1], matrix.scratch_bytes)});
  CHECK_EQUAL(output, (float)columns * weight * level);
  matrix_release(&ctx, &matrix);
  sparse_rows_release(&ctx, &source);
}

static void test_int8_extreme_levels_do_not_saturate() {
  for (matrix_layout layout = 0; layout < LAYOUT_COUNT; layout++) {
    size_t columns = layout == LAYOUT_BLOCKS_16X1_INT8 ? 8192 : 65536;
    for (int weight = INT8_MIN; has_integer_sums(layout) && !stages_tap_quads(layout) && weight <= INT8_MAX;
         weight += UINT8_MAX) {
      check_extreme_sum(layout, columns, (float)weight, 255, (quant_params){1, 0, 0, 255, false});
      check_extreme_sum(layout, columns, (float)weight, -255, (quant_params){1, 255, 0, 255, false});
    }
  }
}

/* The inputs are finite, NaN, infinite, zero, and finite again. With a scale of 2, the finite ones have the
 * levels 127, 0, 2 and -2, since ties round to even. */
static void check_dynamic_quantization(matrix_layout layout, size_t groups) {
  static guarded_region scratch;
  static const float inputs[][4] = {
      {254, 1, 3, -5}, {1, 2, 3, NAN}, {1, -INFINITY, 3, 4}, {}, {254, 1, 3, -5}};
  sparse_rows source = create_rows(1, 4, 1, UNIFORM, true);
  source.row_scales = (const float[]){0.5F};
  memcpy(source.entry_values, (const float[]){1, 10, 100, -7}, 4 * sizeof(float));
  matrix_usage usage = {.quantizes_dynamically = true, .groups = groups, .window = {SINGLE_ROW, SINGLE_ROW}};
  packed_matrix matrix;
  if (matrix_pack_as(&ctx, &source, &usage, layout, &matrix) == SHEARS_OK) {
    float outputs[COUNT_OF(inputs)] = {};
    matrix_multiply(&matrix, &(matrix_product){.input = (const float *)inputs,
                                               .input_stride = 4,
                                               .output = outputs,
                                               .output_stride = 1,
                                               .count = COUNT_OF(inputs),
                                               .activation = {UNARY_RELU, 0, 0},
                                               .scratch = guarded_allocate(&scratch, matrix.scratch_bytes)});
    CHECK_EQUAL(outputs[0], 127 + 200 + 14);
    CHECK(isnan(outputs[1]) && isnan(outputs[2]));
    CHECK(outputs[3] == 0 && outputs[4] == outputs[0]);
  } else {
    CHECK(!has_integer_sums(layout) || stages_tap_quads(layout));
  }
  matrix_release(&ctx, &matrix);
  sparse_rows_release(&ctx, &source);
}

static void test_dynamic_quantization_scales_each_input_separately() {
  for (int layout = 0; layout < LAYOUT_COUNT; layout++) {
    check_dynamic_quantization((matrix_layout)layout, 0);
    check_dynamic_quantization((matrix_layout)layout, 1);
  }
}

static void check_choice(sparse_rows source, matrix_usage usage, const char *expected) {
  packed_matrix matrix;
  char reason[MATRIX_REASON_SIZE];
  CHECK_OK(&ctx, matrix_pack(&ctx, &source, &usage, &matrix));
  matrix_explain(&matrix, reason);
  CHECK_CONTAINS(reason, expected);
  for (int layout = LAYOUT_DENSE; layout <= LAYOUT_DENSE_INT8; layout++)
    CHECK(matrix.costs[matrix.layout] <= matrix.costs[layout]);
  matrix_release(&ctx, &matrix);
  sparse_rows_release(&ctx, &source);
}

static void test_pack_selects_layout_by_sparsity_pattern() {
  matrix_usage single = {};
  check_choice(create_rows(256, 256, 1, UNIFORM, false), single, "dense kernel (no zeros to skip)");
  check_choice(create_rows(256, 256, 0.8F, UNIFORM, false), single, "dense kernel (the best sparse kernel");
  check_choice(create_rows(256, 300, 0.1F, BLOCK_SPARSE, false), single, "480 blocks of 16x1");
  check_choice(create_rows(256, 256, 0.05F, SKEWED, false), single, "as fast as dense");
  check_choice(create_rows(256, 256, 0.1F, UNIFORM, false), (matrix_usage){.max_count = 64},
               "inputs, sparse strips");
  if (ctx.isa < ISA_AVX2)
    return;
  check_choice(create_rows(256, 256, 0.1F, UNIFORM, false), single, "windowed kernel");
  check_choice(create_rows(256, 256, 1, TWO_OF_FOUR, false), single, "2:4 kernel");
  check_choice(create_rows(256, 256, 1, UNIFORM, true), (matrix_usage){.quant = {1, 0, 0, 255, false}},
               "dense int8");
  matrix_usage dynamic = {.quantizes_dynamically = true};
  check_choice(create_rows(256, 400, 0.1F, BLOCKS_16X4, true), dynamic, "16x4 blocks int8");
  check_choice(create_rows(256, 400, 0.1F, BLOCK_SPARSE, true), dynamic, "16x1 blocks int8");
  dynamic.min_count = 128;
  check_choice(create_rows(256, 400, 0.1F, BLOCKS_4X4, true), dynamic, "int8 strips");
  check_choice(create_rows(256, 400, 0.1F, UNIFORM, true), dynamic, "sparse int8 strips");
}

static void test_pack_out_of_memory_leaks_nothing() {
  sparse_rows source = create_rows(64, 64, 0.1F, UNIFORM, true);
  size_t initial_bytes = ctx.memory_used;
  packed_matrix matrix;
  for (ctx.memory_limit = initial_bytes;
       matrix_pack(&ctx, &source, &(matrix_usage){.max_count = 64}, &matrix) != SHEARS_OK;
       ctx.memory_limit += 64) {
    CHECK_EQUAL(ctx.error.status, SHEARS_ERROR_MEMORY);
    CHECK_EQUAL(ctx.memory_used, initial_bytes);
  }
  ctx.memory_limit = 0;
  matrix_release(&ctx, &matrix);
  sparse_rows_release(&ctx, &source);
}

int main() {
  context_init(&ctx, nullptr);
  RUN(test_linear_every_layout_matches_reference);
  RUN(test_convolution_every_layout_matches_reference);
  RUN(test_random_cases_cover_every_layout);
  for (ctx.isa = 0; ctx.isa < ISA_COUNT; ctx.isa++) {
    if (!isa_is_available(ctx.isa))
      continue;
    RUN(test_int8_extreme_levels_do_not_saturate);
    RUN(test_dynamic_quantization_scales_each_input_separately);
    RUN(test_pack_selects_layout_by_sparsity_pattern);
    RUN(test_pack_out_of_memory_leaks_nothing);
  }
  return 0;
}
