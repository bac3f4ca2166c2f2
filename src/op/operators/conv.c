/* Convolution and transposed convolution over one to three dimensions. The arithmetic is in op/convolve.c. */
#include <inttypes.h>

#include "op/compose.h"
#include "op/convolve.h"
#include "op/sums.h"

/* An operator's `code` is its number of spatial dimensions, combined with TRANSPOSED. */
constexpr int RANK_BITS = 3;
constexpr int TRANSPOSED = 4;

enum { INPUT, WEIGHT, BIAS };
enum { STRIDE, PADDING, DILATION, GROUPS };
enum { OUTPUT_PADDING = PADDING + 1, TRANSPOSED_GROUPS, TRANSPOSED_DILATION };

static bool is_transposed(const op_call *call) {
  return call->def->code & TRANSPOSED;
}

static int get_channel_dim(const op_call *call) {
  return call->inputs[INPUT]->shape.rank - (call->def->code & RANK_BITS) - 1;
}

/* Computes the window of the convolution whose output has the sizes of this call's input. */
static shears_status compute_transposed_window(const op_call *call, int rank, const window_options *options,
                                               window *w) {
  int64_t extra[WINDOW_AXES];
  TRY(window_parse(call, rank, options, w));
  TRY(window_expand_list(call, "output_padding", call->attributes[OUTPUT_PADDING].list, rank, 0, 0, extra));
  for (int i = 0; i < WINDOW_AXES; i++) {
    window_axis *axis = &w->axes[i];
    if (extra[i] >= axis->stride && extra[i] >= axis->dilation)
      return OP_FAIL(call, "output_padding: expected less than the stride or the dilation, got %" PRId64,
                     extra[i]);
    axis->output = axis->input;
    axis->input =
        (axis->output - 1) * axis->stride - axis->before - axis->after + window_get_extent(axis) + extra[i];
    if (axis->input < 1 || axis->input > INT32_MAX)
      return OP_FAIL(call, "expected an output size from 1 to %d, got %" PRId64, INT32_MAX, axis->input);
  }
  return SHEARS_OK;
}

static shears_status parse_call(const op_call *call, convolution *c) {
  int rank = call->def->code & RANK_BITS;
  shape input = call->inputs[INPUT]->shape;
  shape weight = call->inputs[WEIGHT]->shape;
  if (weight.rank != rank + 2)
    return OP_FAIL(call, "weight: expected %d dimensions, got shape %s", rank + 2, shape_format(weight).text);
  window_options options = {
      .kernel = {.rank = rank},
      .stride = call->attributes[STRIDE].list,
      .padding = call->attributes[PADDING].list,
      .dilation = call->attributes[is_transposed(call) ? TRANSPOSED_DILATION : DILATION].list,
  };
  for (int dim = 0; dim < rank; dim++)
    options.kernel.sizes[dim] = weight.sizes[dim + 2];
  TRY((is_transposed(call) ? compute_transposed_window : window_compute)(call, rank, &options, &c->window));

  c->groups = call->attributes[is_transposed(call) ? TRANSPOSED_GROUPS : GROUPS].integer;
  if (c->groups < 1 || weight.sizes[0] % c->groups != 0 || weight.sizes[1] > MAX_ELEMENTS / c->groups)
    return OP_FAIL(call, "groups: expected a divisor of the weight's first size, %" PRId64 ", got %" PRId64,
                   weight.sizes[0], c->groups);
  c->batch = get_channel_dim(call) > 0 ? input.sizes[0] : 1;
  c->in_channels = weight.sizes[1] * c->groups;
  c->out_channels = weight.sizes[0];
  int64_t expected = is_transposed(call) ? c->out_channels : c->in_channels;
  if (input.sizes[get_channel_dim(call)] != expected)
    return OP_FAIL(
        call, "input: expected %" PRId64 " channels for a weight of shape %s, got %" PRId64 " in shape %s",
        expected, shape_format(weight).text, input.sizes[get_channel_dim(call)], shape_format(input).text);
  return SHEARS_OK;
}

static shears_status conv_shape(op_call *call) {
  convolution c;
  TRY(parse_call(call, &c));
  shape channels = SHAPE(is_transposed(call) ? c.in_channels : c.out_channels);
  const tensor *bias = call->inputs[BIAS];
  if (bias && !shape_equal(bias->shape, channels))
    return OP_FAIL(call, "bias: expected shape %s, one for each output channel, got %s",
                   shape_format(channels).text, shape_format(bias->shape).text);
  shape s = (is_transposed(call) ? window_get_input_shape
                                 : window_get_output_shape)(&c.window, call->inputs[INPUT]->shape);
  s.sizes[get_channel_dim(call)] = channels.sizes[0];
  return op_add_output(call, SHEARS_FLOAT32, s);
}

