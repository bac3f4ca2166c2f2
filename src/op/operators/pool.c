/* Max and average pooling over one to three dimensions, sliding or adaptive. Each output reduces a box of
 * inputs, which is the product of one span per axis. */
#include <inttypes.h>
#include <math.h>

#include "op/compose.h"
#include "op/window.h"

/* An operator's `code` is its number of spatial dimensions, combined with these flags. */
constexpr int RANK_BITS = 3;
constexpr int AVERAGE = 4;
constexpr int ADAPTIVE = 8;

enum { KERNEL_SIZE, STRIDE, PADDING };
enum { MAX_DILATION = PADDING + 1, MAX_CEIL_MODE, MAX_RETURN_INDICES };
enum { AVERAGE_CEIL_MODE = PADDING + 1, COUNT_INCLUDE_PAD, DIVISOR_OVERRIDE };
enum { OUTPUT_SIZE, ADAPTIVE_RETURN_INDICES };

typedef struct span {
  int64_t start;
  int64_t end;
  int64_t divisor; /* this axis's factor in the divisor of an average */
} span;

typedef struct pool {
  window window;
  int64_t plane_count;
  span *spans[WINDOW_AXES]; /* one for each output along the axis; all in one block */
} pool;

static shears_status compute_adaptive_window(const op_call *call, int rank, window *w) {
  int64_t sizes[WINDOW_AXES];
  TRY(window_parse(call, rank, &(window_options){}, w));
  TRY(window_expand_list(call, "output_size", call->attributes[OUTPUT_SIZE].list, rank, 0, 1, sizes));
  for (int i = 0; i < WINDOW_AXES; i++)
    w->axes[i].output = sizes[i];
  return SHEARS_OK;
}

static shears_status compute_window(const op_call *call, window *w) {
  const op_attribute *attributes = call->attributes;
  int rank = call->def->code & RANK_BITS;
  if (attributes[0].list.rank == 0)
    return OP_FAIL(call, "%s: expected at least one integer, got none", call->def->parameters[1].name);
  if (call->def->code & ADAPTIVE)
    return compute_adaptive_window(call, rank, w);

  bool is_average = call->def->code & AVERAGE;
  window_options options = {
      .kernel = attributes[KERNEL_SIZE].list,
      .stride = attributes[attributes[STRIDE].list.rank > 0 ? STRIDE : KERNEL_SIZE].list,
      .padding = attributes[PADDING].list,
      .dilation = is_average ? SCALAR_SHAPE : attributes[MAX_DILATION].list,
      .ceil_mode = attributes[is_average ? AVERAGE_CEIL_MODE : MAX_CEIL_MODE].integer,
  };
  TRY(window_compute(call, rank, &options, w));
  for (int i = 0; i < WINDOW_AXES; i++) {
    const window_axis *axis = &w->axes[i];
    int64_t padding = axis->before > axis->after ? axis->before : axis->after;
    if (padding > window_get_extent(axis) / 2)
      return OP_FAIL(call, "padding: expected at most %" PRId64 ", which is half the kernel, got %" PRId64,
                     window_get_extent(axis) / 2, padding);
  }
  if (is_average && attributes[DIVISOR_OVERRIDE].is_set && attributes[DIVISOR_OVERRIDE].integer == 0)
    return OP_FAIL(call, "divisor_override: expected an integer other than 0");
  return SHEARS_OK;
}

static span compute_span(const op_call *call, const window_axis *axis, int64_t output) {
  if (call->def->code & ADAPTIVE) {
    int64_t start = output * axis->input / axis->output;
    int64_t end = ((output + 1) * axis->input + axis->output - 1) / axis->output;
    return (span){start, end, end - start};
  }
  int64_t origin = output * axis->stride - axis->before;
  window_span valid = window_clip(axis, origin, axis->dilation, axis->kernel);
  span result = {valid.start, valid.start + valid.count * axis->dilation, valid.count};
  if (!(call->def->code & AVERAGE))
    return result;
  int64_t padded_size = axis->input + axis->after - origin;
  if (call->attributes[DIVISOR_OVERRIDE].is_set)
    result.divisor = 1;
  else if (call->attributes[COUNT_INCLUDE_PAD].integer)
    result.divisor = padded_size < axis->kernel ? padded_size : axis->kernel;
  return result;
}

/* The output must have elements. On success the caller releases `p->spans[0]`. */
static shears_status pool_open(const op_call *call, pool *p) {
  TRY(compute_window(call, &p->window));
  const window_axis *axes = p->window.axes;
  p->plane_count = tensor_count(call->inputs[0]) / window_count_inputs(&p->window);
  span *next =
      memory_allocate(call->ctx, (size_t)(axes[0].output + axes[1].output + axes[2].output), sizeof(span));
  if (!next)
    return SHEARS_ERROR_MEMORY;
  for (int i = 0; i < WINDOW_AXES; i++) {
    p->spans[i] = next;
    for (int64_t output = 0; output < axes[i].output; output++)
      *next++ = compute_span(call, &axes[i], output);
  }
  if (call->def->code == (AVERAGE | p->window.rank) && call->attributes[DIVISOR_OVERRIDE].is_set)
    for (int64_t output = 0; output < axes[0].output; output++)
      p->spans[0][output].divisor = call->attributes[DIVISOR_OVERRIDE].integer;
  return SHEARS_OK;
}

