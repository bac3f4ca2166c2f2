/* A tensor is a strided view of a storage. Both are reference-counted: each new tensor and each tensor_retain
 * needs one tensor_release. On failure, functions that return a tensor record the error in the context and
 * return nullptr. */
#pragma once

#include "base/shape.h"

typedef struct storage {
  size_t reference_count;
  void *data;
  size_t size;         /* in bytes */
  uint64_t version;    /* the tick of the last write */
  uint64_t exposed_at; /* the last tick at which the host could write to `data` */
  bool borrowed;       /* the host owns `data` */
  bool is_widened;     /* it was read from a file whose integer type has no dtype */
  bool is_shape_only;  /* see tensor_new_shape_only */
} storage;

/* The base of an autograd node. This layer only counts references to it. */
typedef struct history {
  size_t reference_count;
  void (*destroy)(context *ctx, struct history *self);
} history;

typedef struct tensor {
  size_t reference_count;
  storage *storage;
  shears_dtype dtype;
  shape shape;
  int64_t strides[MAX_RANK]; /* in elements, never negative */
  int64_t offset;            /* in elements */

  bool is_number;    /* wraps a plain number, which has the lowest priority in type promotion */
  bool is_parameter; /* becomes a module's parameter when it is assigned to one */
  bool is_gradient;  /* a .grad tensor; writes to it are not recorded */
  bool read_only;    /* a derived weight, or a view of one */

  bool requires_grad;
  uint64_t changed_at; /* the tick at which `storage` was last replaced or `requires_grad` changed */
  history *history;
  int output_index;     /* among the outputs of `history` */
  struct tensor *base;  /* the viewed tensor, if gradients flow to it */
  uint64_t write_count; /* in-place writes that replaced `history`; a view copies its base's count */

  /* The packed mask of a slot that applies it directly to this tensor; a bit is 0 where pruned. */
  struct tensor *slot_mask;
} tensor;

/* Create a dense row-major tensor. tensor_new leaves the elements uninitialized. */
tensor *tensor_new(context *ctx, shears_dtype dtype, shape s);
tensor *tensor_new_zeros(context *ctx, shears_dtype dtype, shape s);

/* Creates a tensor that stands for any elements of its shape, and stores a single 0. An operator on it
 * computes nothing, and returns such tensors. */
tensor *tensor_new_shape_only(context *ctx, shears_dtype dtype, shape s);

/* Returns a view of the same elements, with no history. The caller may then change its geometry. */
tensor *tensor_alias(context *ctx, const tensor *source);

/* Returns a dense copy with no history. */
tensor *tensor_clone(context *ctx, const tensor *source, shears_dtype dtype);

/* Returns an alias if `source` is dense and of type `dtype`, and otherwise a copy. */
tensor *tensor_to_dense(context *ctx, const tensor *source, shears_dtype dtype);

/* Both accept nullptr. */
tensor *tensor_retain(tensor *t);
void tensor_release(context *ctx, tensor *t);

/* Stores a new reference to `value`, which may be nullptr, in `*target`, and releases the previous one. */
void tensor_assign(context *ctx, tensor **target, tensor *value);

/* Gives `t` the storage, dtype and geometry of `source`. Its other fields are unchanged. */
void tensor_share(context *ctx, tensor *t, const tensor *source);

/* Releases the storage, and keeps the geometry. */
void tensor_drop_storage(context *ctx, tensor *t);

void history_release(context *ctx, history *h);

/* The address of the first element. */
static inline void *tensor_data(const tensor *t) {
  return (char *)t->storage->data + (size_t)t->offset * dtype_get_size(t->dtype);
}

static inline int64_t tensor_count(const tensor *t) {
  return shape_count_elements(t->shape);
}

/* Must be called after a write to an existing tensor, so that caches and autograd detect the change. */
static inline void tensor_mark_written(context *ctx, tensor *t) {
  t->storage->version = context_tick(ctx);
}

static inline uint64_t tensor_version(const tensor *t) {
  return t->changed_at > t->storage->version ? t->changed_at : t->storage->version;
}

/* The version for caches, which includes the host's possible writes. Autograd must not count those, since
 * every pause of a job would invalidate its saved tensors. */
static inline uint64_t storage_get_cache_version(const storage *s) {
  return s->exposed_at > s->version ? s->exposed_at : s->version;
}

/* Sets the shape, with dense row-major strides. */
void tensor_set_dense_shape(tensor *t, shape s);
bool tensor_is_dense(const tensor *t);

/* True if an expanded dimension makes several positions share one element. */
bool tensor_repeats_elements(const tensor *t);

/* Fails if `t` is read-only or repeats elements. */
[[nodiscard]] shears_status tensor_check_writable(context *ctx, const tensor *t);

/* Converts and broadcasts `source` into `destination`, which it must not overlap. Floats convert to integers
 * by truncation, saturating at 64 bits; NaN becomes 0. */
void tensor_copy(tensor *destination, const tensor *source);

/* Adds `term` to `sum`, both float32. Positions of `sum` may share elements. */
void tensor_accumulate(const tensor *sum, const tensor *term);

/* Steps are in elements. */
void convert_elements(void *destination, shears_dtype destination_dtype, int64_t destination_step,
                      const void *source, shears_dtype source_dtype, int64_t source_step, int64_t count);
