/* Iterates over several strided tensors in row-major order, in the longest possible constant-stride runs:
 *
 *   tensor_iterator it = iterator_create(out->shape, 2, (const tensor *[]){out, in});
 *   while (iterator_next(&it))
 *     use(it.data[0], it.steps[0], it.data[1], it.steps[1], it.length); */
#pragma once

#include "tensor/tensor.h"

constexpr int ITERATOR_MAX_OPERANDS = 4;

typedef struct tensor_iterator {
  void *data[ITERATOR_MAX_OPERANDS];    /* the first element of this run */
  int64_t steps[ITERATOR_MAX_OPERANDS]; /* in elements; 0 where the operand is broadcast */
  int64_t length;

  int operand_count;
  int outer_rank;
  int64_t run_count;
  int64_t next_run;
  int64_t sizes[MAX_RANK];
  int64_t position[MAX_RANK];
  int64_t byte_strides[ITERATOR_MAX_OPERANDS][MAX_RANK];
} tensor_iterator;

/* Each operand must be broadcastable to `s`. */
tensor_iterator iterator_create(shape s, int operand_count, const tensor *const operands[]);
bool iterator_next(tensor_iterator *it);
