/* The operator table. An op_def holds an operator's parameters, shape rule, forward and backward functions,
 * channel propagation and lowering. The Lua binding, autograd, the tracer and the compiler all read it.
 *
 * Each file op/operators/NAME.c defines `const op_def NAME_defs[]`, terminated by an empty entry. */
#pragma once

#include "tensor/tensor.h"

constexpr int OP_MAX_PARAMETERS = 12;
constexpr int OP_MAX_ATTRIBUTES = 8;
constexpr int OP_MAX_OUTPUTS = 6;

typedef enum parameter_kind {
  /* Tensors. Each fills the next entry of `inputs`, with nullptr if it is optional and absent. */
  PARAMETER_TENSOR,    /* any type and strides */
  PARAMETER_OPERAND,   /* a tensor, or a number, which is wrapped in a tensor with is_number set */
  PARAMETER_FLOATS,    /* any float type; converted to dense float32, or see OP_FLOAT64 */
  PARAMETER_INDICES,   /* any integer type; converted to dense int64, with values unchecked */
  PARAMETER_GENERATOR, /* see op_get_random_state */
  PARAMETER_TENSORS,   /* an array, which fills all remaining entries */

  /* Attributes. Each fills the next entry of `attributes`. */
  PARAMETER_NUMBER,   /* .number */
  PARAMETER_INTEGER,  /* .integer */
  PARAMETER_FLAG,     /* .integer: 0 or 1 */
  PARAMETER_DTYPE,    /* .integer: a shears_dtype */
  PARAMETER_CHOICE,   /* .integer: an index into `choices` */
  PARAMETER_POSITION, /* .integer: 0-based, or negative from the end; see op_normalize_index */
  PARAMETER_DIM,      /* .integer: a checked, 0-based dimension of the first input; 0 for a scalar */
  PARAMETER_DIMS,     /* .list: distinct dimensions, as above */
  PARAMETER_INTEGERS  /* .list: one integer or an array of them, still unchecked */
} parameter_kind;

typedef struct op_parameter {
  const char *name;
  parameter_kind kind;
  bool optional;
  double default_value;       /* as written in Lua; for a choice, its index */
  bool no_default;            /* omitting it differs from passing any value */
  bool saved;                 /* backward reads this input's elements, and not only its shape */
  bool spread;                /* a list that may be passed as separate arguments: zeros(2, 3) */
  const char *const *choices; /* ends with nullptr */
} op_parameter;

/* Initializers of an op_parameter. Further arguments initialize other fields: `.saved = true`. */
#define OP_REQUIRED(key, type, ...) {.name = (key), .kind = (type), __VA_ARGS__}
#define OP_OPTIONAL(key, type, ...) OP_REQUIRED(key, type, .optional = true, __VA_ARGS__)
#define OP_DEFAULT(key, type, value, ...) OP_OPTIONAL(key, type, .default_value = (value), __VA_ARGS__)

typedef struct op_attribute {
  bool is_set; /* false if the argument was omitted; a list is then empty */
  int64_t integer;
  double number;
  shape list;
} op_attribute;

typedef struct op_def op_def;

/* Owns the intermediate tensors of a computation, and records its first failure. See op/compose.h. */
typedef struct op_scope {
  context *ctx;
  shears_status status;
  tensor **tensors;
  size_t count;
} op_scope;

typedef struct op_call {
  context *ctx;
  op_scope *scope; /* set by op_apply for the duration of the call */
  const op_def *def;
  tensor **inputs;
  size_t input_count;
  op_attribute attributes[OP_MAX_ATTRIBUTES];
  tensor *outputs[OP_MAX_OUTPUTS];
  int output_count;
  shears_dtype float_dtype; /* set by op_apply: the type of a float result, float32 or float64 */
  /* Set by op_apply if an input is from tensor_new_shape_only. Only the shape rule then runs. It must not
   * read PARAMETER_FLOATS inputs, which are not made dense, nor write to an output. */
  bool is_shape_only;
} op_call;

/* The argument of a backward function, which sets `results[i]` for each input with `needs_grad[i]` to a
 * tensor owned by `scope`, an entry of `grads`, or nullptr for no gradient. A broadcast result is summed to
 * its input's shape. */
typedef struct op_gradient {
  op_scope *scope;
  const op_call *call;  /* inputs and outputs that are not saved have no storage */
  tensor *const *grads; /* one per visible float output; any strides; read-only */
  const bool *needs_grad;
  tensor **results;
  /* If set, `grads[0]` is dense, covers its storage and has no other user, so the function may write to it
   * once it can no longer fail. */
  bool owns_first_grad;
} op_gradient;

typedef enum op_flags {
  OP_FUNCTION = 1 << 0,     /* public as sh.NAME */
  OP_METHOD = 1 << 1,       /* public as tensor:NAME */
  OP_FUNCTIONAL = 1 << 2,   /* public as sh.nn.functional.NAME */
  OP_IN_PLACE = 1 << 3,     /* has the form tensor:NAME_, which writes the result to the first input */
  OP_SAVES_OUTPUT = 1 << 4, /* backward reads the elements of the visible outputs */
  OP_RANDOM = 1 << 5,       /* draws random numbers, so it is never folded to a constant */
  OP_BILINEAR = 1 << 6,     /* backward reads a saved input only for the gradients of the other inputs */
  OP_SUBVIEW = 1 << 7,      /* a view of part of its only input, whose gradient is accumulated in that part */
  OP_FLOAT64 = 1 << 8,      /* its PARAMETER_FLOATS inputs are converted to the call's `float_dtype` */
  OP_PUBLIC = OP_FUNCTION | OP_METHOD
} op_flags;

