/* The cost model of matrix products. tests/bench/kernels.c prints its estimates beside measured times. */
#pragma once

#include "kernel/packed_layout.h"

typedef struct machine_costs {
  double scatter; /* cycles to move the sum of one sorted row to its output index */
  double move;    /* cycles to stage or finish one vector */
  double line;    /* overhead per staged or finished line */
  double group;   /* overhead per group of rows */
  /* Weights of up to `l2_bytes` are assumed to stay in L2. Bandwidths are in bytes per cycle. */
  double l2_bytes;
  double l2_bandwidth;
  double memory_bandwidth;
  /* Target sizes: of the inputs of one block of a strip, for L1; of a tile's inputs and sums, for L2. */
  size_t block_bytes;
  double min_group_steps; /* below this mean, storing and reloading sums outweighs cache blocking */
  size_t tile_bytes;
} machine_costs;

extern const machine_costs costs_by_isa[ISA_COUNT];

/* The cycles to read `bytes` of weights once. */
double estimate_fetch_cycles(const machine_costs *costs, double bytes);

/* The minimum estimated speedup of a sparse layout over dense, which allows for estimation error. */
constexpr double MIN_SPARSE_SPEEDUP = 1.1;
