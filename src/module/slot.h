/* A slot is the only owner of one named tensor of a module:
 *
 *   originals -> link -> link -> mask -> quantizer = the weight
 *
 * The weight is derived when it is read. Each stage is cached, and a cache is valid while it is newer than
 * all its inputs, so no writer has to invalidate it. A zeroed struct is an empty slot. */
#pragma once

#include "module/module.h"
#include "tensor/tensor.h"

constexpr size_t SLOT_MAX_ORIGINALS = 10'000;
constexpr size_t SLOT_MAX_LINKS = 256;

/* The state of a slot, as a checkpoint stores it. Tensors are retained; modules are borrowed. */
typedef struct slot_parts {
  tensor **originals; /* more than one only if there is a link, which combines them */
  size_t original_count;
  module **links;
  size_t link_count;
  tensor *mask;          /* one bit per element, or null */
  module *quantizer;     /* or null */
  shape shape;           /* of the last link's result, if `has_shape` */
  bool has_shape;        /* false after an unsafe link is added, until the shape is first requested */
  bool watches_gradient; /* retains the dense gradient of the masked weight */
  bool is_buffer;
  bool is_transient; /* omitted from state dicts */
} slot_parts;

typedef enum slot_stage { SLOT_CHAINED, SLOT_MASKED, SLOT_QUANTIZED, SLOT_STAGE_COUNT } slot_stage;

typedef struct slot_cache {
  tensor *value;
  uint64_t computed_at; /* a tick */
  uint64_t forward_id;
  bool has_gradients;
} slot_cache;

typedef struct slot {
  slot_parts parts;
  uint64_t changed_at; /* the tick at which the parts were set */
  size_t parent_count; /* how many members refer to it; more than one for tied weights */
  slot_cache caches[SLOT_STAGE_COUNT];
  tensor *gradient_probe; /* a leaf that receives the watched gradient */
  bool is_computing;      /* a stage is running, so its links may neither read nor change the slot */
} slot;

/* How slot_read calls the links and the quantizer, which are implemented outside the core. */
typedef struct slot_reader {
  /* Runs link `index`, or the quantizer if `index` is the link count. Sets `*result` to a new reference. */
  shears_status (*run_link)(void *caller, size_t index, tensor *const inputs[], size_t input_count,
                            tensor **result);
  void *caller;
  /* A stage's cache is valid only for the id that it was computed with: 0 for a stage whose modules are all
   * pure, and otherwise the id of the running forward call. */
  uint64_t forward_ids[SLOT_STAGE_COUNT];
} slot_reader;

/* Replaces all parts, copying the arrays. On failure, `s` is unchanged. */
[[nodiscard]] shears_status slot_set_parts(context *ctx, slot *s, const slot_parts *parts);

/* Leaves `s` empty. */
void slot_clear(context *ctx, slot *s);

/* Sets `*value` to the borrowed result of `last_stage`: the original itself if no stage applies, and
 * otherwise a read-only tensor, which is the same object while its cache is valid. */
[[nodiscard]] shears_status slot_read(context *ctx, slot *s, slot_stage last_stage, const slot_reader *reader,
                                      tensor **value);

/* Whether no stage applies, so that the weight is the one original. */
bool slot_is_plain(const slot *s);

/* The gradient from the last backward pass, if `s` watches it. Borrowed, or null. */
tensor *slot_get_gradient(const slot *s);

/* The tick of the last change to the parts, the originals or the mask. It ignores the state of the links. */
uint64_t slot_compute_local_version(const slot *s);

static inline uint64_t max_version(uint64_t a, uint64_t b) {
  return a > b ? a : b;
}
