/* The CRC-32 of a whole safetensors file, stored in its metadata. It is computed with its own eight
 * hexadecimal digits set to "00000000". */
#pragma once

#include "os/file.h"

#define CHECKPOINT_CRC_KEY "shears.checksum"
#define CHECKPOINT_CRC_BLANK "00000000"

/* Overwrites the blank checksum of a completely written file. */
[[nodiscard]] shears_status checkpoint_crc_write(context *ctx, file_writer *file);

/* Returns SHEARS_ERROR_FORMAT if the checksum is missing or does not match. */
[[nodiscard]] shears_status checkpoint_crc_verify(context *ctx, file_reader *file);
