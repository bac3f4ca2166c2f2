# Installs libshears-rt, static and shared, with its headers, a pkg-config file and a CMake package. No installed file
# contains the prefix, so the prefix is relocatable.

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

get_target_property(sources shears_rt SOURCES)
add_library(shears_rt_shared SHARED ${sources})
set_target_properties(shears_rt_shared PROPERTIES EXPORT_COMPILE_COMMANDS OFF) # lint reads those of shears_rt
target_link_libraries(shears_rt_shared PRIVATE shears_options m)
# Removes the kernels that only training calls.
target_link_options(shears_rt_shared PRIVATE $<IF:$<PLATFORM_ID:Darwin>,LINKER:-dead_strip,LINKER:--gc-sections>)
set_target_properties(shears_rt_shared PROPERTIES OUTPUT_NAME shears-rt EXPORT_NAME rt_shared
                      DEFINE_SYMBOL SHEARS_BUILDING VERSION ${PROJECT_VERSION} SOVERSION 0)

if(CMAKE_EXECUTABLE_FORMAT STREQUAL "ELF")
  shears_public_object(shears_rt_object HEADERS common.h runtime.h ARCHIVES shears_rt)
  add_library(shears_rt_static STATIC ${PROJECT_BINARY_DIR}/generated/shears_rt_object.o)
  add_dependencies(shears_rt_static shears_rt_object)
else()
  add_library(shears_rt_static STATIC ${sources})
  target_link_libraries(shears_rt_static PRIVATE $<BUILD_INTERFACE:shears_options>)
endif()
target_link_libraries(shears_rt_static PUBLIC m)
set_target_properties(shears_rt_static PROPERTIES OUTPUT_NAME shears-rt EXPORT_NAME rt LINKER_LANGUAGE C)

add_library(shears::rt ALIAS shears_rt_static)
add_library(shears::rt_shared ALIAS shears_rt_shared)
set(runtime_headers include/shears/common.h include/shears/runtime.h)
foreach(target shears_rt_static shears_rt_shared)
  target_sources(${target} INTERFACE FILE_SET HEADERS BASE_DIRS include FILES ${runtime_headers})
  # For a host whose CMake predates file sets.
  target_include_directories(${target} INTERFACE $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
endforeach()

install(TARGETS shears_rt_static shears_rt_shared EXPORT shears-rt
        ARCHIVE COMPONENT runtime LIBRARY COMPONENT runtime RUNTIME COMPONENT runtime FILE_SET HEADERS COMPONENT runtime)

set(package_directory ${CMAKE_INSTALL_LIBDIR}/cmake/shears-rt)
install(EXPORT shears-rt NAMESPACE shears:: FILE shears-rt-config.cmake
        DESTINATION ${package_directory} COMPONENT runtime)
write_basic_package_version_file(shears-rt-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/shears-rt-config-version.cmake
        DESTINATION ${package_directory} COMPONENT runtime)

# The path of the include directory, relative to the directory of the .pc files.
file(RELATIVE_PATH pkgconfig_to_headers ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(${CMAKE_CURRENT_LIST_DIR}/shears-rt.pc.in shears-rt.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/shears-rt.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig COMPONENT runtime)
