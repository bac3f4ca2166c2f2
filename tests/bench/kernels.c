/* Times the packed matrix against OpenBLAS: the minimum of many interleaved rounds. Outputs are checked.
 *
 * bench_kernels [--quick]
 *   Prints a tab-separated line per row: name, OpenBLAS seconds, shears seconds, roofline fraction, target.
 *
 * bench_kernels --layouts [--isa NAME] [FILTER]
 *   Prints each layout's time and estimate, to calibrate src/kernel/matrix_costs.c. FILTER selects the layers
 *   whose names contain it. */
#include <cblas.h>
#include <time.h>

#include "../c/check.h"
#include "kernel/denormals.h"
#include "kernel/matrix.h"

static context ctx;
static int round_count = 60;

/* In a trained mask, densities differ by row and by column, and some of each are empty. */
typedef enum pattern { RANDOM, BLOCKS, BLOCKS_16X4, BLOCKS_4X4, BLOCKS_1X4, TWO_OF_FOUR, TRAINED } pattern;

typedef struct layer {
  const char *name;
  size_t rows;
  size_t inputs; /* or channels */
  float sparsity;
  pattern zeros;
  size_t batch; /* 0 for 1 */
  bool int8;
  size_t image_size; /* of a convolution's input; 0 for a linear layer */
  size_t kernel_size;
  size_t stride;
  bool depthwise;
  double target;
} layer;

static const layer peer_rows[] = {
    {"1024x1024 times a vector, dense", 1024, 1024, .sparsity = 0},
    {"1024x1024 times a vector, 50%", 1024, 1024, 0.5F, .target = 1.0},
    {"1024x1024 times a vector, 80%", 1024, 1024, 0.8F, .target = 1.8},
    {"1024x1024 times a vector, 90%", 1024, 1024, 0.9F, .target = 2.7},
    {"1024x1024 times a vector, 95%", 1024, 1024, 0.95F, .target = 4},
    {"1024x1024 times a vector, 98%", 1024, 1024, 0.98F, .target = 8},
    {"1024x1024 times a vector, 2:4", 1024, 1024, 0.5F, TWO_OF_FOUR, .target = 1.6},
    {"1024x1024, batch 32, dense", 1024, 1024, 0, .batch = 32},
    {"1024x1024, batch 32, 90%", 1024, 1024, 0.9F, .batch = 32, .target = 4.5},
};

