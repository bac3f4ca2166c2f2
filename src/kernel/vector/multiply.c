/* The kernels of the vector layouts. The inner loop over inputs reuses one panel or group, so that its
 * weights are read from memory once. */
#include "kernel/matrix_layout.h"
#include "kernel/vector/byte_inputs.h"

constexpr int TILE_INPUTS = VEC_ACCUMULATORS / PANEL_VECTORS;
constexpr int MIN_INDEPENDENT_SUMS = 8; /* enough to hide the latency of a multiply-add */
constexpr int PREFETCH_BYTES = 1024;
constexpr int RUN_STEPS = PERMUTE_BITS == 5 ? 6 : 8;

/* A panel's weights are floats, int8 to widen, or four int8 per lane. The last kind has int32 sums. */
SPECIALIZED size_t get_step_bytes(matrix_layout layout) {
  return layout == LAYOUT_DENSE_WIDENED ? VEC_LANES : sizeof(vec);
}

SPECIALIZED vec load_weights(matrix_layout layout, const char *weights) {
  if (layout == LAYOUT_DENSE_WIDENED)
    return vec_from_ivec(ivec_load_bytes((const int8_t *)weights));
  return (vec)ivec_load(weights);
}

/* For float weights, `bytes` holds a float. */
SPECIALIZED input_quad load_input(matrix_layout layout, const char *input, size_t plane_bytes) {
  if (layout == LAYOUT_DENSE_INT8)
    return load_quad(input, plane_bytes);
  return (input_quad){.bytes = (ivec)vec_set(*(const float *)input)};
}

SPECIALIZED vec add_product(matrix_layout layout, size_t sum_count, input_quad input, vec weights, vec sums) {
  if (layout == LAYOUT_DENSE_INT8)
    return vec_commit_accumulator((vec)add_quad_product(input, (ivec)weights, (ivec)sums));
  return vec_accumulate(sum_count, (vec)input.bytes, weights, sums);
}

/* Whether add_product takes several instructions. */
SPECIALIZED bool is_product_emulated(matrix_layout layout) {
  return layout == LAYOUT_DENSE_INT8 && DOT_IS_EMULATED;
}

typedef struct panel_args {
  const char *weights;
  size_t depth;
  size_t plane_bytes;
  const char *inputs;
  size_t input_stride;
  float *sums;
  size_t sums_stride;
  /* Full tiles share the work of fetching the next panel. The address may go out of bounds. */
  uintptr_t upcoming;
  size_t upcoming_stride; /* for each column */
} panel_args;

SPECIALIZED void add_column(matrix_layout layout, size_t vectors, size_t inputs, const panel_args *panel,
                            size_t column, vec *sums) {
  const char *weights = panel->weights + column * vectors * get_step_bytes(layout);
  input_quad factors[TILE_INPUTS];
  UNROLLED
  for (size_t input = 0; input < inputs; input++)
    factors[input] = load_input(layout, panel->inputs + input * panel->input_stride + column * LANE_BYTES,
                                panel->plane_bytes);
  if (inputs == TILE_INPUTS) /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    __builtin_prefetch((const void *)(panel->upcoming + column * panel->upcoming_stride), 0, 2);
  UNROLLED
  for (size_t i = 0; i < vectors; i++) {
    /* The hardware prefetcher stops at page boundaries. */
    if (inputs < TILE_INPUTS && i * get_step_bytes(layout) % MEMORY_ALIGNMENT == 0)
      __builtin_prefetch(weights + i * get_step_bytes(layout) + PREFETCH_BYTES);
    vec weight = load_weights(layout, weights + i * get_step_bytes(layout));
    UNROLLED
    for (size_t input = 0; input < inputs; input++)
      sums[input * vectors + i] =
          add_product(layout, inputs * vectors, factors[input], weight, sums[input * vectors + i]);
  }
}

