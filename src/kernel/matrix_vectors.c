/* Products in the vector layouts: stages a chunk of inputs, sums a slab of rows, and runs the epilogue. */
#include "kernel/matrix_layout.h"
#include "kernel/staging.h"

static size_t get_sums_stride(size_t rows) {
  /* An odd number of cache lines avoids set conflicts between the sums of different inputs. */
  return size_min(round_up(rows, MAX_LANES), SLAB_ROWS) | MAX_LANES;
}

size_t vectors_get_scratch_bytes(const packed_layout *packed, size_t rows) {
  return packed->chunk * (packed->staged_bytes + get_sums_stride(rows) * sizeof(float));
}

/* Returns the factor that the sums of this input need, apart from the row scales. */
static float stage_input(const packed_matrix *matrix, const packed_layout *packed, const float *input,
                         void *staged) {
  const quantization_kernels *quantization = get_quantization_kernels(matrix->isa);
  quant_params quant = get_input_quant(matrix, input);
  size_t columns = matrix->columns;
  if (has_integer_sums(packed->layout)) {
    /* The bytes after the last column stay uninitialized: their weights are zero. */
    quantization->quantize(&quant, input, columns, staged);
    const matrix_kernels *kernels = KERNEL_SELECT_DOT(matrix_kernels, matrix->isa);
    if (kernels->expand_input[packed->layout])
      kernels->expand_input[packed->layout](staged, columns);
    return quant.scale;
  }
  KERNEL_SELECT(staging_kernels, matrix->isa)->pad(input, columns, staged, count_staged_floats(columns));
  if (quant.scale != 0)
    quantization->fake_quantize(&quant, staged, columns, staged);
  return 1;
}

static index_range get_partition_rows(const packed_matrix *matrix, const packed_layout *packed,
                                      partition part) {
  if (part.count <= 1)
    return (index_range){0, matrix->rows};
  size_t granule = sorts_rows(packed->layout) ? SLAB_ROWS : PANEL_VECTORS * MAX_LANES;
  index_range range = get_partition_range(part, divide_up(matrix->rows, granule));
  return (index_range){size_min(range.first * granule, matrix->rows),
                       size_min(range.end * granule, matrix->rows)};
}

/* Runs the epilogue of `rows` for one input. The caller sets its sums, offsets and scales. */
static void finish_rows(instruction_set isa, const matrix_product *product, size_t input, index_range rows,
                        row_epilogue *epilogue) {
  unary_function activation = product->activation;
  epilogue->bounds = extract_bounds(&activation);
  epilogue->bias = product->bias ? product->bias + rows.first : nullptr;
  epilogue->residual =
      product->residual ? product->residual + input * product->residual_stride + rows.first : nullptr;
  epilogue->output = product->output + input * product->output_stride + rows.first;
  epilogue->count = rows.end - rows.first;
  KERNEL_SELECT(staging_kernels, isa)->finish_rows(epilogue);
  if (activation.kind != UNARY_IDENTITY)
    kernel_unary(isa, activation, epilogue->output, epilogue->output, epilogue->count);
}

/* Returns the rows of this partition. */
index_range vectors_multiply(const packed_matrix *matrix, const packed_layout *packed,
                             const matrix_product *product) {
  char *staged = product->scratch;
  slab_product slab = {
      .packed = packed,
      .columns = matrix->columns,
      .input_stride = packed->staged_bytes ? packed->staged_bytes : product->input_stride * sizeof(float),
      .sums = (float *)(staged + packed->chunk * packed->staged_bytes),
      .sums_stride = get_sums_stride(matrix->rows),
  };
  index_range rows = get_partition_rows(matrix, packed, product->part);

  for (size_t first = 0; rows.first < rows.end && first < product->count; first += packed->chunk) {
    const float *inputs = product->input + first * product->input_stride;
    slab.count = size_min(packed->chunk, product->count - first);
    slab.inputs = packed->staged_bytes ? staged : (const char *)inputs;
    float input_scales[MAX_CHUNK];
    for (size_t i = 0; i < slab.count; i++)
      input_scales[i] = packed->staged_bytes ? stage_input(matrix, packed, inputs + i * product->input_stride,
                                                           staged + i * packed->staged_bytes)
                                             : 1;

    for (size_t row = rows.first; row < rows.end; row += SLAB_ROWS) {
      slab.first_row = row;
      slab.rows = size_min(SLAB_ROWS, rows.end - row);
      KERNEL_SELECT_DOT(matrix_kernels, matrix->isa)->multiply[packed->layout](&slab);
      for (size_t i = 0; i < slab.count; i++) {
        row_epilogue epilogue = {.sums = slab.sums + i * slab.sums_stride,
                                 .offsets = get_row_offsets(packed, row),
                                 .scales = get_row_scales(packed, row),
                                 .input_scale = input_scales[i]};
        finish_rows(matrix->isa, product, first + i, (index_range){row, row + slab.rows}, &epilogue);
      }
    }
  }
  return rows;
}
