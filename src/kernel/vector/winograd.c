/* The kernels of the Winograd layouts. */
#include "kernel/winograd.h"

#include "kernel/staging.h"
#include "kernel/vector/vec.h"

constexpr int PANEL_VECTORS = VEC_LANES == 4 && VEC_ACCUMULATORS >= 24 ? 4 : 2;
constexpr int PANEL_ROWS = PANEL_VECTORS * VEC_LANES;
/* With 32 registers, 16 sums saturate the multiply-add units, and more make GCC spill. */
constexpr int MAX_ITEMS = (VEC_ACCUMULATORS > 16 ? 16 : VEC_ACCUMULATORS) / PANEL_VECTORS;
/* The weights of a chunk of channels stay in L1 for all items. */
constexpr int CHUNK_BYTES = 8 << 10;
constexpr int CHUNK_VECTORS = CHUNK_BYTES / (VEC_LANES * PANEL_ROWS * sizeof(float));
constexpr int PREFETCH_BYTES = CHUNK_BYTES;

constexpr int MAX_SIDE = 4 + WINOGRAD_HALO;
constexpr float INNER = WINOGRAD_INNER_POINT;
constexpr float OUTER = WINOGRAD_OUTER_POINT;

static void combine_taps(const float coefficients[WINOGRAD_TAPS], const float *taps, size_t count,
                         float *target) {
  for (size_t i = 0; i < count; i += VEC_LANES) {
    vec sum = vec_set(0);
    UNROLLED
    for (size_t tap = 0; tap < WINOGRAD_TAPS; tap++)
      sum = vec_fma(vec_load(taps + tap * count + i), vec_set(coefficients[tap]), sum);
    vec_store(target + i, sum);
  }
}

SPECIALIZED void add_magnitudes(const winograd_source *source, size_t channel_count, const float *input,
                                size_t count, float *magnitudes) {
  vec sum = vec_set(0);
#pragma GCC unroll 4
  for (size_t channel = 0; channel < channel_count; channel++, input += source->plane_stride)
    sum = vec_fma(vec_abs(vec_load_up_to(input, count)), vec_set(source->channel_scales[channel]), sum);
  vec_store(magnitudes, vec_load(magnitudes) + sum);
}

/* For a full vector of channels and at least four columns. The last four may overlap the previous ones. */
static inline void transpose_line(const winograd_source *source, const float *input, float *pixels) {
  for (size_t next = 0; next < source->width; next += 4) {
    size_t column = size_min(next, source->width - 4);
    UNROLLED
    for (size_t lane = 0; lane < VEC_LANES; lane += 4)
      transpose_4x4(input + lane * source->plane_stride + column, source->plane_stride,
                    pixels + column * VEC_LANES + lane, VEC_LANES);
  }
}

SPECIALIZED void stage_lines(bool is_full, winograd_source source, size_t line_pixels, float *pixels,
                             float *magnitudes) {
  size_t channel_count = is_full ? VEC_LANES : source.channel_count;
  for (size_t line = 0; line < source.line_count; line++) {
    const float *input = source.input + line * source.line_stride;
    size_t first = line * line_pixels;
    size_t column = 0;
    for (; column + VEC_LANES <= source.width; column += VEC_LANES)
      add_magnitudes(&source, channel_count, input + column, VEC_LANES, magnitudes + first + column);
    if (column < source.width)
      add_magnitudes(&source, channel_count, input + column, source.width % VEC_LANES,
                     magnitudes + first + column);
    if (is_full)
      transpose_line(&source, input, pixels + first * VEC_LANES);
    else
      KERNEL_TABLE(staging_kernels)
          .transpose(input, source.plane_stride, channel_count, source.width, pixels + first * VEC_LANES,
                     VEC_LANES);
  }
}

static void stage_pixels(const winograd_source *source, size_t line_pixels, float *pixels,
                         float *magnitudes) {
  if (source->channel_count == VEC_LANES && source->width >= 4)
    stage_lines(true, *source, line_pixels, pixels, magnitudes);
  else
    stage_lines(false, *source, line_pixels, pixels, magnitudes);
}

static inline vec sum_adjacent(const float *source) {
  return vec_load(source) + vec_load(source + 1) + vec_load(source + 2);
}

static void reduce_windows(const float *magnitudes, size_t line_pixels, size_t height, size_t width,
                           float *minima, float *maxima) {
  for (size_t column = 0; column < width; column += VEC_LANES) {
    vec upper = sum_adjacent(magnitudes + column);
    vec middle = sum_adjacent(magnitudes + line_pixels + column);
    vec minimum = vec_set(INFINITY);
    ivec maximum = ivec_set(0); /* as a bit pattern, in which NaN exceeds infinity */
    for (size_t line = 0; line < height; line++) {
      vec lower = sum_adjacent(magnitudes + (line + 2) * line_pixels + column);
      vec window = upper + middle + lower;
      maximum = ivec_max(maximum, (ivec)vec_abs(window));
      minimum = vec_min(minimum, window);
      upper = middle;
      middle = lower;
    }
    ivec_store(maxima + column, maximum);
    vec_store(minima + column, minimum);
  }
}

