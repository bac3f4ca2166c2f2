/* Products in the Winograd layouts. A unit of work is one slab over one block. */
#include "kernel/winograd.h"

#include <string.h>

#include "kernel/staging.h"

/* The magnitude of a window is the sum of its inputs' absolute values, each times its channel's scale. The
 * rounding error of every output of a tile is proportional to the largest, so a block is convolved directly
 * unless that is at most MAX_MAGNITUDE_RATIO times the smallest. */
constexpr float MAX_MAGNITUDE_RATIO = 16;
constexpr float MAX_MAGNITUDE = 0x1p70F;

/* Pads to an odd number of cache lines, which avoids set conflicts. */
static size_t pad_floats(size_t floats) {
  return round_up(floats, CACHE_LINE_FLOATS) | CACHE_LINE_FLOATS;
}

/* Strides, and offsets within the scratch, in floats. A direct convolution keeps the pixels of all channels
 * in `inputs`, and its sums by pixel; both are smaller than the components. */
typedef struct scratch_layout {
  size_t line_pixels;
  size_t pixel_floats;  /* of the padded block, for one vector of channels */
  size_t input_stride;  /* between components */
  size_t sums_stride;   /* between components */
  size_t vector_stride; /* between the sums of output vectors */
  size_t plane_stride;  /* of the transposed sums */
  size_t sums;          /* the inputs are at offset 0 */
  size_t pixels;        /* of one vector of input or output channels */
  size_t columns;
  size_t planes;
  size_t magnitudes;
  size_t column_maxima;
  size_t column_minima;
  size_t end;
} scratch_layout;

static scratch_layout get_scratch_layout(const winograd_tiling *tiling) {
  size_t lanes = tiling->kernels->lanes;
  scratch_layout layout = {.line_pixels = tiling->block_width + WINOGRAD_HALO};
  size_t pixel_count = (tiling->block_height + WINOGRAD_HALO) * layout.line_pixels;
  layout.pixel_floats = pixel_count * lanes;
  layout.input_stride = pad_floats(tiling->block_tiles * tiling->row_floats);
  layout.sums_stride = pad_floats(tiling->block_tiles * lanes);
  layout.vector_stride = pad_floats(tiling->component_count * layout.sums_stride);
  layout.plane_stride = pad_floats(pixel_count + MAX_LANES);
  layout.sums = tiling->component_count * layout.input_stride;
  layout.pixels = layout.sums + tiling->slab_rows / lanes * layout.vector_stride;
  layout.columns = layout.pixels + pad_floats(layout.pixel_floats);
  layout.planes =
      layout.columns + pad_floats((tiling->tile_size + WINOGRAD_HALO) * layout.line_pixels * lanes);
  layout.magnitudes = layout.planes + lanes * layout.plane_stride;
  layout.column_maxima = layout.magnitudes + layout.plane_stride;
  layout.column_minima = layout.column_maxima + pad_floats(tiling->block_width);
  layout.end = layout.column_minima + pad_floats(tiling->block_width);
  return layout;
}

size_t winograd_get_scratch_bytes(const winograd_tiling *tiling) {
  return get_scratch_layout(tiling).end * sizeof(float);
}

typedef struct block_job {
  const packed_matrix *matrix;
  const matrix_product *product;
  const float *weights;
  winograd_tiling tiling;
  scratch_layout layout;
  float *scratch;
  /* The current block, in outputs. */
  size_t image;
  size_t top;
  size_t left;
  size_t height;
  size_t width;
  bool is_direct;
} block_job;

/* Writes only the pixels that are inside the image. */
static void stage_vector(const block_job *job, size_t vector, float *pixels) {
  const sliding_axis *y = &job->matrix->usage.window.y;
  const sliding_axis *x = &job->matrix->usage.window.x;
  index_range lines = get_valid_range(y, job->top, 1, job->height + WINOGRAD_HALO);
  index_range columns = get_valid_range(x, job->left, 1, job->width + WINOGRAD_HALO);
  if (lines.first == lines.end || columns.first == columns.end)
    return;
  size_t lanes = job->tiling.kernels->lanes;
  size_t channel = vector * lanes;
  winograd_source source = {
      .input = job->product->input + job->image * job->product->input_stride +
               (channel * y->inputs + job->top + lines.first - y->padding) * x->inputs +
               (job->left + columns.first - x->padding),
      .plane_stride = y->inputs * x->inputs,
      .line_stride = x->inputs,
      .channel_count = size_min(lanes, job->tiling.channel_count - channel),
      .line_count = lines.end - lines.first,
      .width = columns.end - columns.first,
      .channel_scales = job->weights + job->tiling.scales_offset + channel,
  };
  size_t first = lines.first * job->layout.line_pixels + columns.first;
  job->tiling.kernels->stage_pixels(&source, job->layout.line_pixels, pixels + first * lanes,
                                    job->scratch + job->layout.magnitudes + first);
}

