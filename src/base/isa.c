#include "base/isa.h"

#ifdef SHEARS_HAVE_NEON
static bool has_dot_product() {
#if defined(__ARM_FEATURE_DOTPROD)
  return true;
#elif defined(__linux__)
  /* Declared here, because base/ includes no header of an operating system. */
  extern unsigned long getauxval(unsigned long type);
  constexpr unsigned long HARDWARE_CAPABILITIES = 16; /* AT_HWCAP */
  constexpr unsigned long DOT_PRODUCT = 1 << 20;      /* HWCAP_ASIMDDP */
  return getauxval(HARDWARE_CAPABILITIES) & DOT_PRODUCT;
#else
  return false;
#endif
}
#endif

bool isa_is_available(instruction_set isa) {
#ifdef SHEARS_HAVE_NEON
  if (isa == ISA_NEON)
    return true;
  if (isa == ISA_NEON_DOT)
    return has_dot_product();
#endif
#ifdef SHEARS_HAVE_AVX2
  if (isa == ISA_AVX2)
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  if (isa == ISA_AVX_VNNI)
    return isa_is_available(ISA_AVX2) && __builtin_cpu_supports("avxvnni");
#endif
#ifdef SHEARS_HAVE_AVX512
  if (isa == ISA_AVX512)
    return __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw") &&
           __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512vbmi") &&
           __builtin_cpu_supports("avx512vnni");
#endif
  return isa == ISA_PORTABLE;
}

instruction_set isa_detect_best() {
  int isa = ISA_COUNT - 1;
  while (!isa_is_available((instruction_set)isa))
    isa--;
  return (instruction_set)isa;
}

const char *isa_get_name(instruction_set isa) {
  static const char *const names[ISA_COUNT] = {[ISA_PORTABLE] = "portable", [ISA_NEON] = "neon",
                                               [ISA_NEON_DOT] = "neon_dot", [ISA_AVX2] = "avx2",
                                               [ISA_AVX_VNNI] = "avx_vnni", [ISA_AVX512] = "avx512"};
  return names[isa];
}
