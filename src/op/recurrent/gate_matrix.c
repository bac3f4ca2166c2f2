#include "op/recurrent/gate_matrix.h"

#include "kernel/panels.h"

static blas_matrix get_block(const tensor *weight, int64_t gate_count, int64_t gate,
                             gate_direction direction) {
  int64_t rows = weight->shape.sizes[0] / gate_count;
  blas_matrix block = {(const float *)tensor_data(weight) + gate * rows * weight->strides[0], rows,
                       weight->shape.sizes[1], weight->strides[0], weight->strides[1]};
  return direction == GATES_FORWARD ? blas_transpose(block) : block;
}

shape gate_panels_get_shape(shape weight, int64_t gate_count, gate_direction direction) {
  int64_t rows = weight.sizes[0] / gate_count;
  int64_t depth = direction == GATES_FORWARD ? weight.sizes[1] : rows;
  int64_t columns = direction == GATES_FORWARD ? rows : weight.sizes[1];
  return SHAPE(gate_count, (int64_t)count_panels((size_t)columns), depth, PANEL_WIDTH);
}

void gate_panels_fill(const tensor *weight, int64_t gate_count, gate_direction direction, tensor *panels) {
  for (int64_t gate = 0; gate < gate_count; gate++) {
    blas_matrix block = get_block(weight, gate_count, gate, direction);
    panel_source source = {block.data, (size_t)block.rows, (size_t)block.columns, (size_t)block.row_stride,
                           (size_t)block.column_stride};
    panels_pack(source, (float *)tensor_data(panels) + gate * panels->strides[0]);
  }
}

gate_matrix gate_matrix_create(op_scope *scope, const tensor *weight, const tensor *panels,
                               int64_t gate_count, gate_direction direction, bool is_reused) {
  if (!weight)
    return (gate_matrix){.scope = scope};
  if (!panels && is_reused) {
    tensor *packed =
        op_empty(scope, SHEARS_FLOAT32, gate_panels_get_shape(weight->shape, gate_count, direction));
    if (packed)
      gate_panels_fill(weight, gate_count, direction, packed);
    panels = packed;
  }
  return (gate_matrix){scope, get_block(weight, gate_count, 0, direction),
                       panels ? tensor_data(panels) : nullptr};
}

void gate_multiply(const gate_matrix *matrix, size_t gate, size_t rows, const float *input,
                   size_t input_stride, float *output, size_t output_stride) {
  context *ctx = matrix->scope->ctx;
  blas_matrix block = matrix->block;
  size_t depth = (size_t)block.rows;
  size_t columns = (size_t)block.columns;
  if (matrix->panels) {
    const float *panels = matrix->panels + gate * count_panels(columns) * depth * PANEL_WIDTH;
    panels_multiply(
        ctx->isa, &(panel_product){panels, depth, columns, rows, input, input_stride, output, output_stride});
    return;
  }
  block.data += gate * depth * columns;
  blas_matrix left = {input, (int64_t)rows, block.rows, (int64_t)input_stride, 1};
  op_check(matrix->scope, blas_multiply_into(ctx, left, block, output, (int64_t)output_stride, true));
}
