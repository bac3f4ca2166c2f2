/* Affine quantization: level = clamp(round(x * (1 / scale)) + zero_point), and x = (level - zero_point) *
 * scale. Ties round to even. All operators here share this arithmetic, so that quantize followed by
 * dequantize equals fake quantization exactly. */
#include "op/compose.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum { INPUT, SCALE, ZERO_POINT };
constexpr int MIN_LEVEL = -32768;
constexpr int MAX_LEVEL = 65535;

/* The input as [outer, channels, inner], with a scale and a zero point for each channel. */
typedef struct grid {
  op_axis axis;
  const float *scales;
  const int64_t *zero_points;
  int64_t min_level;
  int64_t max_level;
} grid;

/* Returns nullptr if the operator has no attribute `name`, or the call omitted it. */
static const op_attribute *find_attribute(const op_call *call, const char *name) {
  const op_attribute *attribute = call->attributes;
  for (const op_parameter *parameter = call->def->parameters; parameter->name; parameter++) {
    if (strcmp(parameter->name, name) == 0)
      return attribute->is_set ? attribute : nullptr;
    attribute += !parameter_is_input(parameter);
  }
  return nullptr;
}

/* Sets the axis and the level range, which defaults to that of the zero point's dtype. */
static grid get_grid(const op_call *call) {
  const tensor *input = call->inputs[INPUT];
  const op_attribute *axis = find_attribute(call, "axis");
  const op_attribute *min_level = find_attribute(call, "quant_min");
  const op_attribute *max_level = find_attribute(call, "quant_max");
  bool is_signed = call->inputs[ZERO_POINT]->dtype == SHEARS_INT8;
  grid g = {.axis = axis ? op_get_axis(input->shape, axis->integer) : (op_axis){1, 1, tensor_count(input)},
            .min_level = is_signed ? INT8_MIN : 0,
            .max_level = is_signed ? INT8_MAX : UINT8_MAX};
  g.min_level = min_level ? min_level->integer : g.min_level;
  g.max_level = max_level ? max_level->integer : g.max_level;
  return g;
}

static shears_status check_grid(op_call *call, int64_t min_level, int64_t max_level) {
  grid g = get_grid(call);
  for (int i = SCALE; i <= ZERO_POINT; i++) {
    const tensor *t = call->inputs[i];
    if (t->shape.rank > 1 || tensor_count(t) != g.axis.size)
      return OP_FAIL(call, "%s: expected the shape [%" PRId64 "], got %s", call->def->parameters[i].name,
                     g.axis.size, shape_format(t->shape).text);
  }
  if (g.min_level < min_level || g.min_level > g.max_level || g.max_level > max_level)
    return OP_FAIL(
        call, "expected %" PRId64 " <= quant_min <= quant_max <= %" PRId64 ", got %" PRId64 " and %" PRId64,
        min_level, max_level, g.min_level, g.max_level);
  return SHEARS_OK;
}

/* Reads the scales and the zero points, and checks them. A zero point that is a level makes 0 exact. */
static shears_status load_grid(op_call *call, grid *g) {
  const tensor *scales = op_dense(call->scope, call->inputs[SCALE], SHEARS_FLOAT32);
  const tensor *zero_points = op_dense(call->scope, call->inputs[ZERO_POINT], SHEARS_INT64);
  if (!scales || !zero_points)
    return call->scope->status;
  g->scales = tensor_data(scales);
  g->zero_points = tensor_data(zero_points);
  for (int64_t i = 0; i < g->axis.size; i++) {
    if (!isnormal(g->scales[i]) || g->scales[i] < 0)
      return OP_FAIL(call, "scale: expected a finite number above 0, got %g", (double)g->scales[i]);
    if (g->zero_points[i] < g->min_level || g->zero_points[i] > g->max_level)
      return OP_FAIL(call, "zero_point: expected a level from %" PRId64 " to %" PRId64 ", got %" PRId64,
                     g->min_level, g->max_level, g->zero_points[i]);
  }
  return SHEARS_OK;
}

/* NaN stays NaN. */
static inline float clamp(float x, float low, float high) {
  x = x < low ? low : x;
  return x > high ? high : x;
}

/* Adding 1.5 * 2^23 leaves no bits for a fraction. Unlike nearbyintf, this vectorizes on every processor. */
static inline float round_to_even(float x) {
  const float shift = 0x1.8p23F;
  float shifted = clamp(x, -0x1p21F, 0x1p21F) + shift;
  return shifted - shift;
}

/* Processes `count` elements of one channel, from index `first`. */
typedef void run_function(const op_call *call, const grid *g, int64_t channel, int64_t first, int64_t count);

static void for_each_run(op_call *call, grid g, run_function *run) {
  if (op_check(call->scope, load_grid(call, &g)) && g.scales)
    for (int64_t i = 0; i < g.axis.outer * g.axis.size; i++)
      run(call, &g, i % g.axis.size, i * g.axis.inner, g.axis.inner);
}

/* ---- Fake quantization. The hidden output marks the elements that were within the range. ---- */

static shears_status fake_quantize_shape(op_call *call) {
  TRY(check_grid(call, MIN_LEVEL, MAX_LEVEL));
  TRY(op_same_shape(call));
  return op_add_output(call, SHEARS_BOOL, call->inputs[INPUT]->shape);
}

