#include "tensor/iterator.h"

static int64_t get_broadcast_stride(const tensor *t, shape s, int dim) {
  int operand_dim = dim - (s.rank - t->shape.rank);
  return operand_dim < 0 || t->shape.sizes[operand_dim] == 1 ? 0 : t->strides[operand_dim];
}

tensor_iterator iterator_create(shape s, int operand_count, const tensor *const operands[]) {
  tensor_iterator it = {.operand_count = operand_count, .length = 1};
  if (shape_count_elements(s) == 0)
    return it;

  /* Omit dimensions of size 1, and merge adjacent dimensions that are contiguous in every operand. */
  int64_t strides[ITERATOR_MAX_OPERANDS][MAX_RANK] = {{0}};
  int rank = 0;
  for (int dim = 0; dim < s.rank; dim++) {
    if (s.sizes[dim] == 1)
      continue;
    bool can_merge = rank > 0;
    for (int i = 0; i < operand_count && can_merge; i++)
      can_merge = strides[i][rank - 1] == get_broadcast_stride(operands[i], s, dim) * s.sizes[dim];
    if (can_merge)
      it.sizes[rank - 1] *= s.sizes[dim];
    else
      it.sizes[rank++] = s.sizes[dim];
    for (int i = 0; i < operand_count; i++)
      strides[i][rank - 1] = get_broadcast_stride(operands[i], s, dim);
  }

  if (rank > 0) {
    it.outer_rank = rank - 1;
    it.length = it.sizes[it.outer_rank];
  }
  it.run_count = shape_count_elements(s) / it.length;
  for (int i = 0; i < operand_count; i++) {
    it.data[i] = tensor_data(operands[i]);
    it.steps[i] = strides[i][it.outer_rank];
    for (int dim = 0; dim < it.outer_rank; dim++)
      it.byte_strides[i][dim] = strides[i][dim] * (int64_t)dtype_get_size(operands[i]->dtype);
  }
  return it;
}

bool iterator_next(tensor_iterator *it) {
  if (it->next_run == it->run_count)
    return false;
  if (it->next_run++ == 0)
    return true;
  for (int dim = it->outer_rank - 1; dim >= 0; dim--) {
    bool wraps = ++it->position[dim] == it->sizes[dim];
    int64_t delta = wraps ? 1 - it->sizes[dim] : 1;
    for (int i = 0; i < it->operand_count; i++)
      it->data[i] = (char *)it->data[i] + delta * it->byte_strides[i][dim];
    if (!wraps)
      break;
    it->position[dim] = 0;
  }
  return true;
}
