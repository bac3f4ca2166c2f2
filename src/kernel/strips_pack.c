/* Chooses the tiling of a strip layout, and packs its weights as strips.h describes. */
#include <math.h>

#include "kernel/matrix_costs.h"
#include "kernel/strips.h"

constexpr int MAX_TILE_FLOATS = 1 << 28;
constexpr int MIN_ALIGNED_ROWS = 32; /* with fewer, staging each tap costs more than it saves */

static size_t get_float_lanes(const packed_matrix *matrix) {
  return KERNEL_SELECT_DOT(strip_kernels, matrix->isa)->float_lanes;
}

static size_t count_group_rows(const packed_matrix *matrix) {
  return size_max(matrix->rows / size_max(matrix->usage.groups, 1), 1);
}

static sliding_window get_window(const matrix_usage *usage) {
  if (usage->groups && !(is_pointwise(&usage->window.y) && is_pointwise(&usage->window.x)))
    return usage->window;
  sliding_window window = {SINGLE_ROW, SINGLE_ROW};
  window.x.inputs = window.x.outputs =
      usage->groups ? usage->window.y.inputs * usage->window.x.inputs : usage->max_count;
  return window;
}

/* Taps share a phase if their distance is a multiple of the stride. */
static size_t count_phases(const sliding_axis *axis) {
  size_t phases = 1;
  while (phases < axis->taps && (uint64_t)phases * axis->dilation % axis->stride != 0)
    phases++;
  return phases;
}

/* The distance from the first tap of the phase to `tap`, in strides. */
static uint64_t get_tap_shift(const sliding_axis *axis, size_t phases, size_t tap) {
  return (uint64_t)(tap - tap % phases) * axis->dilation / axis->stride;
}

static index_range get_channels(const packed_matrix *matrix, const strip_tiling *tiling, index_range rows) {
  size_t channels = matrix->columns / count_taps(tiling);
  size_t group_rows = count_group_rows(matrix);
  return (index_range){rows.first / group_rows * channels, divide_up(rows.end, group_rows) * channels};
}

/* The size of the fewest equal chunks of at most `max_chunk` that cover `total`, rounded up to `granule`. */
static size_t balance_chunk(size_t total, size_t max_chunk, size_t granule) {
  return round_up(divide_up(total, size_max(divide_up(total, max_chunk), 1)), granule);
}

/* Pads to an odd number of cache lines, which avoids set conflicts between the rows of a strip. */
static size_t pad_stride(const strip_kernel *kernel, size_t positions, size_t position_bytes) {
  size_t line_positions = MEMORY_ALIGNMENT / position_bytes;
  positions = round_up(positions, size_max(line_positions, kernel->lanes));
  return positions > kernel->vectors * kernel->lanes ? positions | line_positions : positions;
}

/* A slab of small groups has several, so that the fixed cost of a unit of work is small. */
static size_t count_max_slab_rows(const packed_matrix *matrix, const strip_tiling *tiling) {
  size_t group_rows = count_group_rows(matrix);
  if (matrix->usage.groups <= 1)
    return group_rows;
  const sliding_window *window = &tiling->window;
  size_t input_bytes = matrix->columns / count_taps(tiling) * tiling->position_bytes / tiling->plane_channels;
  double group_bytes =
      (double)input_bytes * (double)window->y.inputs * (double)window->x.inputs +
      (double)(group_rows * sizeof(float)) * (double)window->y.outputs * (double)window->x.outputs;
  return group_rows * (size_t)fmin(fmax((double)costs_by_isa[matrix->isa].block_bytes / 2 / group_bytes, 1),
                                   STRIP_SLAB_ROWS);
}

static void choose_slabs(const packed_matrix *matrix, const strip_kernel *kernel, strip_tiling *tiling) {
  size_t max_rows = size_min(round_up(count_max_slab_rows(matrix, tiling), kernel->rows), STRIP_SLAB_ROWS);
  tiling->slab_rows = balance_chunk(matrix->rows, max_rows, kernel->rows);
  for (size_t row = 0; row < matrix->rows; row += tiling->slab_rows) {
    index_range channels =
        get_channels(matrix, tiling, (index_range){row, size_min(row + tiling->slab_rows, matrix->rows)});
    tiling->slab_channels = size_max(tiling->slab_channels, channels.end - channels.first);
  }
}

/* If a vector is a cache line, an unaligned load costs two, and the sparse kernel loads once per
 * multiply-add. Each x tap is then staged as a separate phase, in lines padded to full or half vectors, if
 * that adds at most 25%. Returns the multiple to which lines are padded, or 1. */