/* `input` and `output` are those of the operator; a transposed convolution swaps their roles. */
static void run_convolution(const op_call *call, const convolution *c, convolve_target target, float *input,
                            float *weight, float *output) {
  bool swaps = is_transposed(call);
  if (swaps && target != TO_WEIGHT)
    target = target == TO_IMAGE ? TO_OUTPUT : TO_IMAGE;
  op_check(call->scope,
           convolve(call->ctx, c, target, swaps ? output : input, weight, swaps ? input : output));
}

static void conv_forward(op_call *call) {
  convolution c;
  if (!op_check(call->scope, parse_call(call, &c)))
    return;
  float *output = tensor_data(call->outputs[0]);
  const float *bias = op_get_floats(call->inputs[BIAS]);
  op_axis axis = op_get_axis(call->outputs[0]->shape, get_channel_dim(call));
  for (int64_t plane = 0; plane < axis.outer * axis.size; plane++) {
    float value = bias ? bias[plane % axis.size] : 0;
    for (int64_t i = 0; i < axis.inner; i++)
      output[plane * axis.inner + i] = value;
  }
  run_convolution(call, &c, TO_OUTPUT, tensor_data(call->inputs[INPUT]), tensor_data(call->inputs[WEIGHT]),
                  output);
}

static void conv_backward(op_gradient *g) {
  const op_call *call = g->call;
  const tensor *dense_grad = op_dense(g->scope, g->grads[0], SHEARS_FLOAT32);
  float *input_grad = op_create_gradient(g, INPUT);
  float *weight_grad = op_create_gradient(g, WEIGHT);
  float *bias_grad = op_create_gradient(g, BIAS);
  convolution c;
  if (g->scope->status != SHEARS_OK || !op_check(g->scope, parse_call(call, &c)))
    return;

  float *grad = tensor_data(dense_grad);
  if (input_grad)
    run_convolution(call, &c, TO_IMAGE, input_grad, tensor_data(call->inputs[WEIGHT]), grad);
  if (weight_grad)
    run_convolution(call, &c, TO_WEIGHT, tensor_data(call->inputs[INPUT]), weight_grad, grad);
  op_axis axis = op_get_axis(dense_grad->shape, get_channel_dim(call));
  for (int64_t plane = 0; bias_grad && plane < axis.outer * axis.size; plane++)
    bias_grad[plane % axis.size] += (float)sum_values(grad + plane * axis.inner, axis.inner);
}

#define CONV_LIST(text) OP_OPTIONAL(text, PARAMETER_INTEGERS)
#define CONV_DEFAULTS "The stride and dilation are 1 by default, and the padding 0."
#define CONV_GROUPS OP_DEFAULT("groups", PARAMETER_INTEGER, 1)
#define CONV_DEF(op_name, op_code, op_summary, ...)                                                          \
  {.name = (op_name),                                                                                        \
   .summary = (op_summary),                                                                                  \
   .parameters = {OP_REQUIRED("input", PARAMETER_FLOATS, .saved = true),                                     \
                  OP_REQUIRED("weight", PARAMETER_FLOATS, .saved = true),                                    \
                  OP_OPTIONAL("bias", PARAMETER_FLOATS), CONV_LIST("stride"), CONV_LIST("padding"),          \
                  __VA_ARGS__},                                                                              \
   .flags = OP_FUNCTIONAL,                                                                                   \
   .shape = conv_shape,                                                                                      \
   .forward = conv_forward,                                                                                  \
   .backward = conv_backward,                                                                                \
   .channels = CHANNELS_WEIGHTED,                                                                            \
   .lowering = "conv",                                                                                       \
   .code = (op_code)}
#define CONV_DEFS(rank)                                                                                      \
  CONV_DEF("conv" #rank "d", rank,                                                                           \
           "Slides each filter over the input's channels, and sums the products. " CONV_DEFAULTS,            \
           CONV_LIST("dilation"), CONV_GROUPS),                                                              \
      CONV_DEF("conv_transpose" #rank "d", TRANSPOSED | (rank),                                              \
               "Adds each filter, scaled by an input element, to the output. " CONV_DEFAULTS,                \
               CONV_LIST("output_padding"), CONV_GROUPS, CONV_LIST("dilation"))

const op_def conv_defs[] = {CONV_DEFS(1), CONV_DEFS(2), CONV_DEFS(3), {}};