static const layer model_layers[] = {
    {"mlp dense", 300, 784, .sparsity = 0},
    {"mlp 50%", 300, 784, .sparsity = 0.5F},
    {"mlp 90%", 300, 784, .sparsity = 0.9F},
    {"mlp 99%", 300, 784, .sparsity = 0.99F},
    {"mlp trained", 300, 784, 0.9F, .zeros = TRAINED},
    {"mlp blocks", 300, 784, 0.9F, .zeros = BLOCKS},
    {"mlp 2:4", 300, 784, 0.5F, .zeros = TWO_OF_FOUR},
    {"mlp int8", 300, 784, 0, .int8 = true},
    {"mlp int8 90%", 300, 784, 0.9F, .int8 = true},
    {"mlp int8 16x1", 300, 784, 0.9F, BLOCKS, .int8 = true},
    {"mlp int8 16x4", 300, 784, 0.9F, BLOCKS_16X4, .int8 = true},
    {"small 90%", 64, 64, .sparsity = 0.9F},
    {"gru dense", 1536, 512, .sparsity = 0},
    {"gru 90%", 1536, 512, .sparsity = 0.9F},
    {"gru int8", 1536, 512, 0, .int8 = true},
    {"gru int8 90%", 1536, 512, 0.9F, .int8 = true},
    {"batch 8 90%", 1024, 1024, 0.9F, .batch = 8},
    {"batch 32 50%", 1024, 1024, 0.5F, .batch = 32},
    {"batch 32 90%", 1024, 1024, 0.9F, .batch = 32},
    {"tokens int8", 1536, 384, 0, .batch = 128, .int8 = true},
    {"tokens int8 90%", 1536, 384, 0.9F, .batch = 128, .int8 = true},
    {"tokens int8 1x4", 1536, 384, 0.9F, BLOCKS_1X4, .batch = 128, .int8 = true},
    {"resnet stem", 64, 3, 0, .image_size = 224, .kernel_size = 7, .stride = 2},
    {"resnet 56", 64, 64, 0.9F, .image_size = 56, .kernel_size = 3, .stride = 1},
    {"resnet 56 down", 128, 64, 0.9F, .image_size = 56, .kernel_size = 3, .stride = 2},
    {"resnet 14", 256, 256, 0.9F, .image_size = 14, .kernel_size = 3, .stride = 1},
    {"resnet 7", 512, 512, 0.9F, .image_size = 7, .kernel_size = 3, .stride = 1},
    {"resnet 56 int8", 64, 64, 0, .int8 = true, .image_size = 56, .kernel_size = 3, .stride = 1},
    {"resnet 56 int8 90%", 64, 64, 0.9F, .int8 = true, .image_size = 56, .kernel_size = 3, .stride = 1},
    {"resnet 56 int8 4x4", 64, 64, 0.9F, BLOCKS_4X4, .int8 = true, .image_size = 56, .kernel_size = 3,
     .stride = 1},
    {"resnet 7 int8", 512, 512, 0, .int8 = true, .image_size = 7, .kernel_size = 3, .stride = 1},
    {"resnet 7 int8 90%", 512, 512, 0.9F, .int8 = true, .image_size = 7, .kernel_size = 3, .stride = 1},
    {"resnet 7 int8 4x4", 512, 512, 0.9F, BLOCKS_4X4, .int8 = true, .image_size = 7, .kernel_size = 3,
     .stride = 1},
    {"mobilenet stem", 32, 3, 0, .image_size = 224, .kernel_size = 3, .stride = 2},
    {"mobilenet 112", 64, 32, 0.9F, .image_size = 112, .kernel_size = 1, .stride = 1},
    {"mobilenet 112 int8", 64, 32, 0.9F, .int8 = true, .image_size = 112, .kernel_size = 1, .stride = 1},
    {"mobilenet 14", 512, 512, 0.9F, .image_size = 14, .kernel_size = 1, .stride = 1},
    {"mobilenet 7", 1024, 1024, 0.9F, .image_size = 7, .kernel_size = 1, .stride = 1},
    {"mobilenet depthwise 112", 32, 32, 0, .image_size = 112, .kernel_size = 3, .stride = 1,
     .depthwise = true},
    {"mobilenet depthwise 112 down", 64, 64, 0, .image_size = 112, .kernel_size = 3, .stride = 2,
     .depthwise = true},
    {"mobilenet depthwise 14", 512, 512, 0, .image_size = 14, .kernel_size = 3, .stride = 1,
     .depthwise = true},
};

static void *allocate(size_t count, size_t size) {
  void *block = memory_allocate_zeros(&ctx, count, size);
  CHECK(block != nullptr);
  return block;
}

static float *create_random_floats(size_t count) {
  float *values = allocate(count, sizeof(float));
  for (size_t i = 0; i < count; i++)
    values[i] = random_normal(&ctx.random);
  return values;
}

/* A layer with its weights in both forms, and buffers for its products. */
typedef struct problem {
  matrix_usage use;
  sparse_rows source;
  float *dense;
  float *scales;
  size_t inputs; /* of one product */
  size_t outputs;
  float *input;
  float *expected;
} problem;

/* The rows that share a mask; 0 for a pattern without blocks. */
static size_t get_block_rows(pattern zeros) {
  return zeros == BLOCKS || zeros == BLOCKS_16X4 ? 16 : zeros == BLOCKS_4X4 ? 4 : zeros == BLOCKS_1X4;
}