/* A small tile interleaves its columns over several sets of sums, to reach MIN_INDEPENDENT_SUMS. */
SPECIALIZED void multiply_tile(matrix_layout layout, size_t vectors, size_t inputs, panel_args panel) {
  const size_t size = vectors * inputs;
  /* An emulated product ends in an addition, which has no latency to hide. */
  const size_t sets =
      !is_product_emulated(layout) && size < MIN_INDEPENDENT_SUMS ? MIN_INDEPENDENT_SUMS / size : 1;
  vec sums[TILE_INPUTS * PANEL_VECTORS];
  UNROLLED
  for (size_t i = 0; i < sets * size; i++)
    sums[i] = vec_create_accumulator();

  size_t column = 0;
  for (; column + sets <= panel.depth; column += sets) {
    UNROLLED
    for (size_t set = 0; set < sets; set++)
      add_column(layout, vectors, inputs, &panel, column + set, sums + set * size);
  }
  for (; sets > 1 && column < panel.depth; column++)
    add_column(layout, vectors, inputs, &panel, column, sums);

  UNROLLED
  for (size_t i = size; i < sets * size; i++) {
    if (layout == LAYOUT_DENSE_INT8)
      sums[i % size] = (vec)((ivec)sums[i % size] + (ivec)sums[i]);
    else
      sums[i % size] += sums[i];
  }
  UNROLLED
  for (size_t i = 0; i < size; i++) {
    if (layout == LAYOUT_DENSE_INT8 && DOT_SATURATES)
      sums[i] = (vec)((ivec)sums[i] + load_word(panel.inputs + i / vectors * panel.input_stride +
                                                PLANE_TOTAL * panel.plane_bytes));
    vec_store(panel.sums + i / vectors * panel.sums_stride + i % vectors * VEC_LANES, sums[i]);
  }
}

SPECIALIZED void multiply_panel(matrix_layout layout, size_t vectors, panel_args panel, size_t count) {
  /* An int8 product with temporaries also keeps each input in two registers. */
  const size_t max_inputs = layout == LAYOUT_DENSE_INT8 && DOT_TEMPORARIES > 0
                                ? size_min(TILE_INPUTS, (VEC_REGISTERS - DOT_TEMPORARIES) / (vectors + 2))
                                : TILE_INPUTS;
  const size_t column_bytes = vectors * get_step_bytes(layout);
  panel.upcoming = (uintptr_t)panel.weights + panel.depth * column_bytes;
  if (count >= TILE_INPUTS)
    panel.upcoming_stride = size_min(divide_up(column_bytes, count / TILE_INPUTS), MEMORY_ALIGNMENT);
  for (size_t inputs; count > 0; count -= inputs) {
    if (count >= max_inputs && (max_inputs <= 2 || count != max_inputs + 1))
      multiply_tile(layout, vectors, inputs = max_inputs, panel);
    else if (count >= 2)
      multiply_tile(layout, vectors, inputs = 2, panel);
    else
      multiply_tile(layout, vectors, inputs = 1, panel);
    panel.inputs += count > inputs ? inputs * panel.input_stride : 0;
    panel.sums += inputs * panel.sums_stride;
    panel.upcoming += panel.depth * panel.upcoming_stride;
  }
}

SPECIALIZED void multiply_panels(matrix_layout layout, const slab_product *product) {
  panel_args panel = {
      .depth = layout == LAYOUT_DENSE_INT8 ? divide_up(product->columns, LANE_BYTES) : product->columns,
      .plane_bytes = get_plane_bytes(product->columns),
      .inputs = product->inputs,
      .input_stride = product->input_stride,
      .sums_stride = product->sums_stride,
  };
  for (size_t row = 0; row < product->rows; row += PANEL_VECTORS * VEC_LANES) {
    size_t vectors = size_min(PANEL_VECTORS, divide_up(product->rows - row, VEC_LANES));
    panel.weights = (const char *)product->packed->arrays[ARRAY_WEIGHTS] +
                    (product->first_row + row) / VEC_LANES * panel.depth * get_step_bytes(layout);
    panel.sums = product->sums + row;
    UNROLLED
    for (size_t height = 1; height <= PANEL_VECTORS; height++) {
      if (vectors == height)
        multiply_panel(layout, height, panel, product->count);
    }
  }
}

