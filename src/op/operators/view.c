/* Views: operators that share the input's elements with another geometry. */
#include <inttypes.h>

#include "op/compose.h"

/* ---- Changes of shape that keep the order of the elements ---- */

/* Sets `view` to shape `s`, or returns false if no strides allow that. Input dimensions that are contiguous
 * with each other form a chunk, and each chunk must split exactly into dimensions of `s`. */
static bool restride(tensor *view, shape s) {
  tensor old = *view;
  tensor_set_dense_shape(view, s);
  if (tensor_is_dense(&old))
    return true;
  int dim = s.rank - 1;
  for (int last = old.shape.rank - 1; last >= 0;) {
    if (old.shape.sizes[last] == 1) {
      last--;
      continue;
    }
    int64_t stride = old.strides[last];
    int64_t chunk = old.shape.sizes[last--];
    while (last >= 0 && (old.shape.sizes[last] == 1 || old.strides[last] == chunk * stride))
      chunk *= old.shape.sizes[last--];
    int64_t product = 1;
    for (; dim >= 0 && product < chunk; product *= s.sizes[dim--])
      view->strides[dim] = product * stride;
    if (product != chunk)
      return false;
  }
  return true;
}

static shears_status add_reshaped_output(op_call *call, shape s) {
  tensor view = *call->inputs[0];
  return restride(&view, s) ? op_add_view(call, &view) : op_add_output(call, view.dtype, s);
}

static void reshape_forward(op_call *call) {
  if (call->outputs[0]->storage != call->inputs[0]->storage) {
    tensor dense_view = *call->outputs[0];
    tensor_set_dense_shape(&dense_view, call->inputs[0]->shape);
    tensor_copy(&dense_view, call->inputs[0]);
  }
}

static void reshape_backward(op_gradient *g) {
  g->results[0] = op_reshape(g->scope, g->grads[0], g->call->inputs[0]->shape);
}

/* Replaces a size of -1 so that `s` has `count` elements. */
static shears_status infer_sizes(op_call *call, shape *s, int64_t count) {
  shape requested = *s;
  int inferred_dim = -1;
  for (int i = 0; i < s->rank; i++) {
    if (s->sizes[i] < -1 || (s->sizes[i] == -1 && inferred_dim >= 0))
      return OP_FAIL(call, "expected sizes of 0 or more and at most one -1, got %s",
                     shape_format(requested).text);
    if (s->sizes[i] == -1) {
      inferred_dim = i;
      s->sizes[i] = 1;
    }
  }
  TRY(shape_check(call->ctx, *s));
  int64_t known_count = shape_count_elements(*s);
  if (inferred_dim >= 0 && known_count > 0)
    s->sizes[inferred_dim] = count / known_count;
  if (shape_count_elements(*s) != count || (inferred_dim >= 0 && known_count == 0))
    return OP_FAIL(call, "expected a shape for the %" PRId64 " elements of %s, got %s", count,
                   shape_format(call->inputs[0]->shape).text, shape_format(requested).text);
  return SHEARS_OK;
}

static shears_status reshape_shape(op_call *call) {
  shape s = call->attributes[0].list;
  TRY(infer_sizes(call, &s, tensor_count(call->inputs[0])));
  return add_reshaped_output(call, s);
}

static shears_status view_shape(op_call *call) {
  TRY(reshape_shape(call));
  if (call->outputs[0]->storage != call->inputs[0]->storage)
    return OP_FAIL(call, "the input's strides allow no view of shape %s: use reshape, which may copy",
                   shape_format(call->outputs[0]->shape).text);
  return SHEARS_OK;
}

/* Reshapes the input, replacing the dimensions from `first` up to, but not including, `end` with `middle`. */
static shears_status add_spliced_output(op_call *call, int64_t first, int64_t end, shape middle) {
  shape old = call->inputs[0]->shape;
  end = end < old.rank ? end : old.rank;
  if (old.rank - (end - first) + middle.rank > MAX_RANK)
    return OP_FAIL(call, "a tensor has at most %d dimensions", MAX_RANK);
  shape s = old;
  s.rank = (int)first;
  for (int i = 0; i < middle.rank; i++)
    s.sizes[s.rank++] = middle.sizes[i];
  for (int64_t i = end; i < old.rank; i++)
    s.sizes[s.rank++] = old.sizes[i];
  TRY(shape_check(call->ctx, s));
  return add_reshaped_output(call, s);
}

