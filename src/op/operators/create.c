/* Operators that create a tensor from numbers. */
#include <math.h>

#include "op/op.h"

static shears_status full_shape(op_call *call) {
  const tensor *value = call->inputs[0];
  if (value->shape.rank != 0)
    return OP_FAIL(call, "fill_value: expected a number, got a tensor of shape %s",
                   shape_format(value->shape).text);
  shears_dtype dtype = value->dtype == SHEARS_BOOL ? SHEARS_BOOL : SHEARS_FLOAT32;
  if (call->attributes[1].is_set)
    dtype = (shears_dtype)call->attributes[1].integer;
  return op_add_output(call, dtype, call->attributes[0].list);
}

static void full_forward(op_call *call) {
  tensor *y = call->outputs[0];
  int64_t element = 0;
  convert_elements(&element, y->dtype, 1, tensor_data(call->inputs[0]), call->inputs[0]->dtype, 1, 1);
  convert_elements(tensor_data(y), y->dtype, 1, &element, y->dtype, 0, tensor_count(y));
}

static void set_element(tensor *t, int64_t index, double value) {
  convert_elements((char *)tensor_data(t) + (size_t)index * dtype_get_size(t->dtype), t->dtype, 1, &value,
                   SHEARS_FLOAT64, 1, 1);
}

static shears_status arange_shape(op_call *call) {
  double start = call->attributes[0].number;
  double end = call->attributes[1].number;
  double step = call->attributes[2].number;
  double count = ceil((end - start) / step);
  if (!(count >= 0 && count <= (double)MAX_ELEMENTS) || !isfinite(step))
    return OP_FAIL(call,
                   "expected a finite step that leads from start to stop, got start %g, stop %g and step %g",
                   start, end, step);
  return op_add_output(call, (shears_dtype)call->attributes[3].integer, SHAPE((int64_t)count));
}

static void arange_forward(op_call *call) {
  for (int64_t i = 0; i < call->outputs[0]->shape.sizes[0]; i++)
    set_element(call->outputs[0], i, call->attributes[0].number + (double)i * call->attributes[2].number);
}

static shears_status linspace_shape(op_call *call) {
  return op_add_output(call, (shears_dtype)call->attributes[3].integer, SHAPE(call->attributes[2].integer));
}

static void linspace_forward(op_call *call) {
  double start = call->attributes[0].number;
  double end = call->attributes[1].number;
  int64_t last = call->attributes[2].integer - 1;
  set_element(call->outputs[0], last, end);
  set_element(call->outputs[0], 0, start);
  for (int64_t i = 1; i < last; i++)
    set_element(call->outputs[0], i, start + (end - start) * (double)i / (double)last);
}

/* shears.tensor.creation has the public wrappers, which add requires_grad. */
const op_def create_defs[] = {
    {.name = "full",
     .summary = "A tensor filled with one value.",
     .parameters = {OP_REQUIRED("size", PARAMETER_INTEGERS), OP_REQUIRED("fill_value", PARAMETER_OPERAND),
                    OP_OPTIONAL("dtype", PARAMETER_DTYPE)},
     .shape = full_shape,
     .forward = full_forward},
    {.name = "arange",
     .summary = "The numbers from start up to, but not including, stop.",
     .parameters = {OP_REQUIRED("start", PARAMETER_NUMBER), OP_REQUIRED("stop", PARAMETER_NUMBER),
                    OP_DEFAULT("step", PARAMETER_NUMBER, 1), OP_OPTIONAL("dtype", PARAMETER_DTYPE)},
     .shape = arange_shape,
     .forward = arange_forward},
    {.name = "linspace",
     .summary = "Evenly spaced numbers from start to stop, both included.",
     .parameters = {OP_REQUIRED("start", PARAMETER_NUMBER), OP_REQUIRED("stop", PARAMETER_NUMBER),
                    OP_REQUIRED("steps", PARAMETER_INTEGER), OP_OPTIONAL("dtype", PARAMETER_DTYPE)},
     .shape = linspace_shape,
     .forward = linspace_forward},
    {},
};
