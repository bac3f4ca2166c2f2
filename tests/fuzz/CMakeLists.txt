# Each parsers/NAME.lua is a CTest test called fuzz/NAME, and a target for `./build.sh fuzz`.

add_library(fuzz_harness OBJECT harness.c)
target_link_libraries(fuzz_harness PUBLIC shears_engine)
target_link_options(fuzz_harness INTERFACE LINKER:--wrap=isa_detect_best)

add_executable(fuzz_standalone standalone_main.c)
target_link_libraries(fuzz_standalone PRIVATE fuzz_harness)

file(GLOB parsers CONFIGURE_DEPENDS parsers/*.lua)
foreach(path IN LISTS parsers)
  get_filename_component(name ${path} NAME_WE)
  add_test(NAME fuzz/${name} COMMAND fuzz_standalone ${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(fuzz/${name} PROPERTIES TIMEOUT 600 ENVIRONMENT OPENBLAS_NUM_THREADS=1)
endforeach()

# This one links only with Clang, and where all of shears was compiled with -fsanitize=fuzzer-no-link.
add_executable(fuzz_libfuzzer EXCLUDE_FROM_ALL libfuzzer_main.c)
target_link_libraries(fuzz_libfuzzer PRIVATE fuzz_harness)
target_link_options(fuzz_libfuzzer PRIVATE -fsanitize=fuzzer)