static void multiply_dense(const slab_product *product) {
  multiply_panels(LAYOUT_DENSE, product);
}

static void multiply_widened(const slab_product *product) {
  multiply_panels(LAYOUT_DENSE_WIDENED, product);
}

static void multiply_dense_int8(const slab_product *product) {
  multiply_panels(LAYOUT_DENSE_INT8, product);
}

constexpr int BLOCK_VECTORS = BLOCK_ROWS / VEC_LANES;
constexpr int BLOCK_SETS = VEC_LANES >= 8 ? 4 : 2;

static inline void add_block(const float *weights, float input, vec sums[BLOCK_VECTORS]) {
  UNROLLED
  for (size_t i = 0; i < BLOCK_VECTORS; i++)
    sums[i] = vec_fma(vec_load(weights + i * VEC_LANES), vec_set(input), sums[i]);
}

static inline void sum_blocks(const packed_layout *packed, const row_group *group, const float *input,
                              float *output) {
  const float *weights = (const float *)packed->arrays[ARRAY_WEIGHTS] + group[0].first * BLOCK_ROWS;
  const uint32_t *columns = (const uint32_t *)packed->arrays[ARRAY_INDICES] + group[0].first;
  size_t count = group[1].first - group[0].first;
  vec sums[BLOCK_SETS * BLOCK_VECTORS];
  UNROLLED
  for (size_t i = 0; i < BLOCK_SETS * BLOCK_VECTORS; i++)
    sums[i] = vec_create_accumulator();
  for (; count >= BLOCK_SETS; count -= BLOCK_SETS) {
    UNROLLED
    for (size_t set = 0; set < BLOCK_SETS; set++, weights += BLOCK_ROWS)
      add_block(weights, input[*columns++], sums + set * BLOCK_VECTORS);
  }
  for (; count > 0; count--, weights += BLOCK_ROWS)
    add_block(weights, input[*columns++], sums);
  UNROLLED
  for (size_t i = BLOCK_VECTORS; i < BLOCK_SETS * BLOCK_VECTORS; i++)
    sums[i % BLOCK_VECTORS] += sums[i];
  UNROLLED
  for (size_t i = 0; i < BLOCK_VECTORS; i++)
    vec_store(output + i * VEC_LANES, sums[i]);
}

static void multiply_blocks(const slab_product *source) {
  slab_product product = *source;
  const row_group *group =
      (const row_group *)product.packed->arrays[ARRAY_GROUPS] + product.first_row / BLOCK_ROWS;
  for (size_t row = 0; row < product.rows; row += BLOCK_ROWS, group++) {
    for (size_t i = 0; i < product.count; i++)
      sum_blocks(product.packed, group, (const float *)(product.inputs + i * product.input_stride),
                 product.sums + i * product.sums_stride + row);
  }
}

/* An emulated dot product ends in an addition, which has no latency to hide. */
constexpr int BYTE_BLOCK_SETS = DOT_IS_EMULATED ? 1 : BLOCK_SETS;

typedef struct byte_block_cursor {
  const int8_t *weights;
  const uint16_t *indices;
  const char *planes[PLANE_TOTAL]; /* of the staged input; the second is the spread input of 16x1 blocks */
  int32_t correction;              /* of a split input */
} byte_block_cursor;

SPECIALIZED void add_byte_block(bool is_aligned, byte_block_cursor *cursor, ivec sums[BLOCK_VECTORS]) {
  input_quad quad = {};
  if (is_aligned) {
    size_t column = *cursor->indices++;
    quad.bytes = ivec_broadcast(cursor->planes[PLANE_MAGNITUDES] + column);
    if (DOT_SATURATES) {
      quad.signs = ivec_broadcast(cursor->planes[PLANE_SIGNS] + column);
      cursor->correction += load_word(cursor->planes[PLANE_CORRECTIONS] + column);
    }
  } else {
    int32_t bytes = 0;
    UNROLLED
    for (size_t byte = 0; byte < QUAD_BYTES; byte++)
      bytes |= load_word(cursor->planes[1] + *cursor->indices++);
    quad.bytes = ivec_set(bytes);
  }
  UNROLLED
  for (size_t i = 0; i < BLOCK_VECTORS; i++, cursor->weights += sizeof(ivec)) {
    ivec weights = ivec_load(cursor->weights);
    sums[i] = is_aligned ? add_quad_product(quad, weights, sums[i])
                         : add_unsplit_product(quad.bytes, weights, sums[i]);
    if (!DOT_SATURATES)
      sums[i] = (ivec)vec_commit_accumulator((vec)sums[i]);
  }
}

