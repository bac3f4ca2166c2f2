/* Gathers and scatters by index tensors. Indices are 0-based, and are checked before use. */
#include <inttypes.h>
#include <string.h>

#include "op/compose.h"
#include "tensor/iterator.h"

typedef enum transfer { TRANSFER_READ, TRANSFER_WRITE, TRANSFER_ADD, TRANSFER_ADD_FLOAT64 } transfer;

static shears_status check_indices(op_call *call, const tensor *index, int64_t size) {
  const int64_t *indices = tensor_data(index);
  for (int64_t i = 0, count = tensor_count(index); i < count; i++)
    if (indices[i] < 0 || indices[i] >= size)
      return OP_FAIL(
          call, "index %" PRId64 " is out of range for size %" PRId64 " (indices in tensors count from 0)",
          indices[i], size);
  return SHEARS_OK;
}

static int64_t get_dim(const op_call *call) {
  return call->attributes[0].integer;
}

static shears_status check_indices_along_dim(op_call *call) {
  return check_indices(call, call->inputs[1], op_get_axis(call->inputs[0]->shape, get_dim(call)).size);
}

static shape to_nonscalar(shape s) {
  return s.rank > 0 ? s : SHAPE(1);
}

/* Returns the geometry of `t` narrowed to the sizes of `s`. A scalar is broadcast. */
static tensor narrow_to_shape(const tensor *t, shape s) {
  tensor view = *t;
  if (t->shape.rank == 0)
    memset(view.strides, 0, sizeof view.strides);
  view.shape = s;
  return view;
}

/* Inlined with a constant size, each memcpy is one move. */
static inline void transfer_run(transfer kind, const tensor_iterator *it, int64_t stride, int64_t size) {
  for (int64_t i = 0; i < it->length; i++) {
    int64_t index = ((const int64_t *)it->data[0])[i * it->steps[0]];
    char *indexed = (char *)it->data[1] + (i * it->steps[1] + index * stride) * size;
    char *value = (char *)it->data[2] + i * it->steps[2] * size;
    if (kind == TRANSFER_READ)
      memcpy(value, indexed, (size_t)size);
    else if (kind == TRANSFER_WRITE)
      memcpy(indexed, value, (size_t)size);
    else if (kind == TRANSFER_ADD_FLOAT64)
      *(double *)indexed += *(const double *)value;
    else if (size == sizeof(float))
      *(float *)indexed += *(const float *)value;
    else
      *(uint64_t *)indexed += *(const uint64_t *)value;
  }
}

/* For each position of `index`, transfers between `values` at that position and `indexed` at the same
 * position with the coordinate `dim` replaced by the index. Both have one dtype: float32 or int64 for
 * TRANSFER_ADD. */
static void transfer_elements(transfer kind, const tensor *indexed, int64_t dim, const tensor *index,
                              const tensor *values) {
  shape s = to_nonscalar(index->shape);
  tensor operands[] = {narrow_to_shape(index, s), narrow_to_shape(indexed, s), narrow_to_shape(values, s)};
  int64_t stride = operands[1].strides[dim];
  operands[1].strides[dim] = 0;
  int64_t size = (int64_t)dtype_get_size(indexed->dtype);
  tensor_iterator it = iterator_create(s, 3, (const tensor *[]){&operands[0], &operands[1], &operands[2]});
  while (iterator_next(&it)) {
    if (size == sizeof(float))
      transfer_run(kind, &it, stride, sizeof(float));
    else
      transfer_run(kind, &it, stride, size);
  }
}

/* The index must have the rank of `inputs[input]`, and be no larger than it except along `free_dim`. */
static shears_status check_index_shape(op_call *call, size_t input, int64_t free_dim) {
  shape index = to_nonscalar(call->inputs[1]->shape);
  shape other = to_nonscalar(call->inputs[input]->shape);
  bool is_valid = index.rank == other.rank;
  for (int dim = 0; is_valid && dim < index.rank; dim++)
    is_valid = dim == free_dim || index.sizes[dim] <= other.sizes[dim];
  if (is_valid)
    return SHEARS_OK;
  return OP_FAIL(call, "expected an index that has the rank of %s and fits inside its shape %s, got %s",
                 op_get_input_name(call, input), shape_format(call->inputs[input]->shape).text,
                 shape_format(call->inputs[1]->shape).text);
}

static shears_status gather_shape(op_call *call) {
  TRY(check_index_shape(call, 0, get_dim(call)));
  TRY(check_indices_along_dim(call));
  return op_add_output(call, call->inputs[0]->dtype, call->inputs[1]->shape);
}

static void gather_forward(op_call *call) {
  transfer_elements(TRANSFER_READ, call->inputs[0], get_dim(call), call->inputs[1], call->outputs[0]);
}

