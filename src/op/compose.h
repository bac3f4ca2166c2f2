/* Composes operators without an error check after each call:
 *
 *   op_scope scope = {.ctx = ctx};
 *   tensor *y = op_mul(&scope, op_add(&scope, a, b), op_number(&scope, 2));
 *   ...                         y is nullptr if any step failed; retain it to keep it
 *   return op_scope_close(&scope);
 *
 * The scope owns every result. After a failure, each further call does nothing and returns nullptr. */
#pragma once

#include "op/op.h"

/* Releases the scope's tensors, and returns its status. */
[[nodiscard]] shears_status op_scope_close(op_scope *scope);

/* Transfers the reference `t` to the scope. For nullptr, the scope takes the context's error status. */
tensor *op_adopt(op_scope *scope, tensor *t);

/* Records `status` if it is the first failure. Returns true if the scope has not failed. */
bool op_check(op_scope *scope, shears_status status);

tensor *op_empty(op_scope *scope, shears_dtype dtype, shape s);
tensor *op_zeros(op_scope *scope, shears_dtype dtype, shape s);
tensor *op_number(op_scope *scope, double value);

/* Returns `t` as a dense tensor of `dtype` with no history, copying only if necessary. */
tensor *op_dense(op_scope *scope, const tensor *t, shears_dtype dtype);

/* Returns a dense float32 copy of `t` with no history. */
tensor *op_clone(op_scope *scope, const tensor *t);

/* tensor_copy, unless the scope has failed. */
void op_copy(op_scope *scope, tensor *destination, const tensor *source);

/* If `input` needs a gradient, sets its result to zeros and returns their address; else returns nullptr. */
float *op_create_gradient(op_gradient *g, size_t input);

/* Returns `t` converted to `dtype`, with any strides. */
tensor *op_cast(op_scope *scope, tensor *t, shears_dtype dtype);

#define INPUTS(...) (tensor *[]){__VA_ARGS__}, COUNT_OF(((tensor *[]){__VA_ARGS__}))
#define ATTRIBUTES(...) ((op_attribute[OP_MAX_ATTRIBUTES]){__VA_ARGS__})
#define INTEGER(value) ((op_attribute){.is_set = true, .integer = (value)})
#define NUMBER(value) ((op_attribute){.is_set = true, .number = (value)})
#define LIST(value) ((op_attribute){.is_set = true, .list = (value)})

/* Runs an operator and returns its first output: `op_run(scope, "sum", INPUTS(x), ATTRIBUTES(LIST(dims)))`.
 * Pass every input, with nullptr for an absent one. Dimensions are 0-based. Omitted attributes, or all if
 * `attributes` is nullptr, take their defaults. */
tensor *op_run(op_scope *scope, const char *name, tensor *inputs[], size_t input_count,
               const op_attribute attributes[OP_MAX_ATTRIBUTES]);

tensor *op_unary(op_scope *scope, const char *name, tensor *x);
tensor *op_binary(op_scope *scope, const char *name, tensor *a, tensor *b);
tensor *op_add(op_scope *scope, tensor *a, tensor *b);
tensor *op_sub(op_scope *scope, tensor *a, tensor *b);
tensor *op_mul(op_scope *scope, tensor *a, tensor *b);
tensor *op_div(op_scope *scope, tensor *a, tensor *b);
tensor *op_scale(op_scope *scope, tensor *x, double factor);
tensor *op_where(op_scope *scope, tensor *condition, tensor *a, tensor *b);
tensor *op_reshape(op_scope *scope, tensor *x, shape s);
tensor *op_expand(op_scope *scope, tensor *x, shape s);
tensor *op_transpose(op_scope *scope, tensor *t); /* swaps the last two dimensions */
tensor *op_matmul(op_scope *scope, tensor *a, tensor *b);
tensor *op_narrow(op_scope *scope, tensor *x, int64_t dim, int64_t start, int64_t length);

/* The backward function of a linear operator that is its own transpose, such as neg or triu. */
void op_self_adjoint_backward(op_gradient *g);

/* Undoes broadcasting by summing. `s` must be broadcastable to the shape of `x`. */
tensor *op_sum_to(op_scope *scope, tensor *x, shape s);
