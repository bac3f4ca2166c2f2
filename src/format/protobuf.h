/* The protobuf wire format: fields and varints, without a schema. */
#pragma once

#include "base/context.h"

constexpr int PROTOBUF_MAX_VARINT_SIZE = 10;

typedef enum protobuf_wire_type {
  PROTOBUF_VARINT = 0,
  PROTOBUF_FIXED64 = 1,
  PROTOBUF_BYTES = 2,
  PROTOBUF_FIXED32 = 5
} protobuf_wire_type;

/* Reads `bytes` in the range [position, end). Offsets in messages are relative to `bytes`. */
typedef struct protobuf_reader {
  const unsigned char *bytes;
  size_t position;
  size_t end;
} protobuf_reader;

/* A field's content extends from `start` to the reader's position after protobuf_read_field. */
typedef struct protobuf_field {
  uint32_t number;
  protobuf_wire_type wire;
  size_t start;
  uint64_t value; /* of a varint */
} protobuf_field;

/* Both return SHEARS_ERROR_FORMAT for malformed or truncated input. */
[[nodiscard]] shears_status protobuf_read_varint(context *ctx, protobuf_reader *reader, uint64_t *value);
[[nodiscard]] shears_status protobuf_read_field(context *ctx, protobuf_reader *reader, protobuf_field *field);

/* Returns the number of varints that end in the unread range. */
size_t protobuf_count_varints(const protobuf_reader *reader);

/* Returns the number of bytes written. */
size_t protobuf_write_varint(uint64_t value, unsigned char bytes[PROTOBUF_MAX_VARINT_SIZE]);
