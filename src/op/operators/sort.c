/* argmax, argmin, argsort and argtopk. Elements are converted to unsigned keys, so that one stable radix sort
 * handles every dtype and both directions. NaN exceeds every number, and ties go to the lower index. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "op/compose.h"

constexpr int DIGIT_BITS = 8;
constexpr int RADIX = 1 << DIGIT_BITS;
constexpr int KEY_BITS = 64;
constexpr int MAX_INSERTION_COUNT = 48;
constexpr int CHUNK = 256;

constexpr uint64_t SIGN_BIT = (uint64_t)1 << 63;

typedef struct entry {
  uint64_t key;
  int64_t index;
} entry;

/* A request for the first `k` indices, in sorted order, of each line along `dim`. */
typedef struct ranking {
  int64_t dim; /* -1 takes all the elements as one line */
  int64_t k;
  bool descending;
  bool nan_first; /* even in ascending order */
} ranking;

static uint64_t get_float_key(double value, ranking r) {
  if (isnan(value))
    return r.nan_first ? 0 : UINT64_MAX;
  uint64_t bits;
  memcpy(&bits, &value, sizeof bits);
  return value < 0 ? SIGN_BIT - (bits & ~SIGN_BIT) : bits | SIGN_BIT;
}

/* Converts `count` elements with stride `step` to keys that ascend in the order that `r` requests. */
static void read_keys(uint64_t *keys, const char *source, shears_dtype dtype, int64_t step, int64_t count,
                      ranking r) {
  uint64_t flip = r.descending ? UINT64_MAX : 0;
  if (!dtype_is_float(dtype)) {
    convert_elements(keys, SHEARS_INT64, 1, source, dtype, step, count);
    for (int64_t i = 0; i < count; i++)
      keys[i] ^= SIGN_BIT ^ flip;
    return;
  }
  double values[CHUNK];
  for (int64_t start = 0; start < count; start += CHUNK) {
    int64_t length = count - start < CHUNK ? count - start : CHUNK;
    convert_elements(values, SHEARS_FLOAT64, 1, source + start * step * (int64_t)dtype_get_size(dtype), dtype,
                     step, length);
    for (int64_t i = 0; i < length; i++)
      keys[start + i] = get_float_key(values[i], r) ^ flip;
  }
}

static size_t get_digit(uint64_t key, int shift) {
  return (key >> shift) & (RADIX - 1);
}

/* Returns a mask of the bits that differ among the keys. */
static uint64_t find_varying_bits(const uint64_t *keys, int64_t count) {
  uint64_t varying = 0;
  for (int64_t i = 1; i < count; i++)
    varying |= keys[i] ^ keys[0];
  return varying;
}

/* Returns the key with the 1-based `*rank`, and sets `*rank` to its rank among equal keys. */
static uint64_t select_key(const uint64_t *keys, int64_t count, uint64_t varying, int64_t *rank) {
  uint64_t prefix_mask = 0;
  uint64_t prefix = keys[0] & ~varying;
  for (int shift = KEY_BITS - DIGIT_BITS; shift >= 0; shift -= DIGIT_BITS) {
    if (get_digit(varying, shift) == 0)
      continue;
    int64_t counts[RADIX] = {};
    for (int64_t i = 0; i < count; i++)
      if (((keys[i] ^ prefix) & prefix_mask) == 0)
        counts[get_digit(keys[i], shift)]++;
    uint64_t digit = 0;
    while (digit < RADIX - 1 && *rank > counts[digit])
      *rank -= counts[digit++];
    prefix |= digit << shift;
    prefix_mask |= (uint64_t)(RADIX - 1) << shift;
  }
  return prefix;
}

static void sort_by_digit(const entry *from, entry *to, int64_t count, int shift) {
  int64_t offsets[RADIX + 1] = {};
  for (int64_t i = 0; i < count; i++)
    offsets[get_digit(from[i].key, shift) + 1]++;
  for (int digit = 1; digit < RADIX; digit++)
    offsets[digit] += offsets[digit - 1];
  for (int64_t i = 0; i < count; i++)
    to[offsets[get_digit(from[i].key, shift)]++] = from[i];
}