static shears_status flatten_shape(op_call *call) {
  int first = (int)call->attributes[0].integer;
  int last = (int)call->attributes[1].integer;
  if (first > last)
    return OP_FAIL(call, "expected start_dim to be at most end_dim, got %d and %d", first + 1, last + 1);
  return add_spliced_output(call, first, last + 1,
                            SHAPE(shape_multiply_sizes(call->inputs[0]->shape, first, last + 1)));
}

static shears_status unflatten_shape(op_call *call) {
  int64_t dim = call->attributes[0].integer;
  shape sizes = call->attributes[1].list;
  TRY(infer_sizes(call, &sizes, op_get_axis(call->inputs[0]->shape, dim).size));
  return add_spliced_output(call, dim, dim + 1, sizes);
}

static shears_status unsqueeze_shape(op_call *call) {
  int64_t dim = call->attributes[0].integer;
  TRY(op_normalize_index(call, "dimension", call->inputs[0]->shape.rank + 1, &dim));
  return add_spliced_output(call, dim, dim, SHAPE(1));
}

static shears_status squeeze_shape(op_call *call) {
  shape old = call->inputs[0]->shape;
  shape dims = call->attributes[0].list;
  shape s = SCALAR_SHAPE;
  for (int dim = 0; dim < old.rank; dim++) {
    bool is_selected = !call->attributes[0].is_set;
    for (int i = 0; i < dims.rank; i++)
      is_selected = is_selected || dims.sizes[i] == dim;
    if (!is_selected || old.sizes[dim] != 1)
      s.sizes[s.rank++] = old.sizes[dim];
  }
  return add_reshaped_output(call, s);
}

/* ---- Other views ---- */

static shears_status transpose_shape(op_call *call) {
  const tensor *x = call->inputs[0];
  tensor view = *x;
  for (int i = 0; i < 2; i++) {
    view.shape.sizes[call->attributes[i].integer] = x->shape.sizes[call->attributes[1 - i].integer];
    view.strides[call->attributes[i].integer] = x->strides[call->attributes[1 - i].integer];
  }
  return op_add_view(call, &view);
}

static shears_status permute_shape(op_call *call) {
  const tensor *x = call->inputs[0];
  shape order = call->attributes[0].list;
  if (order.rank != x->shape.rank)
    return OP_FAIL(call, "expected all %d dimensions of %s, got %d", x->shape.rank,
                   shape_format(x->shape).text, order.rank);
  tensor view = *x;
  for (int i = 0; i < order.rank; i++) {
    view.shape.sizes[i] = x->shape.sizes[order.sizes[i]];
    view.strides[i] = x->strides[order.sizes[i]];
  }
  return op_add_view(call, &view);
}

static void permute_backward(op_gradient *g) {
  shape order = g->call->attributes[0].list;
  shape inverse = order;
  for (int i = 0; i < order.rank; i++)
    inverse.sizes[order.sizes[i]] = i;
  g->results[0] = op_run(g->scope, "permute", INPUTS(g->grads[0]), ATTRIBUTES(LIST(inverse)));
}

static shears_status expand_shape(op_call *call) {
  const tensor *x = call->inputs[0];
  tensor view = *x;
  view.shape = call->attributes[0].list;
  int new_rank = view.shape.rank - x->shape.rank;
  bool is_valid = new_rank >= 0;
  for (int dim = 0; dim < view.shape.rank && is_valid; dim++) {
    int64_t size = dim < new_rank ? 1 : x->shape.sizes[dim - new_rank];
    if (dim >= new_rank && view.shape.sizes[dim] == -1)
      view.shape.sizes[dim] = size;
    view.strides[dim] = size == 1 ? 0 : x->strides[dim - new_rank];
    is_valid = size == 1 || size == view.shape.sizes[dim];
  }
  if (!is_valid)
    return OP_FAIL(call, "expected a shape that %s broadcasts to, got %s", shape_format(x->shape).text,
                   shape_format(call->attributes[0].list).text);
  return op_add_view(call, &view);
}

static void expand_backward(op_gradient *g) {
  g->results[0] = g->grads[0];
}

static shears_status check_has_dimensions(op_call *call) {
  return call->inputs[0]->shape.rank > 0 ? SHEARS_OK
                                         : OP_FAIL(call, "expected at least one dimension, got a scalar");
}

static void remove_dimension(tensor *view, int64_t dim) {
  view->shape.rank--;
  for (int64_t i = dim; i < view->shape.rank; i++) {
    view->shape.sizes[i] = view->shape.sizes[i + 1];
    view->strides[i] = view->strides[i + 1];
  }
}

static shears_status select_shape(op_call *call) {
  TRY(check_has_dimensions(call));
  tensor view = *call->inputs[0];
  int64_t dim = call->attributes[0].integer;
  int64_t index = call->attributes[1].integer;
  TRY(op_normalize_index(call, "position", view.shape.sizes[dim], &index));
  view.offset += index * view.strides[dim];
  remove_dimension(&view, dim);
  return op_add_view(call, &view);
}