static void scatter_gradient(op_gradient *g, const tensor *index) {
  g->results[0] = op_zeros(g->scope, SHEARS_FLOAT32, g->call->inputs[0]->shape);
  if (g->results[0])
    transfer_elements(TRANSFER_ADD, g->results[0], get_dim(g->call), index, g->grads[0]);
}

static void gather_backward(op_gradient *g) {
  scatter_gradient(g, g->call->inputs[1]);
}

static shears_status scatter_shape(op_call *call) {
  const tensor *source = call->inputs[2];
  shears_dtype dtype = call->inputs[0]->dtype;
  TRY(check_index_shape(call, 0, get_dim(call)));
  if (source->shape.rank > 0)
    TRY(check_index_shape(call, 2, -1));
  if (dtype_is_float(source->dtype) && !dtype_is_float(dtype) && !source->is_number)
    return OP_FAIL(call, "src: expected a dtype that converts to %s, got %s", dtype_get_name(dtype),
                   dtype_get_name(source->dtype));
  TRY(check_indices_along_dim(call));
  return op_same_shape(call);
}

static void scatter_forward(op_call *call) {
  transfer kind = (transfer)call->def->code;
  tensor *output = call->outputs[0];
  shears_dtype dtype = output->dtype;
  if (kind == TRANSFER_ADD && dtype == SHEARS_FLOAT64)
    kind = TRANSFER_ADD_FLOAT64;
  else if (kind == TRANSFER_ADD)
    dtype = dtype_is_float(dtype) ? SHEARS_FLOAT32 : SHEARS_INT64;
  tensor *result = dtype == output->dtype ? output : op_empty(call->scope, dtype, output->shape);
  const tensor *source = op_cast(call->scope, call->inputs[2], dtype);
  if (source) {
    tensor_copy(result, call->inputs[0]);
    transfer_elements(kind, result, get_dim(call), call->inputs[1], source);
    if (result != output)
      tensor_copy(output, result);
  }
}

static void scatter_backward(op_gradient *g) {
  op_scope *scope = g->scope;
  tensor *index = g->call->inputs[1];
  shape source = g->call->inputs[2]->shape;
  g->results[0] = g->grads[0];
  if (g->needs_grad[0] && g->call->def->code == TRANSFER_WRITE)
    g->results[0] =
        op_run(scope, "scatter", INPUTS(g->grads[0], index, op_number(scope, 0)), g->call->attributes);
  if (!g->needs_grad[2])
    return;
  g->results[2] = op_zeros(scope, SHEARS_FLOAT32, source.rank > 0 ? source : index->shape);
  if (g->results[2])
    transfer_elements(TRANSFER_READ, g->grads[0], get_dim(g->call), index, g->results[2]);
}

static shears_status index_select_shape(op_call *call) {
  const tensor *index = call->inputs[1];
  shape result = call->inputs[0]->shape;
  if (index->shape.rank > 1)
    return OP_FAIL(call, "index: expected a vector, got shape %s", shape_format(index->shape).text);
  if (result.rank == 0 && tensor_count(index) != 1)
    return OP_FAIL(call, "index: expected one index into a scalar, got %" PRId64, tensor_count(index));
  TRY(check_indices_along_dim(call));
  result.sizes[get_dim(call)] = tensor_count(index);
  return op_add_output(call, call->inputs[0]->dtype, result);
}

/* Returns the index vector broadcast to the output's shape. */
static tensor expand_index(const op_call *call) {
  tensor index = *call->inputs[1];
  index.shape = call->outputs[0]->shape;
  memset(index.strides, 0, sizeof index.strides);
  index.strides[get_dim(call)] = 1;
  return index;
}

static void index_select_forward(op_call *call) {
  const tensor *input = call->inputs[0];
  op_axis axis = op_get_axis(input->shape, get_dim(call));
  if (axis.inner == 1 || !tensor_is_dense(input)) {
    tensor index = expand_index(call);
    transfer_elements(TRANSFER_READ, input, get_dim(call), &index, call->outputs[0]);
    return;
  }
  const int64_t *indices = tensor_data(call->inputs[1]);
  int64_t count = tensor_count(call->inputs[1]);
  int64_t bytes = axis.inner * (int64_t)dtype_get_size(input->dtype);
  const char *source = tensor_data(input);
  char *destination = tensor_data(call->outputs[0]);
  for (int64_t outer = 0; outer < axis.outer; outer++)
    for (int64_t i = 0; i < count; i++, destination += bytes)
      memcpy(destination, source + (outer * axis.size + indices[i]) * bytes, (size_t)bytes);
}

static void index_select_backward(op_gradient *g) {
  tensor index = expand_index(g->call);
  scatter_gradient(g, &index);
}

