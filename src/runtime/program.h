/* The contents of a plan file; docs/formats.md specifies the bytes. Files store the values of every
 * enumeration here, so the lists only grow at the end.
 *
 * A program describes one row of a batch. Each row has a frame of floats, and all rows share the constants.
 * Integers and bools are stored as floats too, and converted at the ports. Quantized images may be bytes. */
#pragma once

#include "base/enumeration.h"
#include "base/shape.h"
#include "kernel/matrix.h"

#define PLAN_MAGIC "\x89SHEARS\n"

constexpr int PLAN_VERSION = 2; /* the one that is written; every earlier one is read too */
constexpr int PLAN_MAGIC_SIZE = 8;
constexpr int PLAN_CHECKSUM_END = 12; /* after the magic and the checksum, which covers the rest */
constexpr int PLAN_HEADER_SIZE = 24;  /* magic, checksum, version and file size */
constexpr int PLAN_MAX_BATCH = 1 << 20;
constexpr int PLAN_MAX_ITEMS = 1 << 24;      /* in a list of ports, matrices or instructions */
constexpr int PLAN_EXACT_INTEGERS = 1 << 24; /* every integer up to this is exact in a float */
constexpr int PLAN_MAX_FLOATS = 1 << 30;     /* in a frame, among the constants, or in one operand */
constexpr int MAX_OPERANDS = 5;
constexpr int MAX_INTEGERS = 16;
constexpr int MAX_REALS = 8;

typedef enum operand_space : uint32_t { SPACE_FRAME = 0, SPACE_CONSTANTS = 1, SPACE_COUNT } operand_space;

/* A strided view. Reshaping, slicing, transposing and broadcasting change only this. */
typedef struct operand {
  operand_space space;
  shears_dtype dtype; /* SHEARS_FLOAT32, or SHEARS_UINT8 for quantized values */
  quant_params quant; /* of bytes, with a `min` of 0: reading dequantizes, and writing quantizes */
  uint32_t offset;    /* in bytes; a multiple of the element size */
  int rank;           /* at least 1 */
  uint32_t sizes[MAX_RANK];
  uint32_t strides[MAX_RANK]; /* in elements */
} operand;

/* The instruction set, for the runtime and the compiler alike. An entry has:
 * - the enumerator, and the name, whose `instruction_def` is NAME_instruction;
 * - the depth: the number of trailing dimensions in which the operands may differ. The instruction is
 *   repeated over the leading ones;
 * - the names of the operands, of the integers and of the reals, in file order. ? marks an optional one;
 * - the names of the values of the integer `kind`.
 *
 * A `window` is eight integers, and a `quantization` four or five reals. */
#define OPCODES(X)                                                                                           \
  X(OPCODE_COPY, copy, 0, "output input", "", "", "")                                                        \
  X(OPCODE_UNARY, unary, 0, "output input", "kind", "alpha beta", UNARY_KINDS(AS_WORD))                      \
  X(OPCODE_BINARY, binary, 0, "output left right", "kind", "", BINARY_KINDS(AS_WORD))                        \
  X(OPCODE_SELECT, select, 0, "output condition if_true if_false", "", "", "")                               \
  X(OPCODE_LINEAR, linear, 1, "output input bias? residual?", "kind matrix", "alpha beta quantization?",     \
    UNARY_KINDS(AS_WORD))                                                                                    \
  X(OPCODE_REDUCE, reduce, 1, "output input", "kind", "", REDUCTION_KINDS(AS_WORD))                          \
  X(OPCODE_SOFTMAX, softmax, 1, "output input", "", "", "")                                                  \
  X(OPCODE_LOG_SOFTMAX, log_softmax, 1, "output input", "", "", "")                                          \
  X(OPCODE_STANDARDIZE, standardize, 1, "output input scale? shift?", "", "epsilon", "")                     \
  X(OPCODE_DOT, dot, 1, "output left right", "", "", "")                                                     \
  X(OPCODE_GATHER, gather, 2, "output indices input", "", "", "")                                            \
  X(OPCODE_RANDOM, random, 0, "output", "kind", "", RANDOM_KINDS(AS_WORD))                                   \
  X(OPCODE_CONVOLUTION, convolution, 3, "output input bias? residual?", "kind matrix window groups",         \
    "alpha beta quantization?", UNARY_KINDS(AS_WORD))                                                        \
  X(OPCODE_MATMUL, matmul, 2, "output left right", "", "factor", "")                                         \
  X(OPCODE_POOL, pool, 3, "output input", "kind window bottom_padding right_padding", "divisor",             \
    POOL_KINDS(AS_WORD))                                                                                     \
  X(OPCODE_LSTM, lstm, 1, "output gates cell", "", "", "")                                                   \
  X(OPCODE_GRU, gru, 1, "output input_projection hidden_projection hidden", "", "", "")                      \
  X(OPCODE_SCAN, scan, 1, "output input", "kind", "", SCAN_KINDS(AS_WORD))                                   \
  X(OPCODE_SORT, sort, 1, "output input", "kind", "", SORT_KINDS(AS_WORD))                                   \
  X(OPCODE_SCATTER, scatter, 1, "output indices input", "kind", "", SCATTER_KINDS(AS_WORD))                  \
  X(OPCODE_REQUANTIZE, requantize, 0, "output input", "", "quantization", "")                                \
  X(OPCODE_QUANTIZE, quantize, 0, "output input", "", "quantization", "")                                    \
  X(OPCODE_DEQUANTIZE, dequantize, 0, "output input", "", "quantization", "")                                \
  X(OPCODE_ATTENTION, attention, 2, "output query key value mask?", "zeroes_nan", "factor", "")

