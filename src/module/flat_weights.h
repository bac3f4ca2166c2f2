/* An RNN's flat weights: the slots of each unit (one layer in one direction), resolved by name once, and each
 * unit's weight_hh packed for the fused cell. Both are caches that validate themselves by version. They
 * retain no autograd history, and are never copied or saved. */
#pragma once

#include "module/slot.h"

typedef enum flat_part {
  FLAT_WEIGHT_IH,
  FLAT_WEIGHT_HH,
  FLAT_BIAS_IH,
  FLAT_BIAS_HH,
  FLAT_WEIGHT_HR,
  FLAT_PART_COUNT
} flat_part;

typedef struct flat_unit {
  slot *slots[FLAT_PART_COUNT]; /* borrowed from the module while flat_weights_is_current; each may be null */
  tensor *panels;
  tensor *source;          /* an alias of the packed weight, so that its storage's address is not reused */
  uint64_t source_version; /* of that storage, when it was packed */
} flat_unit;

/* A zeroed struct is empty. */
typedef struct flat_weights {
  flat_unit *units;
  size_t unit_count;
  size_t unit_capacity;    /* only flat_weights_clear decreases it */
  uint64_t module_version; /* the module's `changed_at` when the slots were resolved */
} flat_weights;

/* Whether the slots are those of `m`. No two modules have the same tick, so the tick also identifies `m`. */
static inline bool flat_weights_is_current(const flat_weights *flat, const module *m) {
  return flat->module_version == m->changed_at;
}

/* Resolves the slots of `m`. `names` has FLAT_PART_COUNT entries per unit. Packed weights are kept. */
[[nodiscard]] shears_status flat_weights_resolve(context *ctx, flat_weights *flat, const module *m,
                                                 const member_name names[], size_t unit_count);

/* Checks that `weight_hh` is a float matrix of `gate_count` stacked blocks, and packs it into the unit's
 * `panels` unless that already holds the same elements at the same version. Fails if `flat` was cleared since
 * it was resolved, as a finalizer can do while a link runs. */
[[nodiscard]] shears_status flat_weights_pack(context *ctx, flat_weights *flat, size_t unit_index,
                                              const tensor *weight_hh, int64_t gate_count);

/* Leaves `flat` empty. */
void flat_weights_clear(context *ctx, flat_weights *flat);