static inline vec add_scaled(vec sum, float factor, vec x) {
  return vec_fma(x, vec_set(factor), sum);
}

static inline vec subtract_scaled(vec difference, float factor, vec x) {
  return vec_fma(-x, vec_set(factor), difference);
}

/* The input transform, B^T, along one axis. A component's coefficients are those of the polynomial whose
 * roots are the other interpolation points. */
SPECIALIZED void transform_input_line(size_t tile_size, const float *source, size_t source_stride,
                                      float *target, size_t target_stride) {
  vec x[MAX_SIDE];
  UNROLLED
  for (size_t i = 0; i < tile_size + WINOGRAD_HALO; i++)
    x[i] = vec_load(source + i * source_stride);
  if (tile_size == 2) {
    vec_store(target, x[2] - x[0]);
    vec_store(target + target_stride, x[2] + x[1]);
    vec_store(target + 2 * target_stride, x[2] - x[1]);
    vec_store(target + 3 * target_stride, x[3] - x[1]);
    return;
  }
  UNROLLED
  for (size_t i = 0; i < 2; i++) {
    float point = i == 0 ? INNER : OUTER;
    float other_square = i == 0 ? OUTER * OUTER : INNER * INNER;
    vec even = subtract_scaled(x[4], other_square, x[2]);
    vec odd = subtract_scaled(x[3], other_square, x[1]);
    vec_store(target + (1 + 2 * i) * target_stride, add_scaled(even, point, odd));
    vec_store(target + (2 + 2 * i) * target_stride, subtract_scaled(even, point, odd));
    vec_store(target + 5 * i * target_stride,
              add_scaled(subtract_scaled(x[4 + i], INNER * INNER + OUTER * OUTER, x[2 + i]),
                         INNER * INNER * OUTER * OUTER, x[i]));
  }
}

/* The output transform, A^T, along one axis. Output i weighs a component by its point to the power of i. */
SPECIALIZED void transform_sum_line(size_t tile_size, const float *source, size_t source_stride,
                                    float *target, size_t target_stride) {
  vec x[MAX_SIDE];
  UNROLLED
  for (size_t i = 0; i < tile_size + WINOGRAD_HALO; i++)
    x[i] = vec_load(source + i * source_stride);
  vec inner_even = x[1] + x[2];
  vec inner_odd = x[1] - x[2];
  if (tile_size == 2) {
    vec_store(target, inner_even + x[0]);
    vec_store(target + target_stride, inner_odd + x[3]);
    return;
  }
  vec outer_even = x[3] + x[4];
  vec outer_odd = x[3] - x[4];
  vec_store(target, inner_even + outer_even + x[0]);
  vec_store(target + target_stride, add_scaled(inner_odd * INNER, OUTER, outer_odd));
  vec_store(target + 2 * target_stride, add_scaled(inner_even * (INNER * INNER), OUTER * OUTER, outer_even));
  vec_store(target + 3 * target_stride,
            add_scaled(add_scaled(x[5], INNER * INNER * INNER, inner_odd), OUTER * OUTER * OUTER, outer_odd));
}

/* The vertical pass runs once for a row of tiles, since adjacent tiles share two columns. */
SPECIALIZED void transform_input_tiles(size_t tile_size, winograd_transform transform) {
  const size_t side = tile_size + WINOGRAD_HALO;
  float *components = transform.components;
  for (size_t row = 0; row < transform.tile_rows; row++) {
    const float *pixels = transform.pixels + row * tile_size * transform.line_stride;
    for (size_t column = 0; column < transform.tile_columns * tile_size + WINOGRAD_HALO; column++)
      transform_input_line(tile_size, pixels + column * VEC_LANES, transform.line_stride,
                           transform.columns + column * side * VEC_LANES, VEC_LANES);
    for (size_t line = 0; line < side; line++) {
      for (size_t tile = 0; tile < transform.tile_columns; tile++)
        transform_input_line(tile_size, transform.columns + (tile * tile_size * side + line) * VEC_LANES,
                             side * VEC_LANES,
                             components + line * side * transform.component_stride + tile * VEC_LANES,
                             transform.component_stride);
    }
    components += transform.tile_columns * VEC_LANES;
  }
}

/* Writes in address order, so the excess columns of a line's last tile are overwritten by the next line. */
SPECIALIZED void transform_sum_tiles(size_t tile_size, winograd_transform transform) {
  const size_t side = tile_size + WINOGRAD_HALO;
  const size_t tile_floats = side * tile_size * VEC_LANES;
  const float *components = transform.components;
  for (size_t row = 0; row < transform.tile_rows; row++) {
    for (size_t column = 0; column < side; column++) {
      for (size_t tile = 0; tile < transform.tile_columns; tile++)
        transform_sum_line(tile_size, components + column * transform.component_stride + tile * VEC_LANES,
                           side * transform.component_stride,
                           transform.columns + tile * tile_floats + column * tile_size * VEC_LANES,
                           VEC_LANES);
    }
    for (size_t line = 0; line < tile_size; line++) {
      float *pixels = transform.pixels + (row * tile_size + line) * transform.line_stride;
      for (size_t tile = 0; tile < transform.tile_columns; tile++)
        transform_sum_line(tile_size, transform.columns + tile * tile_floats + line * VEC_LANES,
                           tile_size * VEC_LANES, pixels + tile * tile_size * VEC_LANES, VEC_LANES);
    }
    components += transform.tile_columns * VEC_LANES;
  }
}

