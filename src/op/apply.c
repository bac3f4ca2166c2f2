/* Runs an operator: fills in and checks its arguments, calls its functions, and records its history. */
#include "op/autograd.h"
#include "op/compose.h"

static void fill_default(const op_parameter *parameter, op_attribute *attribute) {
  *attribute = (op_attribute){.number = parameter->default_value};
  if (parameter->kind == PARAMETER_NUMBER)
    return;
  attribute->integer = (int64_t)parameter->default_value;
  bool is_position = parameter->kind == PARAMETER_DIM || parameter->kind == PARAMETER_POSITION;
  if (is_position && attribute->integer > 0)
    attribute->integer--;
}

static shears_status check_dim(op_call *call, int64_t *dim) {
  int rank = call->input_count > 0 ? call->inputs[0]->shape.rank : 0;
  return op_normalize_index(call, "dimension", rank > 0 ? rank : 1, dim);
}

static shears_status check_dims(op_call *call, shape *dims) {
  for (int i = 0; i < dims->rank; i++) {
    TRY(check_dim(call, &dims->sizes[i]));
    for (int j = 0; j < i; j++)
      if (dims->sizes[j] == dims->sizes[i])
        return OP_FAIL(call, "expected distinct dimensions, got %d twice", (int)dims->sizes[i] + 1);
  }
  return SHEARS_OK;
}

static shears_status prepare_attributes(op_call *call) {
  op_attribute *attribute = call->attributes;
  for (const op_parameter *parameter = call->def->parameters; parameter->name; parameter++) {
    if (parameter_is_input(parameter))
      continue;
    if (!attribute->is_set)
      fill_default(parameter, attribute);
    if (parameter->kind == PARAMETER_DIM)
      TRY(check_dim(call, &attribute->integer));
    if (parameter->kind == PARAMETER_DIMS)
      TRY(check_dims(call, &attribute->list));
    attribute++;
  }
  return SHEARS_OK;
}

static bool is_generator(const tensor *t) {
  return t->dtype == SHEARS_INT64 && shape_equal(t->shape, SHAPE(4)) && tensor_is_dense(t);
}

/* Converts `*input` to the dtype and layout that the kind of `parameter` guarantees. */
static shears_status prepare_input(op_call *call, const op_parameter *parameter, tensor **input) {
  const tensor *t = *input;
  shears_dtype dtype = SHEARS_INT64;
  switch (parameter->kind) {
  case PARAMETER_FLOATS:
    TRY(op_check_float(call, parameter->name, t));
    if (call->is_shape_only)
      return SHEARS_OK;
    dtype = call->def->flags & OP_FLOAT64 ? call->float_dtype : SHEARS_FLOAT32;
    break;
  case PARAMETER_INDICES:
    if (dtype_is_float(t->dtype) || t->dtype == SHEARS_BOOL)
      return OP_FAIL(call, "%s: expected an integer tensor, got %s (convert it with :long())",
                     parameter->name, dtype_get_name(t->dtype));
    break;
  case PARAMETER_GENERATOR:
    if (!is_generator(t))
      return OP_FAIL(call, "%s: expected a generator, whose state is four int64 values", parameter->name);
    break;
  default:
    return SHEARS_OK;
  }
  if (t->dtype != dtype || !tensor_is_dense(t))
    *input = op_dense(call->scope, t, dtype);
  return call->scope->status;
}

static bool has_output_elements(const op_call *call) {
  for (int i = 0; i < call->output_count; i++)
    if (tensor_count(call->outputs[i]) > 0)
      return true;
  return false;
}

/* An operator cannot be interrupted, and the memory limit does not bound the work on an expanded view. */
static shears_status check_workload(op_call *call) {
  constexpr int MAX_EXPANDED_COUNT = 1 << 24;
  const char *restriction = call->ctx->sandboxed                 ? "the sandbox's time limit"
                            : call->ctx->mode.loading_limit != 0 ? "loading a file"
                                                                 : nullptr;
  for (size_t i = 0; i < call->input_count && restriction; i++) {
    const tensor *t = call->inputs[i];
    if (t && t->storage && tensor_count(t) > MAX_EXPANDED_COUNT && (size_t)tensor_count(t) > t->storage->size)
      return OP_FAIL(call, "%s allows expanded views of %d elements, got shape %s", restriction,
                     MAX_EXPANDED_COUNT, shape_format(t->shape).text);
  }
  return SHEARS_OK;
}

/* Operators called by a forward function record no history. */
static shears_status run_forward(op_call *call) {
  TRY(check_workload(call));
  bool no_grad = call->ctx->mode.no_grad;
  call->ctx->mode.no_grad = true;
  call->def->forward(call);
  call->ctx->mode.no_grad = no_grad;
  return call->scope->status;
}

/* As in PyTorch, a number does not make a result float64, nor does a scalar beside an array of floats. */
static void select_float_dtype(op_call *call) {
  bool has_array = false, has_float64_array = false, has_float64 = false;
  for (size_t i = 0; i < call->input_count; i++) {
    const tensor *t = call->inputs[i];
    if (!t || t->is_number || !dtype_is_float(t->dtype))
      continue;
    has_array |= t->shape.rank > 0;
    has_float64 |= t->dtype == SHEARS_FLOAT64;
    has_float64_array |= t->dtype == SHEARS_FLOAT64 && t->shape.rank > 0;
  }
  call->float_dtype = (has_array ? has_float64_array : has_float64) ? SHEARS_FLOAT64 : SHEARS_FLOAT32;
}

