#include "format/protobuf.h"

#include <inttypes.h>

constexpr int CONTINUATION_BIT = 0x80;
constexpr int PAYLOAD_BITS = 7;
constexpr int WIRE_BITS = 3;
constexpr int MAX_FIELD_NUMBER = (1 << 29) - 1;

shears_status protobuf_read_varint(context *ctx, protobuf_reader *reader, uint64_t *value) {
  size_t start = reader->position;
  *value = 0;
  for (int i = 0; i < PROTOBUF_MAX_VARINT_SIZE; i++) {
    if (reader->position >= reader->end)
      return FAIL(ctx, SHEARS_ERROR_FORMAT, "the varint at byte %zu is truncated", start);
    unsigned byte = reader->bytes[reader->position++];
    *value |= (uint64_t)(byte & (CONTINUATION_BIT - 1U)) << (PAYLOAD_BITS * i);
    if (byte < CONTINUATION_BIT)
      return SHEARS_OK;
  }
  return FAIL(ctx, SHEARS_ERROR_FORMAT, "the varint at byte %zu is longer than 64 bits", start);
}

shears_status protobuf_read_field(context *ctx, protobuf_reader *reader, protobuf_field *field) {
  size_t start = reader->position;
  uint64_t tag = 0;
  TRY(protobuf_read_varint(ctx, reader, &tag));
  uint64_t number = tag >> WIRE_BITS;
  unsigned wire = tag & ((1U << WIRE_BITS) - 1);
  if (number == 0 || number > MAX_FIELD_NUMBER)
    return FAIL(ctx, SHEARS_ERROR_FORMAT, "the field at byte %zu has the number %" PRIu64, start, number);
  *field = (protobuf_field){.number = (uint32_t)number, .start = reader->position};

  uint64_t size = wire == PROTOBUF_FIXED32 ? sizeof(uint32_t) : sizeof(uint64_t);
  if (wire == PROTOBUF_VARINT)
    return protobuf_read_varint(ctx, reader, &field->value);
  if (wire == PROTOBUF_BYTES)
    TRY(protobuf_read_varint(ctx, reader, &size));
  else if (wire != PROTOBUF_FIXED32 && wire != PROTOBUF_FIXED64)
    return FAIL(ctx, SHEARS_ERROR_FORMAT, "the field at byte %zu has the unknown wire type %u", start, wire);
  if (size > reader->end - reader->position)
    return FAIL(ctx, SHEARS_ERROR_FORMAT,
                "the field at byte %zu needs %" PRIu64 " bytes, but only %zu follow", start, size,
                reader->end - reader->position);
  field->wire = (protobuf_wire_type)wire;
  field->start = reader->position;
  reader->position += (size_t)size;
  return SHEARS_OK;
}

size_t protobuf_count_varints(const protobuf_reader *reader) {
  size_t count = 0;
  for (size_t i = reader->position; i < reader->end; i++)
    count += reader->bytes[i] < CONTINUATION_BIT;
  return count;
}

size_t protobuf_write_varint(uint64_t value, unsigned char bytes[PROTOBUF_MAX_VARINT_SIZE]) {
  size_t count = 0;
  for (; value >= CONTINUATION_BIT; value >>= PAYLOAD_BITS)
    bytes[count++] = (unsigned char)(value | CONTINUATION_BIT);
  bytes[count++] = (unsigned char)value;
  return count;
}