static void transform_inputs(const winograd_transform *transform) {
  if (transform->tile_size == 4)
    transform_input_tiles(4, *transform);
  else
    transform_input_tiles(2, *transform);
}

static void transform_sums(const winograd_transform *transform) {
  if (transform->tile_size == 4)
    transform_sum_tiles(4, *transform);
  else
    transform_sum_tiles(2, *transform);
}

/* The weights stream from memory. Each pass over a chunk prefetches its share of the next chunk, so that the
 * transfer overlaps with all of the arithmetic. The address is an integer, since it may go out of bounds. */
typedef struct weight_prefetch {
  uintptr_t address;
  size_t step; /* in bytes, for each cache line of weights that is read */
} weight_prefetch;

SPECIALIZED void multiply_items(size_t item_count, const winograd_product *chunk, size_t first_item,
                                weight_prefetch *prefetch) {
  float *target = chunk->sums + first_item * VEC_LANES;
  vec sums[VEC_ACCUMULATORS];
  UNROLLED
  for (size_t i = 0; i < item_count * PANEL_VECTORS; i++)
    sums[i] = vec_create_accumulator();

  const float *weights = chunk->weights;
  const float *inputs = chunk->inputs + first_item * VEC_LANES;
  for (size_t count = chunk->input_vectors; count > 0; count--, inputs += chunk->input_stride) {
    UNROLLED
    for (size_t lane = 0; lane < VEC_LANES; lane++, weights += PANEL_ROWS) {
      vec factors[PANEL_VECTORS];
      UNROLLED
      for (size_t i = 0; i < PANEL_VECTORS; i++) {
        if ((lane * PANEL_ROWS + i * VEC_LANES) % CACHE_LINE_FLOATS == 0) {
          __builtin_prefetch((const void *)prefetch->address, 0, 2); /* NOLINT(performance-no-int-to-ptr) */
          prefetch->address += prefetch->step;
          __asm__("" : "+r"(prefetch->address)); /* prevents one induction variable for each lane */
        }
        factors[i] = vec_load(weights + i * VEC_LANES);
      }
      UNROLLED
      for (size_t i = 0; i < item_count * PANEL_VECTORS; i++)
        sums[i] = vec_accumulate(VEC_ACCUMULATORS, factors[i % PANEL_VECTORS],
                                 vec_set(inputs[i / PANEL_VECTORS * VEC_LANES + lane]), sums[i]);
    }
  }

  if (chunk->accumulates) {
    UNROLLED
    for (size_t i = 0; i < item_count * PANEL_VECTORS; i++)
      sums[i] += vec_load(target + i % PANEL_VECTORS * chunk->sums_stride + i / PANEL_VECTORS * VEC_LANES);
  }
  UNROLLED
  for (size_t i = 0; i < item_count * PANEL_VECTORS; i++)
    vec_store(target + i % PANEL_VECTORS * chunk->sums_stride + i / PANEL_VECTORS * VEC_LANES, sums[i]);
}

/* Distributes the items evenly over the passes, so that none has too few independent sums. */
static void multiply(const winograd_product *product) {
  const size_t pass_count = divide_up(product->item_count, MAX_ITEMS);
  const size_t min_items = product->item_count / pass_count;
  const size_t longer_passes = product->item_count % pass_count;
  weight_prefetch prefetch = {.step = divide_up(MEMORY_ALIGNMENT, pass_count)};
  winograd_product chunk = *product;
  for (size_t panel = 0; panel < product->panel_count; panel++) {
    chunk.sums = product->sums + panel * PANEL_VECTORS * chunk.sums_stride;
    for (size_t first = 0; first < product->input_vectors; first += CHUNK_VECTORS) {
      chunk.inputs = product->inputs + first * chunk.input_stride;
      chunk.input_vectors = size_min(CHUNK_VECTORS, product->input_vectors - first);
      chunk.accumulates = product->accumulates || first > 0;
      prefetch.address = (uintptr_t)chunk.weights + PREFETCH_BYTES;
      for (size_t pass = 0, item = 0; pass < pass_count; pass++) {
        size_t item_count = min_items + (pass < longer_passes);
        UNROLLED
        for (size_t count = 1; count <= MAX_ITEMS; count++) {
          if (item_count == count)
            multiply_items(count, &chunk, item, &prefetch);
        }
        item += item_count;
      }
      chunk.weights += chunk.input_vectors * VEC_LANES * PANEL_ROWS;
    }
  }
}

const winograd_kernels KERNEL_TABLE(winograd_kernels) = {
    combine_taps, stage_pixels,   reduce_windows, transform_inputs,
    multiply,     transform_sums, VEC_LANES,      PANEL_ROWS,
};
