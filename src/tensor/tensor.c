#include "tensor/tensor.h"

#include <string.h>

static void storage_release(context *ctx, storage *s) {
  if (!s || --s->reference_count > 0)
    return;
  if (!s->borrowed)
    memory_release(ctx, s->data);
  memory_release(ctx, s);
}

tensor *tensor_new(context *ctx, shears_dtype dtype, shape s) {
  if (shape_check(ctx, s) != SHEARS_OK)
    return nullptr;
  size_t count = (size_t)shape_count_elements(s);
  void *data = memory_allocate(ctx, count, dtype_get_size(dtype));
  storage *owner = data ? memory_allocate(ctx, 1, sizeof *owner) : nullptr;
  tensor *t = owner ? memory_allocate(ctx, 1, sizeof *t) : nullptr;
  if (!t) {
    memory_release(ctx, owner);
    memory_release(ctx, data);
    return nullptr;
  }
  *owner = (storage){.reference_count = 1,
                     .data = data,
                     .size = count * dtype_get_size(dtype),
                     .version = context_tick(ctx)};
  *t = (tensor){.reference_count = 1, .storage = owner, .dtype = dtype};
  tensor_set_dense_shape(t, s);
  return t;
}

tensor *tensor_new_zeros(context *ctx, shears_dtype dtype, shape s) {
  tensor *t = tensor_new(ctx, dtype, s);
  if (t)
    memset(t->storage->data, 0, t->storage->size);
  return t;
}

tensor *tensor_new_shape_only(context *ctx, shears_dtype dtype, shape s) {
  tensor *t = shape_check(ctx, s) == SHEARS_OK ? tensor_new_zeros(ctx, dtype, (shape){}) : nullptr;
  if (t) {
    t->shape = s; /* its strides are 0 */
    t->storage->is_shape_only = true;
  }
  return t;
}

void tensor_share(context *ctx, tensor *t, const tensor *source) {
  if (source->storage)
    source->storage->reference_count++;
  storage_release(ctx, t->storage);
  t->storage = source->storage;
  t->dtype = source->dtype;
  t->shape = source->shape;
  t->offset = source->offset;
  memmove(t->strides, source->strides, sizeof t->strides);
}

tensor *tensor_alias(context *ctx, const tensor *source) {
  tensor *t = memory_allocate(ctx, 1, sizeof *t);
  if (!t)
    return nullptr;
  *t = (tensor){.reference_count = 1, .is_number = source->is_number, .read_only = source->read_only};
  tensor_share(ctx, t, source);
  return t;
}

tensor *tensor_clone(context *ctx, const tensor *source, shears_dtype dtype) {
  tensor *t = tensor_new(ctx, dtype, source->shape);
  if (t)
    tensor_copy(t, source);
  return t;
}

tensor *tensor_to_dense(context *ctx, const tensor *source, shears_dtype dtype) {
  if (source->dtype == dtype && tensor_is_dense(source))
    return tensor_alias(ctx, source);
  return tensor_clone(ctx, source, dtype);
}

tensor *tensor_retain(tensor *t) {
  if (t)
    t->reference_count++;
  return t;
}

void history_release(context *ctx, history *h) {
  if (h && --h->reference_count == 0)
    h->destroy(ctx, h);
}

void tensor_release(context *ctx, tensor *t) {
  if (!t || --t->reference_count > 0)
    return;
  history_release(ctx, t->history);
  tensor_release(ctx, t->base);
  tensor_release(ctx, t->slot_mask);
  storage_release(ctx, t->storage);
  memory_release(ctx, t);
}

void tensor_assign(context *ctx, tensor **target, tensor *value) {
  tensor *old = *target;
  *target = tensor_retain(value);
  tensor_release(ctx, old);
}

void tensor_drop_storage(context *ctx, tensor *t) {
  storage_release(ctx, t->storage);
  t->storage = nullptr;
}

void tensor_set_dense_shape(tensor *t, shape s) {
  t->shape = s;
  int64_t stride = 1;
  for (int i = s.rank - 1; i >= 0; i--) {
    t->strides[i] = stride;
    stride *= s.sizes[i] > 0 ? s.sizes[i] : 1;
  }
}

bool tensor_is_dense(const tensor *t) {
  if (tensor_count(t) == 0)
    return true;
  int64_t stride = 1;
  for (int i = t->shape.rank - 1; i >= 0; i--) {
    if (t->shape.sizes[i] != 1 && t->strides[i] != stride)
      return false;
    stride *= t->shape.sizes[i];
  }
  return true;
}

bool tensor_repeats_elements(const tensor *t) {
  for (int i = 0; i < t->shape.rank; i++)
    if (t->shape.sizes[i] > 1 && t->strides[i] == 0)
      return true;
  return false;
}

shears_status tensor_check_writable(context *ctx, const tensor *t) {
  if (t->read_only)
    return FAIL(
        ctx, SHEARS_ERROR_ARGUMENT,
        "a pruned or parametrized weight is derived, and read-only: assign to it, or change its original "
        "(such as weight_orig, or parametrizations.weight.original)");
  if (tensor_repeats_elements(t))
    return FAIL(ctx, SHEARS_ERROR_ARGUMENT,
                "cannot write to an expanded tensor, whose positions share elements: clone it first");
  return SHEARS_OK;
}
