#include "base/context.h"

#include <stdckdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Precedes each aligned block. */
typedef struct block_header {
  void *start;
  size_t size;
} block_header;

constexpr int BLOCK_OVERHEAD = sizeof(block_header) + MEMORY_ALIGNMENT;

static void *system_allocate([[maybe_unused]] void *user, size_t size) {
  return malloc(size);
}

static void system_release([[maybe_unused]] void *user, void *block, [[maybe_unused]] size_t size) {
  free(block);
}

void context_init(context *ctx, const shears_allocator *allocator) {
  *ctx = (context){.allocator = {system_allocate, system_release, nullptr}, .isa = isa_detect_best()};
  if (allocator && allocator->allocate && allocator->release)
    ctx->allocator = *allocator;
  random_seed(&ctx->random, 0);
}

void context_vreport(context *ctx, shears_status status, const char *format, va_list arguments) {
  /* The arguments may point into ctx->error.message. */
  shears_error error = {.status = status};
  (void)vsnprintf(error.message, sizeof error.message, format, arguments);
  ctx->error = error;
}

void context_report(context *ctx, shears_status status, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  context_vreport(ctx, status, format, arguments);
  va_end(arguments);
}

void context_prefix_error(context *ctx, const char *prefix) {
  context_report(ctx, ctx->error.status, "%s: %s", prefix, ctx->error.message);
}

static block_header *get_header(void *block) {
  return (block_header *)block - 1;
}

static bool is_within_limit(context *ctx, size_t size, size_t limit, const char *limit_name) {
  if (limit == 0 || ctx->memory_used + size + BLOCK_OVERHEAD <= limit)
    return true;
  context_report(ctx, SHEARS_ERROR_MEMORY,
                 "out of memory: %zu more bytes would exceed the %s (%zu bytes, %zu in use)", size,
                 limit_name, limit, ctx->memory_used);
  return false;
}

void *memory_allocate(context *ctx, size_t count, size_t item_size) {
  size_t size;
  if (ckd_mul(&size, count, item_size) || size > PTRDIFF_MAX - BLOCK_OVERHEAD) {
    context_report(ctx, SHEARS_ERROR_MEMORY, "out of memory: %zu items of %zu bytes exceed the address space",
                   count, item_size);
    return nullptr;
  }
  /* Never empty, so that the result points into the allocation, where a leak checker looks for it. */
  size = size > 0 ? size : 1;
  size_t total = size + BLOCK_OVERHEAD;
  if (!is_within_limit(ctx, size, ctx->mode.loading_limit, "limit for loading this file") ||
      !is_within_limit(ctx, size, ctx->memory_limit, "memory limit"))
    return nullptr;
  char *start = ctx->allocator.allocate(ctx->allocator.user, total);
  if (!start) {
    context_report(ctx, SHEARS_ERROR_MEMORY, "out of memory: cannot allocate %zu bytes", size);
    return nullptr;
  }
  ctx->memory_used += total;
  if (ctx->memory_used > ctx->memory_peak)
    ctx->memory_peak = ctx->memory_used;

  /* The highest aligned address, so that a sanitizer detects most reads past the end. */
  char *block = start + BLOCK_OVERHEAD;
  block -= (uintptr_t)block % MEMORY_ALIGNMENT;
  *get_header(block) = (block_header){start, size};
  return block;
}

void *memory_allocate_zeros(context *ctx, size_t count, size_t item_size) {
  void *block = memory_allocate(ctx, count, item_size);
  if (block)
    memset(block, 0, count * item_size);
  return block;
}

void memory_release(context *ctx, void *block) {
  if (!block)
    return;
  block_header header = *get_header(block);
  ctx->memory_used -= header.size + BLOCK_OVERHEAD;
  ctx->allocator.release(ctx->allocator.user, header.start, header.size + BLOCK_OVERHEAD);
}

void *memory_reserve(context *ctx, void *block, size_t count, size_t item_size) {
  size_t capacity = block ? get_header(block)->size / item_size : 0;
  if (block && count <= capacity)
    return block;
  void *new_block = memory_allocate(ctx, count > 2 * capacity ? count : 2 * capacity, item_size);
  if (new_block && block) {
    memcpy(new_block, block, capacity * item_size);
    memory_release(ctx, block);
  }
  return new_block;
}
