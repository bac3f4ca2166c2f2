/* The weight matrix of linear, convolutional and recurrent layers. It is packed once, for one instruction
 * set, in the layout that is estimated fastest for its sparsity pattern and usage. */
#pragma once

#include "base/context.h"
#include "kernel/elementwise.h"
#include "kernel/partition.h"
#include "kernel/window.h"

/* See matrix_layout.h, strips.h, winograd.h and depthwise.h. No file stores these values. */
typedef enum matrix_layout {
  LAYOUT_DENSE,
  LAYOUT_DENSE_WIDENED,
  LAYOUT_DENSE_INT8,
  LAYOUT_BLOCKS,
  LAYOUT_TWO_OF_FOUR,
  LAYOUT_SLICED,
  LAYOUT_WINDOWED,
  LAYOUT_WINDOWED_INT8,
  LAYOUT_BLOCKS_16X4_INT8,
  LAYOUT_BLOCKS_16X1_INT8,
  LAYOUT_DENSE_STRIPS,
  LAYOUT_SPARSE_STRIPS,
  LAYOUT_DENSE_STRIPS_INT8,
  LAYOUT_QUAD_STRIPS_INT8,
  LAYOUT_SPARSE_STRIPS_INT8,
  LAYOUT_DENSE_TAP_STRIPS_INT8,
  LAYOUT_TAP_STRIPS_INT8,
  LAYOUT_WINOGRAD_2X2,
  LAYOUT_WINOGRAD_4X4,
  LAYOUT_DEPTHWISE,
  LAYOUT_COUNT
} matrix_layout;

/* The weights to pack, in CSR form. A row is an output and a column an input; there is at least one of each.
 * Row r has the entries [starts[r], starts[r + 1]), in ascending order of column. */
typedef struct sparse_rows {
  size_t rows;
  size_t columns;
  size_t *starts;
  uint32_t *entry_columns;
  float *entry_values;
  /* nullptr for float weights. Otherwise the values are integers from -128 to 127, and a weight is its value
   * times its row's scale. Owned by the caller. */
  const float *row_scales;
} sparse_rows;

/* Quantizes x to (clamp(round(x * (1 / scale)) + zero_point, min, max) - zero_point) * scale. Ties round to
 * even, and NaN maps to `min`. Requires min <= zero_point <= max <= min + 255. */
typedef struct quant_params {
  float scale; /* 0 for no quantization */
  int32_t zero_point;
  int32_t min;
  int32_t max;
  bool divides; /* computes x / scale, as ONNX does, instead of x * (1 / scale) */
} quant_params;

/* How a matrix will be used. Zero-initialized, it describes a linear layer with one input. */
typedef struct matrix_usage {
  size_t min_count; /* the range of `count` to optimize for; any count is supported */
  size_t max_count;
  bool is_compact;    /* excludes the Winograd layouts, which are up to five times the size of the weights */
  quant_params quant; /* of the inputs; with int8 weights, it allows integer accumulation */
  /* Replaces `quant` with a symmetric quantization for each input, whose scale is its largest magnitude / 127
   * and at least FLT_MIN. With int8 weights and up to 65,536 columns, the sums are exact on every layout and
   * instruction set, and a NaN or an infinity makes all outputs of its input NaN. */
  bool quantizes_dynamically;
  /* Nonzero for a convolution, and a divisor of the row count. Each input and output is then an image, and a
   * row holds one output channel's weights: by input channel of its group, then by y tap, then by x tap. */
  size_t groups;
  sliding_window window;
  /* A convolution with int8 weights and a static `quant` may have bytes instead of floats as its inputs, as
   * its outputs, or both. A byte is a level minus the minimum level. */
  bool has_byte_input;
  quant_params output_quant; /* a scale of 0 for float outputs */
} matrix_usage;

typedef struct packed_matrix {
  instruction_set isa;
  size_t rows;
  size_t columns;
  size_t nonzeros;
  matrix_usage usage;
  size_t scratch_bytes; /* per partition; a multiple of MEMORY_ALIGNMENT */
  matrix_layout layout; /* for usage.min_count */
  /* Estimated cycles for usage.min_count. Infinite for a layout that is unsupported or was skipped. */
  double costs[LAYOUT_COUNT];
  struct packed_layout *packed;
  struct packed_layout *batch_packed; /* nullptr, or a faster layout for count >= min_batch_count */
  size_t min_batch_count;
} packed_matrix;

/* output = activation(matrix * input + bias + residual), for `count` inputs. Strides are in elements. */
typedef struct matrix_product {
  union {
    const float *input;
    const uint8_t *input_bytes;
  };
  size_t input_stride;
  union {
    float *output;
    uint8_t *output_bytes;
  };
  size_t output_stride;
  size_t count;
  const float *bias; /* one for each row, or nullptr */
  unary_function activation;
  const float *residual; /* has the shape of `output` and may alias it; or nullptr */
  size_t residual_stride;
  void *scratch; /* scratch_bytes for this partition, aligned to MEMORY_ALIGNMENT; may be uninitialized */
  partition part;
} matrix_product;

/* Allocates the arrays, with `starts` zeroed. */
[[nodiscard]] shears_status sparse_rows_create(context *ctx, size_t rows, size_t columns, size_t entries,
                                               sparse_rows *result);
void sparse_rows_release(context *ctx, sparse_rows *source);

/* Packs for ctx->isa. The layout is selected by a cost model, not by timing, so it is deterministic. */
[[nodiscard]] shears_status matrix_pack(context *ctx, const sparse_rows *source, const matrix_usage *usage,
                                        packed_matrix *result);

/* As matrix_pack, in `layout`. Fails with SHEARS_ERROR_UNSUPPORTED if that does not support the matrix. */
[[nodiscard]] shears_status matrix_pack_as(context *ctx, const sparse_rows *source, const matrix_usage *usage,
                                           matrix_layout layout, packed_matrix *result);

/* `matrix` may be zero-initialized. */
void matrix_release(context *ctx, packed_matrix *matrix);

/* Inputs and outputs need no padding or alignment, and must not overlap. A result does not depend on the
 * other inputs of the call, though its rounding may depend on `count`. A non-finite input may propagate to
 * outputs whose weight for it is zero, as in a dense product. */
void matrix_multiply(const packed_matrix *matrix, const matrix_product *product);

/* Estimates the cycles of a product of `count` inputs, to decide whether to partition it. */
double matrix_estimate_cycles(const packed_matrix *matrix, size_t count);

/* Writes which kernels were chosen and why, as in "windowed kernel (estimated 4.1x as fast as dense)". */
constexpr int MATRIX_REASON_SIZE = 256;
void matrix_explain(const packed_matrix *matrix, char reason[MATRIX_REASON_SIZE]);

const char *matrix_get_layout_name(matrix_layout layout);
