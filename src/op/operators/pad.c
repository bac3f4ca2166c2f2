/* pad. The amounts come in pairs, before and after, starting from the last dimension. Negative ones crop. */
#include <inttypes.h>
#include <string.h>

#include "op/compose.h"

enum { AMOUNTS, MODE, VALUE };
enum { CONSTANT, REFLECT, REPLICATE, CIRCULAR };
constexpr int OUTSIDE = -1;

static const char *const modes[] = {"constant", "reflect", "replicate", "circular", nullptr};

typedef struct padded_dim {
  int64_t size;
  int64_t before;
  int64_t after;
} padded_dim;

static padded_dim get_padded_dim(const op_call *call, int dim) {
  const shape *input = &call->inputs[0]->shape;
  const shape *amounts = &call->attributes[AMOUNTS].list;
  int pair = 2 * (input->rank - 1 - dim);
  if (pair >= amounts->rank)
    return (padded_dim){input->sizes[dim], 0, 0};
  return (padded_dim){input->sizes[dim], amounts->sizes[pair], amounts->sizes[pair + 1]};
}

static int64_t get_crop(int64_t amount) {
  return amount < 0 ? -amount : 0;
}

static shears_status check_dim(op_call *call, padded_dim d, int dim) {
  if (d.before < -d.size || d.after < -d.size || get_crop(d.before) + get_crop(d.after) > d.size)
    return OP_FAIL(call, "cannot crop dimension %d, of size %" PRId64 ", by %" PRId64 " and %" PRId64,
                   dim + 1, d.size, d.before, d.after);
  int64_t mode = call->attributes[MODE].integer;
  int64_t max_padding = mode == REPLICATE && d.size == 0 ? 0 : MAX_ELEMENTS;
  if (mode == REFLECT)
    max_padding = d.size > 0 ? d.size - 1 : 0;
  if (mode == CIRCULAR)
    max_padding = d.size - get_crop(d.before) - get_crop(d.after);
  if (d.before > max_padding || d.after > max_padding)
    return OP_FAIL(call,
                   "expected %s padding of at most %" PRId64 " for dimension %d of shape %s, got %" PRId64,
                   modes[mode], max_padding, dim + 1, shape_format(call->inputs[0]->shape).text,
                   d.before > d.after ? d.before : d.after);
  return SHEARS_OK;
}

static shears_status pad_shape(op_call *call) {
  shape s = call->inputs[0]->shape;
  shape amounts = call->attributes[AMOUNTS].list;
  if (amounts.rank % 2 != 0 || amounts.rank > 2 * s.rank)
    return OP_FAIL(call, "expected two amounts for each of at most %d dimensions, got %s", s.rank,
                   shape_format(amounts).text);
  if (call->attributes[MODE].integer != CONSTANT && call->attributes[VALUE].number != 0)
    return OP_FAIL(call, "value: expected none in mode %s", modes[call->attributes[MODE].integer]);
  for (int dim = 0; dim < s.rank; dim++) {
    padded_dim d = get_padded_dim(call, dim);
    TRY(check_dim(call, d, dim));
    s.sizes[dim] = d.before + d.size + d.after;
  }
  return op_add_output(call, call->inputs[0]->dtype, s);
}

/* Returns the input position that the output `position` copies, or OUTSIDE. */
static int64_t map_position(padded_dim d, int64_t mode, int64_t position) {
  int64_t source = position - d.before;
  if (source >= 0 && source < d.size)
    return source;
  int64_t period = d.size - get_crop(d.before) - get_crop(d.after);
  switch (mode) {
  case REFLECT:
    return source < 0 ? -source : 2 * (d.size - 1) - source;
  case REPLICATE:
    return source < 0 ? 0 : d.size - 1;
  case CIRCULAR:
    return source < 0 ? source + period : source - period;
  default:
    return OUTSIDE;
  }
}

