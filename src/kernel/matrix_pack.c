/* Packs weights into the layouts of matrix_layout.h. */
#include <string.h>

#include "kernel/matrix_costs.h"
#include "kernel/matrix_layout.h"

static const matrix_kernels *get_kernels(const packer *p) {
  return KERNEL_SELECT_DOT(matrix_kernels, p->matrix->isa);
}

static size_t get_vector_bytes(const packer *p) {
  return get_kernels(p)->lanes * LANE_BYTES;
}

/* Rows past the last are empty. `order` is nullptr for consecutive rows. */
static row_cursor create_cursor(const sparse_rows *source, size_t first_row, const uint16_t *order,
                                size_t lanes) {
  row_cursor cursor = {.columns = source->entry_columns, .lanes = lanes};
  for (size_t lane = 0; lane < lanes; lane++) {
    size_t row = cursor.rows[lane] = first_row + (order ? order[lane] : lane);
    cursor.next[lane] = source->starts[size_min(row, source->rows)];
    cursor.end[lane] = source->starts[size_min(row + 1, source->rows)];
  }
  return cursor;
}

static void pack_panels(packer *p) {
  const sparse_rows *source = p->source;
  matrix_layout layout = p->packed->layout;
  size_t lanes = get_kernels(p)->lanes;
  size_t lane_columns = layout == LAYOUT_DENSE_INT8 ? LANE_BYTES : 1;
  size_t columns = round_up(source->columns, lane_columns);
  size_t rows = round_up(source->rows, lanes);
  p->steps = rows / lanes * (columns / lane_columns);
  void *weights =
      packer_append(p, ARRAY_WEIGHTS, rows * columns * (layout == LAYOUT_DENSE ? sizeof(float) : 1));

  for (size_t row = 0; weights && row < source->rows; row++) {
    size_t first_row = row - row % (PANEL_VECTORS * lanes);
    size_t height = size_min(PANEL_VECTORS * lanes, rows - first_row);
    size_t first = first_row * columns + (row - first_row) * lane_columns;
    for (size_t entry = source->starts[row]; entry < source->starts[row + 1]; entry++) {
      size_t column = source->entry_columns[entry];
      size_t lane_offset = column & (lane_columns - 1);
      size_t offset = first + (column - lane_offset) * height + lane_offset;
      if (layout == LAYOUT_DENSE)
        ((float *)weights)[offset] = get_weight(source, row, entry);
      else
        ((int8_t *)weights)[offset] = (int8_t)source->entry_values[entry];
    }
  }
}

static row_group *begin_group(packer *p, size_t first) {
  row_group *group = packer_append(p, ARRAY_GROUPS, sizeof(row_group));
  if (group)
    *group = (row_group){.first = first,
                         .first_slice = p->packed->bytes[ARRAY_SLICES] / (2 * get_vector_bytes(p))};
  return group;
}

static void pack_blocks(packer *p) {
  for (size_t first_row = 0; first_row < p->source->rows; first_row += BLOCK_ROWS) {
    (void)begin_group(p, p->steps);
    row_cursor cursor = create_cursor(p->source, first_row, nullptr, BLOCK_ROWS);
    for (size_t column; (column = cursor_get_min_column(&cursor)) != NO_COLUMN; p->steps++) {
      float *weights = packer_append(p, ARRAY_WEIGHTS, BLOCK_ROWS * sizeof(float));
      uint32_t *index = packer_append(p, ARRAY_INDICES, sizeof(uint32_t));
      if (index)
        *index = (uint32_t)column;
      for (size_t lane = 0; lane < BLOCK_ROWS; lane++) {
        bool has_entry = cursor_get_column(&cursor, lane) == column;
        if (weights && has_entry)
          weights[lane] = get_weight(p->source, cursor.rows[lane], cursor.next[lane]);
        cursor.next[lane] += has_entry;
      }
    }
  }
  (void)begin_group(p, p->steps);
}

/* A step has the next aligned quad of columns in which any row has a weight. */
static void pack_aligned_step(packer *p, row_cursor *cursor, int8_t *weights) {
  size_t first_column = cursor_get_min_column(cursor) / QUAD_BYTES * QUAD_BYTES;
  uint16_t *index = packer_append(p, ARRAY_INDICES, sizeof(uint16_t));
  if (index)
    *index = (uint16_t)first_column;
  for (size_t lane = 0; lane < BLOCK_ROWS; lane++) {
    for (size_t byte; (byte = cursor_get_column(cursor, lane) - first_column) < QUAD_BYTES;
         cursor->next[lane]++) {
      if (weights)
        weights[lane * QUAD_BYTES + byte] = (int8_t)p->source->entry_values[cursor->next[lane]];
    }
  }
}