/* False for a NaN or an infinity too. */
static bool has_uniform_magnitudes(const block_job *job) {
  const scratch_layout *layout = &job->layout;
  size_t tile_size = job->tiling.tile_size;
  float *minima = job->scratch + layout->column_minima;
  float *maxima = job->scratch + layout->column_maxima;
  for (size_t top = 0; top < job->height; top += tile_size) {
    job->tiling.kernels->reduce_windows(job->scratch + layout->magnitudes + top * layout->line_pixels,
                                        layout->line_pixels, size_min(tile_size, job->height - top),
                                        job->width, minima, maxima);
    for (size_t left = 0; left < job->width; left += tile_size) {
      size_t end = size_min(left + tile_size, job->width);
      float minimum = MAX_MAGNITUDE / MAX_MAGNITUDE_RATIO;
      for (size_t column = left; column < end; column++)
        minimum = minima[column] < minimum ? minima[column] : minimum;
      for (size_t column = left; column < end; column++) {
        if (!(maxima[column] <= minimum * MAX_MAGNITUDE_RATIO))
          return false;
      }
    }
  }
  return true;
}

static winograd_transform describe_transform(const block_job *job, size_t line_pixels, size_t components,
                                             size_t component_stride) {
  return (winograd_transform){.tile_size = job->tiling.tile_size,
                              .tile_rows = divide_up(job->height, job->tiling.tile_size),
                              .tile_columns = divide_up(job->width, job->tiling.tile_size),
                              .pixels = job->scratch + job->layout.pixels,
                              .line_stride = line_pixels * job->tiling.kernels->lanes,
                              .components = job->scratch + components,
                              .component_stride = component_stride,
                              .columns = job->scratch + job->layout.columns};
}

static void stage_block(block_job *job) {
  const winograd_tiling *tiling = &job->tiling;
  const scratch_layout *layout = &job->layout;
  winograd_transform transform = describe_transform(job, layout->line_pixels, 0, layout->input_stride);
  /* Lanes after the last channel keep the pixels of the previous vector, and their weights are zero. */
  memset(transform.pixels, 0, layout->pixel_floats * sizeof(float));
  memset(job->scratch + layout->magnitudes, 0, layout->plane_stride * sizeof(float));
  for (size_t vector = 0; vector < tiling->input_vectors; vector++) {
    stage_vector(job, vector, transform.pixels);
    tiling->kernels->transform_inputs(&transform);
    transform.components += tiling->block_tiles * tiling->kernels->lanes;
  }
  job->is_direct = !has_uniform_magnitudes(job);
  if (!job->is_direct)
    return;
  memset(job->scratch, 0, tiling->input_vectors * layout->pixel_floats * sizeof(float));
  for (size_t vector = 0; vector < tiling->input_vectors; vector++)
    stage_vector(job, vector, job->scratch + vector * layout->pixel_floats);
}

static void sum_slab(const block_job *job, index_range rows) {
  const winograd_tiling *tiling = &job->tiling;
  const scratch_layout *layout = &job->layout;
  size_t lanes = tiling->kernels->lanes;
  winograd_product product = {.panel_count = divide_up(rows.end - rows.first, tiling->kernels->panel_rows),
                              .input_vectors = tiling->input_vectors,
                              .sums = job->scratch + layout->sums,
                              .sums_stride = layout->vector_stride};
  size_t weight_floats = product.panel_count * tiling->kernels->panel_rows * tiling->row_floats;
  if (job->is_direct) {
    product.weights = job->weights + tiling->taps_offset + rows.first * tiling->row_floats * WINOGRAD_TAPS;
    product.input_stride = layout->pixel_floats;
    product.item_count = (job->height - 1) * layout->line_pixels + job->width;
    for (size_t tap = 0; tap < WINOGRAD_TAPS; tap++, product.weights += weight_floats) {
      product.inputs = job->scratch + (tap / 3 * layout->line_pixels + tap % 3) * lanes;
      product.accumulates = tap > 0;
      tiling->kernels->multiply(&product);
    }
    return;
  }
  product.weights = job->weights + rows.first * tiling->row_floats * tiling->component_count;
  product.input_stride = tiling->block_tiles * lanes;
  product.item_count = divide_up(job->height, tiling->tile_size) * divide_up(job->width, tiling->tile_size);
  for (size_t component = 0; component < tiling->component_count; component++) {
    product.inputs = job->scratch + component * layout->input_stride;
    tiling->kernels->multiply(&product);
    product.weights += weight_floats;
    product.sums += layout->sums_stride;
  }
}

