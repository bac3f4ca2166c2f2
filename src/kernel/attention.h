/* One head of scaled dot-product attention, without storing all of its scores. */
#pragma once

#include "kernel/matmul.h"

/* A multiple of the number of queries that any kernel processes at once. */
constexpr int ATTENTION_BLOCK = 32;

/* output = softmax(scale * query * key + mask) * value. Queries are independent, so callers may partition
 * them. All sizes are at least 1. */
typedef struct attention {
  size_t query_count;
  size_t key_count;
  size_t depth;
  size_t value_depth;
  strided_matrix query; /* query_count by depth */
  strided_matrix key;   /* depth by key_count */
  strided_matrix value; /* key_count by value_depth */
  strided_matrix mask;  /* query_count by key_count */
  float scale;
  bool zeroes_nan; /* replaces a NaN of the softmax with 0, as for a query whose keys are all masked */
  float *output;   /* rows are contiguous, and overlap no operand */
  size_t output_stride;
  float *scratch; /* ATTENTION_BLOCK * (depth + key_count + value_depth) floats */
} attention;

typedef struct attention_kernels {
  void (*attend)(const attention *head);
} attention_kernels;

KERNEL_DECLARE(attention_kernels, attention_kernels);