SPECIALIZED void sum_byte_blocks(bool is_aligned, byte_block_cursor *cursor, const uint16_t *end,
                                 float *output) {
  ivec sums[BYTE_BLOCK_SETS * BLOCK_VECTORS] = {};
  cursor->correction = 0;
  while (BYTE_BLOCK_SETS > 1 && end - cursor->indices >= BYTE_BLOCK_SETS * (is_aligned ? 1 : QUAD_BYTES)) {
    UNROLLED
    for (size_t set = 0; set < BYTE_BLOCK_SETS; set++)
      add_byte_block(is_aligned, cursor, sums + set * BLOCK_VECTORS);
  }
  while (cursor->indices != end) {
    add_byte_block(is_aligned, cursor, sums);
    if (cursor->indices == end)
      break;
    add_byte_block(is_aligned, cursor, sums);
    __asm__("" : "+r"(cursor->weights), "+r"(cursor->indices)); /* prevents computing their ends again */
  }
  UNROLLED
  for (size_t i = BLOCK_VECTORS; i < BYTE_BLOCK_SETS * BLOCK_VECTORS; i++)
    sums[i % BLOCK_VECTORS] += sums[i];
  UNROLLED
  for (size_t i = 0; i < BLOCK_VECTORS; i++)
    ivec_store(output + i * VEC_LANES, sums[i] + cursor->correction);
}

/* The weights of a slab are small enough to be read again for each input, so one cursor traverses all groups.
 */
SPECIALIZED void multiply_byte_blocks(bool is_aligned, slab_product product) {
  const row_group *groups =
      (const row_group *)product.packed->arrays[ARRAY_GROUPS] + product.first_row / BLOCK_ROWS;
  const uint16_t *indices = product.packed->arrays[ARRAY_INDICES];
  const size_t step_indices = is_aligned ? 1 : QUAD_BYTES;
  const size_t plane_count = !is_aligned ? 2 : DOT_SATURATES ? PLANE_TOTAL : 1;
  for (size_t i = 0; i < product.count; i++) {
    byte_block_cursor cursor = {
        .weights =
            (const int8_t *)product.packed->arrays[ARRAY_WEIGHTS] + groups->first * BLOCK_ROWS * QUAD_BYTES,
        .indices = indices + groups->first * step_indices,
    };
    UNROLLED
    for (size_t plane = 0; plane < plane_count; plane++) {
      cursor.planes[plane] =
          product.inputs + i * product.input_stride + plane * get_plane_bytes(product.columns);
      __asm__("" : "+r"(cursor.planes[plane])); /* prevents an addition in each step */
    }
    const row_group *group = groups;
    float *sums = product.sums + i * product.sums_stride;
    for (const float *end = sums + product.rows; sums < end; sums += BLOCK_ROWS)
      sum_byte_blocks(is_aligned, &cursor, indices + (++group)->first * step_indices, sums);
  }
}

static void multiply_blocks_16x4(const slab_product *product) {
  multiply_byte_blocks(true, *product);
}

static void multiply_blocks_16x1(const slab_product *product) {
  multiply_byte_blocks(false, *product);
}

