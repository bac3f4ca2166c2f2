/* Arithmetic, comparisons and logic on pairs of elements. */
#include "kernel/elementwise.h"
#include "kernel/vector/vec.h"

static inline vec mask_to_float(vec_mask mask) {
  return vec_select(mask, vec_set(1), vec_set(0));
}

static inline vec is_unequal(vec a, vec b) {
  return vec_select(vec_equal(a, b), vec_set(0), vec_set(1));
}

static inline vec is_nonzero(vec x) {
  return is_unequal(x, vec_set(0));
}

SPECIALIZED vec evaluate(binary_kind kind, vec a, vec b) {
  switch (kind) {
  case BINARY_SUB:
    return a - b;
  case BINARY_MUL:
    return a * b;
  case BINARY_DIV:
    return a / b;
  case BINARY_MAXIMUM:
    return vec_select(vec_equal(a, a), vec_max(a, b), a);
  case BINARY_MINIMUM:
    return vec_select(vec_equal(a, a), vec_min(a, b), a);
  case BINARY_EQ:
    return mask_to_float(vec_equal(a, b));
  case BINARY_NE:
    return is_unequal(a, b);
  case BINARY_LT:
    return mask_to_float(vec_less(a, b));
  case BINARY_LE:
    return mask_to_float(vec_less_equal(a, b));
  case BINARY_GT:
    return mask_to_float(vec_less(b, a));
  case BINARY_GE:
    return mask_to_float(vec_less_equal(b, a));
  case BINARY_AND:
    return is_nonzero(a) * is_nonzero(b);
  case BINARY_OR:
    return vec_max(is_nonzero(a), is_nonzero(b));
  case BINARY_XOR:
    return is_unequal(is_nonzero(a), is_nonzero(b));
  default:
    return a + b;
  }
}

/* Processes the full vectors, for strides of 0 or 1. Returns the number of elements processed. */
SPECIALIZED size_t map_vectors(binary_kind kind, binary_operands operands, bool advance_left,
                               bool advance_right) {
  vec left = vec_set(*operands.left);
  vec right = vec_set(*operands.right);
  size_t i = 0;
  for (; i + VEC_LANES <= operands.count; i += VEC_LANES) {
    if (advance_left)
      left = vec_load(operands.left + i);
    if (advance_right)
      right = vec_load(operands.right + i);
    vec_store(operands.output + i, evaluate(kind, left, right));
  }
  return i;
}

SPECIALIZED void map_elements(binary_kind kind, binary_operands operands) {
  size_t i = 0;
  if (operands.left_stride == 1 && operands.right_stride == 1)
    i = map_vectors(kind, operands, true, true);
  else if (operands.left_stride == 1 && operands.right_stride == 0)
    i = map_vectors(kind, operands, true, false);
  else if (operands.left_stride == 0 && operands.right_stride == 1)
    i = map_vectors(kind, operands, false, true);
  for (; i < operands.count; i++) {
    float lanes[VEC_LANES];
    vec_store(lanes, evaluate(kind, vec_set(operands.left[i * operands.left_stride]),
                              vec_set(operands.right[i * operands.right_stride])));
    operands.output[i] = lanes[0];
  }
}

/* Specializes the loops for each kind, so that they contain no branch. */
#define CASE_MAP(kind)                                                                                       \
  case kind:                                                                                                 \
    map_elements(kind, operands);                                                                            \
    return true

static bool apply(binary_kind kind, binary_operands operands) {
  switch (kind) {
    CASE_MAP(BINARY_ADD);
    CASE_MAP(BINARY_SUB);
    CASE_MAP(BINARY_MUL);
    CASE_MAP(BINARY_DIV);
    CASE_MAP(BINARY_MAXIMUM);
    CASE_MAP(BINARY_MINIMUM);
    CASE_MAP(BINARY_EQ);
    CASE_MAP(BINARY_NE);
    CASE_MAP(BINARY_LT);
    CASE_MAP(BINARY_LE);
    CASE_MAP(BINARY_GT);
    CASE_MAP(BINARY_GE);
    CASE_MAP(BINARY_AND);
    CASE_MAP(BINARY_OR);
    CASE_MAP(BINARY_XOR);
  default:
    return false;
  }
}

/* For a stride of 0 or 1. */
static inline vec load_operand(const float *source, size_t stride, size_t first) {
  if (stride == 0)
    return vec_set(*source);
  return vec_load(source + first);
}

static void select_elements(const float *condition, size_t condition_stride, binary_operands operands) {
  size_t i = 0;
  bool has_vectors = condition_stride <= 1 && operands.left_stride <= 1 && operands.right_stride <= 1;
  for (; has_vectors && i + VEC_LANES <= operands.count; i += VEC_LANES) {
    vec_mask is_false = vec_equal(load_operand(condition, condition_stride, i), vec_set(0));
    vec_store(operands.output + i,
              vec_select(is_false, load_operand(operands.right, operands.right_stride, i),
                         load_operand(operands.left, operands.left_stride, i)));
  }
  for (; i < operands.count; i++) {
    /* Indexing avoids a branch on the data. */
    const float values[] = {operands.right[i * operands.right_stride],
                            operands.left[i * operands.left_stride]};
    operands.output[i] = values[condition[i * condition_stride] != 0];
  }
}

const binary_kernels KERNEL_TABLE(binary_kernels) = {apply, select_elements};
