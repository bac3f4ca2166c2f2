/* Replaces base/isa.c, so that a test runs only the emulated kernels. */
#include "base/isa.h"

bool isa_is_available(instruction_set isa) {
  return isa == EMULATED_ISA;
}

instruction_set isa_detect_best() {
  return EMULATED_ISA;
}

const char *isa_get_name([[maybe_unused]] instruction_set isa) {
  return "emulated";
}
