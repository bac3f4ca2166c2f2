/* Max pooling of quantized planes. A window entirely outside the plane yields the byte 0. */
#pragma once

#include "base/isa.h"
#include "kernel/window.h"

size_t pool_get_scratch_bytes(const sliding_window *window);

/* `input` and `output` must not overlap. */
void pool_byte_planes(instruction_set isa, const sliding_window *window, const uint8_t *input,
                      uint8_t *output, size_t planes, uint8_t *scratch);