static size_t choose_line_granule(const packed_matrix *matrix, matrix_layout layout, const sliding_axis *x) {
  if ((layout != LAYOUT_SPARSE_STRIPS && layout != LAYOUT_QUAD_STRIPS_INT8) ||
      get_float_lanes(matrix) != CACHE_LINE_FLOATS || x->taps == 1 ||
      count_group_rows(matrix) < MIN_ALIGNED_ROWS)
    return 1;
  for (size_t granule = CACHE_LINE_FLOATS; granule >= CACHE_LINE_FLOATS / 2; granule /= 2) {
    if (round_up(x->outputs, granule) * 4 <= x->outputs * 5)
      return granule;
  }
  return 1;
}

/* The padding after a full line that is also the padding before the next one. */
static size_t count_shared_padding(const sliding_axis *x) {
  size_t margin = (x->taps - 1) * x->dilation;
  if (x->stride != 1 || x->outputs + margin < x->padding + x->inputs)
    return 0;
  return size_min(size_min(x->padding, margin), x->outputs + margin - x->padding - x->inputs);
}

/* A tile has full lines if one fits, or else part of one. Returns false above MAX_TILE_FLOATS. */
static bool choose_tiling(const packed_matrix *matrix, matrix_layout layout, strip_tiling *tiling) {
  const machine_costs *costs = &costs_by_isa[matrix->isa];
  const strip_kernel *kernel = get_strip_kernel(matrix->isa, layout);
  *tiling =
      (strip_tiling){.window = get_window(&matrix->usage),
                     .position_bytes = layout == LAYOUT_SPARSE_STRIPS_INT8 ? 1 : sizeof(strip_word),
                     .plane_channels = stages_quads(layout) && !stages_tap_quads(layout) ? QUAD_BYTES : 1};
  const sliding_axis *y = &tiling->window.y;
  const sliding_axis *x = &tiling->window.x;
  tiling->y_phases = count_phases(y);
  size_t granule = choose_line_granule(matrix, layout, x);
  tiling->position_pixels = stages_tap_quads(layout) ? x->stride : 1;
  tiling->x_phases = stages_tap_quads(layout) ? 1 : granule > 1 ? x->taps : count_phases(x);
  choose_slabs(matrix, kernel, tiling);

  double halo = (double)get_tap_shift(y, tiling->y_phases, y->taps - 1);
  double margin = (double)get_tap_shift(x, tiling->x_phases, x->taps - 1);
  /* The floats' worth of memory for each position. Bytes also need a few planes for padding. */
  double planes = ((double)(tiling->slab_channels * tiling->position_bytes) /
                       (double)(tiling->plane_channels * sizeof(float)) +
                   (has_integer_sums(layout) ? 0.5 : 0)) *
                  (double)(tiling->y_phases * tiling->x_phases);
  double rows = (double)tiling->slab_rows;
  size_t strip = kernel->vectors * kernel->lanes;
  /* A depthwise tile is read only once, so it should fit in L1. */
  bool is_depthwise = matrix->usage.groups > 1 && matrix->columns == count_taps(tiling);
  /* A sparse 1x1 tile has no halo to amortize and low arithmetic intensity, so it is smaller. */
  bool is_sparse_pointwise = !layout_descriptors[layout].is_dense && count_taps(tiling) == 1;
  size_t tile_bytes =
      is_sparse_pointwise ? costs->tile_bytes / (has_integer_sums(layout) ? 3 : 6) : costs->tile_bytes;
  double budget = (double)(is_depthwise ? costs->block_bytes : tile_bytes) / sizeof(float);
  double line = (double)round_up(x->outputs, granule) + margin;
  double height = (budget / line - planes * halo) / (planes + rows);
  if (height >= 1 || x->outputs <= 2 * strip) {
    size_t min_height = size_max(divide_up(strip, x->outputs), (size_t)fmin(2 * halo, (double)y->outputs));
    tiling->tile_height = balance_chunk(y->outputs, size_max((size_t)fmax(height, 1), min_height), 1);
    tiling->tile_width = x->outputs;
  } else {
    size_t strips = (size_t)fmax(1, budget / (planes * (1 + halo) + rows) / (double)strip);
    tiling->tile_height = 1;
    tiling->tile_width = size_min(x->outputs, balance_chunk(x->outputs, strips * strip, strip));
  }
  if ((planes + rows) * (((double)tiling->tile_height + halo) * ((double)tiling->tile_width + margin) +
                         2 * CACHE_LINE_FLOATS) >
      MAX_TILE_FLOATS)
    return false;

  tiling->halo = (size_t)halo;
  tiling->margin = (size_t)margin;
  size_t shared = granule == 1 && tiling->tile_width == x->outputs ? count_shared_padding(x) : 0;
  tiling->line_stride = round_up(tiling->tile_width, granule) + tiling->margin - shared;
  tiling->phase_stride =
      round_up((tiling->tile_height + tiling->halo) * tiling->line_stride + shared, kernel->lanes);
  tiling->plane_stride =
      pad_stride(kernel, tiling->y_phases * tiling->x_phases * tiling->phase_stride, tiling->position_bytes);
  tiling->sums_stride =
      pad_stride(kernel, count_positions(tiling, tiling->tile_height, tiling->tile_width), sizeof(float));
  return true;
}

