/* The matrices of a plan file. They are packed when an instruction that uses them is prepared. */
#pragma once

#include "kernel/matrix.h"
#include "runtime/plan.h"
#include "runtime/reader.h"

typedef struct plan_matrix {
  const char *name;
  size_t rows;
  size_t columns;
  bool is_int8;
  bool is_compact;   /* see matrix_usage */
  size_t last_layer; /* the 1-based index of the last layer with this matrix, or 0 */
  size_t stored_count;
  /* Pointers into the file's bytes, valid only while the plan is being opened. */
  const uint8_t *scales; /* or nullptr */
  const uint8_t *bitmap; /* or nullptr */
  const uint8_t *values;
} plan_matrix;

/* Reads the fields after the name. */
[[nodiscard]] shears_status plan_matrix_read(shears_plan *plan, plan_reader *reader, plan_matrix *matrix);

[[nodiscard]] shears_status plan_matrix_pack(context *ctx, const plan_matrix *matrix,
                                             const matrix_usage *usage, packed_matrix *result);