/* Counts the true elements of a dense bool tensor, and writes their `coordinates` unless that is nullptr. */
static int64_t find_nonzero(const tensor *flags, int64_t *coordinates) {
  const uint8_t *is_set = tensor_data(flags);
  int64_t nonzero_count = 0;
  for (int64_t i = 0, count = tensor_count(flags); i < count; i++) {
    if (!is_set[i])
      continue;
    nonzero_count++;
    int64_t remainder = i;
    for (int dim = flags->shape.rank - 1; coordinates && dim >= 0; dim--) {
      coordinates[nonzero_count * flags->shape.rank - flags->shape.rank + dim] =
          remainder % flags->shape.sizes[dim];
      remainder /= flags->shape.sizes[dim];
    }
  }
  return nonzero_count;
}

/* The shape depends on the values, so the shape rule also fills the output. */
static shears_status nonzero_shape(op_call *call) {
  if (call->is_shape_only)
    return OP_FAIL(call, "the shape of the result depends on the elements");
  const tensor *flags = op_dense(call->scope, call->inputs[0], SHEARS_BOOL);
  TRY(call->scope->status);
  TRY(op_add_output(call, SHEARS_INT64, SHAPE(find_nonzero(flags, nullptr), flags->shape.rank)));
  find_nonzero(flags, tensor_data(call->outputs[0]));
  return SHEARS_OK;
}

static shears_status one_hot_shape(op_call *call) {
  const tensor *labels = call->inputs[0];
  const int64_t *values = tensor_data(labels);
  int64_t class_count = call->attributes[0].integer;
  if (class_count == -1)
    for (int64_t i = 0, count = tensor_count(labels); i < count; i++)
      if (values[i] >= class_count)
        class_count = values[i] < MAX_ELEMENTS ? values[i] + 1 : MAX_ELEMENTS;
  TRY(check_indices(call, labels, class_count > 0 ? class_count : 0));
  if (class_count < 1)
    return OP_FAIL(call, "num_classes: expected 1 or more, got %" PRId64, class_count);
  shape result = labels->shape;
  if (result.rank == MAX_RANK)
    return OP_FAIL(call, "input: expected at most %d dimensions, got shape %s", MAX_RANK - 1,
                   shape_format(result).text);
  result.sizes[result.rank++] = class_count;
  return op_add_output(call, SHEARS_INT64, result);
}

static void one_hot_forward(op_call *call) {
  const tensor *output = call->outputs[0];
  const int64_t *labels = tensor_data(call->inputs[0]);
  int64_t class_count = output->shape.sizes[output->shape.rank - 1];
  int64_t *flags = tensor_data(output);
  memset(flags, 0, output->storage->size);
  for (int64_t i = 0, count = tensor_count(call->inputs[0]); i < count; i++)
    flags[i * class_count + labels[i]] = 1;
}

#define INDEXED_INPUT                                                                                        \
  OP_REQUIRED("input", PARAMETER_TENSOR), OP_REQUIRED("dim", PARAMETER_DIM),                                 \
      OP_REQUIRED("index", PARAMETER_INDICES, .saved = true)
#define SCATTER(transfer_kind)                                                                               \
  .parameters = {INDEXED_INPUT, OP_REQUIRED("src", PARAMETER_OPERAND)}, .flags = OP_PUBLIC | OP_IN_PLACE,    \
  .shape = scatter_shape, .forward = scatter_forward, .backward = scatter_backward, .code = (transfer_kind)

const op_def index_defs[] = {
    {.name = "index_select",
     .summary = "The slices along a dimension at a vector of indices.",
     .parameters = {INDEXED_INPUT},
     .flags = OP_PUBLIC,
     .shape = index_select_shape,
     .forward = index_select_forward,
     .backward = index_select_backward,
     .channels = CHANNELS_REARRANGED,
     .lowering = "index_select"},
    {.name = "gather",
     .summary = "For each position of index, the input element at that index along a dimension.",
     .parameters = {INDEXED_INPUT},
     .flags = OP_PUBLIC,
     .shape = gather_shape,
     .forward = gather_forward,
     .backward = gather_backward,
     .channels = CHANNELS_ALONG_DIM,
     .lowering = "gather"},
    {.name = "scatter",
     .summary =
         "Writes each value at its index along a dimension. For duplicate indices, the last write wins.",
     SCATTER(TRANSFER_WRITE)},
    {.name = "scatter_add",
     .summary = "Adds each value at its index along a dimension.",
     SCATTER(TRANSFER_ADD)},
    {.name = "nonzero",
     .summary = "One row of indices for each element that is not 0.",
     .parameters = {OP_REQUIRED("input", PARAMETER_TENSOR)},
     .flags = OP_PUBLIC,
     .shape = nonzero_shape},
    {.name = "one_hot",
     .summary = "Appends a dimension that has 1 at each label, and 0 elsewhere.",
     .parameters = {OP_REQUIRED("input", PARAMETER_INDICES),
                    OP_DEFAULT("num_classes", PARAMETER_INTEGER, -1)},
     .flags = OP_FUNCTIONAL,
     .shape = one_hot_shape,
     .forward = one_hot_forward},
    {},
};
