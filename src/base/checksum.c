#include "base/checksum.h"

constexpr int SLICES = 4;

/* tables[n][b] is the remainder of byte b followed by n zero bytes. Filling them takes microseconds, so they
 * are on the stack, and threads share no state. */
static void fill_tables(uint32_t tables[SLICES][256]) {
  for (uint32_t byte = 0; byte < 256; byte++) {
    uint32_t remainder = byte;
    for (int bit = 0; bit < 8; bit++)
      remainder = (remainder >> 1) ^ (remainder & 1 ? 0xEDB88320U : 0);
    tables[0][byte] = remainder;
  }
  for (int slice = 1; slice < SLICES; slice++) {
    for (int byte = 0; byte < 256; byte++)
      tables[slice][byte] = (tables[slice - 1][byte] >> 8) ^ tables[0][tables[slice - 1][byte] & 0xFF];
  }
}

uint32_t checksum_crc32(const void *data, size_t size) {
  uint32_t tables[SLICES][256];
  fill_tables(tables);
  const uint8_t *bytes = data;
  uint32_t crc = UINT32_MAX;
  for (; size >= SLICES; size -= SLICES, bytes += SLICES) {
    crc = tables[3][(crc ^ bytes[0]) & 0xFF] ^ tables[2][((crc >> 8) ^ bytes[1]) & 0xFF] ^
          tables[1][((crc >> 16) ^ bytes[2]) & 0xFF] ^ tables[0][(crc >> 24) ^ bytes[3]];
  }
  for (; size > 0; size--, bytes++)
    crc = (crc >> 8) ^ tables[0][(crc ^ *bytes) & 0xFF];
  return ~crc;
}