/* `call->inputs` is a copy of `sources`, whose entries are replaced by the converted inputs. */
static shears_status run_operator(op_call *call, tensor *const sources[]) {
  select_float_dtype(call);
  for (size_t i = 0; i < call->input_count; i++)
    if (sources[i])
      TRY(prepare_input(call, op_get_parameter(call->def, i), &call->inputs[i]));
  TRY(prepare_attributes(call));
  TRY(call->def->shape(call));
  /* Recording can fail, so it precedes the forward function, which may change state (as in batch_norm). */
  TRY(autograd_record(call, sources));
  return call->def->forward && !call->is_shape_only && has_output_elements(call) ? run_forward(call)
                                                                                 : SHEARS_OK;
}

/* Returns the random state that `call` draws from. */
static random_state *get_random_state(const op_call *call) {
  for (size_t i = 0; i < call->input_count && (call->def->flags & OP_RANDOM); i++) {
    const tensor *t = call->inputs[i];
    if (t && op_get_parameter(call->def, i)->kind == PARAMETER_GENERATOR && is_generator(t))
      return tensor_data(t);
  }
  return &call->ctx->random;
}

/* Runs `step` with a new scope and a copy of the array `call->inputs`, whose entries it may replace. On
 * failure, restores the random state, so that a retry draws the same numbers. */
static shears_status run_in_scope(op_call *call, shears_status (*step)(op_call *, tensor *const[])) {
  random_state *random = get_random_state(call);
  random_state saved_random = *random;
  tensor **sources = call->inputs;
  tensor *stack_inputs[OP_MAX_PARAMETERS] = {};
  tensor **inputs = call->input_count <= COUNT_OF(stack_inputs)
                        ? stack_inputs
                        : memory_allocate(call->ctx, call->input_count, sizeof(tensor *));
  if (!inputs)
    return SHEARS_ERROR_MEMORY;
  call->is_shape_only = false;
  for (size_t i = 0; i < call->input_count; i++) {
    inputs[i] = sources[i];
    call->is_shape_only |= sources[i] && sources[i]->storage && sources[i]->storage->is_shape_only;
  }

  op_scope scope = {.ctx = call->ctx}, *outer_scope = call->scope;
  call->inputs = inputs;
  call->scope = &scope;
  shears_status status = step(call, sources);
  call->scope = outer_scope;
  if (status != SHEARS_OK && (call->def->flags & OP_RANDOM))
    *random = saved_random;
  call->inputs = sources;
  (void)op_scope_close(&scope);
  if (inputs != stack_inputs)
    memory_release(call->ctx, inputs);
  return status;
}

static void truncate_outputs(op_call *call, int count) {
  while (call->output_count > count)
    tensor_release(call->ctx, call->outputs[--call->output_count]);
}

shears_status op_apply(op_call *call) {
  call->output_count = 0;
  shears_status status = run_in_scope(call, run_operator);
  truncate_outputs(call, status == SHEARS_OK ? call->output_count - call->def->hidden_output_count : 0);
  return status;
}

static shears_status check_result(op_call *call, const tensor *target, const tensor *result) {
  if (!shape_equal(result->shape, target->shape))
    return OP_FAIL(call, "the result has shape %s, which does not fit the tensor's %s",
                   shape_format(result->shape).text, shape_format(target->shape).text);
  bool is_narrowing = (dtype_is_float(result->dtype) && !dtype_is_float(target->dtype)) ||
                      (result->dtype != SHEARS_BOOL && target->dtype == SHEARS_BOOL);
  if (is_narrowing)
    return OP_FAIL(call, "the result is %s, which does not fit a tensor of %s", dtype_get_name(result->dtype),
                   dtype_get_name(target->dtype));
  return SHEARS_OK;
}

static shears_status run_in_place(op_call *call, tensor *const sources[]) {
  op_scope *scope = call->scope;
  tensor *target = call->input_count > 0 ? sources[0] : nullptr;
  if (!target)
    return OP_FAIL(call, "expected a tensor to write to");
  if (call->is_shape_only)
    return SHEARS_OK;
  TRY(tensor_check_writable(call->ctx, target));

  /* Backward needs the old values, so clone each saved input that shares the target's storage. */
  for (size_t i = 0; i < call->input_count && !call->ctx->mode.no_grad; i++)
    if (sources[i] && sources[i]->storage == target->storage && op_get_parameter(call->def, i)->saved)
      call->inputs[i] = op_unary(scope, "clone", sources[i]);
  TRY(scope->status);

  TRY(op_apply(call));
  tensor *result = op_adopt(scope, tensor_retain(call->outputs[0]));
  truncate_outputs(call, 0);
  if (result && result->storage == target->storage)
    result = op_unary(scope, "clone", result);
  if (!result)
    return scope->status;
  TRY(check_result(call, target, result));
  TRY(autograd_record_write(call->ctx, target, result));
  tensor_copy(target, result);
  tensor_mark_written(call->ctx, target);
  return SHEARS_OK;
}

shears_status op_apply_in_place(op_call *call) {
  return run_in_scope(call, run_in_place);
}