static size_t choose_block_channels(const packed_matrix *matrix, const strip_kernel *kernel,
                                    const strip_tiling *tiling) {
  size_t line = size_min(kernel->vectors * kernel->lanes, tiling->sums_stride) +
                (tiling->margin ? tiling->margin + MEMORY_ALIGNMENT / tiling->position_bytes : 0);
  size_t phase = size_min(line + tiling->halo * size_min(line, tiling->line_stride), tiling->phase_stride);
  size_t input_bytes = tiling->position_bytes / tiling->plane_channels;
  size_t channel_bytes = tiling->y_phases * tiling->x_phases * phase * input_bytes;
  /* A step multiplies one word of inputs. */
  double channel_steps = (double)(matrix->nonzeros + 1) / (double)matrix->rows /
                         (double)tiling->slab_channels * (double)input_bytes / sizeof(strip_word);
  size_t min_channels = (size_t)fmin((double)tiling->slab_channels,
                                     costs_by_isa[matrix->isa].min_group_steps / channel_steps + 1);
  return balance_chunk(tiling->slab_channels,
                       size_max(costs_by_isa[matrix->isa].block_bytes / channel_bytes, min_channels),
                       tiling->plane_channels);
}

uint32_t strips_get_staged_offset(const strip_tiling *tiling, size_t column) {
  size_t taps = count_taps(tiling);
  if (taps == 1)
    return (uint32_t)(column / tiling->plane_channels * tiling->plane_stride * tiling->position_bytes);
  const sliding_window *window = &tiling->window;
  size_t y_tap = column % taps / window->x.taps;
  size_t x_tap = column % window->x.taps;
  size_t phase = y_tap % tiling->y_phases * tiling->x_phases + x_tap % tiling->x_phases;
  uint64_t shift = get_tap_shift(&window->y, tiling->y_phases, y_tap) * tiling->line_stride +
                   get_tap_shift(&window->x, tiling->x_phases, x_tap);
  size_t plane = column / (taps * tiling->plane_channels);
  return (uint32_t)((plane * tiling->plane_stride + phase * tiling->phase_stride + shift) *
                    tiling->position_bytes);
}

static size_t pack_dense_group(packer *p, row_cursor cursor) {
  size_t steps = 0;
  for (size_t column; (column = cursor_get_min_column(&cursor)) != NO_COLUMN; steps++) {
    strip_word *words = packer_append(p, ARRAY_WEIGHTS, (1 + cursor.lanes) * sizeof(strip_word));
    if (words)
      words[0].offset = strips_get_staged_offset(&p->packed->tiling, column);
    for (size_t lane = 0; lane < cursor.lanes; lane++) {
      bool has_entry = cursor_get_column(&cursor, lane) == column;
      if (words && has_entry)
        words[1 + lane].weight = get_weight(p->source, cursor.rows[lane], cursor.next[lane]);
      cursor.next[lane] += has_entry;
    }
  }
  return steps;
}

static size_t pack_sparse_group(packer *p, row_cursor cursor) {
  size_t steps = cursor_get_max_length(&cursor);
  strip_word *words = packer_append(p, ARRAY_WEIGHTS, steps * cursor.lanes * 2 * sizeof(strip_word));
  /* An exhausted row has weight 0 and the previous offset. */
  uint32_t offset = 0;
  for (size_t step = 0; words && step < steps; step++) {
    for (size_t lane = 0; lane < cursor.lanes; lane++, words += 2) {
      size_t column = cursor_get_column(&cursor, lane);
      if (column != NO_COLUMN) {
        offset = strips_get_staged_offset(&p->packed->tiling, column);
        words[1].weight = get_weight(p->source, cursor.rows[lane], cursor.next[lane]++);
      }
      words[0].offset = offset;
    }
  }
  return steps;
}

