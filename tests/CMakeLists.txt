# Each c/NAME_test.c and lua/NAME_test.lua is one CTest test, called c/NAME or lua/NAME.
# Tests run in the project's root.

# Instrumented and unoptimized code spills freely.
if(CMAKE_BUILD_TYPE STREQUAL "Release" AND NOT SHEARS_SANITIZE AND CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|aarch64)$")
  add_subdirectory(kernels)
endif()

# Without the engine, as when cross-compiling, there are the tests of the kernels.
if(NOT SHEARS_ENGINE)
  foreach(name elementwise matmul matrix optimizer_step pool winograd)
    add_executable(${name}_test c/${name}_test.c)
    target_link_libraries(${name}_test PRIVATE shears_rt)
    add_test(NAME c/${name} COMMAND ${name}_test)
  endforeach()
  return()
endif()

file(GLOB c_tests CONFIGURE_DEPENDS c/*_test.c)
foreach(path IN LISTS c_tests)
  string(REGEX REPLACE "^.*/(.*)_test\\.c$" "\\1" name ${path})
  add_executable(${name}_test ${path})
  target_link_libraries(${name}_test PRIVATE shears_engine)
  add_test(NAME c/${name} COMMAND ${name}_test WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(c/${name} PROPERTIES TIMEOUT 600 ENVIRONMENT OPENBLAS_NUM_THREADS=1)
endforeach()
target_link_options(allocation_test PRIVATE LINKER:--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=aligned_alloc)

file(GLOB lua_tests CONFIGURE_DEPENDS lua/*_test.lua)
foreach(path IN LISTS lua_tests)
  string(REGEX REPLACE "^.*/(.*)_test\\.lua$" "\\1" name ${path})
  add_test(NAME lua/${name} COMMAND shears run tests/lua/run.lua tests/lua/${name}_test.lua
           WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(lua/${name} PROPERTIES TIMEOUT 600)
endforeach()

# An empty RPATH entry makes the loader search the current directory.
add_test(NAME build/rpath
         COMMAND ${CMAKE_READELF} --dynamic $<TARGET_FILE:shears> $<TARGET_FILE:shears_shared>
                 $<TARGET_FILE:shears_module> $<TARGET_FILE:shears_rt_shared>)
set_tests_properties(build/rpath PROPERTIES FAIL_REGULAR_EXPRESSION "path: .(:|[^\n]*(::|:.\n))")

add_subdirectory(bench)
add_subdirectory(coverage)
add_subdirectory(fuzz)

# The example hosts, on the library as hosts get it.
add_subdirectory(${PROJECT_SOURCE_DIR}/docs/examples examples)
