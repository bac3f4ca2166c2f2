/* The instruction sets that kernels are compiled for, and their detection at run time. */
#pragma once

/* In ascending order of speed. ISA_AVX512 requires VBMI and VNNI, which excludes the first AVX-512
 * processors, whose clock frequency drops under it. */
typedef enum instruction_set {
  ISA_PORTABLE,
  ISA_NEON,
  ISA_NEON_DOT,
  ISA_AVX2,
  ISA_AVX_VNNI,
  ISA_AVX512,
  ISA_COUNT
} instruction_set;

bool isa_is_available(instruction_set isa);
instruction_set isa_detect_best();
const char *isa_get_name(instruction_set isa);
