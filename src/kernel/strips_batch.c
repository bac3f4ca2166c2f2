/* A batch in a strip layout. Its inputs and outputs are rows, so both are transposed. */
#include <string.h>

#include "kernel/strips_job.h"

static size_t get_row_bytes(const packed_matrix *matrix) {
  return round_up(matrix->columns, MEMORY_ALIGNMENT) | MEMORY_ALIGNMENT;
}

static size_t get_temporary_bytes(const packed_matrix *matrix, const packed_layout *packed) {
  return has_integer_sums(packed->layout) ? TRANSPOSED_ROWS * get_row_bytes(matrix) : 0;
}

static void stage_floats(const strip_job *job, const output_tile *tile) {
  const matrix_product *product = job->product;
  size_t stride = job->packed->tiling.plane_stride;
  float *staged = job->staged;
  /* Zeroes the unused lanes of the last vector: denormals there would slow the arithmetic. */
  for (size_t column = 0; tile->width % MAX_LANES != 0 && column < job->matrix->columns; column++)
    memset(staged + column * stride + tile->width / MAX_LANES * MAX_LANES, 0, MAX_LANES * sizeof(float));
  job->staging->transpose(product->input + tile->left * product->input_stride, product->input_stride,
                          tile->width, job->matrix->columns, staged, stride);
}

/* Quantizes before it transposes, which then moves a quarter of the bytes. */
static void stage_bytes(const strip_job *job, const output_tile *tile) {
  const packed_matrix *matrix = job->matrix;
  size_t stride = job->packed->tiling.plane_stride;
  size_t row_bytes = get_row_bytes(matrix);
  size_t columns = round_up(matrix->columns, TRANSPOSED_ROWS);
  for (size_t first = 0; first < tile->width; first += TRANSPOSED_ROWS) {
    for (size_t i = first; i < size_min(first + TRANSPOSED_ROWS, tile->width); i++) {
      const float *input = job->product->input + (tile->left + i) * job->product->input_stride;
      quant_params quant = get_input_quant(matrix, input);
      job->input_scales[i] = quant.scale;
      job->quantization->quantize(&quant, input, matrix->columns,
                                  (uint8_t *)job->temporary + (i - first) * row_bytes);
    }
    if (stages_quads(job->packed->layout))
      job->staging->transpose(job->temporary, row_bytes / QUAD_BYTES, TRANSPOSED_ROWS, columns / QUAD_BYTES,
                              (float *)job->staged + first, stride);
    else
      job->quantization->transpose_bytes(job->temporary, row_bytes, columns, (uint8_t *)job->staged + first,
                                         stride);
  }
}

static void stage(const strip_job *job, const output_tile *tile, [[maybe_unused]] index_range channels) {
  (has_integer_sums(job->packed->layout) ? stage_bytes : stage_floats)(job, tile);
}

/* Works on a few inputs at a time, so that the activation finds their outputs in L1. */
static void finish(const strip_job *job, const output_tile *tile, index_range rows) {
  const matrix_product *product = job->product;
  unary_function activation = product->activation;
  batch_epilogue epilogue = {.sums_stride = job->packed->tiling.sums_stride,
                             .scales = get_row_scales(job->packed, rows.first),
                             .bias = product->bias ? product->bias + rows.first : nullptr,
                             .residual_stride = product->residual_stride,
                             .output_stride = product->output_stride,
                             .rows = rows.end - rows.first,
                             .bounds = extract_bounds(&activation)};
  for (size_t first = 0; first < tile->width; first += CACHE_LINE_FLOATS) {
    epilogue.count = size_min(CACHE_LINE_FLOATS, tile->width - first);
    epilogue.sums = job->sums + first;
    epilogue.input_scales = epilogue.scales ? job->input_scales + first : nullptr;
    epilogue.output = product->output + (tile->left + first) * product->output_stride + rows.first;
    if (product->residual)
      epilogue.residual = product->residual + (tile->left + first) * product->residual_stride + rows.first;
    job->staging->finish_batch(&epilogue);
    for (size_t i = 0; activation.kind != UNARY_IDENTITY && i < epilogue.count; i++) {
      float *output = epilogue.output + i * epilogue.output_stride;
      kernel_unary(job->matrix->isa, activation, output, output, epilogue.rows);
    }
  }
}

const strip_passes batch_passes = {get_temporary_bytes, stage, finish};