/* A step has the next four such columns. Without one, the offset 0 reads zeros. */
static void pack_gathered_step(packer *p, row_cursor *cursor, int8_t *weights) {
  uint16_t *offsets = packer_append(p, ARRAY_INDICES, QUAD_BYTES * sizeof(uint16_t));
  for (size_t byte = 0, column; byte < QUAD_BYTES && (column = cursor_get_min_column(cursor)) != NO_COLUMN;
       byte++) {
    if (offsets)
      offsets[byte] = (uint16_t)get_spread_offset(column, byte);
    for (size_t lane = 0; lane < BLOCK_ROWS; lane++) {
      bool has_entry = cursor_get_column(cursor, lane) == column;
      if (weights && has_entry)
        weights[lane * QUAD_BYTES + byte] = (int8_t)p->source->entry_values[cursor->next[lane]];
      cursor->next[lane] += has_entry;
    }
  }
}

static void pack_byte_blocks(packer *p, void (*pack_step)(packer *p, row_cursor *cursor, int8_t *weights)) {
  for (size_t first_row = 0; first_row < p->source->rows; first_row += BLOCK_ROWS) {
    (void)begin_group(p, p->steps);
    row_cursor cursor = create_cursor(p->source, first_row, nullptr, BLOCK_ROWS);
    for (; cursor_get_max_length(&cursor) > 0; p->steps++)
      pack_step(p, &cursor, packer_append(p, ARRAY_WEIGHTS, BLOCK_ROWS * QUAD_BYTES));
  }
  (void)begin_group(p, p->steps);
}

static bool pack_two_of_four(packer *p) {
  const sparse_rows *source = p->source;
  size_t lanes = get_kernels(p)->lanes;
  size_t runs = divide_up(source->columns, QUAD_COLUMNS);
  size_t run_words = (1 + QUAD_STEPS) * lanes;
  size_t groups = divide_up(source->rows, lanes);
  p->steps = groups * runs * QUAD_STEPS;
  uint32_t *words = packer_append(p, ARRAY_WEIGHTS, groups * runs * run_words * sizeof(uint32_t));

  for (size_t row = 0; row < source->rows; row++) {
    size_t next_step = 0;
    for (size_t entry = source->starts[row]; entry < source->starts[row + 1]; entry++) {
      uint32_t column = source->entry_columns[entry];
      size_t step = size_max(next_step, column / 4 * 2);
      if (step / 2 != column / 4)
        return false;
      next_step = step + 1;
      if (!words)
        continue;
      uint32_t *run = words + (row / lanes * runs + step / QUAD_STEPS) * run_words + row % lanes;
      float weight = get_weight(source, row, entry);
      *run |= column % 4 << (step % QUAD_STEPS * 2);
      memcpy(run + (1 + step % QUAD_STEPS) * lanes, &weight, sizeof weight);
    }
  }
  return true;
}

static void pack_slices(packer *p, row_cursor cursor) {
  uint32_t *words = packer_append(p, ARRAY_SLICES, cursor_get_max_length(&cursor) * 2 * get_vector_bytes(p));
  for (size_t lane = 0; words && lane < cursor.lanes; lane++) {
    uint32_t *word = words + lane;
    for (size_t entry = cursor.next[lane]; entry < cursor.end[lane]; entry++, word += 2 * cursor.lanes) {
      float weight = get_weight(p->source, cursor.rows[lane], entry);
      *word = cursor.columns[entry];
      memcpy(word + cursor.lanes, &weight, sizeof weight);
    }
  }
}

static void pack_windows(packer *p, row_cursor cursor) {
  const matrix_kernels *kernels = get_kernels(p);
  size_t run_steps = kernels->run_steps;
  size_t runs = divide_up(windows_assign(kernels, p->source, cursor, nullptr, nullptr), run_steps);
  if ((double)cursor_get_max_length(&cursor) * get_step_cost(LAYOUT_SLICED, p->matrix->isa).first <
      (double)(runs * run_steps) * get_step_cost(LAYOUT_WINDOWED, p->matrix->isa).first) {
    pack_slices(p, cursor);
    return;
  }
  uint32_t *words = packer_append(p, ARRAY_WEIGHTS, runs * (1 + run_steps) * get_vector_bytes(p));
  uint64_t *starts =
      packer_append(p, ARRAY_INDICES, runs * run_steps * kernels->window_segments * sizeof(uint16_t));
  if (words)
    (void)windows_assign(kernels, p->source, cursor, words, starts);
  p->steps += runs * run_steps;
}

/* Takes the next entries of `lane` that are in the window, each into the first free byte that it can pair
 * with. */
