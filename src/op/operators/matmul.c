/* Matrix products. */
#include <inttypes.h>
#include <limits.h>
#include <string.h>

#include "op/blas.h"
#include "op/compose.h"
#include "op/lapack.h"
#include "tensor/iterator.h"

static shears_status check_operand(op_call *call, size_t index) {
  const tensor *t = call->inputs[index];
  const char *name = op_get_input_name(call, index);
  TRY(op_check_float(call, name, t));
  if (t->shape.rank == 0)
    return OP_FAIL(call, "%s: expected at least one dimension, got a scalar", name);
  return SHEARS_OK;
}

/* A vector is one row on the left of a product, and one column on the right. */
static shape get_left_shape(shape s) {
  return s.rank == 1 ? SHAPE(1, s.sizes[0]) : s;
}

static shape get_right_shape(shape s) {
  return s.rank == 1 ? SHAPE(s.sizes[0], 1) : s;
}

static shape get_batch_shape(shape s) {
  s.rank = s.rank > 2 ? s.rank - 2 : 0;
  return s;
}

static shape append_sizes(shape batch, int64_t rows, int64_t columns) {
  batch.sizes[batch.rank++] = rows;
  batch.sizes[batch.rank++] = columns;
  return batch;
}

/* Flattens the leading dimensions into one. */
static tensor *flatten_batch(op_scope *scope, tensor *t) {
  if (!t || t->shape.rank == 2)
    return t;
  int last = t->shape.rank - 1;
  return op_reshape(scope, t, SHAPE(shape_multiply_sizes(t->shape, 0, last), t->shape.sizes[last]));
}

/* Returns the matrix in the last two dimensions. A vector is one row. */
static blas_matrix get_matrix(const tensor *t) {
  int last = t->shape.rank - 1;
  if (last == 0)
    return (blas_matrix){tensor_data(t), 1, t->shape.sizes[0], 0, t->strides[0]};
  return (blas_matrix){tensor_data(t), t->shape.sizes[last - 1], t->shape.sizes[last], t->strides[last - 1],
                       t->strides[last]};
}

/* Like get_matrix, with the batch flattened into rows. `t` must be dense if it has a batch. */
static blas_matrix get_stacked_matrix(const tensor *t) {
  int last = t->shape.rank - 1;
  return last < 2 ? get_matrix(t)
                  : blas_dense(tensor_data(t), shape_multiply_sizes(t->shape, 0, last), t->shape.sizes[last]);
}

static shears_status matmul_shape(op_call *call) {
  TRY(check_operand(call, 0));
  TRY(check_operand(call, 1));
  shape a = call->inputs[0]->shape;
  shape b = call->inputs[1]->shape;
  int64_t left_inner = a.sizes[a.rank - 1];
  int64_t right_inner = b.sizes[b.rank > 1 ? b.rank - 2 : 0];
  if (left_inner != right_inner)
    return OP_FAIL(call, "cannot multiply %s by %s: the inner sizes %" PRId64 " and %" PRId64 " differ",
                   shape_format(a).text, shape_format(b).text, left_inner, right_inner);
  shape result;
  if (!shape_broadcast(get_batch_shape(a), get_batch_shape(b), &result))
    return OP_FAIL(call, "cannot multiply %s by %s: the batch sizes do not broadcast together",
                   shape_format(a).text, shape_format(b).text);
  if (a.rank > 1)
    result.sizes[result.rank++] = a.sizes[a.rank - 2];
  if (b.rank > 1)
    result.sizes[result.rank++] = b.sizes[b.rank - 1];
  return op_add_output(call, call->float_dtype, result);
}

