/* Reductions over any dimensions. Each folds its input into float64 or int64 totals that broadcast to the
 * input's shape, so one iterator handles all strides and dimensions. */
#include <math.h>

#include "op/compose.h"
#include "op/sums.h"
#include "tensor/iterator.h"

/* The operators' `code`: how an element is combined with a total. */
typedef enum fold_kind { FOLD_SUM, FOLD_MEAN, FOLD_PROD, FOLD_MAX, FOLD_MIN, FOLD_NORM } fold_kind;

constexpr int CHUNK = 256;

/* Only norm has an attribute, `p`, before `dim` and `keepdim`. */
static const op_attribute *get_dim_attribute(const op_call *call) {
  return &call->attributes[call->def->code == FOLD_NORM ? 1 : 0];
}

static bool is_reduced(const op_call *call, int dim) {
  const shape *dims = &get_dim_attribute(call)->list;
  for (int i = 0; i < dims->rank; i++)
    if (dims->sizes[i] == dim)
      return true;
  return dims->rank == 0;
}

static shape get_reduced_shape(const op_call *call, bool keepdim) {
  shape input = call->inputs[0]->shape;
  shape result = SCALAR_SHAPE;
  for (int dim = 0; dim < input.rank; dim++)
    if (keepdim || !is_reduced(call, dim))
      result.sizes[result.rank++] = is_reduced(call, dim) ? 1 : input.sizes[dim];
  return result;
}

/* The number of elements reduced into each total. */
static int64_t count_reduced(const op_call *call) {
  int64_t count = 1;
  for (int dim = 0; dim < call->inputs[0]->shape.rank; dim++)
    count *= is_reduced(call, dim) ? call->inputs[0]->shape.sizes[dim] : 1;
  return count;
}

static shears_status reduce_shape(op_call *call) {
  shears_dtype dtype = call->inputs[0]->dtype;
  fold_kind kind = (fold_kind)call->def->code;
  bool is_extremum = kind == FOLD_MAX || kind == FOLD_MIN;
  if (kind == FOLD_MEAN || kind == FOLD_NORM)
    TRY(op_check_float(call, "input", call->inputs[0]));
  if (is_extremum && count_reduced(call) == 0)
    return OP_FAIL(call, "expected at least one element to compare, got shape %s",
                   shape_format(call->inputs[0]->shape).text);
  if (dtype_is_float(dtype))
    dtype = call->float_dtype;
  else if (!is_extremum)
    dtype = SHEARS_INT64;
  return op_add_output(call, dtype, get_reduced_shape(call, get_dim_attribute(call)[1].integer != 0));
}

static double max_or_nan(double a, double b) {
  return a > b || isnan(a) ? a : b;
}

static double min_or_nan(double a, double b) {
  return a < b || isnan(a) ? a : b;
}

static double fold_norm(double total, double magnitude, double p) {
  if (p == 2)
    return total + magnitude * magnitude;
  if (p == 1)
    return total + magnitude;
  if (p == 0)
    return total + (magnitude != 0 ? 1 : 0);
  if (isinf(p))
    return p > 0 ? max_or_nan(total, magnitude) : min_or_nan(total, magnitude);
  return total + pow(magnitude, p);
}

static double fold_float(fold_kind kind, double total, double value, double p) {
  switch (kind) {
  case FOLD_PROD:
    return total * value;
  case FOLD_MAX:
    return max_or_nan(total, value);
  case FOLD_MIN:
    return min_or_nan(total, value);
  case FOLD_NORM:
    return fold_norm(total, fabs(value), p);
  default:
    return total + value;
  }
}

static void fold_floats(fold_kind kind, double p, const tensor_iterator *it) {
  double *totals = it->data[0];
  const float *values = it->data[1];
  int64_t step = it->steps[1];
  bool is_dense_sum = (kind == FOLD_SUM || kind == FOLD_MEAN) && step == 1;
  if (is_dense_sum && it->steps[0] == 0) {
    *totals += sum_values(values, it->length);
  } else if (is_dense_sum && it->steps[0] == 1) {
    for (int64_t i = 0; i < it->length; i++)
      totals[i] += values[i];
  } else if (it->steps[0] == 0) {
    double total = *totals;
    for (int64_t i = 0; i < it->length; i++)
      total = fold_float(kind, total, values[i * step], p);
    *totals = total;
  } else {
    for (int64_t i = 0; i < it->length; i++)
      totals[i * it->steps[0]] = fold_float(kind, totals[i * it->steps[0]], values[i * step], p);
  }
}

