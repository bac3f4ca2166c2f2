/* Selection and the mask kernels, against a plain sort and plain loops, on each instruction set. */
#include "module/selection.h"

#include "check.h"

constexpr int MAX_PARTS = 4;

typedef enum distribution {
  NORMAL,
  FEW_VALUES,
  SPECIAL,
  ALL_EQUAL,
  ASCENDING,
  HALF_ZEROS,
  DISTRIBUTION_COUNT
} distribution;

typedef struct ranked_score {
  float score;
  size_t part;
  size_t index;
} ranked_score;

/* The parts, and their unmasked scores in the expected drop order. */
typedef struct fixture {
  context ctx;
  selection_part parts[MAX_PARTS];
  size_t part_count;
  ranked_score *order;
  size_t kept_count;
} fixture;

static float draw_score(random_state *random, distribution kind, size_t index) {
  static const float special[] = {-INFINITY, INFINITY, -0.0F, 0.0F, 1e-45F, -1e-45F, 3e38F, -3e38F, 1, -1};
  switch (kind) {
  case NORMAL:
    return random_normal(random);
  case FEW_VALUES:
    return (float)random_below(random, 7) - 3;
  case SPECIAL:
    return special[random_below(random, COUNT_OF(special))];
  case ASCENDING:
    return (float)index - 1000;
  case HALF_ZEROS:
    return fmaxf(random_normal(random), 0);
  default:
    return -2;
  }
}

static int compare_scores(const void *left, const void *right) {
  const ranked_score *a = left;
  const ranked_score *b = right;
  if (a->score != b->score)
    return a->score < b->score ? -1 : 1;
  if (a->part != b->part)
    return a->part < b->part ? -1 : 1;
  return a->index < b->index ? -1 : 1;
}

static void *allocate(fixture *p, size_t count, size_t size) {
  void *block = memory_allocate_zeros(&p->ctx, count, size);
  CHECK(block != nullptr);
  return block;
}

/* If `density` is below 1, the parts have masks, and the masked scores are NaN. */
static void init_fixture(fixture *p, const size_t sizes[], size_t part_count, distribution kind,
                         bool absolute, float density) {
  *p = (fixture){.part_count = part_count};
  context_init(&p->ctx, nullptr);
  size_t total_count = 0;
  for (size_t part = 0; part < part_count; part++)
    total_count += sizes[part];
  p->order = allocate(p, total_count, sizeof *p->order);
  for (size_t part = 0; part < part_count; part++) {
    size_t count = sizes[part];
    float *scores = allocate(p, count, sizeof *scores);
    uint8_t *mask = density < 1 ? allocate(p, mask_count_bytes(count), 1) : nullptr;
    for (size_t i = 0; i < count; i++) {
      scores[i] = NAN;
      if (random_uniform(&p->ctx.random) >= density)
        continue;
      scores[i] = draw_score(&p->ctx.random, kind, i);
      if (mask)
        mask[i / 8] |= (uint8_t)(1U << (i % 8));
      p->order[p->kept_count++] = (ranked_score){absolute ? fabsf(scores[i]) : scores[i], part, i};
    }
    p->parts[part] =
        (selection_part){"scores", scores, count, absolute, mask, allocate(p, mask_count_bytes(count), 1), 0};
  }
  qsort(p->order, p->kept_count, sizeof *p->order, compare_scores);
}

static void release_fixture(fixture *p) {
  for (size_t part = 0; part < p->part_count; part++) {
    memory_release(&p->ctx, (void *)p->parts[part].scores);
    memory_release(&p->ctx, (void *)p->parts[part].mask);
    memory_release(&p->ctx, p->parts[part].result);
  }
  memory_release(&p->ctx, p->order);
  CHECK_EQUAL(p->ctx.memory_used, 0);
}

static void check_results(const fixture *p, size_t count) {
  size_t tie_count = 0;
  for (size_t rank = 0; rank < p->kept_count && count > 0; rank++)
    tie_count += p->order[rank].score == p->order[count - 1].score;
  random_state random;
  random_seed(&random, 0);
  bool is_sampled = tie_count > SELECTION_MAX_ORDERED_TIES;
  size_t mismatch_count = 0;
  for (size_t rank = 0, dropped_count = 0; rank < p->kept_count; rank++) {
    bool is_dropped = rank < count;
    if (is_sampled && p->order[rank].score == p->order[count - 1].score)
      is_dropped = random_below(&random, tie_count--) < count - dropped_count;
    dropped_count += is_dropped;
    mismatch_count += mask_is_kept(p->parts[p->order[rank].part].result, p->order[rank].index) == is_dropped;
  }
  CHECK_THAT(mismatch_count == 0, "%zu wrong bits when dropping %zu of %zu on %s", mismatch_count, count,
             p->kept_count, isa_get_name(p->ctx.isa));
  /* Counts entire bytes, to detect a masked or padding bit that was set. */
  size_t set_bit_count = 0;
  for (size_t part = 0; part < p->part_count; part++)
    set_bit_count +=
        mask_count_kept(ISA_PORTABLE, p->parts[part].result, 8 * mask_count_bytes(p->parts[part].count));
  CHECK_EQUAL(set_bit_count, p->kept_count - count);
}

static void check_counts(fixture *p) {
  size_t counts[] = {
      0, 1, p->kept_count / 10, p->kept_count / 2, p->kept_count / 10 * 9, p->kept_count - 1, p->kept_count};
  for (p->ctx.isa = 0; p->ctx.isa < ISA_COUNT; p->ctx.isa++)
    for (size_t i = 0; i < COUNT_OF(counts) && isa_is_available(p->ctx.isa); i++) {
      if (counts[i] > p->kept_count)
        continue;
      CHECK_OK(&p->ctx, selection_drop_lowest(&p->ctx, p->parts, p->part_count, counts[i]));
      check_results(p, counts[i]);
    }
}