static shears_status multiply_batches(context *ctx, const tensor *a, const tensor *b, float *result) {
  blas_matrix left = get_matrix(a);
  blas_matrix right = b->shape.rank == 1 ? blas_transpose(get_matrix(b)) : get_matrix(b);
  if (b->shape.rank <= 2 && (a->shape.rank <= 2 || tensor_is_dense(a)))
    return blas_multiply(ctx, get_stacked_matrix(a), right, result, false);

  tensor batches[2] = {*a, *b};
  batches[0].shape = get_batch_shape(a->shape);
  batches[1].shape = get_batch_shape(b->shape);
  shape batch = SCALAR_SHAPE;
  shape_broadcast(batches[0].shape, batches[1].shape, &batch);
  if (left.columns == 0)
    return blas_multiply(ctx, blas_dense(result, shape_count_elements(batch) * left.rows, 0), right, result,
                         false);
  tensor_iterator it = iterator_create(batch, 2, (const tensor *[]){&batches[0], &batches[1]});
  while (iterator_next(&it))
    for (int64_t i = 0; i < it.length; i++) {
      left.data = (const float *)it.data[0] + i * it.steps[0];
      right.data = (const float *)it.data[1] + i * it.steps[1];
      TRY(blas_multiply(ctx, left, right, result, false));
      result += left.rows * right.columns;
    }
  return SHEARS_OK;
}

/* Computes the transposed product, since a lapack_matrix is column-major. */
static void float64_forward(op_call *call) {
  op_scope *s = call->scope;
  shape left = get_left_shape(call->inputs[0]->shape), right = get_right_shape(call->inputs[1]->shape);
  const tensor *a = op_reshape(s, op_dense(s, call->inputs[0], SHEARS_FLOAT64), left);
  const tensor *b = op_reshape(s, op_dense(s, call->inputs[1], SHEARS_FLOAT64), right);
  if (s->status != SHEARS_OK)
    return;
  int64_t rows = left.sizes[left.rank - 2], depth = left.sizes[left.rank - 1];
  int64_t columns = right.sizes[right.rank - 1];
  tensor batches[2] = {*a, *b};
  batches[0].shape = get_batch_shape(left);
  batches[1].shape = get_batch_shape(right);
  shape batch = SCALAR_SHAPE;
  shape_broadcast(batches[0].shape, batches[1].shape, &batch);
  double *result = tensor_data(call->outputs[0]);
  if (depth == 0) {
    memset(result, 0, (size_t)tensor_count(call->outputs[0]) * sizeof(double));
    return;
  }
  if (depth > INT_MAX || columns > INT_MAX)
    op_check(s, OP_FAIL(call, "expected sizes of at most %d, got %s", INT_MAX, shape_format(right).text));
  if (!op_check(s, blas_prepare(call->ctx)))
    return;
  constexpr int TILE_ROWS = 64;
  double pending_work = 0;
  tensor_iterator it = iterator_create(batch, 2, (const tensor *[]){&batches[0], &batches[1]});
  while (iterator_next(&it)) {
    for (int64_t i = 0; i < it.length; i++) {
      lapack_matrix right_matrix = {(double *)it.data[1] + i * it.steps[1], (int)columns, (int)depth};
      for (int64_t row = 0; row < rows; row += TILE_ROWS) {
        int count = rows - row < TILE_ROWS ? (int)(rows - row) : TILE_ROWS;
        if (!op_check(s, op_poll(call, &pending_work, (double)depth * (double)columns * count)))
          return;
        lapack_matrix tile = {(double *)it.data[0] + i * it.steps[0] + row * depth, (int)depth, count};
        lapack_multiply(right_matrix, tile, 0, (lapack_matrix){result, (int)columns, count});
        result += count * columns;
      }
    }
  }
}

static void matmul_forward(op_call *call) {
  if (call->float_dtype == SHEARS_FLOAT64) {
    float64_forward(call);
    return;
  }
  tensor *a = op_cast(call->scope, call->inputs[0], SHEARS_FLOAT32);
  tensor *b = op_cast(call->scope, call->inputs[1], SHEARS_FLOAT32);
  if (b)
    op_check(call->scope, multiply_batches(call->ctx, a, b, tensor_data(call->outputs[0])));
}

