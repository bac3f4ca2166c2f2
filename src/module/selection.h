/* Exact selection of the lowest scores across one or more tensors, without sorting or concatenating them. */
#pragma once

#include "base/context.h"
#include "kernel/mask.h"

/* One tensor of a selection. Masks are packed as in kernel/mask.h. */
typedef struct selection_part {
  const char *name; /* for messages */
  const float *scores;
  size_t count;
  bool absolute;       /* the scores are ranked by their magnitudes */
  const uint8_t *mask; /* the candidates; nullptr for all */
  uint8_t *result;     /* receives the new mask; must not overlap `mask` */
  uint64_t seed;       /* if that of the first part is not 0, it seeds a sample of any number of ties */
} selection_part;

constexpr size_t SELECTION_MAX_ORDERED_TIES = 16;

/* Sets each `result` to its mask without the `count` lowest unmasked scores. Up to SELECTION_MAX_ORDERED_TIES
 * scores that tie at the threshold are dropped by part, then by index. Of more, a pseudorandom sample is
 * dropped, since their order would empty the first rows. Masks are the same on every machine; -0 ties with
 * +0. An unmasked NaN is an error, and leaves the results undefined. The context's random state is not used.
 */
[[nodiscard]] shears_status selection_drop_lowest(context *ctx, const selection_part *parts,
                                                  size_t part_count, size_t count);

/* An estimate that the threshold is in `range`, and that at most `capacity` unmasked scores are. */
typedef struct selection_bracket {
  key_range range;
  size_t capacity;
} selection_bracket;

/* selection_drop_lowest with an explicit bracket. A wrong bracket only costs time. `count` must not exceed
 * the number of unmasked scores. */
[[nodiscard]] shears_status selection_drop_with_bracket(context *ctx, const selection_part *parts,
                                                        size_t part_count, size_t count,
                                                        selection_bracket bracket);
