#include "base/random.h"

#include <math.h>

static uint64_t rotate_left(uint64_t value, int bits) {
  return (value << bits) | (value >> (64 - bits));
}

void random_seed(random_state *state, uint64_t seed) {
  /* SplitMix64 expands the seed, so that adjacent seeds produce uncorrelated streams. */
  for (int i = 0; i < 4; i++) {
    seed += 0x9e3779b97f4a7c15U;
    uint64_t mixed = (seed ^ (seed >> 30)) * 0xbf58476d1ce4e5b9U;
    mixed = (mixed ^ (mixed >> 27)) * 0x94d049bb133111ebU;
    state->words[i] = mixed ^ (mixed >> 31);
  }
}

uint64_t random_bits(random_state *state) {
  uint64_t *words = state->words;
  uint64_t result = rotate_left(words[1] * 5, 7) * 9;
  uint64_t shifted = words[1] << 17;
  words[2] ^= words[0];
  words[3] ^= words[1];
  words[1] ^= words[2];
  words[0] ^= words[3];
  words[2] ^= shifted;
  words[3] = rotate_left(words[3], 45);
  return result;
}

uint64_t random_below(random_state *state, uint64_t bound) {
  /* Rejection sampling. Only the last, partial range is rejected, so an all-zero state terminates too. */
  for (;;) {
    uint64_t bits = random_bits(state);
    uint64_t value = bits % bound;
    if (bits - value <= UINT64_MAX - (bound - 1))
      return value;
  }
}

float random_uniform(random_state *state) {
  return (float)(random_bits(state) >> 40) * 0x1p-24F;
}

float random_normal(random_state *state) {
  /* Box-Muller transform. The second value is discarded, so that `words` is the entire state. */
  uint64_t bits = random_bits(state);
  float positive_uniform = ((float)(bits >> 32) + 1.0F) * 0x1p-32F;
  float angle_fraction = (float)(bits & 0xffffffU) * 0x1p-24F;
  return sqrtf(-2.0F * logf(positive_uniform)) * cosf(6.28318530718F * angle_fraction);
}