static inline vec sum_quads(const float *runs, size_t count, const float *input) {
  vec sums[4] = {vec_set(0), vec_set(0), vec_set(0), vec_set(0)};
  for (; count > 0; count--, runs += (1 + QUAD_STEPS) * VEC_LANES, input += QUAD_COLUMNS) {
    ivec indices = ivec_load(runs);
    UNROLLED
    for (int step = 0; step < QUAD_STEPS; step++) {
      vec inputs = vec_permute4(input + step / 2 * 4, indices >> (2 * step));
      sums[step % 4] =
          vec_commit_accumulator(vec_fma(vec_load(runs + (1 + step) * VEC_LANES), inputs, sums[step % 4]));
    }
  }
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

static void multiply_two_of_four(const slab_product *source) {
  slab_product product = *source;
  size_t count = divide_up(product.columns, QUAD_COLUMNS);
  for (size_t row = 0; row < product.rows; row += VEC_LANES) {
    const float *runs = (const float *)product.packed->arrays[ARRAY_WEIGHTS] +
                        (product.first_row + row) * count * (1 + QUAD_STEPS);
    for (size_t i = 0; i < product.count; i++)
      vec_store(product.sums + i * product.sums_stride + row,
                sum_quads(runs, count, (const float *)(product.inputs + i * product.input_stride)));
  }
}

static inline vec sum_slices(const packed_layout *packed, const row_group *group, const void *input) {
  const uint32_t *words = packed->arrays[ARRAY_SLICES];
  vec sums = vec_set(0);
  for (size_t step = group[0].first_slice; step < group[1].first_slice; step++) {
    const uint32_t *columns = words + step * 2 * VEC_LANES;
    sums = vec_fma((vec)ivec_load(columns + VEC_LANES), vec_gather(input, columns), sums);
  }
  return sums;
}

static inline vec sum_windows(const packed_layout *packed, const row_group *group, const void *input) {
  constexpr int SETS = RUN_STEPS / 2;
  constexpr int RUN_FLOATS = (1 + RUN_STEPS) * VEC_LANES;
  constexpr int RUN_WORDS = RUN_STEPS * WINDOW_SEGMENTS / 4;
  const float *run = (const float *)packed->arrays[ARRAY_WEIGHTS] + group[0].first * RUN_FLOATS;
  const uint64_t *starts = (const uint64_t *)packed->arrays[ARRAY_INDICES] + group[0].first * RUN_WORDS;
  vec sums[SETS];
  UNROLLED
  for (int set = 0; set < SETS; set++)
    sums[set] = set == 0 ? sum_slices(packed, group, input) : vec_set(0);

  for (size_t count = group[1].first - group[0].first; count > 0;
       count--, run += RUN_FLOATS, starts += RUN_WORDS) {
    ivec indices = ivec_load(run);
    UNROLLED
    for (int step = 0; step < RUN_STEPS; step++) {
      /* Four starts share a word, because this loop is bound by loads. */
      const float *segments[WINDOW_SEGMENTS];
      UNROLLED
      for (int i = step * WINDOW_SEGMENTS; i < (step + 1) * WINDOW_SEGMENTS; i++)
        segments[i % WINDOW_SEGMENTS] = (const float *)input + (uint16_t)(starts[i / 4] >> (i % 4 * 16));
      vec inputs = vec_permute(segments, indices >> (step * PERMUTE_BITS));
      sums[step % SETS] = vec_fma(vec_load(run + (1 + step) * VEC_LANES), inputs, sums[step % SETS]);
    }
  }
  UNROLLED
  for (int set = 1; set < SETS; set++)
    sums[0] += sums[set];
  return sums[0];
}

/* The kernel is bound by reading the runs, so two steps share their indices if those have four bits. */
constexpr int BYTE_RUN_STEPS = PERMUTE_BYTES == 16 ? 2 : 1;

static inline ivec add_byte_run(const ivec *run, const uint16_t *starts, const uint8_t *input, ivec sums) {
  ivec shared_indices = ivec_load(run);
  UNROLLED
  for (int step = 0; step < BYTE_RUN_STEPS; step++) {
    ivec indices = BYTE_RUN_STEPS == 1 ? shared_indices : (shared_indices >> (4 * step) & 0x0F0F0F0F);
    sums = ivec_dot_bytes(ivec_permute_bytes(input + starts[step], indices), ivec_load(run + 1 + step), sums);
  }
  return sums;
}

static inline vec sum_byte_windows(const packed_layout *packed, const row_group *group, const void *input) {
  constexpr int RUN_VECTORS = 1 + BYTE_RUN_STEPS;
  const ivec *run = (const ivec *)packed->arrays[ARRAY_WEIGHTS] + group[0].first * RUN_VECTORS;
  const uint16_t *starts = (const uint16_t *)packed->arrays[ARRAY_INDICES] + group[0].first * BYTE_RUN_STEPS;
  size_t count = group[1].first - group[0].first;
  ivec even = ivec_set(0);
  ivec odd = ivec_set(0);
  for (; count >= 2; count -= 2, run += 2 * RUN_VECTORS, starts += 2 * BYTE_RUN_STEPS) {
    even = add_byte_run(run, starts, input, even);
    odd = add_byte_run(run + RUN_VECTORS, starts + BYTE_RUN_STEPS, input, odd);
  }
  if (count > 0)
    even = add_byte_run(run, starts, input, even);
  return (vec)(even + odd);
}

typedef vec group_kernel(const packed_layout *packed, const row_group *group, const void *input);

/* Stores the sums in sorted order and scatters them afterwards, which avoids store-forwarding stalls. */
SPECIALIZED void multiply_sorted(group_kernel *kernel, slab_product product) {
  const row_group *groups =
      (const row_group *)product.packed->arrays[ARRAY_GROUPS] + product.first_row / VEC_LANES;
  size_t count = divide_up(product.rows, VEC_LANES);
  for (size_t group = 0; group < count; group++) {
    for (size_t i = 0; i < product.count; i++)
      vec_store(product.sums + i * product.sums_stride + group * VEC_LANES,
                kernel(product.packed, groups + group, product.inputs + i * product.input_stride));
  }
  for (size_t i = 0; groups->is_sorted && i < product.count; i++) {
    float *sums = product.sums + i * product.sums_stride;
    uint32_t sorted[SLAB_ROWS];
    memcpy(sorted, sums, count * sizeof(vec));
    for (size_t group = 0; group < count; group++) {
      UNROLLED
      for (size_t lane = 0; lane < VEC_LANES; lane++)
        memcpy(sums + groups[group].rows[lane], sorted + group * VEC_LANES + lane, sizeof(float));
    }
  }
}

static void multiply_sliced(const slab_product *product) {
  multiply_sorted(sum_slices, *product);
}

static void multiply_windowed(const slab_product *product) {
  multiply_sorted(sum_windows, *product);
}

static void multiply_windowed_int8(const slab_product *product) {
  multiply_sorted(sum_byte_windows, *product);
}

const matrix_kernels KERNEL_TABLE(matrix_kernels) = {
    .multiply =
        {
            [LAYOUT_DENSE] = multiply_dense,
            [LAYOUT_DENSE_WIDENED] = multiply_widened,
            [LAYOUT_DENSE_INT8] = multiply_dense_int8,
            [LAYOUT_BLOCKS] = multiply_blocks,
            [LAYOUT_TWO_OF_FOUR] = multiply_two_of_four,
            [LAYOUT_SLICED] = multiply_sliced,
            [LAYOUT_WINDOWED] = multiply_windowed,
            [LAYOUT_WINDOWED_INT8] = multiply_windowed_int8,
            [LAYOUT_BLOCKS_16X4_INT8] = multiply_blocks_16x4,
            [LAYOUT_BLOCKS_16X1_INT8] = multiply_blocks_16x1,
        },
    .expand_input =
        {
            [LAYOUT_DENSE_INT8] = DOT_SATURATES ? split_input : nullptr,
            [LAYOUT_BLOCKS_16X4_INT8] = DOT_SATURATES ? split_input : nullptr,
            [LAYOUT_BLOCKS_16X1_INT8] = spread_input,
        },
    .lanes = VEC_LANES,
    .index_bits = PERMUTE_BITS,
    .run_steps = RUN_STEPS,
    .window_segments = WINDOW_SEGMENTS,
    .int8_window_bytes = PERMUTE_BYTES,
    .int8_run_steps = BYTE_RUN_STEPS,
};