/* One line of outputs along the last axis. They share their spans on the first two. */
typedef struct pool_line {
  int64_t plane;  /* the offset of its plane in the input */
  int64_t output; /* its offset in the output */
  span depth;
  span height;
} pool_line;

static int64_t count_lines(const pool *p) {
  return p->plane_count * p->window.axes[0].output * p->window.axes[1].output;
}

static pool_line get_line(const pool *p, int64_t line) {
  const window_axis *axes = p->window.axes;
  int64_t slice = line / axes[1].output;
  return (pool_line){slice / axes[0].output * window_count_inputs(&p->window), line * axes[2].output,
                     p->spans[0][slice % axes[0].output], p->spans[1][line % axes[1].output]};
}

/* The approximate number of inputs that `line` reads. */
static double estimate_work(const pool *p, pool_line line) {
  const window_axis *last = &p->window.axes[2];
  double width = (double)last->output * (double)last->kernel + (double)last->input;
  return (double)(line.depth.end - line.depth.start) * (double)(line.height.end - line.height.start) * width;
}

static int64_t get_row_offset(const pool *p, int64_t z, int64_t y) {
  return (z * p->window.axes[1].input + y) * p->window.axes[2].input;
}

/* Selects the first maximum; NaN exceeds all numbers. A window entirely in the padding yields index -1. */
static void max_pool_line(const pool *p, pool_line line, const float *plane, float *values,
                          int64_t *indices) {
  const window_axis *axes = p->window.axes;
  bool has_rows = line.depth.start < line.depth.end && line.height.start < line.height.end;
  int64_t first_row = get_row_offset(p, line.depth.start, line.height.start);
  for (int64_t o = 0; o < axes[2].output; o++) {
    span width = p->spans[2][o];
    values[o] = -INFINITY;
    indices[o] = has_rows && width.start < width.end ? first_row + width.start : -1;
  }
  int64_t step = axes[2].dilation;
  for (int64_t z = line.depth.start; z < line.depth.end; z += axes[0].dilation)
    for (int64_t y = line.height.start; y < line.height.end; y += axes[1].dilation)
      for (int64_t o = 0, row = get_row_offset(p, z, y); o < axes[2].output; o++) {
        float maximum = values[o];
        int64_t index = indices[o];
        for (int64_t i = row + p->spans[2][o].start, end = row + p->spans[2][o].end; i < end; i += step) {
          /* Branchless, because the comparison is unpredictable. */
          float value = plane[i];
          index += (i - index) & -(int64_t)(value > maximum);
          maximum = value > maximum ? value : maximum;
          if (isnan(value)) {
            maximum = value;
            index = i;
          }
        }
        values[o] = maximum;
        indices[o] = index;
      }
}

static double get_divisor(pool_line line, span width) {
  return (double)line.depth.divisor * (double)line.height.divisor * (double)width.divisor;
}

static void avg_pool_line(const pool *p, pool_line line, const float *plane, float *values) {
  for (int64_t o = 0; o < p->window.axes[2].output; o++) {
    span width = p->spans[2][o];
    double sum = 0;
    for (int64_t z = line.depth.start; z < line.depth.end; z++)
      for (int64_t y = line.height.start; y < line.height.end; y++)
        for (int64_t x = width.start; x < width.end; x++)
          sum += plane[get_row_offset(p, z, y) + x];
    values[o] = (float)(sum / get_divisor(line, width));
  }
}

static void avg_pool_line_backward(const pool *p, pool_line line, const float *grads, float *plane) {
  for (int64_t o = 0; o < p->window.axes[2].output; o++) {
    span width = p->spans[2][o];
    float grad = (float)(grads[o] / get_divisor(line, width));
    for (int64_t z = line.depth.start; z < line.depth.end; z++)
      for (int64_t y = line.height.start; y < line.height.end; y++)
        for (int64_t x = width.start; x < width.end; x++)
          plane[get_row_offset(p, z, y) + x] += grad;
  }
}

/* Max pooling saves its indices in a hidden output, and returns a copy, which the caller may modify. */
static shears_status pool_shape(op_call *call) {
  window w;
  TRY(compute_window(call, &w));
  shape s = window_get_output_shape(&w, call->inputs[0]->shape);
  TRY(op_add_output(call, SHEARS_FLOAT32, s));
  if (call->def->code & AVERAGE)
    return SHEARS_OK;
  if (call->attributes[call->def->code & ADAPTIVE ? ADAPTIVE_RETURN_INDICES : MAX_RETURN_INDICES].integer)
    TRY(op_add_output(call, SHEARS_INT64, s));
  return op_add_output(call, SHEARS_INT64, s);
}

