#include "kernel/quantization.h"

#include <float.h>
#include <math.h>

quant_params get_input_quant(const packed_matrix *matrix, const float *input) {
  const matrix_usage *usage = &matrix->usage;
  quant_params quant = usage->quant;
  if (!usage->quantizes_dynamically)
    return quant;
  const sliding_window *window = &usage->window;
  size_t count = matrix->columns;
  if (usage->groups)
    count = count / (window->y.taps * window->x.taps) * usage->groups * window->y.inputs * window->x.inputs;
  float scale = get_quantization_kernels(matrix->isa)->find_max_magnitude(input, count) / INT8_MAX;
  quant.scale = scale < FLT_MIN ? FLT_MIN : isfinite(scale) ? scale : NAN;
  return quant;
}

void pack_row_scales(packer *p, bool splits_inputs) {
  const sparse_rows *source = p->source;
  int32_t zero_input = get_zero_input(p->matrix) - (splits_inputs ? SIGNED_INPUT_BIAS : 0);
  size_t rows = source->rows + MAX_LANES;
  float *scales = packer_append(p, ARRAY_ROW_SCALES, rows * sizeof(float));
  int32_t *offsets = has_integer_sums(p->packed->layout) && !layout_descriptors[p->packed->layout].has_strips
                         ? packer_append(p, ARRAY_ROW_OFFSETS, rows * sizeof(int32_t))
                         : nullptr;
  for (size_t row = 0; scales && row < source->rows; row++) {
    scales[row] = source->row_scales[row];
    for (size_t entry = source->starts[row]; offsets && entry < source->starts[row + 1]; entry++)
      offsets[row] += (int32_t)source->entry_values[entry] * zero_input;
  }
}