/* The column whose sample `column` shares: that of its quad's first channel, at the same tap. */
static size_t get_sample_column(const layer *l, size_t column) {
  size_t taps = l->image_size ? l->kernel_size * l->kernel_size : 1;
  return l->zeros == BLOCKS ? column : column - column / taps % 4 * taps;
}

static bool is_unmasked(const layer *l, size_t row, size_t column, float shared_sample) {
  float density = 1 - l->sparsity;
  if (get_block_rows(l->zeros))
    return shared_sample < density;
  if (l->zeros == TWO_OF_FOUR)
    return 0x356C9A >> ((int)(shared_sample * 5.999F) * 4 + column % 4) & 1;
  if (l->zeros == TRAINED)
    density *= (float)(row % 7) / 3 * (float)(column / 4 % 5) / 2;
  return random_uniform(&ctx.random) < density;
}

static void generate_weights(const layer *l, problem *p) {
  sparse_rows *source = &p->source;
  float *samples = allocate(source->columns, sizeof(float));
  size_t entry = 0;
  for (size_t row = 0; row < source->rows; row++) {
    for (size_t column = 0; column < source->columns; column++) {
      if (row % size_max(get_block_rows(l->zeros), 1) == 0)
        samples[column] = random_uniform(&ctx.random);
      if (!is_unmasked(l, row, column, samples[get_sample_column(l, column)]))
        continue;
      float level = rintf(random_uniform(&ctx.random) * 254) - 127;
      source->entry_columns[entry] = (uint32_t)column;
      source->entry_values[entry++] = l->int8 ? level : level / 128;
      p->dense[row * source->columns + column] = level / 128;
    }
    p->scales[row] = 1.0F / 128;
    source->starts[row + 1] = entry;
  }
  source->row_scales = l->int8 ? p->scales : nullptr;
  memory_release(&ctx, samples);
}

static problem problem_create(const layer *l) {
  size_t count = l->batch ? l->batch : 1;
  problem p = {.use = {.min_count = count, .max_count = count}, .inputs = l->inputs, .outputs = l->rows};
  size_t columns = l->inputs;
  if (l->image_size) {
    sliding_axis axis = {l->image_size,     (l->image_size - 1) / l->stride + 1, l->kernel_size, l->stride, 1,
                         l->kernel_size / 2};
    p.use.window = (sliding_window){axis, axis};
    p.use.groups = l->depthwise ? l->inputs : 1;
    p.inputs *= axis.inputs * axis.inputs;
    p.outputs *= axis.outputs * axis.outputs;
    columns = l->inputs / p.use.groups * l->kernel_size * l->kernel_size;
  }
  if (l->int8)
    p.use.quant = (quant_params){1.0F / 32, 128, 0, 255, false};
  CHECK_OK(&ctx, sparse_rows_create(&ctx, l->rows, columns, l->rows * columns, &p.source));
  p.dense = allocate(l->rows * columns, sizeof(float));
  p.scales = allocate(l->rows, sizeof(float));
  p.input = create_random_floats(count * p.inputs);
  p.expected = allocate(count * p.outputs, sizeof(float));
  generate_weights(l, &p);
  return p;
}

static void problem_release(problem *p) {
  sparse_rows_release(&ctx, &p->source);
  memory_release(&ctx, p->dense);
  memory_release(&ctx, p->scales);
  memory_release(&ctx, p->input);
  memory_release(&ctx, p->expected);
}

typedef struct packed_run {
  packed_matrix matrix;
  matrix_product product;
} packed_run;

/* `run->matrix` must be packed already. */
static void prepare_run(const problem *p, packed_run *run) {
  run->product = (matrix_product){
      .input = p->input,
      .input_stride = p->inputs,
      .output = allocate(p->use.max_count * p->outputs, sizeof(float)),
      .output_stride = p->outputs,
      .count = p->use.max_count,
      .scratch = allocate(run->matrix.scratch_bytes, 1),
  };
}

