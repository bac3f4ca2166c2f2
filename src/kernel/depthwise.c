#include "kernel/depthwise.h"

#include "kernel/matrix_costs.h"

static bool is_supported_axis(const sliding_axis *axis) {
  constexpr int MAX_AXIS_SIZE = 1 << 20; /* the kernel compares indices as floats */
  return axis->taps == DEPTHWISE_SIDE && axis->dilation == 1 && axis->stride <= 2 &&
         axis->padding < DEPTHWISE_SIDE && axis->inputs <= MAX_AXIS_SIZE && axis->outputs <= MAX_AXIS_SIZE;
}

bool depthwise_pack(packer *p) {
  const sparse_rows *source = p->source;
  const matrix_usage *usage = &p->matrix->usage;
  const sliding_window *window = &usage->window;
  const depthwise_kernels *kernels = KERNEL_SELECT(depthwise_kernels, p->matrix->isa);
  if (!kernels->convolve || usage->groups != source->rows || source->columns != DEPTHWISE_TAPS ||
      usage->quant.scale != 0 || !is_supported_axis(&window->y) || !is_supported_axis(&window->x) ||
      window->y.stride != window->x.stride)
    return false;

  float *weights = packer_append(p, ARRAY_WEIGHTS, source->rows * DEPTHWISE_TAPS * sizeof(float));
  for (size_t row = 0; weights && row < source->rows; row++) {
    for (size_t entry = source->starts[row]; entry < source->starts[row + 1]; entry++)
      weights[row * DEPTHWISE_TAPS + source->entry_columns[entry]] = get_weight(source, row, entry);
  }
  const machine_costs *costs = &costs_by_isa[p->matrix->isa];
  double column_cycles = (double)(window->y.outputs * window->y.stride + 2) *
                             get_step_cost(LAYOUT_DEPTHWISE, p->matrix->isa).first +
                         costs->group;
  double plane_cycles =
      (double)divide_up(window->x.outputs, kernels->lanes) * column_cycles + 3 * costs->group;
  p->packed->cost = (product_cost){.pass_inputs = 1, .per_input = (double)source->rows * plane_cycles};
  return true;
}

static size_t count_inner_lines(const sliding_window *window, size_t lanes) {
  const sliding_axis *y = &window->y;
  if (y->padding + y->stride > DEPTHWISE_SIDE || y->inputs + y->padding < DEPTHWISE_SIDE)
    return 0;
  size_t loaded_lines = (y->inputs + y->padding - DEPTHWISE_SIDE) / y->stride + 1;
  size_t excess_lines = divide_up(round_up(window->x.outputs, lanes) - window->x.outputs, window->x.outputs);
  return size_min(loaded_lines, y->outputs - size_min(excess_lines, y->outputs));
}

void depthwise_multiply(const packed_matrix *matrix, const packed_layout *packed,
                        const matrix_product *product) {
  const sliding_window *window = &matrix->usage.window;
  size_t inputs = window->y.inputs * window->x.inputs;
  size_t outputs = window->y.outputs * window->x.outputs;
  unary_function activation = product->activation;
  const depthwise_kernels *kernels = KERNEL_SELECT(depthwise_kernels, matrix->isa);
  depthwise_plane plane = {.window = window,
                           .bounds = extract_bounds(&activation),
                           .inner_lines = product->residual ? 0 : count_inner_lines(window, kernels->lanes)};
  index_range rows = get_partition_range(product->part, matrix->rows);
  for (size_t image = 0; image < product->count; image++) {
    for (size_t row = rows.first; row < rows.end; row++) {
      plane.weights = (const float *)packed->arrays[ARRAY_WEIGHTS] + row * DEPTHWISE_TAPS;
      plane.bias = product->bias ? product->bias[row] : 0;
      plane.input = product->input + image * product->input_stride + row * inputs;
      plane.residual =
          product->residual ? product->residual + image * product->residual_stride + row * outputs : nullptr;
      plane.output = product->output + image * product->output_stride + row * outputs;
      kernels->convolve(&plane);
      if (activation.kind != UNARY_IDENTITY)
        kernel_unary(matrix->isa, activation, plane.output, plane.output, outputs);
    }
  }
}
