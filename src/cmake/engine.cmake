# libshears, which adds tensors, modules and the Lua library to the runtime, and the `shears` command.

find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
pkg_search_module(LUA REQUIRED IMPORTED_TARGET lua5.4 lua-5.4 lua54 lua>=5.4)
pkg_check_modules(OPENBLAS REQUIRED IMPORTED_TARGET openblas)
pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson)
pkg_check_modules(ZLIB REQUIRED IMPORTED_TARGET zlib)
if(OPENBLAS_LIBDIR MATCHES "openblas-serial")
  message(FATAL_ERROR "The serial flavour of OpenBLAS gives wrong results when two threads call it. "
                      "Install libopenblas-pthread-dev.")
endif()

set(generated ${PROJECT_BINARY_DIR}/generated)

# Writes generated/`header`, with a line `macro`(NAME) for each file `prefix`NAME.c.
function(shears_list_files header macro prefix)
  file(GLOB paths CONFIGURE_DEPENDS ${prefix}*.c)
  set(lines "/* Generated from the names of the source files. */\n")
  foreach(path IN LISTS paths)
    file(RELATIVE_PATH path ${PROJECT_SOURCE_DIR} ${path})
    string(REGEX REPLACE "^${prefix}(.*)\\.c$" "${macro}(\\1)\n" line ${path})
    string(APPEND lines ${line})
  endforeach()
  file(CONFIGURE OUTPUT ${generated}/${header} CONTENT "${lines}")
endfunction()

shears_list_files(op_families.h OP_FAMILY src/op/operators/)
shears_list_files(bind_parts.h BIND_PART src/bind/open_)

# Writes generated/`array`.c, which defines that array of bind/embedded.h from the files under `directory` that
# match `pattern`. The compiler reports each embedded file as a dependency.
function(shears_embed_scripts array directory pattern)
  set(root ${PROJECT_SOURCE_DIR}/${directory})
  file(GLOB_RECURSE paths CONFIGURE_DEPENDS RELATIVE ${root} ${root}/${pattern})
  set(texts "")
  set(entries "")
  foreach(path IN LISTS paths)
    string(REGEX REPLACE "(/init)?\\.lua$" "" name ${path})
    string(REPLACE "/" "." name ${name})
    string(REPLACE "." "__" symbol text.${name})
    string(APPEND texts "static const unsigned char ${symbol}[] = {\n#embed \"${root}/${path}\"\n};\n")
    string(APPEND entries "  {\"${name}\", (const char *)${symbol}, sizeof ${symbol}, \"${path}\"},\n")
  endforeach()
  file(CONFIGURE OUTPUT ${generated}/${array}.c
       CONTENT "#include \"bind/embedded.h\"\n\n${texts}\nconst embedded_file ${array}[] = {\n${entries}  {}};\n")
  target_sources(shears_scripts PRIVATE ${generated}/${array}.c)
endfunction()

add_library(shears_scripts OBJECT)
target_link_libraries(shears_scripts PRIVATE shears_options)
# A compiler cache that predates #embed would return a stale object after a script changes.
set_target_properties(shears_scripts PROPERTIES C_COMPILER_LAUNCHER "")
shears_embed_scripts(embedded_modules lua shears/*.lua)
shears_embed_scripts(embedded_recipes recipes *.lua)

set(patterns os tensor op module plan format bind engine)
list(TRANSFORM patterns REPLACE ".+" "src/\\0/*.c")
file(GLOB_RECURSE engine_sources CONFIGURE_DEPENDS ${patterns})
add_library(shears_engine STATIC ${engine_sources} $<TARGET_OBJECTS:shears_scripts>)
set_target_properties(shears_engine PROPERTIES OUTPUT_NAME shears-internal)
target_include_directories(shears_engine PUBLIC ${PROJECT_BINARY_DIR})
target_link_libraries(shears_engine PUBLIC
  shears_rt Threads::Threads PkgConfig::LUA PkgConfig::OPENBLAS PkgConfig::JANSSON PkgConfig::ZLIB)

file(GLOB command_sources CONFIGURE_DEPENDS src/cli/*.c)
add_executable(shears ${command_sources})
target_link_libraries(shears PRIVATE shears_engine)
pkg_check_modules(LIBEDIT IMPORTED_TARGET libedit)
if(LIBEDIT_FOUND)
  target_link_libraries(shears PRIVATE PkgConfig::LIBEDIT)
  set_source_files_properties(src/cli/prompt.c PROPERTIES COMPILE_DEFINITIONS SHEARS_HAVE_LIBEDIT)
endif()
