/* Selects layouts by estimated cost, and dispatches products to them. */
#include <math.h>
#include <stdio.h>

#include "kernel/matrix_costs.h"
#include "kernel/strips.h"

const char *matrix_get_layout_name(matrix_layout layout) {
  return layout_descriptors[layout].name;
}

shears_status sparse_rows_create(context *ctx, size_t rows, size_t columns, size_t entries,
                                 sparse_rows *result) {
  *result = (sparse_rows){
      .rows = rows,
      .columns = columns,
      .starts = memory_allocate_zeros(ctx, rows + 1, sizeof(size_t)),
      .entry_columns = memory_allocate(ctx, entries, sizeof(uint32_t)),
      .entry_values = memory_allocate(ctx, entries, sizeof(float)),
  };
  if (result->starts && result->entry_columns && result->entry_values)
    return SHEARS_OK;
  sparse_rows_release(ctx, result);
  return SHEARS_ERROR_MEMORY;
}

void sparse_rows_release(context *ctx, sparse_rows *source) {
  memory_release(ctx, source->starts);
  memory_release(ctx, source->entry_columns);
  memory_release(ctx, source->entry_values);
  *source = (sparse_rows){};
}

void sort_by_length(const size_t *lengths, size_t count, uint16_t *order) {
  for (size_t row = 0; row < count; row++) {
    size_t index = row;
    for (; index > 0 && lengths[order[index - 1]] < lengths[row]; index--)
      order[index] = order[index - 1];
    order[index] = (uint16_t)row;
  }
}

static void release_layout(context *ctx, packed_layout *packed) {
  for (int array = 0; packed && array < ARRAY_COUNT; array++)
    memory_release(ctx, packed->arrays[array]);
  memory_release(ctx, packed);
}

void matrix_release(context *ctx, packed_matrix *matrix) {
  release_layout(ctx, matrix->packed);
  release_layout(ctx, matrix->batch_packed);
  *matrix = (packed_matrix){};
}

static bool is_arithmetic_supported(const sparse_rows *source, const matrix_usage *usage,
                                    matrix_layout layout) {
  bool allows_integers =
      source->row_scales && usage->quant.scale != 0 && source->columns <= MAX_INTEGER_COLUMNS;
  if (usage->has_byte_input || usage->output_quant.scale != 0)
    return allows_integers && has_integer_sums(layout) && layout_descriptors[layout].has_strips;
  if (has_integer_sums(layout))
    return allows_integers;
  return !allows_integers || !usage->quantizes_dynamically;
}

static bool pack_layout(const sparse_rows *source, const packed_matrix *matrix, packed_layout *packed,
                        bool is_filling) {
  packer p = {.source = source, .matrix = matrix, .packed = packed, .is_filling = is_filling};
  return is_arithmetic_supported(source, &matrix->usage, packed->layout) &&
         layout_descriptors[packed->layout].pack(&p);
}

/* Allocates and fills the layout whose sizes `dry_run` holds. On failure the caller releases `*result`. */
static shears_status create_layout(context *ctx, const sparse_rows *source, packed_matrix *matrix,
                                   const packed_layout *dry_run, packed_layout **result) {
  packed_layout *packed = *result = memory_allocate_zeros(ctx, 1, sizeof(packed_layout));
  if (!packed)
    return SHEARS_ERROR_MEMORY;
  packed->layout = dry_run->layout;
  packed->dense_cycles = dry_run->dense_cycles;
  for (int array = 0; array < ARRAY_COUNT; array++) {
    packed->arrays[array] = memory_allocate_zeros(ctx, dry_run->bytes[array], 1);
    if (!packed->arrays[array])
      return SHEARS_ERROR_MEMORY;
  }
  (void)pack_layout(source, matrix, packed, true);
  matrix->scratch_bytes = size_max(matrix->scratch_bytes, packed->scratch_bytes);
  return SHEARS_OK;
}

