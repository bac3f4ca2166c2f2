/* A random sample gives a key range that probably contains the threshold. One vector pass decides every score
 * outside that bracket and collects the 1 to 2% inside it, from which the rest are selected. If the bracket
 * misses the threshold or overflows with ties, a two-pass radix select finds the threshold instead. */
#include "module/selection.h"

#include <math.h>

constexpr int MAX_SAMPLE_COUNT = 65536;
constexpr int SAMPLE_STRIDE = 16;     /* the minimum distance between samples */
constexpr int MIN_CAPACITY = 2048;    /* up to this many are collected without sampling */
constexpr int BRACKET_DEVIATIONS = 4; /* a bracket misses about once in 15,000 selections */
constexpr int CHUNK = 4096;           /* scores per call of the kernel */

static const key_range all_keys = {-KEY_INFINITY, KEY_INFINITY};

typedef struct selection {
  context *ctx;
  const selection_part *parts;
  size_t part_count;
} selection;

static size_t count_kept(const context *ctx, const selection_part *part) {
  return part->mask ? mask_count_kept(ctx->isa, part->mask, part->count) : part->count;
}

static bool is_unmasked(const selection_part *part, size_t index) {
  return !part->mask || mask_is_kept(part->mask, index);
}

static int32_t get_key(const selection_part *part, size_t index) {
  return compute_score_key(part->scores[index], part->absolute);
}

/* ---- Radix select ---- */

/* Order-preserving conversions between keys and unsigned integers. */
static uint32_t to_unsigned(int32_t key) {
  return (uint32_t)key ^ 0x80000000U;
}

static int32_t to_key(uint32_t digits) {
  return (int32_t)((int64_t)digits + INT32_MIN);
}

/* Returns the bucket of the item with the 1-based `*rank`, and sets `*rank` to its rank in that bucket. */
static uint32_t find_bucket(const size_t *histogram, size_t *rank) {
  uint32_t bucket = 0;
  while (*rank > histogram[bucket])
    *rank -= histogram[bucket++];
  return bucket;
}

/* The scores to drop: those below `key`, and `tie_count` of those that equal it. */
typedef struct threshold {
  int32_t key;
  size_t tie_count;
} threshold;

/* Selects `drop_count` of `remaining_count` equal scores, which it is asked about in index order. */
typedef struct tie_breaker {
  size_t drop_count;
  size_t remaining_count;
  bool is_sampled;
  random_state random;
} tie_breaker;

static tie_breaker create_tie_breaker(selection s, size_t drop_count, size_t equal_count) {
  uint64_t seed = s.part_count > 0 ? s.parts[0].seed : 0;
  tie_breaker ties = {.drop_count = drop_count,
                      .remaining_count = equal_count,
                      .is_sampled = seed != 0 || equal_count > SELECTION_MAX_ORDERED_TIES};
  random_seed(&ties.random, seed);
  return ties;
}

/* Selection sampling: Knuth, The Art of Computer Programming, volume 2, 3.4.2, Algorithm S. */
static bool should_drop_tie(tie_breaker *ties) {
  bool drops = ties->drop_count > 0 &&
               (!ties->is_sampled || random_below(&ties->random, ties->remaining_count--) < ties->drop_count);
  ties->drop_count -= drops;
  return drops;
}

/* `rank` is from 1 to `count`. */
static threshold find_threshold(const int32_t *keys, size_t count, size_t rank) {
  constexpr int DIGIT_BITS = 10;
  constexpr int BUCKET_COUNT = 1 << DIGIT_BITS;
  /* Digits are relative to the minimum key, because the keys of a bracket span a narrow range. */
  uint32_t low = UINT32_MAX;
  uint32_t high = 0;
  for (size_t i = 0; i < count; i++) {
    low = to_unsigned(keys[i]) < low ? to_unsigned(keys[i]) : low;
    high = to_unsigned(keys[i]) > high ? to_unsigned(keys[i]) : high;
  }
  for (uint32_t span = high - low; span > 0;) {
    int shift = 0;
    while (span >> shift >= BUCKET_COUNT)
      shift++;
    size_t histogram[BUCKET_COUNT] = {};
    for (size_t i = 0; i < count; i++)
      if (to_unsigned(keys[i]) - low <= span)
        histogram[(to_unsigned(keys[i]) - low) >> shift]++;
    uint32_t bucket_start = find_bucket(histogram, &rank) << shift;
    uint32_t width = (1U << shift) - 1;
    low += bucket_start;
    span = span - bucket_start < width ? span - bucket_start : width;
  }
  return (threshold){to_key(low), rank};
}

