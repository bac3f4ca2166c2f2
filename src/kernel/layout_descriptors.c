/* The descriptor of each layout. Its step costs are in the order of instruction_set: portable, NEON, NEON
 * with dot product, AVX2, AVX-VNNI and AVX-512. They are derived from instruction and load counts, and biased
 * towards dense. */
#include "kernel/packed_layout.h"
#include "kernel/winograd.h"

static bool pack_vectors(packer *p) {
  return p->matrix->usage.groups ? im2col_pack(p) : vectors_pack(p);
}

static void multiply_vectors(const packed_matrix *matrix, const packed_layout *packed,
                             const matrix_product *product) {
  if (matrix->usage.groups)
    im2col_multiply(matrix, packed, product);
  else
    (void)vectors_multiply(matrix, packed, product);
}

#define VECTOR_FAMILY .pack = pack_vectors, .multiply = multiply_vectors
#define STRIP_FAMILY .pack = strips_pack, .multiply = strips_multiply, .has_strips = true
/* The first cost is that of transforming one vector of a component, and the later one that of a multiply-add.
 */
#define WINOGRAD_FAMILY                                                                                      \
  .pack = winograd_pack, .multiply = winograd_multiply, .is_dense = true,                                    \
  .steps = {{4.5, 0.9}, {5.0, 0.58}, {5.0, 0.58}, {4.5, 0.55}, {8.0, 0.55}}

const layout_descriptor layout_descriptors[LAYOUT_COUNT] = {
    [LAYOUT_DENSE] = {.name = "dense",
                      VECTOR_FAMILY,
                      .is_dense = true,
                      .steps = {{1.0, 0.9}, {1.0, 0.55}, {1.0, 0.55}, {0.7, 0.55}, {0.7, 0.55}, {0.7, 0.55}}},
    [LAYOUT_DENSE_WIDENED] =
        {.name = "dense widened int8",
         VECTOR_FAMILY,
         .is_dense = true,
         .steps = {{6.0, 3.5}, {2.5, 1.0}, {2.5, 1.0}, {1.1, 0.8}, {1.1, 0.8}, {1.6, 0.72}}},
    [LAYOUT_DENSE_INT8] =
        {.name = "dense int8",
         VECTOR_FAMILY,
         .is_dense = true,
         .has_integer_sums = true,
         .steps = {{6.5, 5.5}, {4.0, 3.0}, {1.0, 0.6}, {1.35, 1.5}, {0.8, 0.6}, {0.7, 0.55}}},
    [LAYOUT_BLOCKS] = {.name = "blocks",
                       VECTOR_FAMILY,
                       .steps = {{4.5, 4.5}, {4.5, 4.5}, {4.5, 4.5}, {2.1, 2.1}, {2.1, 2.1}, {1.6, 1.6}}},
    [LAYOUT_TWO_OF_FOUR] =
        {.name = "2:4",
         VECTOR_FAMILY,
         .steps = {{8.0, 8.0}, {3.5, 3.5}, {3.5, 3.5}, {1.1, 1.1}, {1.1, 1.1}, {1.6, 1.6}}},
    [LAYOUT_SLICED] = {.name = "sliced",
                       VECTOR_FAMILY,
                       .steps = {{5.0, 5.0}, {5.5, 5.5}, {5.5, 5.5}, {8.0, 8.0}, {8.0, 8.0}, {17, 17}}},
    [LAYOUT_WINDOWED] = {.name = "windowed",
                         VECTOR_FAMILY,
                         .steps = {{8.0, 8.0}, {4.0, 4.0}, {4.0, 4.0}, {1.7, 1.7}, {1.7, 1.7}, {2.5, 2.5}}},
    [LAYOUT_WINDOWED_INT8] =
        {.name = "windowed int8",
         VECTOR_FAMILY,
         .has_integer_sums = true,
         .steps = {{40, 40}, {6.5, 6.5}, {3.5, 3.5}, {2.0, 2.0}, {1.6, 1.6}, {4.0, 4.0}}},
    [LAYOUT_BLOCKS_16X4_INT8] =
        {.name = "16x4 blocks int8",
         VECTOR_FAMILY,
         .has_integer_sums = true,
         .steps = {{24, 24}, {14, 14}, {4.5, 4.5}, {3.3, 3.3}, {1.8, 1.8}, {1.6, 1.6}}},
    [LAYOUT_BLOCKS_16X1_INT8] =
        {.name = "16x1 blocks int8",
         VECTOR_FAMILY,
         .has_integer_sums = true,
         .steps = {{27, 27}, {19, 19}, {8.5, 8.5}, {8.0, 8.0}, {4.5, 4.5}, {4.5, 4.5}}},
    [LAYOUT_DENSE_STRIPS] =
        {.name = "dense strips",
         STRIP_FAMILY,
         .is_dense = true,
         .steps = {{2.0, 0.9}, {1.2, 0.6}, {1.2, 0.6}, {1.2, 0.58}, {1.2, 0.58}, {0.9, 0.58}}},
    [LAYOUT_SPARSE_STRIPS] =
        {.name = "sparse strips",
         STRIP_FAMILY,
         .steps = {{2.5, 1.1}, {2.5, 1.0}, {2.5, 1.0}, {2.0, 0.9}, {2.0, 0.9}, {2.0, 1.1}}},
    [LAYOUT_DENSE_STRIPS_INT8] =
        {.name = "dense int8 strips",
         STRIP_FAMILY,
         .is_dense = true,
         .has_integer_sums = true,
         .steps = {{7.0, 6.0}, {4.0, 2.6}, {1.3, 0.7}, {1.8, 1.25}, {1.1, 0.6}, {1.0, 0.6}}},
    [LAYOUT_QUAD_STRIPS_INT8] =
        {.name = "1x4 int8 strips",
         STRIP_FAMILY,
         .has_integer_sums = true,
         .steps = {{8.0, 6.0}, {5.5, 3.0}, {3.5, 1.2}, {2.5, 1.3}, {2.0, 0.8}, {4.0, 1.15}}},
    [LAYOUT_SPARSE_STRIPS_INT8] =
        {.name = "sparse int8 strips",
         STRIP_FAMILY,
         .has_integer_sums = true,
         .steps = {{32, 32}, {19, 17}, {10, 8.5}, {8.5, 7.0}, {6.5, 5.5}, {11, 9.0}}},
    [LAYOUT_DENSE_TAP_STRIPS_INT8] =
        {.name = "dense int8 tap strips",
         STRIP_FAMILY,
         .is_dense = true,
         .has_integer_sums = true,
         .steps = {{7.0, 6.0}, {4.0, 2.6}, {1.3, 0.7}, {1.8, 1.25}, {1.1, 0.6}, {1.0, 0.6}}},
    [LAYOUT_TAP_STRIPS_INT8] =
        {.name = "int8 tap strips",
         STRIP_FAMILY,
         .has_integer_sums = true,
         .steps = {{8.0, 6.0}, {5.5, 3.0}, {3.5, 1.2}, {2.0, 1.2}, {2.0, 0.8}, {4.0, 1.15}}},
    [LAYOUT_WINOGRAD_2X2] = {.name = "Winograd 2x2", WINOGRAD_FAMILY},
    [LAYOUT_WINOGRAD_4X4] = {.name = "Winograd 4x4", WINOGRAD_FAMILY},
    [LAYOUT_DEPTHWISE] = {.name = "depthwise",
                          .pack = depthwise_pack,
                          .multiply = depthwise_multiply,
                          .is_dense = true,
                          .steps = {{}, {}, {}, {6.0, 6.0}, {6.0, 6.0}, {7.0, 7.0}}},
};