/* Runs the epilogue of up to one vector of rows, whose sums are by pixel. */
static void finish_vector(const block_job *job, index_range rows, const float *pixels, size_t line_pixels) {
  const matrix_product *product = job->product;
  const sliding_window *window = &job->matrix->usage.window;
  const staging_kernels *staging = KERNEL_SELECT(staging_kernels, job->matrix->isa);
  size_t lanes = job->tiling.kernels->lanes;
  float *planes = job->scratch + job->layout.planes;
  staging->transpose(pixels, lanes, (job->height - 1) * line_pixels + job->width, lanes, planes,
                     job->layout.plane_stride);

  unary_function activation = product->activation;
  bool is_contiguous = job->width == window->x.outputs && job->width == line_pixels;
  tile_epilogue epilogue = {.sums_stride = job->layout.plane_stride,
                            .bias = product->bias ? product->bias + rows.first : nullptr,
                            .residual_stride = window->y.outputs * window->x.outputs,
                            .output_stride = window->y.outputs * window->x.outputs,
                            .planes = rows.end - rows.first,
                            .lines = 1,
                            .width = is_contiguous ? job->height * job->width : job->width,
                            .bounds = extract_bounds(&activation)};
  for (size_t line = 0; line < (is_contiguous ? 1 : job->height); line++) {
    size_t offset = rows.first * epilogue.output_stride + (job->top + line) * window->x.outputs + job->left;
    epilogue.sums = planes + line * line_pixels;
    epilogue.output = product->output + job->image * product->output_stride + offset;
    if (product->residual)
      epilogue.residual = product->residual + job->image * product->residual_stride + offset;
    staging->finish_tile(&epilogue);
    for (size_t plane = 0; activation.kind != UNARY_IDENTITY && plane < epilogue.planes; plane++) {
      float *output = epilogue.output + plane * epilogue.output_stride;
      kernel_unary(job->matrix->isa, activation, output, output, epilogue.width);
    }
  }
}

static void finish_slab(const block_job *job, index_range rows) {
  size_t lanes = job->tiling.kernels->lanes;
  winograd_transform transform =
      describe_transform(job, job->width, job->layout.sums, job->layout.sums_stride);
  for (size_t row = rows.first; row < rows.end; row += lanes) {
    index_range vector_rows = {row, size_min(row + lanes, rows.end)};
    if (job->is_direct) {
      finish_vector(job, vector_rows, transform.components, job->layout.line_pixels);
    } else {
      job->tiling.kernels->transform_sums(&transform);
      finish_vector(job, vector_rows, transform.pixels, job->width);
    }
    transform.components += job->layout.vector_stride;
  }
}

void winograd_multiply(const packed_matrix *matrix, const packed_layout *packed,
                       const matrix_product *product) {
  const sliding_window *window = &matrix->usage.window;
  const winograd_tiling tiling = winograd_choose_tiling(matrix, packed->layout);
  block_job job = {.matrix = matrix,
                   .product = product,
                   .weights = packed->arrays[ARRAY_WEIGHTS],
                   .tiling = tiling,
                   .layout = get_scratch_layout(&tiling),
                   .scratch = product->scratch};
  size_t block_columns = divide_up(window->x.outputs, tiling.block_width);
  size_t image_blocks = block_columns * divide_up(window->y.outputs, tiling.block_height);
  size_t slab_count = divide_up(matrix->rows, tiling.slab_rows);
  index_range units = get_partition_range(product->part, product->count * image_blocks * slab_count);
  for (size_t unit = units.first; unit < units.end; unit++) {
    size_t row = unit % slab_count * tiling.slab_rows;
    if (row == 0 || unit == units.first) {
      size_t block = unit / slab_count;
      job.image = block / image_blocks;
      job.top = block % image_blocks / block_columns * tiling.block_height;
      job.left = block % block_columns * tiling.block_width;
      job.height = size_min(tiling.block_height, window->y.outputs - job.top);
      job.width = size_min(tiling.block_width, window->x.outputs - job.left);
      stage_block(&job);
    }
    index_range rows = {row, size_min(row + tiling.slab_rows, matrix->rows)};
    sum_slab(&job, rows);
    finish_slab(&job, rows);
  }
}
