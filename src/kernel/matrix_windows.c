/* Chooses the windows of the windowed layout greedily, to minimize the empty lanes per step. */
#include <string.h>

#include "kernel/matrix_layout.h"

typedef struct window_writer {
  const matrix_kernels *kernels;
  const sparse_rows *source;
  uint32_t *runs; /* nullptr to count only */
  uint64_t *starts;
  size_t steps;
} window_writer;

static void write_start(const window_writer *w, size_t part, size_t column) {
  size_t slot = w->steps * w->kernels->window_segments + part;
  if (w->runs)
    w->starts[slot / 4] |= (uint64_t)column << (slot % 4 * 16);
}

static void write_entry(const window_writer *w, const row_cursor *cursor, size_t lane, size_t entry,
                        size_t index) {
  if (!w->runs)
    return;
  size_t run_steps = w->kernels->run_steps;
  size_t step = w->steps % run_steps;
  uint32_t *run = w->runs + w->steps / run_steps * (1 + run_steps) * cursor->lanes;
  float weight = get_weight(w->source, cursor->rows[lane], entry);
  run[lane] |= (uint32_t)index << (step * w->kernels->index_bits);
  memcpy(run + (1 + step) * cursor->lanes + lane, &weight, sizeof weight);
}

/* A window starts at the lowest pending column, and takes the next entry of each lane if that is inside. */
static void assign_contiguous_windows(window_writer *w, row_cursor cursor) {
  for (size_t start; (start = cursor_get_min_column(&cursor)) != NO_COLUMN; w->steps++) {
    write_start(w, 0, start);
    for (size_t lane = 0; lane < cursor.lanes; lane++) {
      size_t index = cursor_get_column(&cursor, lane) - start;
      if (index < (size_t)1 << w->kernels->index_bits)
        write_entry(w, &cursor, lane, cursor.next[lane]++, index);
    }
  }
}

/* ---- Windows of two segments. A segment is an aligned vector of columns, and needs max_count steps. Each
 * step takes the segment with the highest max_count, and the one that covers most other lanes. ---- */

constexpr int SPAN_SEGMENTS = 64; /* bounds the partner search, so that packing is linear in the columns */

typedef struct segment {
  size_t next[MAX_LANES];
  uint8_t counts[MAX_LANES];
  unsigned max_count;
  unsigned pending;  /* a bit for each lane that has entries */
  unsigned critical; /* a bit for each lane that has max_count entries */
} segment;

static unsigned count_set_bits(unsigned bits) {
  bits -= bits >> 1 & 0x5555;
  bits = (bits & 0x3333) + (bits >> 2 & 0x3333);
  bits = (bits + (bits >> 4)) & 0x0F0F;
  return (bits + (bits >> 8)) & 0x1F;
}

static void update_summary(segment *p) {
  p->max_count = p->pending = p->critical = 0;
  for (size_t lane = 0; lane < MAX_LANES; lane++)
    p->max_count = p->counts[lane] > p->max_count ? p->counts[lane] : p->max_count;
  for (size_t lane = 0; p->max_count > 0 && lane < MAX_LANES; lane++) {
    p->pending |= (unsigned)(p->counts[lane] > 0) << lane;
    p->critical |= (unsigned)(p->counts[lane] == p->max_count) << lane;
  }
}

/* Advances `cursor` past one span of columns, and returns the number of segments in use. */
static size_t gather_span(row_cursor *cursor, size_t first_column, segment *segments) {
  size_t count = 0;
  for (size_t lane = 0; lane < cursor->lanes; lane++) {
    for (size_t index; (index = (cursor_get_column(cursor, lane) - first_column) / MAX_LANES) < SPAN_SEGMENTS;
         cursor->next[lane]++) {
      for (; count <= index; count++)
        memset(segments[count].counts, 0, sizeof segments[count].counts);
      if (segments[index].counts[lane]++ == 0)
        segments[index].next[lane] = cursor->next[lane];
    }
  }
  for (size_t i = 0; i < count; i++)
    update_summary(&segments[i]);
  return count;
}

static size_t find_fullest(const segment *segments, size_t count) {
  size_t best = 0;
  for (size_t i = 1; i < count; i++)
    best = segments[i].max_count > segments[best].max_count ? i : best;
  return best;
}

/* The partner's max_count decreases too if it shares no critical lane with segment `first`. */
static size_t find_partner(const segment *segments, size_t count, size_t first) {
  size_t best = first;
  unsigned best_score = 0;
  for (size_t i = 0; i < count; i++) {
    if (i == first || segments[i].max_count == 0)
      continue;
    unsigned score = count_set_bits(segments[i].pending & ~segments[first].pending) +
                     (segments[i].critical & segments[first].critical ? 1 : MAX_LANES / 2);
    if (score > best_score) {
      best = i;
      best_score = score;
    }
  }
  return best;
}

/* Each lane takes an entry from the segment in which its count is closer to max_count. */
static void assign_lanes(const window_writer *w, const row_cursor *cursor, segment *const pair[2]) {
  for (size_t lane = 0; lane < cursor->lanes; lane++) {
    unsigned first = pair[0]->counts[lane];
    unsigned second = pair[1]->counts[lane];
    size_t side = second > 0 && (first == 0 || pair[1]->max_count - second < pair[0]->max_count - first);
    if (pair[side]->counts[lane] == 0)
      continue;
    pair[side]->counts[lane]--;
    size_t entry = pair[side]->next[lane]++;
    write_entry(w, cursor, lane, entry, side * MAX_LANES + cursor->columns[entry] % MAX_LANES);
  }
  update_summary(pair[0]);
  update_summary(pair[1]);
}

static void assign_split_windows(window_writer *w, row_cursor cursor) {
  segment segments[SPAN_SEGMENTS];
  for (size_t min_column; (min_column = cursor_get_min_column(&cursor)) != NO_COLUMN;) {
    size_t first_column = min_column - min_column % MAX_LANES;
    size_t count = gather_span(&cursor, first_column, segments);
    for (size_t first; count > 0 && segments[first = find_fullest(segments, count)].max_count > 0;
         w->steps++) {
      size_t second = find_partner(segments, count, first);
      write_start(w, 0, first_column + first * MAX_LANES);
      write_start(w, 1, first_column + second * MAX_LANES);
      assign_lanes(w, &cursor, (segment *[]){&segments[first], &segments[second]});
    }
  }
}

size_t windows_assign(const matrix_kernels *kernels, const sparse_rows *source, row_cursor cursor,
                      uint32_t *runs, uint64_t *starts) {
  window_writer w = {.kernels = kernels, .source = source};
  w.runs = runs;
  w.starts = starts;
  if (kernels->window_segments == 2)
    assign_split_windows(&w, cursor);
  else
    assign_contiguous_windows(&w, cursor);
  return w.steps;
}
