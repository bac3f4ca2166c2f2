/* Reads little-endian fields from untrusted bytes. A read past the end returns zero and sets `overrun`, so
 * that a sequence of reads needs one check. */
#pragma once

#include <string.h>

#include "base/context.h"

typedef struct plan_reader {
  const uint8_t *next;
  size_t remaining;
  bool overrun;
} plan_reader;

/* Whether `count` items of `size` bytes remain; sets `overrun` if not. Call it before allocating them. */
static inline bool reader_has_items(plan_reader *reader, uint64_t count, size_t size) {
  if (count > reader->remaining / size)
    reader->overrun = true;
  return !reader->overrun;
}

/* Consumes `count` items of `size` bytes and returns their address, or nullptr on overrun. */
static inline const uint8_t *read_items(plan_reader *reader, uint64_t count, size_t size) {
  if (!reader_has_items(reader, count, size))
    return nullptr;
  const uint8_t *start = reader->next;
  reader->next += count * size;
  reader->remaining -= (size_t)count * size;
  return start;
}

static inline uint8_t read_u8(plan_reader *reader) {
  const uint8_t *bytes = read_items(reader, 1, 1);
  return bytes ? bytes[0] : 0;
}

static inline uint32_t read_u32(plan_reader *reader) {
  const uint8_t *bytes = read_items(reader, 1, 4);
  return bytes ? bytes[0] | (uint32_t)bytes[1] << 8 | (uint32_t)bytes[2] << 16 | (uint32_t)bytes[3] << 24 : 0;
}

static inline uint64_t read_u64(plan_reader *reader) {
  uint64_t low = read_u32(reader);
  return low | (uint64_t)read_u32(reader) << 32;
}

static inline float read_float(plan_reader *reader) {
  uint32_t bits = read_u32(reader);
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}
