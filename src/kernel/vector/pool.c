/* Pools one vector of adjacent outputs at a time, or one output if its window crosses an edge. */
#include "kernel/pool.h"

#include <math.h>

#include "kernel/vector/vec.h"

typedef struct pool_line {
  const float *plane;
  size_t row;
  index_range y_taps; /* those inside the plane */
  size_t y_divisor;
} pool_line;

/* The factor of one axis in the divisor of an average. */
static size_t count_divisor_taps(pool_kind kind, const sliding_axis *axis, size_t padding_after,
                                 size_t output) {
  sliding_axis bounds = *axis;
  if (kind == POOL_AVERAGE_PADDED) {
    bounds.inputs += axis->padding + padding_after;
    bounds.padding = 0;
  }
  index_range taps = get_valid_range(&bounds, (uint64_t)output * axis->stride, axis->dilation, axis->taps);
  return taps.end - taps.first;
}

/* A sum, or a maximum that ignores NaN. A sum of squares is NaN only if a term is, and is cheaper than a
 * comparison of each value. */
typedef struct reduction {
  vec value;
  vec squares;
} reduction;

SPECIALIZED void add_value(bool is_max, reduction *partial, vec value) {
  if (is_max)
    partial->value = vec_max(value, partial->value);
  else
    partial->value += value;
  partial->squares = vec_fma(value, value, partial->squares);
}

SPECIALIZED vec get_result(bool is_max, reduction partial) {
  if (is_max)
    return vec_select(vec_equal(partial.squares, partial.squares), partial.value, partial.squares);
  return partial.value;
}

/* The even lanes of `first`, then the odd lanes of `second`. */
static inline vec extract_alternate(vec first, vec second) {
  vec result = first;
  UNROLLED
  for (size_t lane = 0; lane < VEC_LANES; lane++)
    result[lane] = 2 * lane < VEC_LANES ? first[2 * lane] : second[2 * lane + 1 - VEC_LANES];
  return result;
}

/* Computes `count` outputs from `column`, whose taps inside the plane are `x_taps`. For a full vector with a
 * stride of 2, it reduces two vectors of adjacent windows and then discards every other one. */
SPECIALIZED vec pool_lanes(bool is_max, size_t stride, const pooling *pool, const pool_line *line,
                           index_range x_taps, size_t column, size_t count) {
  const sliding_axis *y = &pool->window.y;
  const sliding_axis *x = &pool->window.x;
  const bool is_paired = stride == 2 && count == VEC_LANES;
  reduction first = {vec_set(is_max ? -INFINITY : 0), vec_set(0)};
  reduction second = first;
  size_t offset = (line->row * y->stride + line->y_taps.first * y->dilation - y->padding) * x->inputs +
                  column * x->stride - x->padding;
  for (size_t y_tap = line->y_taps.first; y_tap < line->y_taps.end;
       y_tap++, offset += y->dilation * x->inputs) {
    for (size_t tap = x_taps.first; tap < x_taps.end; tap++) {
      const float *source = line->plane + (offset + tap * x->dilation);
      if (is_paired) {
        add_value(is_max, &first, vec_load(source));
        add_value(is_max, &second, vec_load(source + VEC_LANES - 1));
      } else {
        add_value(is_max, &first, count == 1 ? vec_set(*source) : vec_load_strided(source, stride, count));
      }
    }
  }
  vec result = get_result(is_max, first);
  if (is_paired)
    result = extract_alternate(result, get_result(is_max, second));
  if (is_max)
    return result;
  if (pool->divisor != 0)
    return result / pool->divisor;
  return result /
         ((float)line->y_divisor * (float)count_divisor_taps(pool->kind, x, pool->padding_right, column));
}

/* At least one vector of columns. The last vector may overlap the previous one. */
SPECIALIZED void pool_vectors(bool is_max, size_t stride, size_t taps, const pooling *pool,
                              const pool_line *line, index_range columns, float *output) {
  for (size_t next = columns.first; next < columns.end; next += VEC_LANES) {
    size_t column = size_min(next, columns.end - VEC_LANES);
    vec_store(output + column,
              pool_lanes(is_max, stride, pool, line, (index_range){0, taps}, column, VEC_LANES));
  }
}

/* The windows of `columns` are inside the plane along x. The usual ones get unrolled loops. */
SPECIALIZED void pool_interior(bool is_max, const pooling *pool, const pool_line *line, index_range columns,
                               float *output) {
  const sliding_axis *x = &pool->window.x;
  size_t count = columns.end - columns.first;
  if (count < VEC_LANES)
    vec_store_first(
        output + columns.first,
        pool_lanes(is_max, x->stride, pool, line, (index_range){0, x->taps}, columns.first, count), count);
  else if (x->stride == 2 && x->taps == 2)
    pool_vectors(is_max, 2, 2, pool, line, columns, output);
  else if (x->stride == 2 && x->taps == 3)
    pool_vectors(is_max, 2, 3, pool, line, columns, output);
  else
    pool_vectors(is_max, x->stride, x->taps, pool, line, columns, output);
}

/* Returns the outputs whose taps are all inside the plane. */
static index_range get_interior(const sliding_axis *axis) {
  index_range first_tap = get_valid_range(axis, 0, axis->stride, axis->outputs);
  index_range last_tap =
      get_valid_range(axis, (uint64_t)(axis->taps - 1) * axis->dilation, axis->stride, axis->outputs);
  return (index_range){first_tap.first, last_tap.end < first_tap.end ? last_tap.end : first_tap.end};
}

SPECIALIZED void pool_all_planes(bool is_max, pooling pool, const float *input, float *output,
                                 size_t planes) {
  const sliding_axis *y = &pool.window.y;
  const sliding_axis *x = &pool.window.x;
  index_range interior = get_interior(x);
  for (size_t plane = 0; plane < planes; plane++) {
    for (size_t row = 0; row < y->outputs; row++, output += x->outputs) {
      pool_line line = {
          .plane = input + plane * y->inputs * x->inputs,
          .row = row,
          .y_taps = get_valid_range(y, (uint64_t)row * y->stride, y->dilation, y->taps),
          .y_divisor = is_max ? 0 : count_divisor_taps(pool.kind, y, pool.padding_bottom, row),
      };
      for (size_t column = 0; column < x->outputs; column++) {
        if (column == interior.first && column < interior.end) {
          pool_interior(is_max, &pool, &line, interior, output);
          column = interior.end - 1;
        } else {
          index_range x_taps = get_valid_range(x, (uint64_t)column * x->stride, x->dilation, x->taps);
          output[column] = pool_lanes(is_max, 1, &pool, &line, x_taps, column, 1)[0];
        }
      }
    }
  }
}

static void dispatch_pool(const pooling *pool, const float *input, float *output, size_t planes) {
  if (pool->kind == POOL_MAX)
    pool_all_planes(true, *pool, input, output, planes);
  else
    pool_all_planes(false, *pool, input, output, planes);
}

const pool_kernels KERNEL_TABLE(pool_kernels) = {dispatch_pool};