/* Like find_threshold, over all unmasked scores. It uses 16-bit digits, since each pass reads every score. */
static shears_status find_global_threshold(selection s, size_t rank, int32_t *key, tie_breaker *ties) {
  uint32_t prefix = 0;
  uint32_t prefix_mask = 0;
  for (int shift = 16; shift >= 0; shift -= 16) {
    size_t *histogram = memory_allocate_zeros(s.ctx, 1 << 16, sizeof *histogram);
    if (!histogram)
      return SHEARS_ERROR_MEMORY;
    for (size_t p = 0; p < s.part_count; p++) {
      const selection_part part = s.parts[p];
      for (size_t i = 0; i < part.count; i++) {
        uint32_t digits = to_unsigned(get_key(&part, i));
        if ((digits & prefix_mask) == prefix)
          histogram[(digits >> shift) & 0xffff] += is_unmasked(&part, i);
      }
    }
    uint32_t bucket = find_bucket(histogram, &rank);
    *ties = create_tie_breaker(s, rank, histogram[bucket]);
    prefix |= bucket << shift;
    prefix_mask |= 0xffffU << shift;
    memory_release(s.ctx, histogram);
  }
  *key = to_key(prefix);
  return SHEARS_OK;
}

/* ---- The pass that writes the results ---- */

/* Receives the unmasked scores within a pass's key range, in index order. */
typedef struct collector {
  tie_breaker ties; /* drops some of them, if the range is a single key */
  size_t capacity;  /* this many of the rest are stored in `keys` and `positions` */
  int32_t *keys;
  size_t *positions;  /* indices into the concatenated parts */
  size_t count;       /* scores not dropped; may exceed `capacity` */
  size_t below_count; /* unmasked scores below the range */
} collector;

static shears_status collect_score(context *ctx, const selection_part *part, size_t index, size_t position,
                                   collector *c) {
  int32_t key = get_key(part, index);
  if (key_is_nan(key))
    return FAIL(ctx, SHEARS_ERROR_ARGUMENT, "%s: expected scores that can be ranked, got NaN at element %zu",
                part->name, index + 1);
  if (should_drop_tie(&c->ties)) {
    mask_drop(part->result, index);
    return SHEARS_OK;
  }
  if (c->count < c->capacity) {
    c->keys[c->count] = key;
    c->positions[c->count] = position;
  }
  c->count++;
  return SHEARS_OK;
}

/* A little-endian load, which compiles to one instruction. */
static uint64_t load_bits(const uint8_t *bytes) {
  return (uint64_t)bytes[0] | (uint64_t)bytes[1] << 8 | (uint64_t)bytes[2] << 16 | (uint64_t)bytes[3] << 24 |
         (uint64_t)bytes[4] << 32 | (uint64_t)bytes[5] << 40 | (uint64_t)bytes[6] << 48 |
         (uint64_t)bytes[7] << 56;
}

static shears_status split_part(context *ctx, const selection_part *part, size_t position, key_range range,
                                collector *c) {
  mask_copy(part->result, part->mask, part->count);
  c->below_count += count_kept(ctx, part);
  for (size_t start = 0; start < part->count; start += CHUNK) {
    size_t length = part->count - start < CHUNK ? part->count - start : CHUNK;
    uint8_t *bits = part->result + start / 8;
    uint8_t in_range[CHUNK / 8] = {};
    kernel_split_scores(ctx->isa, part->scores + start, length, part->absolute, range, bits, in_range);
    c->below_count -= mask_count_kept(ctx->isa, bits, length);
    for (size_t first = 0; first < length; first += 64)
      for (uint64_t word = load_bits(in_range + first / 8); word != 0; word &= word - 1) {
        size_t index = start + first + (size_t)__builtin_ctzll(word);
        TRY(collect_score(ctx, part, index, position + index, c));
      }
  }
  return SHEARS_OK;
}

/* Resets each result to its mask, drops the scores below `range`, and passes those within it to `c`. */
static shears_status split_scores(selection s, key_range range, collector *c) {
  size_t position = 0;
  for (size_t p = 0; p < s.part_count; p++) {
    TRY(split_part(s.ctx, &s.parts[p], position, range, c));
    position += s.parts[p].count;
  }
  return SHEARS_OK;
}

static void drop_collected(selection s, const collector *c, size_t count) {
  threshold cutoff = find_threshold(c->keys, c->count, count);
  size_t equal_count = 0;
  for (size_t i = 0; i < c->count; i++)
    equal_count += c->keys[i] == cutoff.key;
  tie_breaker ties = create_tie_breaker(s, cutoff.tie_count, equal_count);
  const selection_part *part = s.parts;
  size_t part_start = 0;
  for (size_t i = 0; i < c->count; i++) {
    if (c->keys[i] > cutoff.key || (c->keys[i] == cutoff.key && !should_drop_tie(&ties)))
      continue;
    for (; c->positions[i] >= part_start + part->count; part++)
      part_start += part->count;
    mask_drop(part->result, c->positions[i] - part_start);
  }
}

