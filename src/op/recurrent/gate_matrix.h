/* A weight of one row block per gate, prepared for multiplication at every step of a sequence. */
#pragma once

#include "op/blas.h"
#include "op/compose.h"

typedef enum gate_direction {
  GATES_FORWARD, /* rows times the transposed block, as in a linear layer */
  GATES_BACKWARD /* rows times the block */
} gate_direction;

typedef struct gate_matrix {
  op_scope *scope;     /* records a failure */
  blas_matrix block;   /* the right factor for the first gate */
  const float *panels; /* all blocks, packed; or nullptr to use BLAS */
} gate_matrix;

/* The shape of the tensor that holds the panels of a matrix of shape `weight`. */
shape gate_panels_get_shape(shape weight, int64_t gate_count, gate_direction direction);

/* `weight` is a float32 matrix with any strides, and `panels` has the shape above. */
void gate_panels_fill(const tensor *weight, int64_t gate_count, gate_direction direction, tensor *panels);

/* `weight` is dense float32. If `panels` is nullptr, packs the weight only if `is_reused` is set. */
gate_matrix gate_matrix_create(op_scope *scope, const tensor *weight, const tensor *panels,
                               int64_t gate_count, gate_direction direction, bool is_reused);

/* Adds `rows` rows of `input`, times one gate's block, to `output`. The steps are row strides. */
void gate_multiply(const gate_matrix *matrix, size_t gate, size_t rows, const float *input,
                   size_t input_stride, float *output, size_t output_stride);
