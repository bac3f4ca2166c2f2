/* Virtual memory. */
#pragma once

#include <stddef.h>

/* Whether `size` bytes of writable memory can be mapped now. Leaves nothing mapped. */
bool address_space_can_map(size_t size);