static void test_drop_lowest_matches_sort() {
  static const size_t layouts[][MAX_PARTS] = {
      {0, 0, 0, 0}, {1, 0, 7, 9}, {64, 65, 8, 2000}, {4096, 0, 30011, 5}};
  static const float densities[] = {1, 0.6F, 0.08F};
  for (size_t layout = 0; layout < COUNT_OF(layouts); layout++)
    for (distribution kind = 0; kind < DISTRIBUTION_COUNT; kind++)
      for (size_t variant = 0; variant < 2 * COUNT_OF(densities); variant++) {
        fixture p;
        init_fixture(&p, layouts[layout], MAX_PARTS, kind, variant % 2, densities[variant / 2]);
        check_counts(&p);
        release_fixture(&p);
      }
}

static void test_drop_with_bracket_matches_sort_for_any_bracket() {
  const int32_t one = compute_score_key(1, false);
  const selection_bracket brackets[] = {
      {{-KEY_INFINITY, -one}, 9000},     /* too low */
      {{one, KEY_INFINITY}, 9000},       /* too high */
      {{-one, one}, 10},                 /* correct, with too little capacity */
      {{-one, one}, 9000},               /* correct */
      {{KEY_INFINITY, KEY_INFINITY}, 0}, /* nearly empty */
  };
  for (distribution kind = 0; kind < DISTRIBUTION_COUNT; kind++) {
    fixture p;
    init_fixture(&p, (size_t[]){5003, 3001}, 2, kind, false, 0.9F);
    for (p.ctx.isa = 0; p.ctx.isa < ISA_COUNT; p.ctx.isa++)
      for (size_t i = 0; i < COUNT_OF(brackets) && isa_is_available(p.ctx.isa); i++)
        for (size_t halves = 0; halves <= 2; halves++) {
          size_t count = p.kept_count * halves / 2;
          CHECK_OK(&p.ctx, selection_drop_with_bracket(&p.ctx, p.parts, 2, count, brackets[i]));
          check_results(&p, count);
        }
    release_fixture(&p);
  }
}

static void test_drop_lowest_bounds_memory_and_preserves_random_state() {
  constexpr int SIZE = 1100000;
  fixture p;
  init_fixture(&p, (size_t[]){SIZE}, 1, NORMAL, true, 1);
  random_state before = p.ctx.random;
  p.ctx.memory_limit = p.ctx.memory_used + SIZE * sizeof(float) / 10;
  CHECK_OK(&p.ctx, selection_drop_lowest(&p.ctx, p.parts, 1, SIZE / 2));
  check_results(&p, SIZE / 2);
  CHECK(memcmp(&before, &p.ctx.random, sizeof before) == 0);

  for (size_t spare_bytes = 1; spare_bytes < 300000; spare_bytes += 50000) {
    p.ctx.memory_limit = p.ctx.memory_used + spare_bytes;
    CHECK_EQUAL(selection_drop_lowest(&p.ctx, p.parts, 1, SIZE / 2), SHEARS_ERROR_MEMORY);
  }
  release_fixture(&p);
}

static void test_drop_lowest_rejects_nan_and_excessive_count() {
  fixture p;
  init_fixture(&p, (size_t[]){10, 5003}, 2, NORMAL, false, 1);
  p.parts[1].name = "fc2.weight";
  float *scores = (float *)p.parts[1].scores;
  CHECK_FAILS(&p.ctx, selection_drop_lowest(&p.ctx, p.parts, 2, 5014), SHEARS_ERROR_ARGUMENT, "5014 of 5013");
  const size_t indices[] = {0, 4100, 5002};
  for (p.ctx.isa = 0; p.ctx.isa < ISA_COUNT; p.ctx.isa++)
    for (size_t i = 0; i < 2 * COUNT_OF(indices) && isa_is_available(p.ctx.isa); i++) {
      scores[indices[i / 2]] = i % 2 ? NAN : -NAN;
      CHECK_FAILS(&p.ctx, selection_drop_lowest(&p.ctx, p.parts, 2, 1000 * i), SHEARS_ERROR_ARGUMENT,
                  "fc2.weight: expected scores that can be ranked, got NaN");
      scores[indices[i / 2]] = 0;
    }
  release_fixture(&p);
}

static void test_apply_mask_zeroes_masked_elements() {
  constexpr int COUNT = 21;
  const uint8_t bits[] = {0xa5, 0x0f, 0xf2};
  uint8_t input[COUNT * 8];
  uint8_t output[COUNT * 8];
  for (size_t i = 0; i < sizeof input; i++)
    input[i] = (uint8_t)(255 - i);
  for (instruction_set isa = 0; isa < ISA_COUNT; isa++)
    for (size_t size = 1; size <= 8 && isa_is_available(isa); size *= 2) {
      memset(output, 1, sizeof output);
      kernel_apply_mask(isa, input, bits, output, COUNT, size);
      for (size_t i = 0; i < COUNT * size; i++)
        CHECK_EQUAL(output[i], "101001011111000001001"[i / size] == '1' ? input[i] : 0);
    }
  CHECK_EQUAL(mask_count_kept(ISA_PORTABLE, bits, COUNT), 10);
}

int main() {
  RUN(test_drop_lowest_matches_sort);
  RUN(test_drop_with_bracket_matches_sort_for_any_bracket);
  RUN(test_drop_lowest_bounds_memory_and_preserves_random_state);
  RUN(test_drop_lowest_rejects_nan_and_excessive_count);
  RUN(test_apply_mask_zeroes_masked_elements);
  return 0;
}
