/* Convolution by im2col: the box of each tap is copied into a matrix with one column per output position,
 * which BLAS multiplies. */
#include "op/convolve.h"

#include "op/blas.h"
#include "op/convolve_job.h"

/* Images are batched until a matrix has about this many columns, so that small planes amortize BLAS's packing
 * and large ones stay in cache. */
constexpr int TARGET_COLUMN_COUNT = 512;

/* A larger plane is processed in strips whose im2col matrix has about this many elements. */
constexpr int TARGET_MATRIX_SIZE = 1 << 16;

/* Consecutive images of the batch, and one channel group. */
typedef struct tile {
  int64_t first;
  int64_t count;
  int64_t group;
} tile;

/* im2col into `columns`, whose padding is already zero, or col2im if the target is the image. */
static void transfer_columns(const job *j, tile block) {
  int64_t area = j->width / block.count;
  for (int64_t sample = 0; sample < block.count; sample++)
    for (int64_t channel = 0; channel < j->group_inputs; channel++) {
      float *image = get_image_plane(j, block.first + sample, block.group * j->group_inputs + channel);
      for (int64_t t = 0; t < j->tap_count; t++)
        transfer_tap(j, j->taps[t], image,
                     j->columns + (channel * j->tap_count + t) * j->width + sample * area);
    }
}

/* Gathers the outputs into `rows`, or adds `rows` to them if they are the target. */
static void transfer_rows(const job *j, tile block) {
  int64_t area = j->width / block.count;
  for (int64_t sample = 0; sample < block.count; sample++)
    for (int64_t channel = 0; channel < j->group_outputs; channel++) {
      float *output = get_output_plane(j, block.first + sample, block.group * j->group_outputs + channel);
      float *line = j->rows + channel * j->width + sample * area;
      if (j->target == TO_OUTPUT)
        add_run(output, 1, line, area);
      else
        copy_run(line, output, 1, area);
    }
}

/* Whether the im2col matrix of one image equals that image. */
static bool is_pointwise(const window *w) {
  bool result = true;
  for (int i = 0; i < WINDOW_AXES; i++) {
    const window_axis *axis = &w->axes[i];
    result =
        result && axis->kernel == 1 && axis->stride == 1 && axis->before == 0 && axis->output == axis->input;
  }
  return result;
}

/* A tile of one image uses the output in place as `rows`, and a pointwise one its image as `columns`. */
static shears_status run_tile(context *ctx, const job *j, tile block) {
  int64_t depth = j->group_inputs * j->tap_count;
  bool copies_rows = block.count > 1;
  bool copies_columns = copies_rows || !is_pointwise(&j->window);
  float *filters = j->weight + block.group * j->group_outputs * depth;
  float *column_data =
      copies_columns ? j->columns : get_image_plane(j, block.first, block.group * j->group_inputs);
  float *row_data = copies_rows ? j->rows : get_output_plane(j, block.first, block.group * j->group_outputs);
  blas_matrix weight = blas_dense(filters, j->group_outputs, depth);
  blas_matrix columns = blas_dense(column_data, depth, j->width);
  blas_matrix rows = {row_data, j->group_outputs, j->width, copies_rows ? j->width : j->output_area, 1};
  if (j->target != TO_IMAGE && copies_columns)
    transfer_columns(j, block);
  if (j->target != TO_OUTPUT && copies_rows)
    transfer_rows(j, block);

  if (j->target == TO_WEIGHT)
    return blas_multiply(ctx, rows, blas_transpose(columns), filters, true);
  if (j->target == TO_OUTPUT) {
    TRY(blas_multiply_into(ctx, weight, columns, row_data, rows.row_stride, !copies_rows));
    if (copies_rows)
      transfer_rows(j, block);
  } else {
    TRY(blas_multiply(ctx, blas_transpose(weight), rows, column_data, !copies_columns));
    if (copies_columns)
      transfer_columns(j, block);
  }
  return SHEARS_OK;
}

/* Processes the images from `first` up to `end` in tiles of `tile_size`, which must divide their count. */
static shears_status run_tiles(context *ctx, job *j, int64_t first, int64_t end, int64_t tile_size) {
  if (first == end)
    return SHEARS_OK;
  bool is_in_place = tile_size == 1 && is_pointwise(&j->window);
  int64_t depth = is_in_place ? 0 : j->group_inputs * j->tap_count;
  j->width = tile_size * window_count_outputs(&j->window);
  j->columns = memory_allocate_zeros(ctx, (size_t)(depth + (tile_size > 1 ? j->group_outputs : 0)),
                                     (size_t)j->width * sizeof(float));
  if (!j->columns)
    return SHEARS_ERROR_MEMORY;
  j->rows = j->columns + depth * j->width;
  shears_status status = SHEARS_OK;
  for (int64_t group = 0; group < j->c->groups; group++)
    for (int64_t sample = first; sample < end && status == SHEARS_OK; sample += tile_size)
      status = run_tile(ctx, j, (tile){sample, tile_size, group});
  memory_release(ctx, j->columns);
  return status;
}

/* Splits the output along its outermost axis that has several positions. */
static shears_status run_strips(context *ctx, job *j) {
  int index = 0;
  while (index < WINDOW_AXES - 1 && j->window.axes[index].output == 1)
    index++;
  window_axis *strip = &j->window.axes[index];
  const window_axis axis = *strip;
  int64_t slice_area = j->output_area / axis.output;
  int64_t column_count = TARGET_MATRIX_SIZE / (j->group_inputs * j->tap_count);
  column_count = column_count > TARGET_COLUMN_COUNT ? column_count : TARGET_COLUMN_COUNT;
  int64_t height = is_pointwise(&j->window) ? axis.output : (column_count + slice_area - 1) / slice_area;
  float *output = j->output;
  for (int64_t first = 0; first < axis.output; first += height) {
    strip->output = axis.output - first < height ? axis.output - first : height;
    strip->before = axis.before - first * axis.stride;
    j->output = output + first * slice_area;
    find_taps(j);
    TRY(run_tiles(ctx, j, 0, j->c->batch, 1));
  }
  return SHEARS_OK;
}

static shears_status run_im2col(context *ctx, job *j) {
  int64_t tile_size = TARGET_COLUMN_COUNT / j->output_area;
  if (tile_size <= 1)
    return run_strips(ctx, j);
  int64_t batch = j->c->batch;
  int64_t remainder = batch % tile_size;
  find_taps(j);
  TRY(run_tiles(ctx, j, 0, batch - remainder, tile_size));
  return run_tiles(ctx, j, batch - remainder, batch, remainder);
}

shears_status convolve(context *ctx, const convolution *c, convolve_target target, float *image,
                       float *weight, float *output) {
  if (c->batch == 0 || c->in_channels == 0 || c->out_channels == 0)
    return SHEARS_OK;
  job j = {
      .c = c,
      .window = c->window,
      .target = target,
      .image = image,
      .weight = weight,
      .output = output,
      .image_area = window_count_inputs(&c->window),
      .output_area = window_count_outputs(&c->window),
      .group_inputs = c->in_channels / c->groups,
      .group_outputs = c->out_channels / c->groups,
      .tap_count = count_taps(&c->window),
  };
  j.taps = memory_allocate(ctx, (size_t)j.tap_count, sizeof(tap));
  if (!j.taps)
    return SHEARS_ERROR_MEMORY;
  shears_status status = depthwise_is_applicable(&j) ? depthwise_run(ctx, &j) : run_im2col(ctx, &j);
  memory_release(ctx, j.taps);
  return status;
}
