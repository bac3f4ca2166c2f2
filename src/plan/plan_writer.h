/* Serializes a plan. Items may be added in any order. They are validated only when the plan is opened. */
#pragma once

#include "runtime/program.h"

/* The sections, in file order. The port sections come first, one per port_role. */
enum { SECTION_CONSTANTS = PORT_ROLE_COUNT, SECTION_MATRICES, SECTION_INSTRUCTIONS, SECTION_COUNT };

typedef struct plan_section {
  uint8_t *bytes;
  size_t size;
  size_t item_count;
} plan_section;

/* Initialize with `(plan_writer){.ctx = ctx}`. plan_writer_finish reports any earlier allocation failure. */
typedef struct plan_writer {
  context *ctx;
  bool failed;
  plan_section sections[SECTION_COUNT];
} plan_writer;

/* `batch_axis` is 0-based, or -1 for none. */
void plan_writer_add_port(plan_writer *writer, port_role role, const char *name, shears_dtype dtype,
                          shape sizes, int batch_axis, uint32_t offset);

/* Returns the offset of values[0] among the constants. Arrays of a cache line or more are aligned to one. */
size_t plan_writer_add_constants(plan_writer *writer, const float *values, size_t count);

/* Takes dense, row-major weights and stores them in the smaller encoding. With `scales`, one for each row,
 * the weights are int8 levels. Returns the matrix's index. */
size_t plan_writer_add_matrix(plan_writer *writer, const char *name, const float *weights,
                              const float *scales, uint32_t rows, uint32_t columns);

void plan_writer_add_instruction(plan_writer *writer, const instruction *instr);

/* The caller releases `*bytes` with memory_release. */
[[nodiscard]] shears_status plan_writer_finish(plan_writer *writer, uint32_t max_batch, uint32_t frame_size,
                                               uint8_t **bytes, size_t *size);

void plan_writer_release(plan_writer *writer);
