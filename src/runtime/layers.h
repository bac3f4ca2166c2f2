/* Linear and convolutional layers: the instructions that have packed weights. */
#pragma once

#include "runtime/matrices.h"

/* A matrix, packed for one usage. All time steps of a recurrent layer share one. */
typedef struct plan_layer {
  const plan_matrix *matrix;
  matrix_usage usage;
  packed_matrix packed;
  size_t previous; /* the 1-based index of the previous layer with the same matrix, or 0 */
} plan_layer;
