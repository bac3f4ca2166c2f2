/* The state of one product in a strip layout, which its staging, its sums and its epilogue share. */
#pragma once

#include "kernel/bytes.h"
#include "kernel/staging.h"
#include "kernel/strips.h"

/* The kernels and the epilogue access full vectors, and therefore past the last position. */
constexpr int OVERRUN_BYTES = 4 * MEMORY_ALIGNMENT;

typedef struct strip_job {
  const packed_matrix *matrix;
  const packed_layout *packed;
  const matrix_product *product;
  const staging_kernels *staging;
  const quantization_kernels *quantization;
  const byte_kernels *bytes;
  quant_params quant; /* of the current image */
  void *staged;
  float *sums;
  void *temporary;     /* of the staging, and then of the epilogue */
  float *input_scales; /* of the inputs of a batch tile, for integer sums */
} strip_job;

/* In a batch, `image` is 0 and `left` is the index of the first input. */
typedef struct output_tile {
  size_t image;
  size_t top;
  size_t left;
  size_t height;
  size_t width;
} output_tile;

/* The steps around the sums, for images or for a batch. */
typedef struct strip_passes {
  size_t (*get_temporary_bytes)(const packed_matrix *matrix, const packed_layout *packed);
  void (*stage)(const strip_job *job, const output_tile *tile, index_range channels);
  void (*finish)(const strip_job *job, const output_tile *tile, index_range rows);
} strip_passes;

extern const strip_passes image_passes, batch_passes;