static shears_status add_range_output(op_call *call, int64_t start, int64_t length, int64_t step) {
  tensor view = *call->inputs[0];
  int64_t dim = call->attributes[0].integer;
  view.offset += start * view.strides[dim];
  view.shape.sizes[dim] = length;
  view.strides[dim] *= length > 1 ? step : 1;
  return op_add_view(call, &view);
}

static shears_status narrow_shape(op_call *call) {
  TRY(check_has_dimensions(call));
  int64_t size = call->inputs[0]->shape.sizes[call->attributes[0].integer];
  int64_t start = call->attributes[1].integer;
  int64_t length = call->attributes[2].integer;
  if (start != size || length != 0)
    TRY(op_normalize_index(call, "start", size, &start));
  if (length < 0 || length > size - start)
    return OP_FAIL(call, "expected a length of 0 to %" PRId64 " from position %" PRId64 ", got %" PRId64,
                   size - start, start + 1, length);
  return add_range_output(call, start, length, 1);
}

/* Like string.sub: both ends are inclusive, and are clamped to the tensor. */
static shears_status slice_shape(op_call *call) {
  TRY(check_has_dimensions(call));
  int64_t size = call->inputs[0]->shape.sizes[call->attributes[0].integer];
  int64_t first = call->attributes[1].integer;
  int64_t last = call->attributes[2].integer;
  int64_t step = call->attributes[3].integer;
  if (step < 1)
    return OP_FAIL(call, "expected a step of 1 or more, got %" PRId64 " (flip reverses)", step);
  first += first < 0 ? size : 0;
  last += last < 0 ? size : 0;
  first = first > 0 ? first : 0;
  last = last < size ? last : size - 1;
  return first > last ? add_range_output(call, 0, 0, 1)
                      : add_range_output(call, first, (last - first) / step + 1, step);
}

static shears_status diagonal_shape(op_call *call) {
  tensor view = *call->inputs[0];
  int64_t offset = call->attributes[0].integer;
  int64_t rows = call->attributes[1].integer;
  int64_t columns = call->attributes[2].integer;
  if (rows == columns)
    return OP_FAIL(call, "expected two different dimensions, got %d twice", (int)rows + 1);
  int64_t height = view.shape.sizes[rows];
  int64_t width = view.shape.sizes[columns];
  int64_t length = 0;
  if (offset > -height && offset < width) {
    height -= offset < 0 ? -offset : 0;
    width -= offset > 0 ? offset : 0;
    length = height < width ? height : width;
    view.offset += offset > 0 ? offset * view.strides[columns] : -offset * view.strides[rows];
  }
  int64_t stride = length > 1 ? view.strides[rows] + view.strides[columns] : 1;
  remove_dimension(&view, rows > columns ? rows : columns);
  remove_dimension(&view, rows > columns ? columns : rows);
  view.shape.sizes[view.shape.rank] = length;
  view.strides[view.shape.rank++] = stride;
  return op_add_view(call, &view);
}

static shears_status unfold_shape(op_call *call) {
  TRY(check_has_dimensions(call));
  tensor view = *call->inputs[0];
  int64_t dim = call->attributes[0].integer;
  int64_t window = call->attributes[1].integer;
  int64_t step = call->attributes[2].integer;
  if (window < 0 || window > view.shape.sizes[dim] || step < 1)
    return OP_FAIL(
        call, "expected a size of 0 to %" PRId64 " and a step of 1 or more, got %" PRId64 " and %" PRId64,
        view.shape.sizes[dim], window, step);
  if (view.shape.rank == MAX_RANK)
    return OP_FAIL(call, "a tensor has at most %d dimensions", MAX_RANK);
  view.shape.sizes[view.shape.rank] = window;
  view.strides[view.shape.rank++] = view.strides[dim];
  view.shape.sizes[dim] = (view.shape.sizes[dim] - window) / step + 1;
  view.strides[dim] *= view.shape.sizes[dim] > 1 ? step : 1;
  return op_add_view(call, &view);
}

/* For any OP_SUBVIEW operator: applies the same view to zeros, and adds the gradient to it. */
static void subview_backward(op_gradient *g) {
  g->results[0] = op_zeros(g->scope, SHEARS_FLOAT32, g->call->inputs[0]->shape);
  const tensor *subview = op_run(g->scope, g->call->def->name, INPUTS(g->results[0]), g->call->attributes);
  if (subview)
    tensor_accumulate(subview, g->grads[0]);
}