/* A dry run takes a pass over the weights, so layouts that cannot be the fastest are skipped. */
static bool is_candidate(const packed_matrix *matrix, matrix_layout layout) {
  constexpr int MAX_TAP_QUAD_CHANNELS = 7;
  const sliding_window *window = &matrix->usage.window;
  if (stages_tap_quads(layout))
    return matrix->usage.groups && matrix->columns <= MAX_TAP_QUAD_CHANNELS * window->y.taps * window->x.taps;
  /* The rows of a depthwise convolution would each use a quarter of a quad of channels. */
  if (stages_quads(layout) && matrix->usage.groups > 1 && matrix->columns == window->y.taps * window->x.taps)
    return false;
  if (layout_descriptors[layout].has_strips && !matrix->usage.groups && matrix->usage.max_count < 4)
    return false;
  bool is_nearly_dense = (double)matrix->nonzeros > 0.85 * (double)matrix->rows * (double)matrix->columns;
  /* Dense strips pad the rows, and in int8 also the channels. */
  bool is_padded = layout_descriptors[layout].has_strips && matrix->usage.groups &&
                   (matrix->rows < 4 || matrix->columns < 3 * window->y.taps * window->x.taps);
  return layout_descriptors[layout].is_dense || !is_nearly_dense || is_padded || matrix->usage.groups > 1;
}

typedef struct candidate_set {
  packed_layout dry_runs[LAYOUT_COUNT];
  bool is_supported[LAYOUT_COUNT];
} candidate_set;

static double estimate_candidate(const candidate_set *candidates, int layout, size_t count) {
  return candidates->is_supported[layout] ? estimate_cycles(&candidates->dry_runs[layout].cost, count)
                                          : INFINITY;
}

/* Ties go to the lower matrix_layout. */
static packed_layout select_cheapest(const packed_matrix *matrix, const candidate_set *candidates,
                                     size_t count) {
  double dense_cycles = INFINITY;
  double best_cycles = INFINITY;
  int best = LAYOUT_DENSE;
  for (int layout = 0; layout < LAYOUT_COUNT; layout++) {
    double cycles = estimate_candidate(candidates, layout, count);
    if (layout_descriptors[layout].is_dense && candidates->is_supported[layout])
      dense_cycles =
          fmin(dense_cycles, layout_descriptors[layout].has_strips
                                 ? strips_estimate_dense_cycles(matrix, &candidates->dry_runs[layout], count)
                                 : cycles);
    cycles *= layout_descriptors[layout].is_dense ? 1 : MIN_SPARSE_SPEEDUP;
    if (cycles < best_cycles) {
      best_cycles = cycles;
      best = layout;
    }
  }
  packed_layout packed = candidates->dry_runs[best];
  packed.dense_cycles = dense_cycles;
  return packed;
}

/* Returns the count from which `batch` is always faster, or 0 if the gain does not justify its memory. */
static size_t find_min_batch_count(const matrix_usage *usage, const packed_layout *single,
                                   const packed_layout *batch) {
  constexpr int MAX_SEARCH_STEPS = 256;
  if (estimate_cycles(&single->cost, usage->max_count) <
      MIN_SPARSE_SPEEDUP * estimate_cycles(&batch->cost, usage->max_count))
    return 0;
  size_t count = size_min(usage->max_count, usage->min_count + MAX_SEARCH_STEPS);
  while (count > usage->min_count + 1 &&
         estimate_cycles(&batch->cost, count - 1) < estimate_cycles(&single->cost, count - 1))
    count--;
  return count;
}

/* `forced_layout` is nullptr to select by cost. On failure the caller releases `matrix`. */
static shears_status fill_matrix(context *ctx, const sparse_rows *source, const matrix_layout *forced_layout,
                                 packed_matrix *matrix) {
  const matrix_usage *usage = &matrix->usage;
  candidate_set candidates;
  for (int i = 0; i < LAYOUT_COUNT; i++) {
    matrix_layout layout = (matrix_layout)i;
    candidates.dry_runs[i] = (packed_layout){.layout = layout};
    candidates.is_supported[i] = (forced_layout ? layout == *forced_layout : is_candidate(matrix, layout)) &&
                                 pack_layout(source, matrix, &candidates.dry_runs[i], false);
    matrix->costs[i] = estimate_candidate(&candidates, i, usage->min_count);
  }
  packed_layout single = select_cheapest(matrix, &candidates, usage->min_count);
  if (!candidates.is_supported[single.layout] && forced_layout)
    return FAIL(ctx, SHEARS_ERROR_UNSUPPORTED, "the %s layout does not support this matrix",
                matrix_get_layout_name(*forced_layout));
  if (!candidates.is_supported[single.layout])
    return FAIL(ctx, SHEARS_ERROR_UNSUPPORTED, "the convolution window is too large for any layout");
  matrix->layout = single.layout;
  TRY(create_layout(ctx, source, matrix, &single, &matrix->packed));

  packed_layout batch = select_cheapest(matrix, &candidates, usage->max_count);
  matrix->min_batch_count = batch.layout == single.layout ? 0 : find_min_batch_count(usage, &single, &batch);
  return matrix->min_batch_count ? create_layout(ctx, source, matrix, &batch, &matrix->batch_packed)
                                 : SHEARS_OK;
}

