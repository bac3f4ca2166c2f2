/* Tensors that use buffers of the host without a copy. */
#include <string.h>

#include "engine/internal.h"

static void free_entry(context *ctx, borrowed_tensor *entry) {
  if (!entry)
    return;
  tensor_release(ctx, entry->alias);
  memory_release(ctx, entry->copy_buffer);
  memory_release(ctx, entry);
}

/* The entry references an alias of `t`, since a script can replace the storage of `t` itself. */
static borrowed_tensor *create_entry(context *ctx, const tensor *t, const shears_job *job) {
  borrowed_tensor *entry = memory_allocate(ctx, 1, sizeof *entry);
  if (!entry)
    return nullptr;
  *entry = (borrowed_tensor){.job = job, .alias = tensor_alias(ctx, t)};
  entry->copy_buffer = job ? memory_allocate(ctx, t->storage->size, 1) : nullptr;
  if (entry->alias && (entry->copy_buffer || !job))
    return entry;
  free_entry(ctx, entry);
  return nullptr;
}

void borrowed_tensors_push(lua_State *L, const shears_tensor *source, shape s, const shears_job *job) {
  shears_engine *engine = engine_get(L);
  context *ctx = bind_get_context(L);
  tensor *t = bind_new_tensor(L, source->dtype, SHAPE(0));
  memory_release(ctx, t->storage->data);
  t->storage->data = source->data;
  t->storage->size = (size_t)shape_count_elements(s) * dtype_get_size(source->dtype);
  t->storage->borrowed = true;
  t->read_only = source->read_only != 0;
  tensor_set_dense_shape(t, s);

  borrowed_tensor *entry = create_entry(ctx, t, job);
  if (!entry && bind_should_retry(L, SHEARS_ERROR_MEMORY))
    entry = create_entry(ctx, t, job);
  if (!entry)
    bind_raise(L, SHEARS_ERROR_MEMORY, nullptr);
  entry->next = engine->borrowed_tensors;
  engine->borrowed_tensors = entry;
}

void borrowed_tensors_expose(shears_engine *engine) {
  uint64_t tick = context_tick(&engine->binding->ctx);
  for (borrowed_tensor *entry = engine->borrowed_tensors; entry; entry = entry->next)
    entry->alias->storage->exposed_at = tick;
  if (engine->last_get_storage)
    engine->last_get_storage->exposed_at = tick;
}

static bool is_used_by_scripts(const borrowed_tensor *entry) {
  return entry->alias->storage->reference_count > 1;
}

static void switch_to_copy(borrowed_tensor *entry) {
  storage *buffer = entry->alias->storage;
  buffer->data = memcpy(entry->copy_buffer, buffer->data, buffer->size);
  buffer->borrowed = false;
  entry->copy_buffer = nullptr;
}

static void remove_entry(shears_engine *engine, borrowed_tensor **link) {
  borrowed_tensor *entry = *link;
  *link = entry->next;
  free_entry(&engine->binding->ctx, entry);
}

void borrowed_tensors_release(shears_engine *engine, const shears_job *job) {
  for (borrowed_tensor **link = &engine->borrowed_tensors; *link;) {
    bool is_expired = (*link)->job == job && (*link)->copy_buffer, is_used = is_used_by_scripts(*link);
    if (is_expired && is_used)
      switch_to_copy(*link);
    if (is_expired || !is_used)
      remove_entry(engine, link);
    else
      link = &(*link)->next;
  }
}

/* The copy may exceed the memory limit, so that no script can prevent the host from reclaiming a buffer. */
shears_status borrowed_tensors_reclaim(shears_engine *engine, const void *data) {
  shears_status status = SHEARS_OK;
  borrowed_tensors_expose(engine);
  engine->heap.limit = 0;
  for (borrowed_tensor *entry = engine->borrowed_tensors; entry && status == SHEARS_OK; entry = entry->next) {
    const storage *buffer = entry->alias->storage;
    if (entry->job || buffer->data != data || !is_used_by_scripts(entry))
      continue;
    entry->copy_buffer = memory_allocate(&engine->binding->ctx, buffer->size, 1);
    status = entry->copy_buffer ? SHEARS_OK : SHEARS_ERROR_MEMORY;
  }
  engine->heap.limit = engine->options.memory_limit;
  borrowed_tensors_release(engine, nullptr);
  return status;
}

void borrowed_tensors_clear(shears_engine *engine) {
  while (engine->borrowed_tensors)
    remove_entry(engine, &engine->borrowed_tensors);
}