static void fold_doubles(fold_kind kind, double p, const tensor_iterator *it) {
  double *totals = it->data[0];
  const double *values = it->data[1];
  for (int64_t i = 0; i < it->length; i++)
    totals[i * it->steps[0]] = fold_float(kind, totals[i * it->steps[0]], values[i * it->steps[1]], p);
}

/* Sums and products wrap around. */
static int64_t fold_integer(fold_kind kind, int64_t total, int64_t value) {
  switch (kind) {
  case FOLD_PROD:
    return (int64_t)((uint64_t)total * (uint64_t)value);
  case FOLD_MAX:
    return total > value ? total : value;
  case FOLD_MIN:
    return total < value ? total : value;
  default:
    return (int64_t)((uint64_t)total + (uint64_t)value);
  }
}

/* Widens a chunk at a time, so that counting a large mask needs no copy of it. */
static void fold_integers(fold_kind kind, shears_dtype dtype, const tensor_iterator *it) {
  int64_t values[CHUNK];
  for (int64_t start = 0; start < it->length; start += CHUNK) {
    int64_t count = it->length - start < CHUNK ? it->length - start : CHUNK;
    const char *source = (const char *)it->data[1] + start * it->steps[1] * (int64_t)dtype_get_size(dtype);
    convert_elements(values, SHEARS_INT64, 1, source, dtype, it->steps[1], count);
    int64_t *totals = (int64_t *)it->data[0] + start * it->steps[0];
    for (int64_t i = 0; i < count; i++)
      totals[i * it->steps[0]] = fold_integer(kind, totals[i * it->steps[0]], values[i]);
  }
}

static double get_identity(fold_kind kind, double p) {
  if (kind == FOLD_MIN || (kind == FOLD_NORM && p == -INFINITY))
    return INFINITY;
  if (kind == FOLD_MAX)
    return -INFINITY;
  return kind == FOLD_PROD ? 1 : 0;
}

static void finish_totals(const op_call *call, double *totals, int64_t count) {
  double p = call->attributes[0].number;
  double term_count = (double)count_reduced(call);
  if (call->def->code == FOLD_MEAN)
    for (int64_t i = 0; i < count; i++)
      totals[i] /= term_count;
  if (call->def->code == FOLD_NORM && p != 0 && !isinf(p))
    for (int64_t i = 0; i < count; i++)
      totals[i] = p == 2 ? sqrt(totals[i]) : pow(totals[i], 1 / p);
}

static void reduce_forward(op_call *call) {
  fold_kind kind = (fold_kind)call->def->code;
  double p = call->attributes[0].number;
  tensor *output = call->outputs[0];
  bool is_float = dtype_is_float(output->dtype);
  const tensor *input = is_float ? op_cast(call->scope, call->inputs[0], output->dtype) : call->inputs[0];
  tensor *totals =
      op_empty(call->scope, is_float ? SHEARS_FLOAT64 : SHEARS_INT64, get_reduced_shape(call, true));
  if (!totals)
    return;

  int64_t count = tensor_count(totals);
  double identity = get_identity(kind, p);
  convert_elements(tensor_data(totals), totals->dtype, 1, &identity, SHEARS_FLOAT64, 0, count);
  tensor_iterator it = iterator_create(input->shape, 2, (const tensor *[]){totals, input});
  while (iterator_next(&it)) {
    if (input->dtype == SHEARS_FLOAT64)
      fold_doubles(kind, p, &it);
    else if (is_float)
      fold_floats(kind, p, &it);
    else
      fold_integers(kind, input->dtype, &it);
  }
  finish_totals(call, tensor_data(totals), count);
  convert_elements(tensor_data(output), output->dtype, 1, tensor_data(totals), totals->dtype, 1, count);
}

/* Reshapes the output, or its gradient, as with keepdim, so that it broadcasts to the input. */
static tensor *restore_dims(op_gradient *g, tensor *t) {
  return op_reshape(g->scope, t, get_reduced_shape(g->call, true));
}

static tensor *reduce_same_dims(op_gradient *g, const char *name, tensor *t) {
  return op_run(g->scope, name, INPUTS(t), ATTRIBUTES(LIST(get_dim_attribute(g->call)->list), INTEGER(1)));
}

static void sum_backward(op_gradient *g) {
  tensor *grad = restore_dims(g, g->grads[0]);
  if (g->call->def->code == FOLD_MEAN)
    grad = op_div(g->scope, grad, op_number(g->scope, (double)count_reduced(g->call)));
  g->results[0] = op_expand(g->scope, grad, g->call->inputs[0]->shape);
}

