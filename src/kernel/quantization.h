/* The inputs and the arithmetic of the integer layouts.
 *
 * An input is staged as one byte: its level minus the minimum level. A quad is four such bytes, or four
 * weights, in one 32-bit word, and a dot product instruction sums the four products of each lane into an
 * int32. An offset for each row accounts for the zero point and for any bias of
 * the kernel.
 *
 * AVX2 first adds pairs of products in 16 bits, with saturation. Two methods keep that exact:
 * - If the packer can select the pairs, it joins only weights whose sum is within get_max_pair_sum.
 * - Otherwise both factors are signed, and the one that is broadcast is split into magnitudes and sign masks.
 * The other is complemented where the mask is set. For a < 0, |a| * ~b = a * b - |a|, so the sum lacks the
 *   magnitudes of the negative a, which are added once. Unlike negation, this also holds for -128. */
#pragma once

#include <stdlib.h>

#include "kernel/dispatch.h"
#include "kernel/packed_layout.h"

constexpr int QUAD_BYTES = 4;
constexpr int SIGNED_INPUT_BIAS = 128; /* the difference between a staged byte and its signed form */
constexpr int TRANSPOSED_ROWS = 16;

typedef struct quantization_kernels {
  /* Returns NaN if any value is NaN. */
  float (*find_max_magnitude)(const float *source, size_t count);
  /* Writes full vectors, and may run in place. */
  void (*fake_quantize)(const quant_params *quant, const float *source, size_t count, float *target);
  void (*quantize)(const quant_params *quant, const float *source, size_t count, uint8_t *target);
  void (*dequantize)(const quant_params *quant, const uint8_t *source, size_t count, float *target);
  /* Of TRANSPOSED_ROWS rows, and of `columns` rounded up to a multiple of that. */
  void (*transpose_bytes)(const uint8_t *source, size_t source_stride, size_t columns, uint8_t *target,
                          size_t target_stride);
  int32_t dot_input_bias; /* what the dot product subtracts from each staged byte */
  bool dot_saturates;
} quantization_kernels;

KERNEL_DECLARE(quantization_kernels, quantization_kernels);

static inline const quantization_kernels *get_quantization_kernels(instruction_set isa) {
  return KERNEL_SELECT_DOT(quantization_kernels, isa);
}

/* The greatest magnitude of the sum of two weights whose dot product is exact for any inputs of `matrix`. */
static inline int get_max_pair_sum(const packed_matrix *matrix) {
  int max_input = matrix->usage.quant.max - matrix->usage.quant.min;
  return get_quantization_kernels(matrix->isa)->dot_saturates && max_input > 0 ? INT16_MAX / max_input
                                                                               : INT16_MAX;
}

/* Returns the quantization of one input of `matrix`, which is a whole image for a convolution. */
quant_params get_input_quant(const packed_matrix *matrix, const float *input);

/* What the dot product multiplies for an input of 0, unless a factor is split. */
static inline int32_t get_zero_input(const packed_matrix *matrix) {
  return matrix->usage.quant.zero_point - matrix->usage.quant.min -
         get_quantization_kernels(matrix->isa)->dot_input_bias;
}

/* Packs the scales of int8 weights and, for the integer sums of a vector layout, the offsets. Both are padded
 * by one vector. */
void pack_row_scales(packer *p, bool splits_inputs);

/* Each returns its array from `first_row`, or nullptr if the layout has none. */
static inline const float *get_row_scales(const packed_layout *packed, size_t first_row) {
  return packed->bytes[ARRAY_ROW_SCALES] ? (const float *)packed->arrays[ARRAY_ROW_SCALES] + first_row
                                         : nullptr;
}

static inline const int32_t *get_row_offsets(const packed_layout *packed, size_t first_row) {
  return packed->bytes[ARRAY_ROW_OFFSETS] ? (const int32_t *)packed->arrays[ARRAY_ROW_OFFSETS] + first_row
                                          : nullptr;
}