static void fake_quantize_run(const op_call *call, const grid *g, int64_t channel, int64_t first,
                              int64_t count) {
  const float *restrict input = (const float *)tensor_data(call->inputs[INPUT]) + first;
  float *restrict output = (float *)tensor_data(call->outputs[0]) + first;
  uint8_t *restrict in_range = (uint8_t *)tensor_data(call->outputs[1]) + first;
  float scale = g->scales[channel];
  float inverse = 1 / scale;
  float low = (float)(g->min_level - g->zero_points[channel]);
  float high = (float)(g->max_level - g->zero_points[channel]);
  for (int64_t i = 0; i < count; i++) {
    float steps = round_to_even(input[i] * inverse);
    float clamped = clamp(steps, low, high);
    in_range[i] = clamped == steps;
    output[i] = clamped * scale;
  }
}

static void fake_quantize_forward(op_call *call) {
  for_each_run(call, get_grid(call), fake_quantize_run);
}

static void fake_quantize_backward(op_gradient *g) {
  g->results[INPUT] = op_where(g->scope, g->call->outputs[1], g->grads[0], op_number(g->scope, 0));
}

/* ---- Real quantization ---- */

static shears_status quantize_shape(op_call *call) {
  shears_dtype dtype = call->inputs[ZERO_POINT]->dtype;
  if (dtype != SHEARS_INT8 && dtype != SHEARS_UINT8)
    return OP_FAIL(call, "zero_point: expected int8 or uint8, got %s", dtype_get_name(dtype));
  TRY(dtype == SHEARS_INT8 ? check_grid(call, INT8_MIN, INT8_MAX) : check_grid(call, 0, UINT8_MAX));
  return op_add_output(call, dtype, call->inputs[INPUT]->shape);
}

static void quantize_run(const op_call *call, const grid *g, int64_t channel, int64_t first, int64_t count) {
  const float *restrict input = (const float *)tensor_data(call->inputs[INPUT]) + first;
  uint8_t *restrict output = (uint8_t *)tensor_data(call->outputs[0]) + first;
  float inverse = 1 / g->scales[channel];
  float zero_point = (float)g->zero_points[channel];
  float low = (float)g->min_level;
  float high = (float)g->max_level;
  for (int64_t i = 0; i < count; i++) {
    float level = clamp(round_to_even(input[i] * inverse) + zero_point, low, high);
    output[i] = (uint8_t)(int)(isnan(level) ? zero_point : level); /* also the bits of an int8 */
  }
}

static void quantize_forward(op_call *call) {
  for_each_run(call, get_grid(call), quantize_run);
}

static shears_status dequantize_shape(op_call *call) {
  TRY(check_grid(call, MIN_LEVEL, MAX_LEVEL));
  return op_add_output(call, SHEARS_FLOAT32, call->inputs[INPUT]->shape);
}

static void dequantize_run(const op_call *call, const grid *g, int64_t channel, int64_t first,
                           int64_t count) {
  const int64_t *input = (const int64_t *)tensor_data(call->inputs[INPUT]) + first;
  float *output = (float *)tensor_data(call->outputs[0]) + first;
  for (int64_t i = 0; i < count; i++)
    output[i] = ((float)input[i] - (float)g->zero_points[channel]) * g->scales[channel];
}

static void dequantize_forward(op_call *call) {
  grid g = get_grid(call);
  g.min_level = MIN_LEVEL;
  g.max_level = MAX_LEVEL;
  for_each_run(call, g, dequantize_run);
}

#define GRID(input_kind, zero_point_kind)                                                                    \
  OP_REQUIRED("input", input_kind), OP_REQUIRED("scale", PARAMETER_OPERAND),                                 \
      OP_REQUIRED("zero_point", zero_point_kind)
#define AXIS(is_optional) OP_REQUIRED("axis", PARAMETER_DIM, .optional = (is_optional), .default_value = 1)
#define LEVELS(is_optional)                                                                                  \
  OP_REQUIRED("quant_min", PARAMETER_INTEGER, .optional = (is_optional)),                                    \
      OP_REQUIRED("quant_max", PARAMETER_INTEGER, .optional = (is_optional))

const op_def quantize_defs[] = {
    {.name = "fake_quantize_per_tensor_affine",
     .summary = "Rounds to the nearest level. The gradient passes straight through within the range.",
     .parameters = {GRID(PARAMETER_FLOATS, PARAMETER_OPERAND), LEVELS(false)},
     .flags = OP_FUNCTION,
     .hidden_output_count = 1,
     .shape = fake_quantize_shape,
     .forward = fake_quantize_forward,
     .backward = fake_quantize_backward,
     .channels = CHANNELS_ELEMENTWISE,
     .lowering = "fake_quantize"},
    {.name = "fake_quantize_per_channel_affine",
     .summary = "Fake quantization with one scale and zero point for each position along axis.",
     .parameters = {GRID(PARAMETER_FLOATS, PARAMETER_OPERAND), AXIS(false), LEVELS(false)},
     .flags = OP_FUNCTION,
     .hidden_output_count = 1,
     .shape = fake_quantize_shape,
     .forward = fake_quantize_forward,
     .backward = fake_quantize_backward,
     .lowering = "fake_quantize"},
    {.name = "quantize_linear",
     .summary =
         "The nearest levels, in the zero point's type. With an axis, each position has its own scale.",
     .parameters = {GRID(PARAMETER_FLOATS, PARAMETER_TENSOR), AXIS(true), LEVELS(true)},
     .flags = OP_FUNCTION,
     .shape = quantize_shape,
     .forward = quantize_forward,
     .lowering = "quantize"},
    {.name = "dequantize_linear",
     .summary = "(input - zero_point) * scale, as float32.",
     .parameters = {GRID(PARAMETER_INDICES, PARAMETER_OPERAND), AXIS(true)},
     .flags = OP_FUNCTION,
     .shape = dequantize_shape,
     .forward = dequantize_forward,
     .lowering = "dequantize"},
    {},
};
