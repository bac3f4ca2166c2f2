# libshears for host programs, static and shared, the module for a stock Lua, and their install rules. All three
# are linked from the internal archives, and contain the runtime.

set(dependencies ${OPENBLAS_LINK_LIBRARIES} ${JANSSON_LINK_LIBRARIES}
                 ${ZLIB_LINK_LIBRARIES} m pthread)

shears_public_object(shears_object HEADERS common.h runtime.h engine.h ARCHIVES shears_engine shears_rt)
set(object ${generated}/shears_object.o)

add_library(shears_static STATIC ${object})
add_library(shears_shared SHARED ${object})
add_library(shears_module MODULE ${object})
foreach(target shears_static shears_shared shears_module)
  add_dependencies(${target} shears_object)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME shears LINKER_LANGUAGE C)
  target_link_libraries(${target} PRIVATE ${dependencies})
endforeach()
foreach(target shears_static shears_shared)
  target_link_libraries(${target} PRIVATE ${LUA_LINK_LIBRARIES})
  target_sources(${target} INTERFACE FILE_SET HEADERS BASE_DIRS include FILES ${runtime_headers} include/shears/engine.h)
  target_include_directories(${target} INTERFACE $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
endforeach()
set_target_properties(shears_static PROPERTIES EXPORT_NAME engine)
set_target_properties(shears_shared PROPERTIES EXPORT_NAME engine_shared VERSION ${PROJECT_VERSION} SOVERSION 0)
add_library(shears::engine ALIAS shears_static)
add_library(shears::engine_shared ALIAS shears_shared)
# The module links no Lua: it uses that of the program that loads it.
set_target_properties(shears_module PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lua)

# The RPATH selects the pthread build of OpenBLAS, and is the same before and after installation. An RPATH that CMake
# has to rewrite when it installs ends in an empty entry, which the loader reads as the current directory.
foreach(target shears shears_shared shears_module)
  set_target_properties(${target} PROPERTIES BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH_USE_LINK_PATH ON)
  target_link_options(${target} PRIVATE LINKER:--enable-new-dtags) # LD_LIBRARY_PATH takes precedence
endforeach()

# All that `cmake --install` needs, without the tests.
add_custom_target(shears_installed)
add_dependencies(shears_installed shears shears_static shears_shared shears_module shears_rt_static shears_rt_shared)

set(SHEARS_LUA_MODULE_DIR lib/lua/5.4 CACHE STRING "Where shears.so is installed, for require")
install(TARGETS shears_module LIBRARY DESTINATION ${SHEARS_LUA_MODULE_DIR} COMPONENT module)
install(TARGETS shears RUNTIME COMPONENT command)
install(TARGETS shears_static shears_shared EXPORT shears
        ARCHIVE COMPONENT engine LIBRARY COMPONENT engine FILE_SET HEADERS COMPONENT engine)

set(package_directory ${CMAKE_INSTALL_LIBDIR}/cmake/shears)
install(EXPORT shears NAMESPACE shears:: FILE shears-targets.cmake DESTINATION ${package_directory} COMPONENT engine)
write_basic_package_version_file(shears-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${CMAKE_CURRENT_LIST_DIR}/shears-config.cmake ${PROJECT_BINARY_DIR}/shears-config-version.cmake
        DESTINATION ${package_directory} COMPONENT engine)
string(JOIN " " private_flags ${LUA_LDFLAGS} ${OPENBLAS_LDFLAGS} ${JANSSON_LDFLAGS} ${ZLIB_LDFLAGS})
configure_file(${CMAKE_CURRENT_LIST_DIR}/shears.pc.in shears.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/shears.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig COMPONENT engine)

# The annotations are for editors, and lie outside Lua's search path.
install(FILES lua/meta/shears.lua DESTINATION ${CMAKE_INSTALL_DATADIR}/shears/library COMPONENT manual)
install(DIRECTORY recipes DESTINATION ${CMAKE_INSTALL_DATADIR}/shears COMPONENT manual)
install(DIRECTORY docs DESTINATION ${CMAKE_INSTALL_DOCDIR} COMPONENT manual)
install(FILES README.md CHANGELOG.md LICENSE DESTINATION ${CMAKE_INSTALL_DOCDIR} COMPONENT manual)

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR DEB)
  set(CPACK_PACKAGE_CONTACT "The shears project")
  set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Prunes neural networks with Lua recipes, and runs them inside C programs")
  set(CPACK_STRIP_FILES ON)
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_SECTION science)
  set(CPACK_DEBIAN_PACKAGE_DEPENDS libopenblas0-pthread)
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  include(CPack)
endif()
