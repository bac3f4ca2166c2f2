/* Packs the groups of the int8 strip layouts, as strips.h describes. */
#include <string.h>

#include "kernel/strips.h"

/* The columns from `first` to `end`, as four parts of `stride` columns: channels, or single taps. */
typedef struct quad_span {
  size_t first;
  size_t end;
  size_t stride;
} quad_span;

static quad_span find_quad_span(const packer *p, size_t column) {
  const strip_tiling *tiling = &p->packed->tiling;
  if (stages_tap_quads(p->packed->layout)) {
    size_t x_tap = column % tiling->window.x.taps;
    size_t first = column - x_tap % QUAD_BYTES;
    return (quad_span){first, size_min(first + QUAD_BYTES, column - x_tap + tiling->window.x.taps), 1};
  }
  size_t taps = count_taps(tiling);
  size_t first = column - column % (QUAD_BYTES * taps);
  return (quad_span){first, first + QUAD_BYTES * taps, taps};
}

/* Advances `cursor` past `span`, and points four lanes of `quad` at its parts in each row. Their columns are
 * shifted to the first part. */
static void advance_quad(row_cursor *cursor, quad_span span, row_cursor *quad) {
  for (size_t lane = 0; lane < quad->lanes; lane++) {
    size_t row = lane / QUAD_BYTES;
    size_t part = lane % QUAD_BYTES;
    quad->next[lane] = cursor->next[row];
    while (cursor_get_column(cursor, row) < size_min(span.first + (part + 1) * span.stride, span.end))
      cursor->next[row]++;
    quad->end[lane] = cursor->next[row];
    quad->shift[lane] = cursor->shift[row] - part * span.stride;
  }
}

typedef struct quad_step {
  size_t column;
  int8_t weights[MAX_LANES]; /* by row, then by part */
} quad_step;

static bool can_saturate(const quad_step *step, int max_pair_sum) {
  bool exceeds = false;
  for (size_t lane = 0; lane < MAX_LANES; lane += 2)
    exceeds |= abs(step->weights[lane] + step->weights[lane + 1]) > max_pair_sum;
  return exceeds;
}

/* A mask also inverts the top bit of the staged byte, which gives its signed form. The initial sum of the row
 * accounts for that, and for the complement. */
static void append_quad_step(packer *p, const row_cursor *cursor, const quad_step *step, bool is_split,
                             strip_word *initial_sums) {
  strip_word *words =
      packer_append(p, ARRAY_WEIGHTS, (1 + cursor->lanes * (is_split ? 2 : 1)) * sizeof(strip_word));
  if (!words)
    return;
  words++->offset = strips_get_staged_offset(&p->packed->tiling, step->column);
  if (!is_split) {
    memcpy(words, step->weights, cursor->lanes * QUAD_BYTES);
    return;
  }
  for (size_t row = 0; row < cursor->lanes; row++, words += 2) {
    for (size_t byte = 0; byte < QUAD_BYTES; byte++) {
      int weight = (int)step->weights[row * QUAD_BYTES + byte];
      words[0].bytes[byte] = (uint8_t)abs(weight);
      words[1].bytes[byte] = (weight < 0 ? UINT8_MAX : 0) ^ SIGNED_INPUT_BIAS;
      initial_sums[row].sum -= weight * ((weight < 0) - SIGNED_INPUT_BIAS);
    }
  }
}

/* Packs either the steps with a pair of weights above `max_pair_sum`, or the others. Returns their number. */
static uint32_t pack_quad_steps(packer *p, row_cursor cursor, int max_pair_sum, bool is_split,
                                strip_word *initial_sums) {
  row_cursor quad = {.columns = cursor.columns, .lanes = cursor.lanes * QUAD_BYTES};
  uint32_t steps = 0;
  for (size_t column; (column = cursor_get_min_column(&cursor)) != NO_COLUMN;) {
    advance_quad(&cursor, find_quad_span(p, column), &quad);
    while ((column = cursor_get_min_column(&quad)) != NO_COLUMN) {
      quad_step step = {.column = column};
      for (size_t lane = 0; lane < quad.lanes; lane++) {
        if (cursor_get_column(&quad, lane) == column)
          step.weights[lane] = (int8_t)p->source->entry_values[quad.next[lane]++];
      }
      if (can_saturate(&step, max_pair_sum) == is_split) {
        append_quad_step(p, &cursor, &step, is_split, initial_sums);
        steps++;
      }
    }
  }
  return steps;
}

