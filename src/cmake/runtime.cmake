# libshears-rt: base/, kernel/ and runtime/, on libc and libm alone.

file(GLOB runtime_sources CONFIGURE_DEPENDS src/base/*.c src/kernel/*.c src/runtime/*.c)
if(MINGW)
  # MinGW's printf supports %zu, though its format checker assumes Microsoft's. GCC spills wide vectors with aligned
  # moves, but aligns a Windows stack to only 16 bytes.
  target_compile_definitions(shears_options INTERFACE __USE_MINGW_ANSI_STDIO=1)
  target_compile_options(shears_options INTERFACE -Wno-format -Wa,-muse-unaligned-vector-move)
endif()
add_library(shears_rt STATIC ${runtime_sources})
set_target_properties(shears_rt PROPERTIES OUTPUT_NAME shears-rt-internal)
target_link_libraries(shears_rt PUBLIC shears_options m)

file(GLOB all_kernel_sources CONFIGURE_DEPENDS src/kernel/vector/*.c)
set(dot_kernel_sources ${all_kernel_sources})
list(FILTER dot_kernel_sources INCLUDE REGEX "/(multiply|quantization|strips)[.]c$")

# Compiles `sources` for one instruction set, with the flags that follow them.
function(shears_add_instruction_set name sources)
  string(TOUPPER ${name} upper)
  add_library(shears_kernels_${name} OBJECT ${sources})
  target_link_libraries(shears_kernels_${name} PRIVATE shears_options)
  target_compile_definitions(shears_kernels_${name} PRIVATE KERNEL_ISA=${name} KERNEL_IS_${upper})
  # No kernel reads the floating-point exception flags, so loops with conditional expressions can be vectorized.
  target_compile_options(shears_kernels_${name} PRIVATE -fno-trapping-math ${ARGN})
  target_compile_definitions(shears_options INTERFACE SHEARS_HAVE_${upper})
  target_sources(shears_rt PRIVATE $<TARGET_OBJECTS:shears_kernels_${name}>)
endfunction()

shears_add_instruction_set(portable "${all_kernel_sources}")
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  set(avx2_flags -mavx2 -mfma)
  shears_add_instruction_set(avx2 "${all_kernel_sources}" ${avx2_flags})
  shears_add_instruction_set(avx_vnni "${dot_kernel_sources}" ${avx2_flags} -mavxvnni)
  shears_add_instruction_set(avx512 "${all_kernel_sources}" ${avx2_flags}
                             -mavx512dq -mavx512bw -mavx512vl -mavx512vbmi -mavx512vnni)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|ARM64|arm64)$")
  shears_add_instruction_set(neon "${all_kernel_sources}")
  shears_add_instruction_set(neon_dot "${dot_kernel_sources}" -march=armv8.2-a+dotprod)
endif()