static shears_status pack_matrix(context *ctx, const sparse_rows *source, const matrix_usage *usage,
                                 const matrix_layout *forced_layout, packed_matrix *result) {
  *result = (packed_matrix){.isa = ctx->isa,
                            .rows = source->rows,
                            .columns = source->columns,
                            .nonzeros = source->starts[source->rows],
                            .usage = *usage};
  if (usage->quantizes_dynamically)
    result->usage.quant = (quant_params){.scale = 1, .min = INT8_MIN, .max = INT8_MAX};
  /* Images are processed one at a time, so their count does not affect the choice. */
  result->usage.min_count = usage->groups ? 1 : size_max(usage->min_count, 1);
  result->usage.max_count = usage->groups ? 1 : size_max(usage->max_count, result->usage.min_count);
  shears_status status = fill_matrix(ctx, source, forced_layout, result);
  if (status != SHEARS_OK)
    matrix_release(ctx, result);
  return status;
}

shears_status matrix_pack(context *ctx, const sparse_rows *source, const matrix_usage *usage,
                          packed_matrix *result) {
  return pack_matrix(ctx, source, usage, nullptr, result);
}

shears_status matrix_pack_as(context *ctx, const sparse_rows *source, const matrix_usage *usage,
                             matrix_layout layout, packed_matrix *result) {
  return pack_matrix(ctx, source, usage, &layout, result);
}

static const packed_layout *select_layout(const packed_matrix *matrix, size_t count) {
  return matrix->batch_packed && count >= matrix->min_batch_count ? matrix->batch_packed : matrix->packed;
}

void matrix_multiply(const packed_matrix *matrix, const matrix_product *product) {
  const packed_layout *packed = select_layout(matrix, product->count);
  layout_descriptors[packed->layout].multiply(matrix, packed, product);
}

double matrix_estimate_cycles(const packed_matrix *matrix, size_t count) {
  return estimate_cycles(&select_layout(matrix, count)->cost, count);
}

static void explain_layout(const packed_matrix *matrix, const packed_layout *packed, size_t count, char *text,
                           size_t size) {
  const char *name = matrix_get_layout_name(packed->layout);
  bool is_full = matrix->nonzeros == matrix->rows * matrix->columns;
  double speedup = packed->dense_cycles / estimate_cycles(&packed->cost, count);
  double sparse_cycles = INFINITY;
  for (int layout = 0; packed == matrix->packed && layout < LAYOUT_COUNT; layout++)
    sparse_cycles =
        layout_descriptors[layout].is_dense ? sparse_cycles : fmin(sparse_cycles, matrix->costs[layout]);

  if (is_full && !layout_descriptors[packed->layout].is_dense)
    (void)snprintf(text, size, "%s kernel (each group reads only its own channels)", name);
  else if (is_full)
    (void)snprintf(text, size, "%s kernel (no zeros to skip)", name);
  else if (packed->layout == LAYOUT_BLOCKS)
    (void)snprintf(text, size, "%s kernel (%lu blocks of 16x1, estimated %.1fx as fast as dense)", name,
                   (unsigned long)(packed->bytes[ARRAY_INDICES] / sizeof(uint32_t)), speedup);
  else if (speedup >= MIN_SPARSE_SPEEDUP)
    (void)snprintf(text, size, "%s kernel (estimated %.1fx as fast as dense)", name, speedup);
  else if (isinf(sparse_cycles))
    (void)snprintf(text, size, "%s kernel (too few zeros to skip)", name);
  else
    (void)snprintf(text, size, "%s kernel (the best sparse kernel is estimated only %.2fx as fast)", name,
                   packed->dense_cycles / sparse_cycles);
}

void matrix_explain(const packed_matrix *matrix, char reason[MATRIX_REASON_SIZE]) {
  char single[MATRIX_REASON_SIZE * 3 / 8];
  char batch[sizeof single];
  explain_layout(matrix, matrix->packed, matrix->usage.min_count, single, sizeof single);
  if (!matrix->batch_packed) {
    (void)snprintf(reason, MATRIX_REASON_SIZE, "%s", single);
    return;
  }
  explain_layout(matrix, matrix->batch_packed, matrix->usage.max_count, batch, sizeof batch);
  (void)snprintf(reason, MATRIX_REASON_SIZE, "%s; from %lu inputs, %s", single,
                 (unsigned long)matrix->min_batch_count, batch);
}