static void fill_window_lane(const packer *p, row_cursor *cursor, size_t lane, index_range window,
                             uint8_t indices[QUAD_BYTES], int8_t weights[QUAD_BYTES]) {
  int max_pair_sum = get_max_pair_sum(p->matrix);
  for (size_t column; (column = cursor_get_column(cursor, lane)) < window.end; cursor->next[lane]++) {
    int8_t weight = (int8_t)p->source->entry_values[cursor->next[lane]];
    size_t byte = 0;
    while (byte < QUAD_BYTES && (weights[byte] != 0 || abs(weights[byte ^ 1] + weight) > max_pair_sum))
      byte++;
    if (byte == QUAD_BYTES)
      return;
    indices[byte] = (uint8_t)(column - window.first);
    weights[byte] = weight;
  }
}

static void pack_byte_windows(packer *p, row_cursor cursor) {
  const matrix_kernels *kernels = get_kernels(p);
  size_t vector_bytes = get_vector_bytes(p);
  while (cursor_get_max_length(&cursor) > 0) {
    uint8_t *run = packer_append(p, ARRAY_WEIGHTS, (1 + kernels->int8_run_steps) * vector_bytes);
    uint16_t *starts = packer_append(p, ARRAY_INDICES, kernels->int8_run_steps * sizeof(uint16_t));
    for (size_t step = 0; step < kernels->int8_run_steps; step++, p->steps++) {
      size_t start = cursor_get_min_column(&cursor);
      if (start == NO_COLUMN)
        continue;
      uint8_t indices[MAX_LANES * QUAD_BYTES] = {};
      int8_t weights[MAX_LANES * QUAD_BYTES] = {};
      for (size_t lane = 0; lane < cursor.lanes; lane++)
        fill_window_lane(p, &cursor, lane, (index_range){start, start + kernels->int8_window_bytes},
                         indices + lane * QUAD_BYTES, weights + lane * QUAD_BYTES);
      if (!run)
        continue;
      starts[step] = (uint16_t)start;
      memcpy(run + (1 + step) * vector_bytes, weights, vector_bytes);
      for (size_t byte = 0; byte < vector_bytes; byte++)
        run[byte] |= (uint8_t)(indices[byte] << (4 * step));
    }
  }
}

/* A lower bound on the steps of all groups. `order` is nullptr for consecutive rows. */
static size_t count_min_steps(const size_t *lengths, const uint16_t *order, size_t rows, size_t lanes) {
  size_t steps = 0;
  for (size_t first = 0; first < rows; first += lanes) {
    size_t max_length = 0;
    for (size_t row = first; row < first + lanes; row++)
      max_length = size_max(max_length, lengths[order ? order[row] : row]);
    steps += max_length;
  }
  return steps;
}

/* For short rows of similar length, scattering the sums costs more than sorting saves. Windows leave lanes
 * empty in any order, so only about half of `saved_steps` is realized. */
static bool is_sorting_profitable(const packer *p, const size_t *lengths, const uint16_t *order,
                                  size_t rows) {
  const machine_costs *costs = &costs_by_isa[p->matrix->isa];
  size_t lanes = get_kernels(p)->lanes;
  size_t saved_steps =
      count_min_steps(lengths, nullptr, rows, lanes) - count_min_steps(lengths, order, rows, lanes);
  return (double)saved_steps * get_step_cost(p->packed->layout, p->matrix->isa).first / 2 >
         (double)rows * costs->scatter;
}

static void pack_sorted(packer *p, void (*pack_group)(packer *p, row_cursor cursor), size_t item_steps) {
  const sparse_rows *source = p->source;
  size_t lanes = get_kernels(p)->lanes;
  for (size_t first_row = 0; first_row < source->rows; first_row += SLAB_ROWS) {
    size_t rows = size_min(SLAB_ROWS, source->rows - first_row);
    size_t lengths[SLAB_ROWS] = {};
    uint16_t order[SLAB_ROWS];
    for (size_t row = 0; row < rows; row++)
      lengths[row] = source->starts[first_row + row + 1] - source->starts[first_row + row];
    sort_by_length(lengths, round_up(rows, lanes), order);
    bool is_sorted = is_sorting_profitable(p, lengths, order, rows);

    for (size_t row = 0; row < rows; row += lanes) {
      row_group *group = begin_group(p, p->steps / item_steps);
      if (group) {
        group->is_sorted = is_sorted;
        memcpy(group->rows, order + row, lanes * sizeof(uint16_t));
      }
      pack_group(p, is_sorted ? create_cursor(source, first_row, order + row, lanes)
                              : create_cursor(source, first_row + row, nullptr, lanes));
    }
  }
  (void)begin_group(p, p->steps / item_steps);
}