static void pack_quad_group(packer *p, row_cursor cursor, strip_word *initial_sums, strip_group *group) {
  int max_pair_sum = get_max_pair_sum(p->matrix);
  group->steps = pack_quad_steps(p, cursor, max_pair_sum, false, initial_sums);
  if (max_pair_sum < -2 * INT8_MIN)
    group->split_steps = pack_quad_steps(p, cursor, max_pair_sum, true, initial_sums);
}

/* The entries of one row, as one queue of the negative weights and one of the others. */
typedef struct sign_queues {
  const float *values;
  size_t heads[2]; /* indexed by whether the weight is negative */
  size_t end;
} sign_queues;

static bool has_head(sign_queues *queues, bool is_negative) {
  size_t *head = &queues->heads[is_negative];
  while (*head < queues->end && (queues->values[*head] < 0) != is_negative)
    ++*head;
  return *head < queues->end;
}

/* Takes an entry that can pair with the weight `partner`, of the opposite sign if there is one: those always
 * can. Returns `end` if it takes none. */
static size_t take_entry(int max_pair_sum, sign_queues *queues, int partner) {
  bool is_negative = partner >= 0;
  if (!has_head(queues, is_negative))
    is_negative = !is_negative;
  if (!has_head(queues, is_negative) ||
      abs(partner + (int)queues->values[queues->heads[is_negative]]) > max_pair_sum)
    return queues->end;
  return queues->heads[is_negative]++;
}

static uint32_t pack_sparse_row(packer *p, row_cursor cursor) {
  int max_pair_sum = get_max_pair_sum(p->matrix);
  sign_queues queues = {p->source->entry_values, {cursor.next[0], cursor.next[0]}, cursor.end[0]};
  uint32_t steps = 0;
  /* An unused byte has weight 0 and the previous offset. */
  uint32_t offset = 0;
  for (; has_head(&queues, false) || has_head(&queues, true); steps++) {
    strip_word *words = packer_append(p, ARRAY_WEIGHTS, (QUAD_BYTES + 1) * sizeof(strip_word));
    int weight = 0;
    for (size_t byte = 0; byte < QUAD_BYTES; byte++) {
      size_t entry = take_entry(max_pair_sum, &queues, byte % 2 ? weight : 0);
      weight = entry < queues.end ? (int)queues.values[entry] : 0;
      if (!words)
        continue;
      if (entry < queues.end)
        offset = strips_get_staged_offset(&p->packed->tiling, cursor.columns[entry] + cursor.shift[0]);
      words[byte].offset = offset;
      words[QUAD_BYTES].bytes[byte] = (uint8_t)weight;
    }
  }
  return steps;
}

void strips_pack_int8_group(packer *p, row_cursor cursor, strip_group *group) {
  strip_word *initial_sums = packer_append(p, ARRAY_WEIGHTS, cursor.lanes * sizeof(strip_word));
  int32_t zero_input = get_zero_input(p->matrix);
  for (size_t row = 0; initial_sums && row < cursor.lanes; row++) {
    for (size_t entry = cursor.next[row]; entry < cursor.end[row]; entry++)
      initial_sums[row].sum -= (int32_t)p->source->entry_values[entry] * zero_input;
  }
  if (stages_quads(p->packed->layout))
    pack_quad_group(p, cursor, initial_sums, group);
  else
    group->steps = pack_sparse_row(p, cursor);
}