/* Returns the offset in `input` of the source of output `line` (along the last dimension), or OUTSIDE. */
static int64_t map_line(const op_call *call, const tensor *input, int64_t line) {
  int64_t offset = 0;
  for (int dim = input->shape.rank - 2; dim >= 0; dim--) {
    int64_t size = call->outputs[0]->shape.sizes[dim];
    int64_t source = map_position(get_padded_dim(call, dim), call->attributes[MODE].integer, line % size);
    if (source == OUTSIDE)
      return OUTSIDE;
    offset += source * input->strides[dim];
    line /= size;
  }
  return offset;
}

typedef void (*element_visitor)(tensor *input, int64_t input_offset, tensor *output, int64_t output_offset);

/* Calls `visit` for each element of the dense `output` that has a source in `input`. */
static inline void visit_pairs(const op_call *call, tensor *input, tensor *output, element_visitor visit) {
  int last = input->shape.rank - 1;
  if (last < 0) {
    visit(input, 0, output, 0);
    return;
  }
  padded_dim d = get_padded_dim(call, last);
  int64_t width = output->shape.sizes[last];
  int64_t line_count = width > 0 ? tensor_count(output) / width : 0;
  for (int64_t line = 0; line < line_count; line++) {
    int64_t start = map_line(call, input, line);
    for (int64_t i = 0; start != OUTSIDE && i < width; i++) {
      int64_t source = map_position(d, call->attributes[MODE].integer, i);
      if (source != OUTSIDE)
        visit(input, start + source * input->strides[last], output, line * width + i);
    }
  }
}

static void copy_element(tensor *input, int64_t input_offset, tensor *output, int64_t output_offset) {
  size_t size = dtype_get_size(input->dtype);
  memcpy((char *)tensor_data(output) + (size_t)output_offset * size,
         (char *)tensor_data(input) + (size_t)input_offset * size, size);
}

static float *get_float(const tensor *t, int64_t offset) {
  return (float *)t->storage->data + t->offset + offset;
}

static void copy_float(tensor *input, int64_t input_offset, tensor *output, int64_t output_offset) {
  *get_float(output, output_offset) = *get_float(input, input_offset);
}

static void accumulate_grad(tensor *input, int64_t input_offset, tensor *output, int64_t output_offset) {
  *get_float(input, input_offset) += *get_float(output, output_offset);
}

static void pad_forward(op_call *call) {
  tensor *output = call->outputs[0];
  if (call->attributes[MODE].integer == CONSTANT)
    convert_elements(tensor_data(output), output->dtype, 1, &call->attributes[VALUE].number, SHEARS_FLOAT64,
                     0, tensor_count(output));
  if (output->dtype == SHEARS_FLOAT32)
    visit_pairs(call, call->inputs[0], output, copy_float);
  else
    visit_pairs(call, call->inputs[0], output, copy_element);
}

static void pad_backward(op_gradient *g) {
  tensor *grad = op_dense(g->scope, g->grads[0], SHEARS_FLOAT32);
  g->results[0] = op_zeros(g->scope, SHEARS_FLOAT32, g->call->inputs[0]->shape);
  if (g->results[0])
    visit_pairs(g->call, g->results[0], grad, accumulate_grad);
}

const op_def pad_defs[] = {
    {.name = "pad",
     .summary = "Extends or crops the trailing dimensions, by pairs of amounts that start from the last.",
     .parameters = {OP_REQUIRED("input", PARAMETER_TENSOR), OP_REQUIRED("pad", PARAMETER_INTEGERS),
                    OP_OPTIONAL("mode", PARAMETER_CHOICE, .choices = modes),
                    OP_OPTIONAL("value", PARAMETER_NUMBER)},
     .flags = OP_FUNCTIONAL,
     .shape = pad_shape,
     .forward = pad_forward,
     .backward = pad_backward,
     .channels = CHANNELS_SPATIAL,
     .lowering = "pad"},
    {},
};