typedef enum opcode : uint32_t { OPCODES(AS_ENUMERATOR) OPCODE_COUNT } opcode;

#define REDUCTION_KINDS(X)                                                                                   \
  X(REDUCTION_SUM, "sum")                                                                                    \
  X(REDUCTION_PRODUCT, "product")                                                                            \
  X(REDUCTION_MAX, "max")                                                                                    \
  X(REDUCTION_MIN, "min")                                                                                    \
  X(REDUCTION_ARGMAX, "argmax")                                                                              \
  X(REDUCTION_ARGMIN, "argmin")
typedef enum reduction_kind : uint32_t { REDUCTION_KINDS(AS_ENUMERATOR) REDUCTION_KIND_COUNT } reduction_kind;

#define RANDOM_KINDS(X) X(RANDOM_UNIFORM, "uniform") X(RANDOM_NORMAL, "normal")
typedef enum random_kind : uint32_t { RANDOM_KINDS(AS_ENUMERATOR) RANDOM_KIND_COUNT } random_kind;

#define SCAN_KINDS(X) X(SCAN_SUM, "cumsum") X(SCAN_PRODUCT, "cumprod")
typedef enum scan_kind : uint32_t { SCAN_KINDS(AS_ENUMERATOR) SCAN_KIND_COUNT } scan_kind;

/* The sort is stable, and NaN compares greatest. */
#define SORT_KINDS(X) X(SORT_ASCENDING, "sort") X(SORT_DESCENDING, "sort_descending")
typedef enum sort_kind : uint32_t { SORT_KINDS(AS_ENUMERATOR) SORT_KIND_COUNT } sort_kind;

#define SCATTER_KINDS(X) X(SCATTER_SET, "scatter") X(SCATTER_ADD, "scatter_add")
typedef enum scatter_kind : uint32_t { SCATTER_KINDS(AS_ENUMERATOR) SCATTER_KIND_COUNT } scatter_kind;

/* The reals of a `quantization`. The last is optional. */
enum { QUANT_SCALE, QUANT_ZERO_POINT, QUANT_MIN, QUANT_MAX, QUANT_DIVIDES };

typedef struct instruction {
  opcode opcode;
  int operand_count;
  int integer_count;
  int real_count;
  operand operands[MAX_OPERANDS];
  uint32_t integers[MAX_INTEGERS];
  float reals[MAX_REALS]; /* an omitted one is 0 */
  size_t layer;           /* not stored in files: an index into shears_plan.layers */
} instruction;

/* A state port is a region of the frame that persists between runs. Instructions update it. */
typedef enum port_role : uint32_t {
  PORT_INPUT = 0,
  PORT_OUTPUT = 1,
  PORT_STATE = 2,
  PORT_ROLE_COUNT
} port_role;

/* The flags of a matrix's encoding. With neither, every weight is a float32, in row-major order. */
constexpr int ENCODING_BITMAP = 1; /* a bit per weight, then only the weights whose bits are set */
constexpr int ENCODING_INT8 = 2;   /* each weight is an int8 level, times a float32 scale of its row */
constexpr int ENCODING_COUNT = 4;
