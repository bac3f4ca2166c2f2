cmake_minimum_required(VERSION 4.4)
project(shears VERSION 0.1.0 LANGUAGES C)

option(SHEARS_WERROR "Treat compiler warnings as errors" OFF)
option(SHEARS_ENGINE "Build the engine and the command, and not only the runtime" ON)
option(SHEARS_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
set(SHEARS_SANITIZE "" CACHE STRING "Sanitizers to build with, as in address,undefined")

include(src/cmake/check_compiler.cmake)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  add_compile_options(-O3) # inside a host's build that names no type
endif()
set(CMAKE_C_STANDARD 23)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION OFF) # the static libraries are made from machine code
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

add_library(shears_options INTERFACE)
target_include_directories(shears_options INTERFACE include src)
target_compile_definitions(shears_options INTERFACE _XOPEN_SOURCE=700 _FILE_OFFSET_BITS=64)
target_compile_options(shears_options INTERFACE
  -Wall -Wextra -Wpedantic -Wshadow -Wvla -Wmissing-prototypes -fno-math-errno
  $<$<BOOL:${SHEARS_WERROR}>:-Werror>)
if(SHEARS_SANITIZE)
  add_compile_options(-fsanitize=${SHEARS_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer -g)
  add_link_options(-fsanitize=${SHEARS_SANITIZE})
endif()

include(src/cmake/public_object.cmake)
include(src/cmake/runtime.cmake)
include(src/cmake/install_runtime.cmake)
if(SHEARS_ENGINE)
  include(src/cmake/engine.cmake)
  include(src/cmake/install_engine.cmake)
endif()

if(SHEARS_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