static void check_and_release(const problem *p, packed_run *run) {
  for (size_t i = 0; i < p->use.max_count * p->outputs; i++)
    CHECK_NEAR(run->product.output[i], p->expected[i], 1e-3);
  memory_release(&ctx, run->product.output);
  memory_release(&ctx, run->product.scratch);
  matrix_release(&ctx, &run->matrix);
}

typedef struct timed_call {
  void (*run)(const void *data);
  const void *data;
  double seconds;
} timed_call;

static double read_clock() {
  struct timespec time;
  (void)clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

/* A round is one call to warm the caches, then enough calls to fill a fraction of a millisecond. */
static void time_interleaved(timed_call *timed_calls, size_t count) {
  for (int round = 0; round < round_count; round++) {
    for (timed_call *c = timed_calls; c < timed_calls + count; c++) {
      int call_count = round == 0 ? 1 : 1 + (int)(3e-4 / (c->seconds + 1e-8));
      c->run(c->data);
      double start = read_clock();
      for (int call = 0; call < call_count; call++)
        c->run(c->data);
      double seconds = (read_clock() - start) / call_count;
      c->seconds = round == 0 ? seconds : fmin(seconds, c->seconds);
    }
  }
}

static void run_packed(const void *data) {
  const packed_run *run = data;
  float_mode host = denormals_flush();
  matrix_multiply(&run->matrix, &run->product);
  denormals_restore(host);
}

static void run_blas(const void *data) {
  const problem *p = data;
  int rows = (int)p->outputs;
  int columns = (int)p->inputs;
  if (p->use.max_count == 1)
    cblas_sgemv(CblasRowMajor, CblasNoTrans, rows, columns, 1, p->dense, columns, p->input, 1, 0, p->expected,
                1);
  else
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasTrans, (int)p->use.max_count, rows, columns, 1, p->input,
                columns, p->dense, columns, 0, p->expected, rows);
}

/* The memory roofline: only reads as many floats as there are weights. */
static void read_weights(const void *data) {
  const sparse_rows *source = data;
  int half = (int)(source->starts[source->rows] / 32 * 16);
  (void)cblas_sdot(half, source->entry_values, 1, source->entry_values + half, 1);
}

/* The compute roofline: OpenBLAS on square matrices that fit the cache. */
constexpr int SQUARE_SIDE = 256;
constexpr int SQUARE_FLOATS = SQUARE_SIDE * SQUARE_SIDE;

static void multiply_squares(const void *data) {
  float *squares = *(float *const *)data;
  cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, SQUARE_SIDE, SQUARE_SIDE, SQUARE_SIDE, 1, squares,
              SQUARE_SIDE, squares, SQUARE_SIDE, 0, squares + SQUARE_FLOATS, SQUARE_SIDE);
}

static void compare_with_blas(const layer *l) {
  problem p = problem_create(l);
  float *squares = create_random_floats(2 * SQUARE_FLOATS);
  packed_run run;
  CHECK_OK(&ctx, matrix_pack(&ctx, &p.source, &p.use, &run.matrix));
  prepare_run(&p, &run);
  timed_call timers[] = {{run_blas, &p, 0},
                         {run_packed, &run, 0},
                         {read_weights, &p.source, 0},
                         {multiply_squares, &squares, 0}};
  time_interleaved(timers, COUNT_OF(timers));
  double compute_seconds =
      timers[3].seconds / SQUARE_FLOATS / SQUARE_SIDE * (double)(run.matrix.nonzeros * p.use.max_count);
  double roofline_fraction = fmax(timers[2].seconds, compute_seconds) / timers[1].seconds;
  check_and_release(&p, &run);
  (void)printf("%s\t%.4g\t%.4g\t%.2f\t%g\n", l->name, timers[0].seconds, timers[1].seconds, roofline_fraction,
               l->target);
  memory_release(&ctx, squares);
  problem_release(&p);
}

