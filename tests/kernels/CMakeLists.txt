# spills/ISA checks the machine code of one instruction set's kernels, and spills/detection the check itself.
# c/NAME_emulated runs the AVX-512 kernels on any x86-64 processor, and c/matrix_avx_vnni those of AVX-VNNI on AVX2.

# The check parses the syntax of GNU's objdump, and CMake selects LLVM's for Clang.
string(REGEX REPLACE ".*llvm-objdump.*" objdump gnu_objdump "${CMAKE_OBJDUMP}")

function(shears_add_spill_test name target)
  add_test(NAME spills/${name} COMMAND_EXPAND_LISTS
           COMMAND python3 ${CMAKE_CURRENT_SOURCE_DIR}/check_spills.py --objdump ${gnu_objdump}
                   $<TARGET_OBJECTS:${target}>)
endfunction()

foreach(isa portable avx2 avx_vnni avx512 neon neon_dot)
  if(TARGET shears_kernels_${isa})
    shears_add_spill_test(${isa} shears_kernels_${isa})
  endif()
endforeach()

add_library(spilling_kernel OBJECT spilling_kernel.c)
shears_add_spill_test(detection spilling_kernel)
set_tests_properties(spills/detection PROPERTIES PASS_REGULAR_EXPRESSION "sum_columns: .* [1-9][0-9]* loop-carried")

# These objects precede libshears-rt in the link, and so replace its own.
find_path(SIMDE_INCLUDE_DIR simde/x86/avx512.h)
if(SIMDE_INCLUDE_DIR AND TARGET shears_kernels_avx512)
  set(sources attention.c bytes.c depthwise.c matmul.c multiply.c quantization.c staging.c strips.c unary.c winograd.c)
  list(TRANSFORM sources PREPEND ${PROJECT_SOURCE_DIR}/src/kernel/vector/)
  add_library(emulated_kernels OBJECT ${sources} emulated/isa.c)
  target_link_libraries(emulated_kernels PRIVATE shears_options)
  target_include_directories(emulated_kernels SYSTEM BEFORE PRIVATE emulated ${SIMDE_INCLUDE_DIR})
  target_compile_definitions(emulated_kernels PRIVATE KERNEL_ISA=avx512 KERNEL_IS_AVX512 KERNEL_IS_EMULATED
                                                      EMULATED_ISA=ISA_AVX512)
  target_compile_options(emulated_kernels PRIVATE -O1 -Wno-psabi $<$<C_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
  foreach(name matmul matrix winograd)
    add_executable(${name}_emulated_test ../c/${name}_test.c)
    target_link_libraries(${name}_emulated_test PRIVATE emulated_kernels shears_rt)
    add_test(NAME c/${name}_emulated COMMAND ${name}_emulated_test)
  endforeach()
endif()

if(TARGET shears_kernels_avx_vnni)
  add_library(emulated_avx_vnni OBJECT ${dot_kernel_sources} emulated/isa.c)
  target_link_libraries(emulated_avx_vnni PRIVATE shears_options)
  target_compile_definitions(emulated_avx_vnni PRIVATE KERNEL_ISA=avx_vnni KERNEL_IS_AVX_VNNI EMULATED_ISA=ISA_AVX_VNNI)
  target_compile_options(emulated_avx_vnni PRIVATE -O1 -mavx2 -mfma)
  target_include_directories(emulated_avx_vnni SYSTEM BEFORE PRIVATE emulated_avx_vnni)
  add_executable(matrix_avx_vnni_test ../c/matrix_test.c)
  target_link_libraries(matrix_avx_vnni_test PRIVATE emulated_avx_vnni shears_rt)
  add_test(NAME c/matrix_avx_vnni COMMAND matrix_avx_vnni_test)
endif()
