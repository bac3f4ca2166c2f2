/* CRC-32, as zlib and PNG compute it. The runtime links no zlib. */
#pragma once

#include <stddef.h>
#include <stdint.h>

uint32_t checksum_crc32(const void *data, size_t size);
