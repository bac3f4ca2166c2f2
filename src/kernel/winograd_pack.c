/* Chooses the tiling of a Winograd layout, transforms its weights, and estimates its cost. */
#include <math.h>

#include "kernel/matrix_costs.h"
#include "kernel/winograd.h"

/* Each block reads all weights, so it needs enough tiles to hide that, even if they exceed L2. */
constexpr int MIN_BLOCK_TILES = 32;
constexpr int MAX_BLOCK_TILES = 128;
/* If the inputs of a block exceed L2, this many rows share one read of them. */
constexpr int LARGE_SLAB_ROWS = 64;
/* In bytes per cycle. The transformed weights of a whole network exceed the last-level cache. */
constexpr double COLD_BANDWIDTH = 6;
/* With MAX_MAGNITUDE of winograd.c, these keep every intermediate value finite. */
constexpr float MAX_WEIGHT = 0x1p64F;
constexpr float MIN_CHANNEL_SCALE = 0x1p-40F;

/* The size of the fewest equal chunks of at most `max_chunk` that cover `total`. */
static size_t balance_tiles(size_t total, size_t max_chunk) {
  return divide_up(total, divide_up(total, max_chunk));
}

winograd_tiling winograd_choose_tiling(const packed_matrix *matrix, matrix_layout layout) {
  const winograd_kernels *kernels = KERNEL_SELECT(winograd_kernels, matrix->isa);
  size_t tile_size = layout == LAYOUT_WINOGRAD_4X4 ? 4 : 2;
  winograd_tiling tiling = {.kernels = kernels,
                            .tile_size = tile_size,
                            .component_count = (tile_size + WINOGRAD_HALO) * (tile_size + WINOGRAD_HALO),
                            .channel_count = matrix->columns / WINOGRAD_TAPS,
                            .padded_rows = round_up(matrix->rows, kernels->panel_rows)};
  tiling.input_vectors = divide_up(tiling.channel_count, kernels->lanes);
  tiling.row_floats = tiling.input_vectors * kernels->lanes;
  tiling.taps_offset = tiling.padded_rows * tiling.row_floats * tiling.component_count;
  tiling.scales_offset = tiling.taps_offset + tiling.padded_rows * tiling.row_floats * WINOGRAD_TAPS;

  size_t cached_tiles =
      costs_by_isa[matrix->isa].tile_bytes / (tiling.component_count * tiling.row_floats * sizeof(float));
  size_t max_tiles = size_min(size_max(cached_tiles, MIN_BLOCK_TILES), MAX_BLOCK_TILES);
  size_t tile_columns = balance_tiles(divide_up(matrix->usage.window.x.outputs, tile_size), max_tiles);
  size_t tile_rows =
      balance_tiles(divide_up(matrix->usage.window.y.outputs, tile_size), max_tiles / tile_columns);
  tiling.block_height = tile_rows * tile_size;
  tiling.block_width = tile_columns * tile_size;
  tiling.block_tiles = tile_rows * tile_columns;
  tiling.slab_rows = tiling.block_tiles <= cached_tiles ? kernels->panel_rows
                                                        : size_min(LARGE_SLAB_ROWS, tiling.padded_rows);
  return tiling;
}

/* An element of the filter transform, G: the tap's power of an interpolation point, divided by the product of
 * that point's differences from the others. */
static double get_filter_coefficient(size_t tile_size, size_t component, size_t tap) {
  static const double points[][5] = {
      {0, 1, -1},
      {0, WINOGRAD_INNER_POINT, -WINOGRAD_INNER_POINT, WINOGRAD_OUTER_POINT, -WINOGRAD_OUTER_POINT}};
  if (component == tile_size + 1)
    return tap == 2;
  const double *point = points[tile_size == 4];
  double coefficient = pow(point[component], (double)tap);
  for (size_t other = 0; other <= tile_size; other++) {
    if (other != component)
      coefficient /= point[component] - point[other];
  }
  return coefficient;
}

/* A channel's scale is the largest magnitude of its weights. */
static void pack_taps(const sparse_rows *source, const winograd_tiling *tiling, index_range rows, float *taps,
                      float *channel_scales) {
  size_t panel_rows = tiling->kernels->panel_rows;
  size_t tap_floats = (rows.end - rows.first) * tiling->row_floats;
  for (size_t row = rows.first; row < size_min(rows.end, source->rows); row++) {
    float *target =
        taps + (row - rows.first) / panel_rows * panel_rows * tiling->row_floats + row % panel_rows;
    for (size_t entry = source->starts[row]; entry < source->starts[row + 1]; entry++) {
      size_t channel = source->entry_columns[entry] / WINOGRAD_TAPS;
      float weight = get_weight(source, row, entry);
      target[source->entry_columns[entry] % WINOGRAD_TAPS * tap_floats + channel * panel_rows] = weight;
      channel_scales[channel] =
          fabsf(weight) > channel_scales[channel] ? fabsf(weight) : channel_scales[channel];
    }
  }
}

