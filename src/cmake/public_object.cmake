# shears_public_object(NAME HEADERS file... ARCHIVES target...) adds the target NAME, which links the archives into
# generated/NAME.o. That object has the functions that the headers declare and what they need, and no other global
# name, so even a static library made of it cannot clash with a host's names. It requires an ELF linker.
function(shears_public_object name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "HEADERS;ARCHIVES")
  set(functions "")
  foreach(header IN LISTS arg_HEADERS)
    set(path ${PROJECT_SOURCE_DIR}/include/shears/${header})
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
    file(READ ${path} text)
    string(REGEX MATCHALL "\nSHEARS_API [^(;]*\\(" declarations "${text}")
    list(TRANSFORM declarations REPLACE "^.*[^a-z0-9_]([a-z0-9_]+)\\($" "\\1")
    list(APPEND functions ${declarations})
  endforeach()
  list(TRANSFORM functions PREPEND --undefined= OUTPUT_VARIABLE roots)
  list(TRANSFORM functions PREPEND --keep-global-symbol= OUTPUT_VARIABLE exports)
  list(TRANSFORM arg_ARCHIVES REPLACE ".+" "$<TARGET_FILE:\\0>" OUTPUT_VARIABLE archives)

  set(object ${PROJECT_BINARY_DIR}/generated/${name}.o)
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/generated)
  add_custom_command(
    OUTPUT ${object}
    COMMAND ${CMAKE_LINKER} -r -o ${object} ${roots} ${archives}
    COMMAND ${CMAKE_OBJCOPY} --remove-section=.comment ${exports} ${object}
    DEPENDS ${arg_ARCHIVES}
    COMMENT "Linking ${name}.o"
    VERBATIM)
  add_custom_target(${name} DEPENDS ${object})
endfunction()