static void matmul_backward(op_gradient *g) {
  op_scope *scope = g->scope;
  tensor *const *inputs = g->call->inputs;
  shape left = get_left_shape(inputs[0]->shape);
  shape right = get_right_shape(inputs[1]->shape);
  shape batch = SCALAR_SHAPE;
  shape_broadcast(get_batch_shape(left), get_batch_shape(right), &batch);
  tensor *grad = op_reshape(scope, g->grads[0],
                            append_sizes(batch, left.sizes[left.rank - 2], right.sizes[right.rank - 1]));
  if (g->needs_grad[0]) {
    tensor *result = op_matmul(scope, grad, op_transpose(scope, op_reshape(scope, inputs[1], right)));
    g->results[0] = op_reshape(scope, op_sum_to(scope, result, left), inputs[0]->shape);
  }
  if (g->needs_grad[1]) {
    tensor *a = op_reshape(scope, inputs[0], left);
    if (right.rank == 2) {
      a = flatten_batch(scope, a);
      grad = flatten_batch(scope, grad);
    }
    tensor *result = op_matmul(scope, op_transpose(scope, a), grad);
    g->results[1] = op_reshape(scope, op_sum_to(scope, result, right), inputs[1]->shape);
  }
}

static shears_status linear_shape(op_call *call) {
  TRY(check_operand(call, 0));
  TRY(check_operand(call, 1));
  shape result = call->inputs[0]->shape;
  shape weight = call->inputs[1]->shape;
  if (weight.rank != 2)
    return OP_FAIL(call, "weight: expected the shape [outputs, inputs], got %s", shape_format(weight).text);
  if (result.sizes[result.rank - 1] != weight.sizes[1])
    return OP_FAIL(call, "expected an input whose last size is %" PRId64 ", got shape %s", weight.sizes[1],
                   shape_format(result).text);
  TRY(op_check_shape(call, 2, SHAPE(weight.sizes[0])));
  result.sizes[result.rank - 1] = weight.sizes[0];
  return op_add_output(call, SHEARS_FLOAT32, result);
}

static void linear_forward(op_call *call) {
  tensor *input = call->inputs[0];
  input = input->shape.rank > 2 ? op_dense(call->scope, input, SHEARS_FLOAT32)
                                : op_cast(call->scope, input, SHEARS_FLOAT32);
  const tensor *weight = op_cast(call->scope, call->inputs[1], SHEARS_FLOAT32);
  const tensor *bias = call->inputs[2];
  if (bias)
    tensor_copy(call->outputs[0], bias);
  if (weight)
    op_check(call->scope,
             blas_multiply(call->ctx, get_stacked_matrix(input), blas_transpose(get_matrix(weight)),
                           tensor_data(call->outputs[0]), bias != nullptr));
}

static void linear_backward(op_gradient *g) {
  op_scope *scope = g->scope;
  tensor *const *inputs = g->call->inputs;
  if (g->needs_grad[0])
    g->results[0] = op_matmul(scope, g->grads[0], inputs[1]);
  if (g->needs_grad[1])
    g->results[1] = op_matmul(scope, op_transpose(scope, flatten_batch(scope, g->grads[0])),
                              flatten_batch(scope, inputs[0]));
  g->results[2] = g->grads[0];
}

const op_def matmul_defs[] = {
    {.name = "matmul",
     .summary = "The product of two vectors, matrices or batches of matrices.",
     .parameters = {OP_REQUIRED("input", PARAMETER_TENSOR, .saved = true),
                    OP_REQUIRED("other", PARAMETER_TENSOR, .saved = true)},
     .flags = OP_PUBLIC | OP_BILINEAR,
     .shape = matmul_shape,
     .forward = matmul_forward,
     .backward = matmul_backward,
     .channels = CHANNELS_WEIGHTED,
     .lowering = "matmul"},
    {.name = "linear",
     .summary = "The input times the transposed weight, plus the bias.",
     .parameters = {OP_REQUIRED("input", PARAMETER_TENSOR, .saved = true),
                    OP_REQUIRED("weight", PARAMETER_TENSOR, .saved = true),
                    OP_OPTIONAL("bias", PARAMETER_FLOATS)},
     .flags = OP_FUNCTIONAL | OP_BILINEAR,
     .shape = linear_shape,
     .forward = linear_forward,
     .backward = linear_backward,
     .channels = CHANNELS_WEIGHTED,
     .lowering = "linear"},
    {},
};