/* The entries of a slab's rows in the current block. Rows past the end of the matrix are empty. */
typedef struct slab_block {
  size_t first_row;
  size_t count;
  size_t shifts[STRIP_SLAB_ROWS]; /* a row's first column, relative to the slab's first channel */
  size_t firsts[STRIP_SLAB_ROWS];
  size_t lengths[STRIP_SLAB_ROWS];
} slab_block;

static void advance_to_block(const sparse_rows *source, slab_block *slab, size_t end_column) {
  for (size_t row = 0; row < slab->count && slab->first_row + row < source->rows; row++) {
    size_t entry = slab->firsts[row] += slab->lengths[row];
    while (entry < source->starts[slab->first_row + row + 1] &&
           source->entry_columns[entry] + slab->shifts[row] < end_column)
      entry++;
    slab->lengths[row] = entry - slab->firsts[row];
  }
}

static void pack_block(packer *p, const slab_block *slab, size_t group_rows, bool accumulates) {
  bool is_sparse = p->packed->layout == LAYOUT_SPARSE_STRIPS;
  /* Only float sparse strips regroup their rows. */
  size_t unit_rows = is_sparse ? 1 : group_rows;
  size_t lengths[STRIP_SLAB_ROWS] = {};
  for (size_t row = 0; row < slab->count; row++)
    lengths[row / unit_rows] += slab->lengths[row];
  uint16_t order[STRIP_SLAB_ROWS] = {};
  sort_by_length(lengths, slab->count / unit_rows, order);
  for (size_t first = 0; first < slab->count; first += group_rows) {
    strip_group group = {.accumulates = accumulates};
    row_cursor cursor = {.columns = p->source->entry_columns, .lanes = group_rows};
    for (size_t lane = 0; lane < size_min(group_rows, MAX_STRIP_ROWS); lane++) {
      size_t row = order[(first + lane) / unit_rows] * unit_rows + lane % unit_rows;
      group.rows[lane] = (uint8_t)row;
      cursor.rows[lane] = slab->first_row + row;
      cursor.next[lane] = slab->firsts[row];
      cursor.end[lane] = slab->firsts[row] + slab->lengths[row];
      cursor.shift[lane] = slab->shifts[row];
    }
    if (accumulates && cursor_get_max_length(&cursor) == 0)
      continue;
    if (has_integer_sums(p->packed->layout))
      strips_pack_int8_group(p, cursor, &group);
    else
      group.steps = (uint32_t)(is_sparse ? pack_sparse_group : pack_dense_group)(p, cursor);
    p->steps += group.steps + group.split_steps;
    strip_group *target = packer_append(p, ARRAY_GROUPS, sizeof group);
    if (target)
      *target = group;
  }
}

static void begin_slab(packer *p, index_range channels) {
  strip_slab *slab = packer_append(p, ARRAY_SLABS, sizeof(strip_slab));
  if (slab)
    *slab = (strip_slab){p->packed->bytes[ARRAY_GROUPS] / sizeof(strip_group),
                         p->packed->bytes[ARRAY_WEIGHTS] / sizeof(strip_word), channels};
}

static void pack_slab(packer *p, const strip_kernel *kernel, index_range rows) {
  const strip_tiling *tiling = &p->packed->tiling;
  size_t group_rows = count_group_rows(p->matrix);
  slab_block slab = {.first_row = rows.first, .count = round_up(rows.end - rows.first, kernel->rows)};
  for (size_t row = rows.first; row < rows.end; row++) {
    slab.shifts[row - rows.first] = (row / group_rows - rows.first / group_rows) * p->matrix->columns;
    slab.firsts[row - rows.first] = p->source->starts[row];
  }
  index_range channels = get_channels(p->matrix, tiling, rows);
  begin_slab(p, channels);
  /* Rows of different groups share no inputs. */
  size_t block = group_rows < tiling->slab_rows ? tiling->slab_channels
                                                : choose_block_channels(p->matrix, kernel, tiling);
  for (size_t channel = 0; channel < channels.end - channels.first; channel += block) {
    advance_to_block(p->source, &slab, (channel + block) * count_taps(tiling));
    pack_block(p, &slab, kernel->rows, channel > 0);
  }
}

