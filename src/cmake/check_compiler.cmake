# Rejects a compiler older than the supported ones. CMAKE_C_STANDARD does not: CMake accepts 23 from GCC 12, which
# implements only a draft of it.
block()
  set(minimum_GNU 16)
  set(minimum_Clang 22)
  if(NOT SHEARS_ENGINE)
    set(minimum_GNU 15) # the latest packaged cross compilers
  endif()
  if(CMAKE_C_COMPILER_VERSION VERSION_LESS "${minimum_${CMAKE_C_COMPILER_ID}}")
    message(FATAL_ERROR
      "shears requires GCC ${minimum_GNU} or Clang ${minimum_Clang}, but ${CMAKE_C_COMPILER} is version "
      "${CMAKE_C_COMPILER_VERSION}. Set CC to a newer compiler and configure with --fresh, or run ./build.sh, "
      "which installs one.")
  endif()
endblock()