/* Insertion sort of the `k` lowest keys into `best`, for a small `k`. */
static const entry *insert_lowest(const uint64_t *keys, int64_t count, int64_t k, entry *best) {
  for (int64_t i = 0; i < count; i++) {
    int64_t j = i < k ? i : k;
    for (; j > 0 && best[j - 1].key > keys[i]; j--)
      best[j] = best[j - 1];
    best[j] = (entry){keys[i], i};
  }
  return best;
}

/* Returns the `k` lowest keys in order, within `scratch`, which has 2 * `k` entries. */
static const entry *sort_lowest(const uint64_t *keys, int64_t count, int64_t k, entry *scratch) {
  if (k <= MAX_INSERTION_COUNT)
    return insert_lowest(keys, count, k, scratch);
  uint64_t varying = find_varying_bits(keys, count);
  int64_t tie_count = k;
  uint64_t limit = k < count ? select_key(keys, count, varying, &tie_count) : UINT64_MAX;
  entry *sorted = scratch;
  entry *spare = scratch + k;
  for (int64_t i = 0, sorted_count = 0; i < count; i++)
    if (keys[i] < limit || (keys[i] == limit && tie_count-- > 0))
      sorted[sorted_count++] = (entry){keys[i], i};
  for (int shift = 0; shift < KEY_BITS; shift += DIGIT_BITS) {
    if (get_digit(varying, shift) == 0)
      continue;
    sort_by_digit(sorted, spare, k, shift);
    entry *output = spare;
    spare = sorted;
    sorted = output;
  }
  return sorted;
}

static op_axis get_axis(const tensor *t, int64_t dim) {
  return dim < 0 ? (op_axis){1, tensor_count(t), 1} : op_get_axis(t->shape, dim);
}

static void rank_lines(op_call *call, ranking r) {
  op_axis axis = get_axis(call->inputs[0], r.dim);
  const tensor *input = op_dense(call->scope, call->inputs[0], call->inputs[0]->dtype);
  const tensor *keys = op_empty(call->scope, SHEARS_INT64, SHAPE(axis.size));
  entry *scratch = keys ? memory_allocate_zeros(call->ctx, 2 * (size_t)r.k, sizeof *scratch) : nullptr;
  if (!scratch)
    op_check(call->scope, SHEARS_ERROR_MEMORY);
  double pending_work = 0;
  for (int64_t line = 0; scratch && line < axis.outer * axis.inner; line++) {
    if (!op_check(call->scope, op_poll(call, &pending_work, (double)axis.size)))
      break;
    int64_t outer = line / axis.inner;
    int64_t inner = line % axis.inner;
    int64_t first = op_get_line_offset(axis, line);
    read_keys(tensor_data(keys),
              (const char *)tensor_data(input) + first * (int64_t)dtype_get_size(input->dtype), input->dtype,
              axis.inner, axis.size, r);
    const entry *sorted = sort_lowest(tensor_data(keys), axis.size, r.k, scratch);
    int64_t *indices = (int64_t *)tensor_data(call->outputs[0]) + outer * r.k * axis.inner + inner;
    for (int64_t i = 0; i < r.k; i++)
      indices[i * axis.inner] = sorted[i].index;
  }
  memory_release(call->ctx, scratch);
}

static int64_t get_reduced_dim(const op_call *call) {
  return call->attributes[0].is_set ? call->attributes[0].integer : -1;
}