/* A dependent multiplication has a latency of three cycles on most processors. */
constexpr int CHAIN_LENGTH = 10000;
constexpr int CHAIN_CYCLES = 3 * CHAIN_LENGTH;

static void run_chain(const void *data) {
  uint32_t value = (uint32_t)(uintptr_t)data;
  for (int i = 0; i < CHAIN_LENGTH; i++) {
    value *= value;
    __asm__ volatile("" : "+r"(value));
  }
}

/* Each layout's output is checked against the first's. */
static void compare_layouts(const layer *l) {
  problem p = problem_create(l);
  packed_matrix selected;
  double start = read_clock();
  CHECK_OK(&ctx, matrix_pack(&ctx, &p.source, &p.use, &selected));
  (void)printf("%s (packed in %.2f ms)\n", l->name, 1e3 * (read_clock() - start));
  packed_run runs[LAYOUT_COUNT];
  timed_call timers[LAYOUT_COUNT + 1];
  size_t count = 0;
  for (int layout = 0; layout < LAYOUT_COUNT; layout++) {
    if (isinf(selected.costs[layout]))
      continue;
    CHECK_OK(&ctx, matrix_pack_as(&ctx, &p.source, &p.use, (matrix_layout)layout, &runs[count].matrix));
    prepare_run(&p, &runs[count]);
    timers[count] = (timed_call){run_packed, &runs[count], 0};
    count++;
  }
  CHECK(count > 0);
  timers[count] = (timed_call){run_chain, &p, 0};
  time_interleaved(timers, count + 1);
  memcpy(p.expected, runs[0].product.output, p.use.max_count * p.outputs * sizeof(float));
  for (size_t i = 0; i < count; i++) {
    matrix_layout layout = runs[i].matrix.layout;
    double cycles = timers[i].seconds / timers[count].seconds * CHAIN_CYCLES;
    (void)printf("  %c %-20s %10.2f us %10.0f cycles %10.0f estimated %6.2f\n",
                 layout == selected.layout ? '*' : ' ', matrix_get_layout_name(layout),
                 1e6 * timers[i].seconds, cycles, selected.costs[layout], cycles / selected.costs[layout]);
    check_and_release(&p, &runs[i]);
  }
  matrix_release(&ctx, &selected);
  problem_release(&p);
}

static instruction_set parse_isa(const char *name) {
  int isa = 0;
  while (isa < ISA_COUNT && strcmp(isa_get_name((instruction_set)isa), name) != 0)
    isa++;
  CHECK_THAT(isa < ISA_COUNT && isa_is_available((instruction_set)isa), "this processor has no %s", name);
  return (instruction_set)isa;
}

int main(int argc, char **argv) {
  context_init(&ctx, nullptr);
  openblas_set_num_threads(1);
  bool by_layout = false;
  const char *filter = "";
  for (int i = 1; i < argc; i++) {
    if (strcmp(argv[i], "--quick") == 0)
      round_count = 3;
    else if (strcmp(argv[i], "--layouts") == 0)
      by_layout = true;
    else if (strcmp(argv[i], "--isa") == 0 && i + 1 < argc)
      ctx.isa = parse_isa(argv[++i]);
    else
      filter = argv[i];
    CHECK_THAT(filter[0] != '-', "unknown option %s", filter);
  }
  (void)printf("%s kernels, beside OpenBLAS for %s\n", isa_get_name(ctx.isa), openblas_get_corename());
  const layer *layers = by_layout ? model_layers : peer_rows;
  for (size_t i = 0; i < (by_layout ? COUNT_OF(model_layers) : COUNT_OF(peer_rows)); i++) {
    if (strstr(layers[i].name, filter))
      (by_layout ? compare_layouts : compare_with_blas)(&layers[i]);
  }
  return 0;
}