static product_cost estimate_cost(const packed_matrix *matrix, const packed_layout *packed, double steps,
                                  double bytes) {
  const machine_costs *costs = &costs_by_isa[matrix->isa];
  const strip_kernel *kernel = get_strip_kernel(matrix->isa, packed->layout);
  const strip_tiling *tiling = &packed->tiling;
  step_cost step = get_step_cost(packed->layout, matrix->isa);
  double lanes = (double)get_float_lanes(matrix);
  double weights = steps * (double)kernel->rows;
  double groups = (double)packed->bytes[ARRAY_GROUPS] / sizeof(strip_group);
  double sums = groups * (double)(kernel->rows * kernel->lanes) / lanes * costs->move;
  size_t transposed_words =
      matrix->rows + divide_up(matrix->columns, has_integer_sums(packed->layout) ? QUAD_BYTES : 1);
  product_cost cost = {
      .fetch = estimate_fetch_cycles(costs, bytes),
      .first_pass = weights * step.first + sums + groups * costs->group,
      .later_pass = weights * step.later + sums,
      .pass_inputs = kernel->lanes,
      .per_input = (double)transposed_words * costs->scatter / 2 +
                   (double)(matrix->columns + matrix->rows) * costs->move / lanes,
  };
  /* Integer groups have a quarter of the steps, so their overhead in each later strip is significant. */
  if (has_integer_sums(packed->layout))
    cost.later_pass += groups * costs->group / (double)kernel->vectors;
  if (!matrix->usage.groups)
    return cost;

  double tiles = (double)divide_up(tiling->window.y.outputs, tiling->tile_height) *
                 (double)divide_up(tiling->window.x.outputs, tiling->tile_width);
  size_t channels = get_channels(matrix, tiling, (index_range){0, matrix->rows}).end;
  double staged_lines =
      (double)channels * (double)(tiling->y_phases * tiling->x_phases * (tiling->tile_height + tiling->halo));
  double line_vectors = ceil((double)tiling->line_stride / lanes);
  double staged_vectors =
      line_vectors * (double)tiling->position_bytes / (double)(tiling->plane_channels * sizeof(float));
  cost.per_input = 0;
  double tile =
      estimate_cycles(&cost, count_positions(tiling, tiling->tile_height, tiling->tile_width)) +
      staged_lines * (costs->line + staged_vectors * costs->move) +
      (double)matrix->rows * (double)tiling->tile_height * (costs->line + line_vectors * costs->move);
  return (product_cost){.pass_inputs = 1, .per_input = tiles * tile};
}

double strips_estimate_dense_cycles(const packed_matrix *matrix, const packed_layout *packed, size_t count) {
  size_t rows = get_strip_kernel(matrix->isa, packed->layout)->rows;
  size_t taps = count_taps(&packed->tiling);
  double group_span = (double)divide_up(rows, count_group_rows(matrix));
  double steps = (double)divide_up(matrix->rows, rows) *
                 (double)(divide_up(matrix->columns / taps, packed->tiling.plane_channels) * taps) *
                 (matrix->usage.groups > 1 ? group_span : 1);
  product_cost cost = estimate_cost(matrix, packed, steps, steps * (double)((1 + rows) * sizeof(strip_word)));
  return estimate_cycles(&cost, count);
}

bool strips_pack(packer *p) {
  const packed_matrix *matrix = p->matrix;
  packed_layout *packed = p->packed;
  /* A float tile has one quantization for all of its positions. */
  if (matrix->usage.quantizes_dynamically && !matrix->usage.groups && !has_integer_sums(packed->layout))
    return false;
  const strip_kernel *kernel = get_strip_kernel(matrix->isa, packed->layout);
  const sliding_axis *x = &matrix->usage.window.x;
  if (stages_tap_quads(packed->layout) &&
      (!matrix->usage.groups || x->taps == 1 || x->dilation != 1 || QUAD_BYTES % x->stride != 0))
    return false;
  if (!choose_tiling(matrix, packed->layout, &packed->tiling))
    return false;
  if (has_integer_sums(packed->layout))
    pack_row_scales(p, false);
  for (size_t row = 0; row < matrix->rows; row += packed->tiling.slab_rows)
    pack_slab(p, kernel, (index_range){row, size_min(row + packed->tiling.slab_rows, matrix->rows)});
  begin_slab(p, (index_range){0, 0});
  packed->scratch_bytes = strips_get_scratch_bytes(matrix, packed);
  packed->cost = estimate_cost(matrix, packed, (double)p->steps, (double)packed->bytes[ARRAY_WEIGHTS]);
  return true;
}