static shears_status try_bracket(selection s, size_t count, selection_bracket bracket, bool *done) {
  collector c = {.capacity = bracket.capacity};
  c.keys = memory_allocate(s.ctx, c.capacity, sizeof *c.keys);
  c.positions = memory_allocate(s.ctx, c.capacity, sizeof *c.positions);
  shears_status status = c.keys && c.positions ? split_scores(s, bracket.range, &c) : SHEARS_ERROR_MEMORY;
  *done = status == SHEARS_OK && c.below_count == count;
  if (status == SHEARS_OK && c.below_count < count && count - c.below_count <= c.count &&
      c.count <= c.capacity) {
    drop_collected(s, &c, count - c.below_count);
    *done = true;
  }
  memory_release(s.ctx, c.keys);
  memory_release(s.ctx, c.positions);
  return status;
}

shears_status selection_drop_with_bracket(context *ctx, const selection_part *parts, size_t part_count,
                                          size_t count, selection_bracket bracket) {
  selection s = {ctx, parts, part_count};
  bool done = false;
  TRY(try_bracket(s, count, bracket, &done));
  if (done)
    return SHEARS_OK;
  int32_t key = -KEY_INFINITY;
  collector c = {};
  if (count > 0)
    TRY(find_global_threshold(s, count, &key, &c.ties));
  return split_scores(s, (key_range){key, key}, &c);
}

/* ---- Estimating the bracket ---- */

/* Samples one score from each block of `stride`, at a random offset to avoid aliasing with the row length.
 * Writes the keys of the unmasked samples, and returns their count. */
static size_t draw_sample(selection s, size_t draw_count, size_t stride, int32_t *keys) {
  random_state random;
  random_seed(&random, 0);
  const selection_part *part = s.parts;
  size_t part_start = 0;
  size_t count = 0;
  /* Each sample is a cache miss. Drawing a batch of positions first lets the misses overlap. */
  constexpr int BATCH = 64;
  for (size_t first = 0; first < draw_count; first += BATCH) {
    size_t positions[BATCH];
    size_t batch = draw_count - first < BATCH ? draw_count - first : BATCH;
    for (size_t i = 0; i < batch; i++)
      positions[i] = (first + i) * stride + (size_t)random_below(&random, stride);
    for (size_t i = 0; i < batch; i++) {
      for (; positions[i] >= part_start + part->count; part++)
        part_start += part->count;
      if (is_unmasked(part, positions[i] - part_start))
        keys[count++] = get_key(part, positions[i] - part_start);
    }
  }
  return count;
}

static shears_status estimate_bracket(selection s, size_t total_count, size_t kept_count, size_t count,
                                      selection_bracket *bracket) {
  size_t draw_count =
      total_count / SAMPLE_STRIDE < MAX_SAMPLE_COUNT ? total_count / SAMPLE_STRIDE : MAX_SAMPLE_COUNT;
  int32_t *keys = memory_allocate(s.ctx, draw_count, sizeof *keys);
  if (!keys)
    return SHEARS_ERROR_MEMORY;
  size_t sample_count = draw_sample(s, draw_count, total_count / draw_count, keys);

  /* The number of samples below the threshold is binomially distributed. */
  double fraction = (double)count / (double)kept_count;
  double expected = fraction * (double)sample_count;
  double margin = BRACKET_DEVIATIONS * (sqrt(expected * (1 - fraction)) + 1);
  bracket->range = all_keys;
  if (expected - margin >= 1)
    bracket->range.low = find_threshold(keys, sample_count, (size_t)(expected - margin)).key;
  if (expected + margin < (double)sample_count)
    bracket->range.high = find_threshold(keys, sample_count, (size_t)(expected + margin) + 1).key;
  size_t in_range_count = 1;
  for (size_t i = 0; i < sample_count; i++)
    in_range_count += keys[i] >= bracket->range.low && keys[i] <= bracket->range.high;
  memory_release(s.ctx, keys);

  /* Ties, common in half-precision weights, may at most double the bracket's capacity. */
  double in_range_fraction = 1.3 * fmin((double)in_range_count, 4 * margin) / (double)(sample_count + 1);
  bracket->capacity = MIN_CAPACITY + (size_t)(fmin(in_range_fraction, 1) * (double)kept_count);
  return SHEARS_OK;
}

shears_status selection_drop_lowest(context *ctx, const selection_part *parts, size_t part_count,
                                    size_t count) {
  size_t total_count = 0;
  size_t kept_count = 0;
  for (size_t p = 0; p < part_count; p++) {
    total_count += parts[p].count;
    kept_count += count_kept(ctx, &parts[p]);
  }
  if (count > kept_count)
    return FAIL(ctx, SHEARS_ERROR_ARGUMENT, "cannot drop %zu of %zu remaining scores", count, kept_count);
  selection_bracket bracket = {all_keys, kept_count};
  if (kept_count > MIN_CAPACITY)
    TRY(estimate_bracket((selection){ctx, parts, part_count}, total_count, kept_count, count, &bracket));
  return selection_drop_with_bracket(ctx, parts, part_count, count, bracket);
}
