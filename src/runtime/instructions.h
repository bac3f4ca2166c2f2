/* The instruction table: the signature and implementation of each opcode. */
#pragma once

#include "kernel/elementwise.h"
#include "kernel/partition.h"
#include "kernel/window.h"
#include "runtime/plan.h"

/* The arguments of one `run` call. `data` points to each operand's core dimensions in the first frame. */
typedef struct invocation {
  shears_session *session;
  const instruction *instr;
  instruction_set isa;
  size_t batch;
  union { /* by each operand's type; nullptr for an omitted one */
    float *data[MAX_OPERANDS];
    uint8_t *bytes[MAX_OPERANDS];
  };
} invocation;

typedef struct instruction_def {
  bool (*run)(const invocation *call); /* false for an index out of range */
  /* One word per operand, with one letter per core (trailing) dimension. Equal letters require equal sizes,
   * uppercase requires a contiguous dimension, and '1' requires size 1. */
  const char *pattern;
  int optional_operands; /* trailing operands that may be omitted */
  int byte_operands;     /* leading operands that may be bytes */
  int integer_count;
  int real_count;
  int optional_reals[2]; /* the sizes of successive groups of additional reals, each all or none */
  uint32_t kind_count;   /* if nonzero, the exclusive upper bound of integers[0] */
  bool takes_batch;      /* `run` processes the whole batch in one call */
  /* Optional: runs further checks, packs weights and reserves scratch. */
  shears_status (*prepare)(shears_plan *plan, instruction *instr);
} instruction_def;

#define AS_DECLARATION(enumerator, name, ...) extern const instruction_def name##_instruction;
OPCODES(AS_DECLARATION)

/* Validates `instr` against its definition and prepares it. Its operands must already be bounds-checked. */
[[nodiscard]] shears_status instruction_prepare(shears_plan *plan, instruction *instr);

/* Helpers for `prepare` functions. */
[[nodiscard]] shears_status instruction_reject(shears_plan *plan, const instruction *instr);
[[nodiscard]] shears_status plan_reserve_scratch(shears_plan *plan, uint64_t floats);

/* Runs on the first `batch` frames. Returns false if an index in the data is out of range. */
bool instruction_run(shears_session *session, const instruction *instr, size_t batch);

/* Calls `work` once per partition, on the host's threads if the estimated total `cycles` justify that. Each
 * partition has separate scratch. */
typedef void (*partition_function)(const void *job, partition part, void *scratch);
void run_partitioned(const shears_session *session, double cycles, partition_function work, const void *job);

/* Decodes the window that starts at integers[first], with the sizes of operands 0 and 1. */
constexpr int WINDOW_INTEGERS = 8;
sliding_window get_window(const instruction *instr, int first);
[[nodiscard]] shears_status check_window(shears_plan *plan, const instruction *instr, int first);

const char *opcode_get_name(opcode code);

/* `from_end` is 1 for the last dimension. */
static inline size_t get_size(const instruction *instr, int index, int from_end) {
  return instr->operands[index].sizes[instr->operands[index].rank - from_end];
}

/* A line is a slice along the last dimension; the dimension before it indexes lines. */
static inline size_t get_length(const instruction *instr, int index) {
  return get_size(instr, index, 1);
}

static inline size_t get_stride(const instruction *instr, int index) {
  return instr->operands[index].strides[instr->operands[index].rank - 1];
}

static inline size_t get_line_count(const instruction *instr, int index) {
  return get_size(instr, index, 2);
}

static inline size_t get_line_stride(const instruction *instr, int index) {
  return instr->operands[index].strides[instr->operands[index].rank - 2];
}

static inline bool has_bytes(const instruction *instr, int index) {
  return instr->operands[index].dtype == SHEARS_UINT8;
}

static inline size_t get_element_size(const instruction *instr, int index) {
  return has_bytes(instr, index) ? 1 : sizeof(float);
}

/* In elements. */
static inline size_t get_frame_stride(const invocation *call, int index) {
  size_t floats = call->instr->operands[index].space == SPACE_FRAME ? call->session->plan->frame_stride : 0;
  return has_bytes(call->instr, index) ? floats * sizeof(float) : floats;
}

static inline bool is_same_quant(const quant_params *a, const quant_params *b) {
  return a->scale == b->scale && a->zero_point == b->zero_point && a->min == b->min && a->max == b->max &&
         a->divides == b->divides;
}

static inline float *get_element(const invocation *call, int index, size_t position) {
  return call->data[index] + position * get_stride(call->instr, index);
}

static inline float *get_line(const invocation *call, int index, size_t line) {
  return call->data[index] + line * get_line_stride(call->instr, index);
}

static inline unary_function get_unary_function(const instruction *instr) {
  return (unary_function){(unary_kind)instr->integers[0], instr->reals[0], instr->reals[1]};
}
