/* Counts and copies masks, and processes the tails that do not fill a vector. */
#include "kernel/mask.h"

size_t mask_count_kept(instruction_set isa, const uint8_t *bits, size_t count) {
  size_t kept_count = KERNEL_SELECT(mask_kernels, isa)->count_ones(bits, count / 64);
  for (size_t i = count / 64 * 64; i < count; i++)
    kept_count += mask_is_kept(bits, i);
  return kept_count;
}

void mask_copy(uint8_t *bits, const uint8_t *source, size_t count) {
  if (source)
    memcpy(bits, source, mask_count_bytes(count));
  else
    memset(bits, 0xff, mask_count_bytes(count));
  if (count % 8 != 0)
    bits[count / 8] &= (uint8_t)((1U << (count % 8)) - 1);
}

void kernel_apply_mask(instruction_set isa, const void *input, const uint8_t *bits, void *output,
                       size_t count, size_t size) {
  size_t vector_end = 0;
  if (size == sizeof(uint32_t))
    vector_end = KERNEL_SELECT(mask_kernels, isa)->apply_to_words(input, bits, output, count);
  for (size_t i = vector_end; i < count; i++) {
    uint8_t byte_mask = mask_is_kept(bits, i) ? 0xff : 0;
    for (size_t byte = i * size; byte < (i + 1) * size; byte++)
      ((uint8_t *)output)[byte] = ((const uint8_t *)input)[byte] & byte_mask;
  }
}

/* kernel_split_scores for up to eight scores, in plain C. */
static void split_byte(const float *scores, size_t count, bool absolute, key_range range, uint8_t *bits,
                       uint8_t *candidates) {
  unsigned kept_bits = 0;
  unsigned candidate_bits = 0;
  for (size_t i = 0; i < count; i++) {
    int32_t key = compute_score_key(scores[i], absolute);
    unsigned is_nan = key_is_nan(key);
    kept_bits |= ((key >= range.low) | is_nan) << i;
    candidate_bits |= ((key <= range.high) | is_nan) << i;
  }
  *bits &= (uint8_t)kept_bits;
  *candidates = *bits & (uint8_t)candidate_bits;
}

void kernel_split_scores(instruction_set isa, const float *scores, size_t count, bool absolute,
                         key_range range, uint8_t *bits, uint8_t *candidates) {
  size_t vector_end =
      KERNEL_SELECT(mask_kernels, isa)->split(scores, count, absolute, range, bits, candidates);
  if (vector_end < count)
    split_byte(scores + vector_end, count - vector_end, absolute, range, bits + vector_end / 8,
               candidates + vector_end / 8);
}