static bool pack_weights(packer *p) {
  const matrix_kernels *kernels = get_kernels(p);
  switch (p->packed->layout) {
  case LAYOUT_BLOCKS:
    pack_blocks(p);
    return true;
  case LAYOUT_BLOCKS_16X4_INT8:
    pack_byte_blocks(p, pack_aligned_step);
    return true;
  case LAYOUT_BLOCKS_16X1_INT8:
    if (get_spread_offset(p->source->columns, 0) > UINT16_MAX)
      return false;
    pack_byte_blocks(p, pack_gathered_step);
    return true;
  case LAYOUT_TWO_OF_FOUR:
    return pack_two_of_four(p);
  case LAYOUT_SLICED:
    pack_sorted(p, pack_slices, 1);
    return true;
  case LAYOUT_WINDOWED:
    if (count_staged_floats(p->source->columns) > MAX_STAGED_COLUMNS)
      return false;
    pack_sorted(p, pack_windows, kernels->run_steps);
    return true;
  case LAYOUT_WINDOWED_INT8:
    pack_sorted(p, pack_byte_windows, kernels->int8_run_steps);
    return true;
  default:
    pack_panels(p);
    return true;
  }
}

static bool splits_inputs(const packer *p) {
  return get_quantization_kernels(p->matrix->isa)->dot_saturates &&
         (p->packed->layout == LAYOUT_DENSE_INT8 || p->packed->layout == LAYOUT_BLOCKS_16X4_INT8);
}

/* Returns 0 if the kernel reads the caller's input directly. */
static size_t get_staged_bytes(const packer *p) {
  matrix_layout layout = p->packed->layout;
  size_t plane_bytes = get_plane_bytes(p->source->columns);
  if (layout == LAYOUT_BLOCKS_16X1_INT8)
    return plane_bytes + get_spread_offset(plane_bytes, 0);
  if (has_integer_sums(layout))
    return (splits_inputs(p) ? PLANE_TOTAL : 1) * plane_bytes + INPUT_PADDING;
  bool needs_copy =
      layout == LAYOUT_WINDOWED || layout == LAYOUT_TWO_OF_FOUR || p->matrix->usage.quant.scale != 0;
  return needs_copy ? count_staged_floats(p->source->columns) * sizeof(float) : 0;
}

static product_cost estimate_cost(const packer *p) {
  const machine_costs *costs = &costs_by_isa[p->matrix->isa];
  const packed_layout *packed = p->packed;
  double lanes = (double)get_kernels(p)->lanes;
  double rows = (double)p->source->rows;
  double slices = (double)packed->bytes[ARRAY_SLICES] / (2 * lanes * LANE_BYTES) *
                  get_step_cost(LAYOUT_SLICED, p->matrix->isa).first;
  double groups = (double)packed->bytes[ARRAY_GROUPS] / sizeof(row_group);
  double staged = has_integer_sums(packed->layout) ? (double)p->source->columns
                                                   : (double)packed->staged_bytes / sizeof(float);
  return (product_cost){
      .fetch =
          estimate_fetch_cycles(costs, (double)(packed->bytes[ARRAY_WEIGHTS] + packed->bytes[ARRAY_INDICES] +
                                                packed->bytes[ARRAY_SLICES])),
      .first_pass = (double)p->steps * get_step_cost(packed->layout, p->matrix->isa).first + slices,
      .later_pass = (double)p->steps * get_step_cost(packed->layout, p->matrix->isa).later + slices,
      .pass_inputs = 1,
      .per_input = (staged + rows) / lanes * costs->move + groups * costs->group +
                   (sorts_rows(packed->layout) ? rows * costs->scatter : 0),
  };
}

/* Only the dense kernels benefit from large chunks; the others need their inputs to stay in L1. */
constexpr int DENSE_CHUNK_BYTES = 1 << 20;
constexpr int SPARSE_CHUNK_BYTES = 32 << 10;

bool vectors_pack(packer *p) {
  const matrix_usage *usage = &p->matrix->usage;
  packed_layout *packed = p->packed;
  bool stores_int8 = has_integer_sums(packed->layout) || packed->layout == LAYOUT_DENSE_WIDENED;
  if ((stores_int8 && !p->source->row_scales) || !pack_weights(p))
    return false;
  if (stores_int8)
    pack_row_scales(p, splits_inputs(p));

  packed->staged_bytes = get_staged_bytes(p);
  size_t input_bytes = packed->staged_bytes ? packed->staged_bytes : p->source->columns * sizeof(float);
  size_t chunk_bytes = has_panels(packed->layout) ? DENSE_CHUNK_BYTES : SPARSE_CHUNK_BYTES;
  packed->chunk = size_min(size_min(MAX_CHUNK, usage->max_count), divide_up(chunk_bytes, input_bytes));
  packed->scratch_bytes = vectors_get_scratch_bytes(packed, p->source->rows);
  packed->cost = estimate_cost(p);
  return true;
}
