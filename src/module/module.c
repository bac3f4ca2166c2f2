#include "module/module.h"

#include <string.h>

#include "module/slot.h"

/* Modules nested deeper than this report the current version, which invalidates dependent caches. */
constexpr int MAX_VERSION_DEPTH = 100;

constexpr size_t MIN_BUCKET_COUNT = 8;

/* ---- Members ---- */

/* Hashes `name` with FNV-1a. `m` must have buckets. */
static member **get_bucket(const module *m, member_name name) {
  uint32_t hash = 2166136261U;
  for (size_t i = 0; i < name.length; i++)
    hash = (hash ^ (unsigned char)name.bytes[i]) * 16777619U;
  return &m->buckets[hash & (m->bucket_count - 1)];
}

static member *find_member(const module *m, member_name name) {
  member *entry = m->buckets ? *get_bucket(m, name) : nullptr;
  while (entry &&
         (entry->name.length != name.length || memcmp(entry->name.bytes, name.bytes, name.length) != 0))
    entry = entry->next_in_bucket;
  return entry;
}

member_value module_get_member(const module *m, member_name name) {
  const member *entry = find_member(m, name);
  return entry ? entry->value : (member_value){};
}

static member_list *get_list(module *m, member_value value) {
  return &m->lists[value.slot ? MEMBER_SLOT : MEMBER_CHILD];
}

static void add_to_bucket(module *m, member *entry) {
  member **bucket = get_bucket(m, entry->name);
  entry->next_in_bucket = *bucket;
  *bucket = entry;
}

/* Ensures that one more member fits in `list` and in the hash index. */
static shears_status reserve_member(context *ctx, module *m, member_list *list) {
  member **members = memory_reserve(ctx, list->members, list->count + 1, sizeof(member *));
  if (!members)
    return SHEARS_ERROR_MEMORY;
  list->members = members;
  if (m->lists[MEMBER_SLOT].count + m->lists[MEMBER_CHILD].count < m->bucket_count)
    return SHEARS_OK;

  size_t bucket_count = m->buckets ? 2 * m->bucket_count : MIN_BUCKET_COUNT;
  member **buckets = memory_allocate_zeros(ctx, bucket_count, sizeof(member *));
  if (!buckets)
    return SHEARS_ERROR_MEMORY;
  memory_release(ctx, m->buckets);
  m->buckets = buckets;
  m->bucket_count = bucket_count;
  for (int kind = 0; kind < MEMBER_KIND_COUNT; kind++)
    for (size_t i = 0; i < m->lists[kind].count; i++)
      add_to_bucket(m, m->lists[kind].members[i]);
  return SHEARS_OK;
}

static shears_status append_member(context *ctx, module *m, member_name name, member_value value) {
  member_list *list = get_list(m, value);
  TRY(reserve_member(ctx, m, list));
  member *entry = memory_allocate(ctx, 1, sizeof(member) + name.length);
  if (!entry)
    return SHEARS_ERROR_MEMORY;
  *entry = (member){.name = {memcpy(entry + 1, name.bytes, name.length), name.length}, .value = value};
  list->members[list->count++] = entry;
  add_to_bucket(m, entry);
  return SHEARS_OK;
}

static void remove_member(context *ctx, module *m, member *entry) {
  member **cursor = get_bucket(m, entry->name);
  while (*cursor != entry)
    cursor = &(*cursor)->next_in_bucket;
  *cursor = entry->next_in_bucket;

  member_list *list = get_list(m, entry->value);
  size_t index = --list->count; /* searched from the end, so that removing the last takes constant time */
  while (list->members[index] != entry)
    index--;
  memmove(&list->members[index], &list->members[index + 1], (list->count - index) * sizeof(member *));
  memory_release(ctx, entry);
}

shears_status module_set_member(context *ctx, module *m, member_name name, member_value value) {
  member *old_entry = find_member(m, name);
  slot *old_slot = old_entry ? old_entry->value.slot : nullptr;
  bool has_value = value.slot || value.child;
  if (old_entry && has_value && get_list(m, old_entry->value) == get_list(m, value)) {
    old_entry->value = value;
  } else {
    if (has_value)
      TRY(append_member(ctx, m, name, value));
    if (old_entry)
      remove_member(ctx, m, old_entry);
  }
  if (value.slot)
    value.slot->parent_count++;
  if (old_slot)
    old_slot->parent_count--;
  m->changed_at = context_tick(ctx);
  return SHEARS_OK;
}

void module_clear(context *ctx, module *m) {
  for (int kind = 0; kind < MEMBER_KIND_COUNT; kind++) {
    for (size_t i = 0; i < m->lists[kind].count; i++)
      memory_release(ctx, m->lists[kind].members[i]);
    memory_release(ctx, m->lists[kind].members);
  }
  memory_release(ctx, m->buckets);
  *m = (module){.changed_at = context_tick(ctx)};
}

/* ---- Versions ---- */

/* NOLINTNEXTLINE(misc-no-recursion): bounded by MAX_VERSION_DEPTH */
static uint64_t compute_version(module *m, uint64_t now, int depth) {
  if (!m || m->visited_at == now)
    return 0;
  if (depth == MAX_VERSION_DEPTH)
    return now;
  m->visited_at = now;
  uint64_t version = m->changed_at;
  const member_list *slots = &m->lists[MEMBER_SLOT], *children = &m->lists[MEMBER_CHILD];
  for (size_t i = 0; i < slots->count; i++) {
    const slot *s = slots->members[i]->value.slot;
    version = max_version(version, slot_compute_local_version(s));
    for (size_t link = 0; link < s->parts.link_count; link++)
      version = max_version(version, compute_version(s->parts.links[link], now, depth + 1));
    version = max_version(version, compute_version(s->parts.quantizer, now, depth + 1));
  }
  for (size_t i = 0; i < children->count; i++)
    version = max_version(version, compute_version(children->members[i]->value.child, now, depth + 1));
  return version;
}

uint64_t module_compute_version(context *ctx, module *m) {
  return compute_version(m, context_tick(ctx), 0);
}