static void pool_forward(op_call *call) {
  pool p;
  if (!op_check(call->scope, pool_open(call, &p)))
    return;
  const float *input = tensor_data(call->inputs[0]);
  float *values = tensor_data(call->outputs[0]);
  tensor *indices = call->outputs[call->output_count - 1];
  double pending_work = 0;
  for (int64_t i = 0; i < count_lines(&p) && call->scope->status == SHEARS_OK; i++) {
    pool_line line = get_line(&p, i);
    op_check(call->scope, op_poll(call, &pending_work, estimate_work(&p, line)));
    if (call->def->code & AVERAGE)
      avg_pool_line(&p, line, input + line.plane, values + line.output);
    else
      max_pool_line(&p, line, input + line.plane, values + line.output,
                    (int64_t *)tensor_data(indices) + line.output);
  }
  if (call->output_count == 3)
    tensor_copy(call->outputs[1], indices);
  memory_release(call->ctx, p.spans[0]);
}

static void scatter_max_grad(const pool *p, const int64_t *indices, const float *grads, float *result) {
  int64_t outputs = window_count_outputs(&p->window);
  for (int64_t plane = 0; plane < p->plane_count; plane++, result += window_count_inputs(&p->window))
    for (int64_t i = plane * outputs; i < (plane + 1) * outputs; i++)
      if (indices[i] >= 0)
        result[indices[i]] += grads[i];
}

static void pool_backward(op_gradient *g) {
  const op_call *call = g->call;
  const tensor *grad = op_dense(g->scope, g->grads[0], SHEARS_FLOAT32);
  float *result = op_create_gradient(g, 0);
  pool p = {};
  if (!result || tensor_count(grad) == 0 || !op_check(g->scope, pool_open(call, &p)))
    return;
  const float *grads = tensor_data(grad);
  if (call->def->code & AVERAGE) {
    double pending_work = 0;
    for (int64_t i = 0; i < count_lines(&p) && g->scope->status == SHEARS_OK; i++) {
      pool_line line = get_line(&p, i);
      op_check(g->scope, op_poll(call, &pending_work, estimate_work(&p, line)));
      avg_pool_line_backward(&p, line, grads + line.output, result + line.plane);
    }
  } else {
    scatter_max_grad(&p, tensor_data(call->outputs[call->output_count - 1]), grads, result);
  }
  memory_release(call->ctx, p.spans[0]);
}

#define POOL_LIST(text, is_optional) OP_REQUIRED(text, PARAMETER_INTEGERS, .optional = (is_optional))
#define POOL_FLAG(text, value) OP_DEFAULT(text, PARAMETER_FLAG, value)
#define POOL_DEFAULTS "The stride is the kernel's size by default, and the padding 0."
#define POOL_WINDOW POOL_LIST("kernel_size", false), POOL_LIST("stride", true), POOL_LIST("padding", true)
#define POOL_DEF(op_name, op_code, op_summary, ...)                                                          \
  {.name = (op_name),                                                                                        \
   .summary = (op_summary),                                                                                  \
   .parameters = {OP_REQUIRED("input", PARAMETER_FLOATS), __VA_ARGS__},                                      \
   .flags = OP_FUNCTIONAL,                                                                                   \
   .extra_output_count = !((op_code) & AVERAGE),                                                             \
   .hidden_output_count = !((op_code) & AVERAGE),                                                            \
   .shape = pool_shape,                                                                                      \
   .forward = pool_forward,                                                                                  \
   .backward = pool_backward,                                                                                \
   .channels = CHANNELS_SPATIAL,                                                                             \
   .lowering = "pool",                                                                                       \
   .code = (op_code)}
#define POOL_DEFS(rank)                                                                                      \
  POOL_DEF("max_pool" #rank "d", rank,                                                                       \
           "The maximum of each window, and optionally its index in the plane. " POOL_DEFAULTS, POOL_WINDOW, \
           POOL_LIST("dilation", true), POOL_FLAG("ceil_mode", 0), POOL_FLAG("return_indices", 0)),          \
      POOL_DEF("avg_pool" #rank "d", AVERAGE | (rank), "The mean of each window. " POOL_DEFAULTS,            \
               POOL_WINDOW, POOL_FLAG("ceil_mode", 0), POOL_FLAG("count_include_pad", 1),                    \
               OP_OPTIONAL("divisor_override", PARAMETER_INTEGER, .no_default = true)),                      \
      POOL_DEF("adaptive_max_pool" #rank "d", ADAPTIVE | (rank), "Max pooling down to a given size.",        \
               POOL_LIST("output_size", false), POOL_FLAG("return_indices", 0)),                             \
      POOL_DEF("adaptive_avg_pool" #rank "d", ADAPTIVE | AVERAGE | (rank),                                   \
               "Average pooling down to a given size.", POOL_LIST("output_size", false))

const op_def pool_defs[] = {POOL_DEFS(1), POOL_DEFS(2), POOL_DEFS(3), {}};
