/* Pruning masks as operators. A mask is a uint8 tensor of packed bits: see kernel/mask.h. */
#include "kernel/mask.h"

#include "op/compose.h"

static shears_status check_bits(op_call *call, const tensor *bits, shape masked_shape) {
  size_t byte_count = mask_count_bytes((size_t)shape_count_elements(masked_shape));
  if (bits->dtype == SHEARS_UINT8 && shape_equal(bits->shape, SHAPE((int64_t)byte_count)))
    return SHEARS_OK;
  return OP_FAIL(call, "bits: expected uint8 of shape [%zu] for the shape %s, got %s of shape %s", byte_count,
                 shape_format(masked_shape).text, dtype_get_name(bits->dtype),
                 shape_format(bits->shape).text);
}

static shears_status apply_shape(op_call *call) {
  TRY(check_bits(call, call->inputs[1], call->inputs[0]->shape));
  return op_same_shape(call);
}

static void apply_forward(op_call *call) {
  tensor *output = call->outputs[0];
  const tensor *bits = op_dense(call->scope, call->inputs[1], SHEARS_UINT8);
  const tensor *input = call->inputs[0];
  if (!tensor_is_dense(input)) {
    tensor_copy(output, input);
    input = output;
  }
  if (bits)
    kernel_apply_mask(call->ctx->isa, tensor_data(input), tensor_data(bits), tensor_data(output),
                      (size_t)tensor_count(output), dtype_get_size(output->dtype));
}

static void apply_backward(op_gradient *g) {
  g->results[0] = op_binary(g->scope, "apply_mask", g->grads[0], g->call->inputs[1]);
}

static shears_status pack_shape(op_call *call) {
  return op_add_output(call, SHEARS_UINT8,
                       SHAPE((int64_t)mask_count_bytes((size_t)tensor_count(call->inputs[0]))));
}

static void pack_forward(op_call *call) {
  const tensor *input = op_dense(call->scope, call->inputs[0], SHEARS_BOOL);
  if (input) {
    const uint8_t *flags = tensor_data(input);
    uint8_t *bits = tensor_data(call->outputs[0]);
    size_t count = (size_t)tensor_count(input);
    for (size_t first = 0; first < count; first += 8) {
      unsigned byte = 0;
      for (size_t i = 0; i < 8 && first + i < count; i++)
        byte |= (unsigned)(flags[first + i] != 0) << i;
      bits[first / 8] = (uint8_t)byte;
    }
  }
}

static shears_status unpack_shape(op_call *call) {
  shape size = call->attributes[0].list;
  TRY(shape_check(call->ctx, size));
  TRY(check_bits(call, call->inputs[0], size));
  return op_add_output(call, SHEARS_BOOL, size);
}

static void unpack_forward(op_call *call) {
  const tensor *input = op_dense(call->scope, call->inputs[0], SHEARS_UINT8);
  if (input) {
    const uint8_t *bits = tensor_data(input);
    uint8_t *flags = tensor_data(call->outputs[0]);
    size_t count = (size_t)tensor_count(call->outputs[0]);
    for (size_t i = 0; i < count; i++)
      flags[i] = mask_is_kept(bits, i);
  }
}

const op_def mask_defs[] = {
    {.name = "apply_mask",
     .summary = "The input where its bit is set, and +0 elsewhere, whatever the input holds there.",
     .parameters = {OP_REQUIRED("input", PARAMETER_TENSOR),
                    OP_REQUIRED("bits", PARAMETER_TENSOR, .saved = true)},
     .shape = apply_shape,
     .forward = apply_forward,
     .backward = apply_backward},
    {.name = "pack_mask",
     .summary = "One bit per element, set where it is not zero.",
     .parameters = {OP_REQUIRED("input", PARAMETER_TENSOR)},
     .shape = pack_shape,
     .forward = pack_forward},
    {.name = "unpack_mask",
     .summary = "The bits as a bool tensor of the given size.",
     .parameters = {OP_REQUIRED("bits", PARAMETER_TENSOR), OP_REQUIRED("size", PARAMETER_INTEGERS)},
     .shape = unpack_shape,
     .forward = unpack_forward},
    {},
};
