/* Each source in kernel/vector/ is compiled once per instruction set, and defines one constant function
 * table, KERNEL_TABLE(name). Callers declare the tables with KERNEL_DECLARE and use KERNEL_SELECT.
 *
 * Two instruction sets only add a dot product of bytes to another. They have their own tables only for the
 * sources that use it, whose callers use KERNEL_SELECT_DOT. */
#pragma once

#include "base/isa.h"

#define KERNEL_JOIN(name, isa) name##_##isa
#define KERNEL_EXPAND(name, isa) KERNEL_JOIN(name, isa)
#define KERNEL_TABLE(name) KERNEL_EXPAND(name, KERNEL_ISA)

#define KERNEL_DECLARE(type, name)                                                                           \
  extern const type name##_portable, name##_neon, name##_neon_dot, name##_avx2, name##_avx_vnni, name##_avx512

#if defined(SHEARS_HAVE_AVX512)
#define KERNEL_SELECT(name, isa)                                                                             \
  ((isa) == ISA_AVX512 ? &name##_avx512 : (isa) >= ISA_AVX2 ? &name##_avx2 : &name##_portable)
#define KERNEL_SELECT_DOT(name, isa) ((isa) == ISA_AVX_VNNI ? &name##_avx_vnni : KERNEL_SELECT(name, isa))
#elif defined(SHEARS_HAVE_NEON)
#define KERNEL_SELECT(name, isa) ((isa) >= ISA_NEON ? &name##_neon : &name##_portable)
#define KERNEL_SELECT_DOT(name, isa) ((isa) == ISA_NEON_DOT ? &name##_neon_dot : KERNEL_SELECT(name, isa))
#else
#define KERNEL_SELECT(name, isa) ((void)(isa), &name##_portable)
#define KERNEL_SELECT_DOT KERNEL_SELECT
#endif
