/* im2col, for a convolution with too few outputs to fill the lanes of a strip, as in a network's last layers
 * or on one audio frame. The input patch of each output becomes an input of a vector layout. */
#include <string.h>

#include "kernel/matrix_costs.h"
#include "kernel/quantization.h"
#include "kernel/staging.h"
#include "kernel/strided_copy.h"

constexpr int MAX_PATCHES = 64;
constexpr int MAX_PATCH_FLOATS = 1 << 22;

static size_t count_patches(const packed_matrix *matrix) {
  return matrix->usage.window.y.outputs * matrix->usage.window.x.outputs;
}

/* The scratch holds the patches, their sums, and then the scratch of the vector layout. */
static size_t get_buffer_floats(const packed_matrix *matrix, size_t patch_floats) {
  return round_up(count_patches(matrix) * patch_floats, CACHE_LINE_FLOATS);
}

bool im2col_pack(packer *p) {
  const sliding_window *window = &p->matrix->usage.window;
  if (p->matrix->usage.groups > 1 || (uint64_t)window->y.outputs * window->x.outputs > MAX_PATCHES ||
      p->matrix->columns + p->matrix->rows > MAX_PATCH_FLOATS)
    return false;
  packed_matrix linear = *p->matrix;
  size_t patch_count = linear.usage.max_count = count_patches(&linear);
  packer inner = *p;
  inner.matrix = &linear;
  if (!vectors_pack(&inner))
    return false;

  packed_layout *packed = p->packed;
  double copy_cycles =
      (double)(patch_count * (linear.columns + linear.rows)) * costs_by_isa[linear.isa].scatter;
  packed->cost = (product_cost){.pass_inputs = 1,
                                .per_input = estimate_cycles(&packed->cost, patch_count) + copy_cycles};
  packed->scratch_bytes +=
      (get_buffer_floats(&linear, linear.columns) + get_buffer_floats(&linear, linear.rows)) * sizeof(float);
  return true;
}

static void gather_patch(const packed_matrix *matrix, const float *image, size_t row, size_t column,
                         float *patch) {
  const sliding_axis *y = &matrix->usage.window.y;
  const sliding_axis *x = &matrix->usage.window.x;
  size_t taps = y->taps * x->taps;
  size_t channels = matrix->columns / taps;
  size_t plane = y->inputs * x->inputs;
  index_range y_taps = get_valid_range(y, (uint64_t)row * y->stride, y->dilation, y->taps);
  index_range x_taps = get_valid_range(x, (uint64_t)column * x->stride, x->dilation, x->taps);
  size_t width = x_taps.end - x_taps.first;
  if ((y_taps.end - y_taps.first) * width < taps)
    memset(patch, 0, matrix->columns * sizeof(float));

  for (size_t tap = y_taps.first; width > 0 && tap < y_taps.end; tap++) {
    const float *source = image + (row * y->stride + tap * y->dilation - y->padding) * x->inputs +
                          (column * x->stride + x_taps.first * x->dilation - x->padding);
    float *target = patch + tap * x->taps + x_taps.first;
    /* The longer of the two loops is the inner one. */
    for (size_t i = 0; width <= channels && i < width; i++)
      copy_strided(source + i * x->dilation, plane, channels, target + i, taps);
    for (size_t i = 0; width > channels && i < channels; i++)
      copy_strided(source + i * plane, x->dilation, width, target + i * taps, 1);
  }
}

void im2col_multiply(const packed_matrix *matrix, const packed_layout *packed,
                     const matrix_product *product) {
  size_t patch_count = count_patches(matrix);
  size_t width = matrix->usage.window.x.outputs;
  float *patches = product->scratch;
  float *all_sums = patches + get_buffer_floats(matrix, matrix->columns);
  matrix_product inner = {
      .input = patches,
      .input_stride = matrix->columns,
      .output = all_sums,
      .output_stride = matrix->rows,
      .count = patch_count,
      .bias = product->bias,
      .scratch = all_sums + get_buffer_floats(matrix, matrix->rows),
      .part = product->part,
  };
  /* All patches share the quantization of their image. */
  packed_matrix linear = *matrix;
  linear.usage.quantizes_dynamically = false;
  for (size_t image = 0; image < product->count; image++) {
    linear.usage.quant = get_input_quant(matrix, product->input + image * product->input_stride);
    for (size_t i = 0; i < patch_count; i++)
      gather_patch(matrix, product->input + image * product->input_stride, i / width, i % width,
                   patches + i * matrix->columns);
    index_range rows = vectors_multiply(&linear, packed, &inner);

    const float *sums = all_sums + rows.first;
    size_t count = rows.end - rows.first;
    float *output = product->output + image * product->output_stride + rows.first * patch_count;
    if (product->residual) {
      const float *residual = product->residual + image * product->residual_stride + rows.first * patch_count;
      for (size_t row = 0; row < count; row++) {
        for (size_t i = 0; i < patch_count; i++)
          output[row * patch_count + i] = sums[i * matrix->rows + row] + residual[row * patch_count + i];
      }
    } else {
      KERNEL_SELECT(staging_kernels, matrix->isa)
          ->transpose(sums, matrix->rows, patch_count, count, output, patch_count);
    }
    if (product->activation.kind != UNARY_IDENTITY)
      kernel_unary(matrix->isa, product->activation, output, output, count * patch_count);
  }
}