/* Each element gets the product of the others, which is 0 if any of them is. */
static void prod_backward(op_gradient *g) {
  op_scope *scope = g->scope;
  tensor *zero = op_number(scope, 0);
  tensor *is_zero = op_binary(scope, "eq", g->call->inputs[0], zero);
  tensor *factors = op_where(scope, is_zero, op_number(scope, 1), g->call->inputs[0]);
  tensor *other_product = op_div(scope, reduce_same_dims(g, "prod", factors), factors);
  tensor *no_other_zero = op_binary(scope, "eq", reduce_same_dims(g, "sum", is_zero), is_zero);
  g->results[0] =
      op_mul(scope, restore_dims(g, g->grads[0]), op_where(scope, no_other_zero, other_product, zero));
}

/* Divides the gradient evenly among the values that equal the result. */
static tensor *split_among_ties(op_gradient *g, tensor *values) {
  tensor *is_tied = op_binary(g->scope, "eq", values, restore_dims(g, g->call->outputs[0]));
  return op_mul(g->scope, op_div(g->scope, restore_dims(g, g->grads[0]), reduce_same_dims(g, "sum", is_tied)),
                is_tied);
}

static void extremum_backward(op_gradient *g) {
  g->results[0] = split_among_ties(g, g->call->inputs[0]);
}

static void norm_backward(op_gradient *g) {
  op_scope *scope = g->scope;
  tensor *x = g->call->inputs[0];
  double p = g->call->attributes[0].number;
  if (p == 0) {
    g->results[0] = op_zeros(scope, SHEARS_FLOAT32, x->shape);
    return;
  }
  if (isinf(p)) {
    g->results[0] = op_mul(scope, op_unary(scope, "sign", x), split_among_ties(g, op_unary(scope, "abs", x)));
    return;
  }
  tensor *zero = op_number(scope, 0);
  tensor *norm = restore_dims(g, g->call->outputs[0]);
  tensor *divisor = op_where(scope, op_binary(scope, "eq", norm, zero), op_number(scope, INFINITY), norm);
  tensor *derivative = op_div(scope, x, divisor);
  if (p != 2) {
    tensor *power = op_binary(scope, "pow", op_unary(scope, "abs", derivative), op_number(scope, p - 1));
    derivative = op_where(scope, op_binary(scope, "eq", derivative, zero), zero,
                          op_mul(scope, op_unary(scope, "sign", x), power));
  }
  g->results[0] = op_mul(scope, derivative, restore_dims(g, g->grads[0]));
}

#define INPUT(is_saved) OP_REQUIRED("input", PARAMETER_TENSOR, .saved = (is_saved))
#define OVER_DIMS OP_OPTIONAL("dim", PARAMETER_DIMS), OP_OPTIONAL("keepdim", PARAMETER_FLAG)
#define REDUCTION(kind, rule)                                                                                \
  .shape = reduce_shape, .forward = reduce_forward, .backward = (rule), .channels = CHANNELS_ALONG_DIM,      \
  .lowering = "reduce", .code = (kind)

const op_def reduce_defs[] = {
    {.name = "sum",
     .summary = "The sum of the elements, over all or some dimensions.",
     .parameters = {INPUT(false), OVER_DIMS},
     .flags = OP_PUBLIC,
     REDUCTION(FOLD_SUM, sum_backward)},
    {.name = "mean",
     .summary = "The mean of the elements, over all or some dimensions.",
     .parameters = {INPUT(false), OVER_DIMS},
     .flags = OP_PUBLIC,
     REDUCTION(FOLD_MEAN, sum_backward)},
    {.name = "prod",
     .summary = "The product of the elements, over all or some dimensions.",
     .parameters = {INPUT(true), OVER_DIMS},
     .flags = OP_PUBLIC,
     REDUCTION(FOLD_PROD, prod_backward)},
    {.name = "amax",
     .summary = "The largest element, over all or some dimensions.",
     .parameters = {INPUT(true), OVER_DIMS},
     .flags = OP_PUBLIC | OP_SAVES_OUTPUT,
     REDUCTION(FOLD_MAX, extremum_backward)},
    {.name = "amin",
     .summary = "The smallest element, over all or some dimensions.",
     .parameters = {INPUT(true), OVER_DIMS},
     .flags = OP_PUBLIC | OP_SAVES_OUTPUT,
     REDUCTION(FOLD_MIN, extremum_backward)},
    {.name = "norm",
     .summary = "The p-norm of the elements, over all or some dimensions.",
     .parameters = {INPUT(true), OP_DEFAULT("p", PARAMETER_NUMBER, 2), OVER_DIMS},
     .flags = OP_PUBLIC | OP_SAVES_OUTPUT,
     REDUCTION(FOLD_NORM, norm_backward)},
    {},
};
