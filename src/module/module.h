/* A module's members: its slots and its children, by name and in declaration order. Its class, plain fields
 * and hooks are Lua's. A zeroed struct is an empty module. */
#pragma once

#include "base/context.h"

typedef enum member_kind { MEMBER_SLOT, MEMBER_CHILD, MEMBER_KIND_COUNT } member_kind;

/* Any bytes, without a terminator. */
typedef struct member_name {
  const char *bytes;
  size_t length;
} member_name;

/* At most one pointer is set. It is borrowed: the caller keeps its target alive while it is a member. */
typedef struct member_value {
  struct slot *slot;
  struct module *child;
} member_value;

typedef struct member {
  member_name name; /* the bytes follow the struct */
  member_value value;
  struct member *next_in_bucket;
} member;

typedef struct member_list {
  member **members;
  size_t count;
} member_list;

typedef struct module {
  member_list lists[MEMBER_KIND_COUNT]; /* in declaration order */
  member **buckets;                     /* a hash index over both lists, by name */
  size_t bucket_count;                  /* 0, or a power of two */
  uint64_t changed_at;                  /* the tick of the last change to a member, a field or a hook */
  uint64_t visited_at;                  /* the tick of the last module_compute_version that reached it */
} module;

/* Both pointers of the result are null if no member has this name. */
member_value module_get_member(const module *m, member_name name);

/* Adds or replaces the member `name`, or removes it if `value` is empty. A replacement of the same kind keeps
 * its index; any other member is appended. On failure, `m` is unchanged. */
[[nodiscard]] shears_status module_set_member(context *ctx, module *m, member_name name, member_value value);

/* Leaves `m` empty, without accessing its slots and children. */
void module_clear(context *ctx, module *m);

/* The tick of the last change to `m`, or to any tensor, link or child that is reachable from it. */
uint64_t module_compute_version(context *ctx, module *m);
