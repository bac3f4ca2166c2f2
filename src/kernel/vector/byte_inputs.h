/* The staged inputs of the integer vector layouts, as matrix_layout.h describes them. */
#pragma once

#include "kernel/matrix_layout.h"
#include "kernel/vector/vec.h"

static inline void split_input(uint8_t *staged, size_t columns) {
  size_t plane_bytes = get_plane_bytes(columns);
  ivec totals = {};
  for (size_t column = 0; column < columns; column += sizeof(ivec)) {
    byte_vec values = (byte_vec)ivec_load(staged + column) ^ INT8_MIN;
    ivec signs = (ivec)(values < 0);
    ivec increments = signs & 0x01010101;
    ivec magnitudes = (ivec)((unsigned_vec)((ivec)values ^ signs) + (unsigned_vec)increments);
    ivec corrections = ivec_dot_bytes(magnitudes, increments, ivec_set(0));
    ivec_store(staged + PLANE_MAGNITUDES * plane_bytes + column, magnitudes);
    ivec_store(staged + PLANE_SIGNS * plane_bytes + column, signs);
    ivec_store(staged + PLANE_CORRECTIONS * plane_bytes + column, corrections);
    /* Omits the quads after the last column, which no step reads. */
    vec_mask is_used = vec_less(vec_lane_indices() * QUAD_BYTES, vec_set((float)(int32_t)(columns - column)));
    totals += (ivec)vec_select(is_used, (vec)corrections, vec_set(0));
  }
  int32_t total = 0;
  for (int lane = 0; lane < VEC_LANES; lane++)
    total += totals[lane];
  memcpy(staged + PLANE_TOTAL * plane_bytes, &total, sizeof total);
}

static inline void spread_input(uint8_t *staged, size_t columns) {
  uint8_t *spread = staged + get_plane_bytes(columns);
  memset(spread, 0, get_spread_offset(0, 0));
  for (size_t column = 0; column < columns; column += VEC_LANES)
    ivec_store(spread + get_spread_offset(column, 0), ivec_load_unsigned_bytes(staged + column));
}

/* One quad of inputs in every lane. */
typedef struct input_quad {
  ivec bytes;
  ivec signs; /* zero unless the input is split */
} input_quad;

static inline input_quad load_quad(const char *input, size_t plane_bytes) {
  return (input_quad){ivec_set(load_word(input)),
                      ivec_set(DOT_SATURATES ? load_word(input + PLANE_SIGNS * plane_bytes) : 0)};
}

static inline ivec add_quad_product(input_quad quad, ivec weights, ivec sums) {
  return ivec_dot_bytes(quad.bytes, weights ^ quad.signs, sums);
}

/* ivec_dot_bytes for any operands. No pair saturates if the top bit of each input is multiplied separately.
 */
static inline ivec add_unsplit_product(ivec inputs, ivec weights, ivec sums) {
  constexpr int32_t LOW_BITS = 0x7F7F7F7F;
  if (!DOT_SATURATES)
    return ivec_dot_bytes(inputs, weights, sums);
  return ivec_dot_bytes(inputs & LOW_BITS, weights, ivec_dot_bytes(inputs & ~LOW_BITS, weights, sums));
}
