/* Random numbers (xoshiro256**). A seed produces the same integers on every machine. */
#pragma once

#include <stdint.h>

typedef struct random_state {
  uint64_t words[4];
} random_state;

void random_seed(random_state *state, uint64_t seed);
uint64_t random_bits(random_state *state);

/* Uniform over 0 to `bound` - 1, without bias. `bound` is at least 1. */
uint64_t random_below(random_state *state, uint64_t bound);

/* Uniform over [0, 1). */
float random_uniform(random_state *state);

/* Mean 0, standard deviation 1. */
float random_normal(random_state *state);