#define VIEW(op_name, extra_flags, rule, forward_function, gradient, text, ...)                              \
  {.name = (op_name),                                                                                        \
   .summary = (text),                                                                                        \
   .parameters = {OP_REQUIRED("input", PARAMETER_TENSOR), __VA_ARGS__},                                      \
   .flags = (extra_flags),                                                                                   \
   .shape = (rule),                                                                                          \
   .forward = (forward_function),                                                                            \
   .backward = (gradient),                                                                                   \
   .channels = CHANNELS_REARRANGED,                                                                          \
   .lowering = "view"}
#define RESHAPE(name, flags, rule, text, ...)                                                                \
  VIEW(name, flags, rule, reshape_forward, reshape_backward, text, __VA_ARGS__)
#define SUBVIEW(name, rule, text, ...)                                                                       \
  VIEW(name, OP_PUBLIC | OP_SUBVIEW, rule, nullptr, subview_backward, text, __VA_ARGS__)

const op_def view_defs[] = {
    RESHAPE("reshape", OP_PUBLIC, reshape_shape, "The elements in another shape, copied only if necessary.",
            OP_REQUIRED("shape", PARAMETER_INTEGERS, .spread = true)),
    RESHAPE("view", OP_METHOD, view_shape, "The elements in another shape, without copying.",
            OP_REQUIRED("shape", PARAMETER_INTEGERS, .spread = true)),
    RESHAPE("flatten", OP_PUBLIC, flatten_shape, "Merges a range of dimensions.",
            OP_DEFAULT("start_dim", PARAMETER_DIM, 1), OP_DEFAULT("end_dim", PARAMETER_DIM, -1)),
    RESHAPE("unflatten", OP_PUBLIC, unflatten_shape, "Splits one dimension into several.",
            OP_REQUIRED("dim", PARAMETER_DIM), OP_REQUIRED("sizes", PARAMETER_INTEGERS)),
    RESHAPE("squeeze", OP_PUBLIC, squeeze_shape,
            "Removes the dimensions of size 1 among dim, or among all by default.",
            OP_OPTIONAL("dim", PARAMETER_DIMS, .spread = true)),
    RESHAPE("unsqueeze", OP_PUBLIC, unsqueeze_shape, "Inserts a dimension of size 1.",
            OP_REQUIRED("dim", PARAMETER_POSITION)),
    VIEW("transpose", OP_PUBLIC, transpose_shape, nullptr, op_self_adjoint_backward, "Swaps two dimensions.",
         OP_REQUIRED("dim0", PARAMETER_DIM), OP_REQUIRED("dim1", PARAMETER_DIM)),
    VIEW("permute", OP_PUBLIC, permute_shape, nullptr, permute_backward, "Reorders the dimensions.",
         OP_REQUIRED("dims", PARAMETER_DIMS, .spread = true)),
    VIEW("expand", OP_METHOD, expand_shape, nullptr, expand_backward,
         "Broadcasts without copying; -1 keeps a size.",
         OP_REQUIRED("size", PARAMETER_INTEGERS, .spread = true)),
    SUBVIEW("select", select_shape, "The slice at one position, without that dimension.",
            OP_REQUIRED("dim", PARAMETER_DIM), OP_REQUIRED("index", PARAMETER_POSITION)),
    SUBVIEW("narrow", narrow_shape, "A range of positions along one dimension.",
            OP_REQUIRED("dim", PARAMETER_DIM), OP_REQUIRED("start", PARAMETER_POSITION),
            OP_REQUIRED("length", PARAMETER_INTEGER)),
    SUBVIEW("slice", slice_shape,
            "Every step-th position from first to last, both included, as in string.sub.",
            OP_REQUIRED("dim", PARAMETER_DIM), OP_DEFAULT("first", PARAMETER_POSITION, 1),
            OP_DEFAULT("last", PARAMETER_POSITION, -1), OP_DEFAULT("step", PARAMETER_INTEGER, 1)),
    SUBVIEW("diagonal", diagonal_shape, "A diagonal of two dimensions, as the last dimension.",
            OP_OPTIONAL("offset", PARAMETER_INTEGER), OP_DEFAULT("dim1", PARAMETER_DIM, 1),
            OP_DEFAULT("dim2", PARAMETER_DIM, 2)),
    SUBVIEW("unfold", unfold_shape, "Windows along one dimension, each laid out in a new last dimension.",
            OP_REQUIRED("dimension", PARAMETER_DIM), OP_REQUIRED("size", PARAMETER_INTEGER),
            OP_REQUIRED("step", PARAMETER_INTEGER)),
    {},
};