static void pack_weights(const sparse_rows *source, const winograd_tiling *tiling, float *weights) {
  size_t side = tiling->tile_size + WINOGRAD_HALO;
  float coefficients[6 * 6][WINOGRAD_TAPS];
  for (size_t component = 0; component < tiling->component_count; component++) {
    for (size_t tap = 0; tap < WINOGRAD_TAPS; tap++)
      coefficients[component][tap] =
          (float)(get_filter_coefficient(tiling->tile_size, component / side, tap / 3) *
                  get_filter_coefficient(tiling->tile_size, component % side, tap % 3));
  }
  float *channel_scales = weights + tiling->scales_offset;
  for (size_t channel = 0; channel < tiling->channel_count; channel++)
    channel_scales[channel] = MIN_CHANNEL_SCALE;

  float *target = weights;
  for (size_t row = 0; row < tiling->padded_rows; row += tiling->slab_rows) {
    index_range rows = {row, size_min(row + tiling->slab_rows, tiling->padded_rows)};
    size_t floats = (rows.end - rows.first) * tiling->row_floats;
    float *taps = weights + tiling->taps_offset + row * tiling->row_floats * WINOGRAD_TAPS;
    pack_taps(source, tiling, rows, taps, channel_scales);
    for (size_t component = 0; component < tiling->component_count; component++, target += floats)
      tiling->kernels->combine_taps(coefficients[component], taps, floats, target);
  }
}

static double estimate_image_cycles(const packed_matrix *matrix, matrix_layout layout,
                                    const winograd_tiling *tiling) {
  const machine_costs *costs = &costs_by_isa[matrix->isa];
  const sliding_window *window = &matrix->usage.window;
  step_cost step = get_step_cost(layout, matrix->isa);
  double block_count = (double)divide_up(window->y.outputs, tiling->block_height) *
                       (double)divide_up(window->x.outputs, tiling->block_width);
  double tiles = (double)divide_up(window->y.outputs, tiling->tile_size) *
                 (double)divide_up(window->x.outputs, tiling->tile_size) / block_count;
  double components = (double)tiling->component_count;
  double output_vectors = (double)divide_up(tiling->padded_rows, tiling->kernels->lanes);
  /* With fewer than four tiles, a step waits for the latency of a multiply-add. */
  double products = components * output_vectors *
                    (fmax(tiles, 4) * ((double)tiling->row_floats * step.later + costs->move) + costs->group);
  double transforms = ((double)tiling->input_vectors + output_vectors) *
                      (components * tiles * step.first + (double)tiling->block_height * 5 * costs->line);
  double bytes = (double)tiling->taps_offset * sizeof(float);
  return fmax(products, bytes / COLD_BANDWIDTH) +
         (block_count - 1) * fmax(products, estimate_fetch_cycles(costs, bytes)) + block_count * transforms;
}

static bool is_supported_axis(const sliding_axis *axis) {
  return axis->taps == 3 && axis->stride == 1 && axis->dilation == 1;
}

static bool has_bounded_weights(const sparse_rows *source) {
  bool is_bounded = true;
  for (size_t row = 0; row < source->rows; row++) {
    for (size_t entry = source->starts[row]; entry < source->starts[row + 1]; entry++)
      is_bounded &= fabsf(get_weight(source, row, entry)) <= MAX_WEIGHT;
  }
  return is_bounded;
}

bool winograd_pack(packer *p) {
  const matrix_usage *usage = &p->matrix->usage;
  if (usage->is_compact || usage->groups != 1 || usage->quant.scale != 0 ||
      !is_supported_axis(&usage->window.y) || !is_supported_axis(&usage->window.x) ||
      (!p->is_filling && !has_bounded_weights(p->source)))
    return false;
  packed_layout *packed = p->packed;
  winograd_tiling tiling = winograd_choose_tiling(p->matrix, packed->layout);
  float *weights =
      packer_append(p, ARRAY_WEIGHTS, (tiling.scales_offset + tiling.row_floats) * sizeof(float));
  if (weights)
    pack_weights(p->source, &tiling, weights);
  packed->scratch_bytes = winograd_get_scratch_bytes(&tiling);
  packed->cost = (product_cost){.pass_inputs = 1,
                                .per_input = estimate_image_cycles(p->matrix, packed->layout, &tiling)};
  return true;
}