static shears_status extremum_shape(op_call *call) {
  shape input = call->inputs[0]->shape;
  int64_t reduced_dim = get_reduced_dim(call);
  if (get_axis(call->inputs[0], reduced_dim).size == 0)
    return OP_FAIL(call, "expected at least one element to compare, got shape %s", shape_format(input).text);
  shape result = SCALAR_SHAPE;
  for (int dim = 0; dim < input.rank; dim++) {
    bool is_reduced = reduced_dim < 0 || dim == reduced_dim;
    if (!is_reduced || call->attributes[1].integer)
      result.sizes[result.rank++] = is_reduced ? 1 : input.sizes[dim];
  }
  return op_add_output(call, SHEARS_INT64, result);
}

static void argmax_forward(op_call *call) {
  rank_lines(call, (ranking){.dim = get_reduced_dim(call), .k = 1, .descending = true});
}

static void argmin_forward(op_call *call) {
  rank_lines(call, (ranking){.dim = get_reduced_dim(call), .k = 1, .nan_first = true});
}

static shears_status argsort_shape(op_call *call) {
  return op_add_output(call, SHEARS_INT64, call->inputs[0]->shape);
}

static void argsort_forward(op_call *call) {
  int64_t dim = call->attributes[0].integer;
  int64_t size = get_axis(call->inputs[0], dim).size;
  rank_lines(call, (ranking){.dim = dim, .k = size, .descending = call->attributes[1].integer != 0});
}

static shears_status topk_shape(op_call *call) {
  int64_t k = call->attributes[0].integer;
  int64_t dim = call->attributes[1].integer;
  int64_t size = get_axis(call->inputs[0], dim).size;
  if (k < 0 || k > size)
    return OP_FAIL(call, "k: expected 0 to %" PRId64 ", got %" PRId64, size, k);
  shape result = call->inputs[0]->shape;
  result.sizes[dim] = k;
  if (result.rank == 0 && k == 0)
    result.rank = 1;
  return op_add_output(call, SHEARS_INT64, result);
}

static void topk_forward(op_call *call) {
  const op_attribute *attributes = call->attributes;
  rank_lines(call, (ranking){.dim = attributes[1].integer,
                             .k = attributes[0].integer,
                             .descending = attributes[2].integer != 0});
}

#define INPUT OP_REQUIRED("input", PARAMETER_TENSOR)
#define LAST_DIM OP_DEFAULT("dim", PARAMETER_DIM, -1)
#define FLAG(parameter, value) OP_DEFAULT(parameter, PARAMETER_FLAG, value)

const op_def sort_defs[] = {
    {.name = "argmax",
     .summary = "The index of the first largest element, overall or along a dimension.",
     .parameters = {INPUT, OP_OPTIONAL("dim", PARAMETER_DIM), FLAG("keepdim", 0)},
     .flags = OP_PUBLIC,
     .shape = extremum_shape,
     .forward = argmax_forward,
     .channels = CHANNELS_ALONG_DIM,
     .lowering = "arg_reduce",
     .code = 0},
    {.name = "argmin",
     .summary = "The index of the first smallest element, overall or along a dimension.",
     .parameters = {INPUT, OP_OPTIONAL("dim", PARAMETER_DIM), FLAG("keepdim", 0)},
     .flags = OP_PUBLIC,
     .shape = extremum_shape,
     .forward = argmin_forward,
     .channels = CHANNELS_ALONG_DIM,
     .lowering = "arg_reduce",
     .code = 1},
    {.name = "argsort",
     .summary = "The indices that sort along a dimension. The sort is always stable.",
     .parameters = {INPUT, LAST_DIM, FLAG("descending", 0), FLAG("stable", 0)},
     .flags = OP_PUBLIC,
     .shape = argsort_shape,
     .forward = argsort_forward,
     .channels = CHANNELS_ALONG_DIM},
    {.name = "argtopk",
     .summary = "The indices of the k largest or smallest elements along a dimension, in order.",
     .parameters = {INPUT, OP_REQUIRED("k", PARAMETER_INTEGER), LAST_DIM, FLAG("largest", 1)},
     .shape = topk_shape,
     .forward = topk_forward,
     .channels = CHANNELS_ALONG_DIM},
    {},
};
