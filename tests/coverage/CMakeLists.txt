# The library that ./build.sh coverage preloads. It is not built by default, and is not measured itself.
add_library(lua_lines MODULE EXCLUDE_FROM_ALL lua_lines.c)
target_compile_definitions(lua_lines PRIVATE _GNU_SOURCE)
target_compile_options(lua_lines PRIVATE -O2 -fno-profile-arcs -fno-test-coverage)
target_include_directories(lua_lines PRIVATE ${LUA_INCLUDE_DIRS})
target_link_libraries(lua_lines PRIVATE shears_options ${CMAKE_DL_LIBS})
