/* The gather, scatter and sort instructions. */
#include <math.h>
#include <string.h>

#include "runtime/instructions.h"

static bool is_valid_index(double index, size_t count) {
  return index >= 0 && index < (double)count;
}

static bool run_gather(const invocation *call) {
  const instruction *instr = call->instr;
  const size_t width = get_length(instr, 0);
  const bool copies_lines =
      get_stride(instr, 1) == 0 && get_stride(instr, 0) == 1 && get_stride(instr, 2) == 1;
  const size_t chunk = copies_lines ? width : 1;
  for (size_t line = 0; line < get_line_count(instr, 0); line++) {
    for (size_t i = 0; i < width; i += chunk) {
      float index = get_line(call, 1, line)[i * get_stride(instr, 1)];
      if (!is_valid_index(index, get_line_count(instr, 2)))
        return false;
      float *target = get_line(call, 0, line) + i * get_stride(instr, 0);
      const float *source = get_line(call, 2, (size_t)index) + i * get_stride(instr, 2);
      if (chunk == 1)
        *target = *source;
      else
        memmove(target, source, chunk * sizeof(float));
    }
  }
  return true;
}

static bool run_scatter(const invocation *call) {
  for (size_t i = 0; i < get_length(call->instr, 1); i++) {
    float index = *get_element(call, 1, i);
    if (!is_valid_index(index, get_length(call->instr, 0)))
      return false;
    float *target = get_element(call, 0, (size_t)index);
    *target = call->instr->integers[0] == SCATTER_ADD ? *target + *get_element(call, 2, i)
                                                      : *get_element(call, 2, i);
  }
  return true;
}

/* A binary heap of indices into `values`, with the first in sort order at the root. Indices are floats. */
typedef struct heap {
  const float *values;
  bool is_descending;
  float *indices;
  size_t count;
} heap;

static bool is_less(float a, float b) {
  return a < b || (isnan(b) && !isnan(a));
}

static bool precedes(const heap *h, size_t i, size_t j) {
  float a = h->values[(size_t)h->indices[i]];
  float b = h->values[(size_t)h->indices[j]];
  if (is_less(a, b) || is_less(b, a))
    return is_less(a, b) != h->is_descending;
  return h->indices[i] < h->indices[j];
}

static void sift_down(const heap *h, size_t parent) {
  for (size_t child = 2 * parent + 1; child < h->count; parent = child, child = 2 * child + 1) {
    child += child + 1 < h->count && precedes(h, child + 1, child);
    if (!precedes(h, child, parent))
      return;
    float index = h->indices[parent];
    h->indices[parent] = h->indices[child];
    h->indices[child] = index;
  }
}

static bool run_sort(const invocation *call) {
  heap h = {call->data[1], call->instr->integers[0] == SORT_DESCENDING, call->session->scratch,
            get_length(call->instr, 1)};
  for (size_t i = 0; i < h.count; i++)
    h.indices[i] = (float)i;
  for (size_t parent = h.count / 2; parent > 0; parent--)
    sift_down(&h, parent - 1);
  for (size_t i = 0; i < get_length(call->instr, 0); i++) {
    *get_element(call, 0, i) = h.indices[0];
    h.indices[0] = h.indices[--h.count];
    sift_down(&h, 0);
  }
  return true;
}

static shears_status prepare_sort(shears_plan *plan, instruction *instr) {
  if (get_length(instr, 1) > PLAN_EXACT_INTEGERS)
    return FAIL_LIMIT(plan, "values in a sorted line", PLAN_EXACT_INTEGERS, get_length(instr, 1));
  if (get_length(instr, 0) > get_length(instr, 1))
    return instruction_reject(plan, instr);
  return plan_reserve_scratch(plan, get_length(instr, 1));
}

const instruction_def gather_instruction = {run_gather, .pattern = "nw nw mw"};
const instruction_def scatter_instruction = {run_scatter, "m n n", .integer_count = 1,
                                             .kind_count = SCATTER_KIND_COUNT};
const instruction_def sort_instruction = {run_sort, "k N", .integer_count = 1, .kind_count = SORT_KIND_COUNT,
                                          .prepare = prepare_sort};