/* How input channels map to output channels. */
typedef enum op_channels {
  CHANNELS_OPAQUE,      /* unknown, so no channel can be removed */
  CHANNELS_ELEMENTWISE, /* elementwise, with broadcasting */
  CHANNELS_REARRANGED,  /* elements are moved, selected or repeated, but not changed */
  CHANNELS_ALONG_DIM,   /* combined along the dimensions in `dim`, independent along the others */
  CHANNELS_SPATIAL,     /* combined along the trailing dimensions only, as in pooling */
  CHANNELS_NORMALIZED,  /* independent, each with its own element of the other inputs */
  CHANNELS_WEIGHTED     /* a weight maps input channels to new output channels */
} op_channels;

struct op_def {
  const char *name;
  const char *summary; /* one sentence, for the manual */
  op_parameter parameters[OP_MAX_PARAMETERS + 1];
  unsigned flags;
  int extra_output_count;  /* the maximum number of visible outputs after the first */
  int hidden_output_count; /* trailing outputs that are saved for backward and not returned */

  /* Checks the arguments, and declares each output with op_add_output or op_add_view. */
  shears_status (*shape)(op_call *call);
  /* Fills the outputs, or fails through `call->scope`. nullptr for a view. Skipped if all outputs are empty.
   */
  void (*forward)(op_call *call);
  /* nullptr if no gradient flows. */
  void (*backward)(op_gradient *g);

  op_channels channels;
  const char *lowering; /* the name of its lowering rule in shears.compile, if any */
  int code;             /* distinguishes operators that share functions or a lowering */
};

/* Both return nullptr if there is no such operator. `index` is 0-based. */
const op_def *op_def_get(size_t index);
const op_def *op_def_find(const char *name);

static inline bool parameter_is_input(const op_parameter *parameter) {
  return parameter->kind <= PARAMETER_TENSORS;
}

/* Returns the parameter of `inputs[input]`. */
const op_parameter *op_get_parameter(const op_def *def, size_t input);
const char *op_get_input_name(const op_call *call, size_t input);

/* Runs the call and records its history. The caller then owns the visible outputs. */
[[nodiscard]] shears_status op_apply(op_call *call);

/* Runs the call and writes its result to the first input. There are no outputs. */
[[nodiscard]] shears_status op_apply_in_place(op_call *call);

/* ---- For shape rules and forward functions. The caller prefixes errors with the operator's name. ---- */

#define OP_FAIL(call, ...) FAIL((call)->ctx, SHEARS_ERROR_ARGUMENT, __VA_ARGS__)

/* Appends a dense, uninitialized output. */
[[nodiscard]] shears_status op_add_output(op_call *call, shears_dtype dtype, shape s);

/* Appends a view of the first input with the geometry of `view`, usually a modified copy of its struct. */
[[nodiscard]] shears_status op_add_view(op_call *call, const tensor *view);

/* The shape rule of an operator whose one output has the first input's type and shape. */
[[nodiscard]] shears_status op_same_shape(op_call *call);

/* Checks `*index` against `count`, and makes a negative one absolute. `label` names it in the error. */
[[nodiscard]] shears_status op_normalize_index(op_call *call, const char *label, int64_t count,
                                               int64_t *index);

[[nodiscard]] shears_status op_check_float(op_call *call, const char *name, const tensor *t);

/* Accepts an absent input. */
[[nodiscard]] shears_status op_check_shape(op_call *call, size_t input, shape expected);

bool op_can_broadcast(shape from, shape to);

/* Computes the broadcast shape of all inputs that are present. */
[[nodiscard]] shears_status op_broadcast_shape(op_call *call, shape *result);

/* PyTorch's type promotion of the inputs from `first` on, except that floats yield `call->float_dtype`. */
shears_dtype op_promote_dtypes(const op_call *call, size_t first);

/* For a loop whose time the memory limit does not bound: adds `work`, in elements, to `*pending_work`, which
 * starts at 0, and periodically polls for a pause or cancellation. */
[[nodiscard]] static inline shears_status op_poll(const op_call *call, double *pending_work, double work) {
  *pending_work += work;
  if (*pending_work < 0x1p18)
    return SHEARS_OK;
  *pending_work = 0;
  return context_poll(call->ctx);
}

/* Returns the state of `generator`, a PARAMETER_GENERATOR input, or the context's if it is nullptr. */
random_state *op_get_random_state(op_call *call, tensor *generator);

static inline float *op_get_floats(const tensor *t) {
  return t ? tensor_data(t) : nullptr;
}

/* A dense tensor viewed as [outer, size, inner] around one dimension. A scalar is [1, 1, 1]. */
typedef struct op_axis {
  int64_t outer;
  int64_t size;
  int64_t inner;
} op_axis;

op_axis op_get_axis(shape s, int64_t dim);

/* The offset of one of the `outer * inner` lines along the dimension. Its elements are `inner` apart. */
static inline int64_t op_get_line_offset(op_axis axis, int64_t line) {
  return line / axis.inner * axis.size * axis.inner + line % axis.inner;
}
