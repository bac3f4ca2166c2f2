# Builds the example hosts against an installed shears, or with -DSHEARS_GIT_URL=... against a repository.
cmake_minimum_required(VERSION 3.18...4.4)
project(shears_examples LANGUAGES C)

if(SHEARS_GIT_URL)
  include(FetchContent)
  set(SHEARS_GIT_TAG main CACHE STRING "The branch, tag or commit to fetch")
  FetchContent_Declare(shears GIT_REPOSITORY ${SHEARS_GIT_URL} GIT_TAG ${SHEARS_GIT_TAG})
  FetchContent_MakeAvailable(shears)
elseif(NOT TARGET shears::engine)
  find_package(shears REQUIRED)
endif()

set(CMAKE_C_STANDARD 99) # all that the public headers require

add_executable(hello hello.c)
target_link_libraries(hello PRIVATE shears::engine)

add_executable(robot robot.c)
target_compile_definitions(robot PRIVATE _XOPEN_SOURCE=700 RECIPE="${CMAKE_CURRENT_SOURCE_DIR}/robot.lua")
target_link_libraries(robot PRIVATE shears::engine_shared m)

find_package(PkgConfig REQUIRED)
pkg_check_modules(SDL2 IMPORTED_TARGET sdl2)
if(SDL2_FOUND)
  add_executable(game game.c game_view.c)
  target_compile_definitions(game PRIVATE RECIPE="${CMAKE_CURRENT_SOURCE_DIR}/game.lua")
  target_link_libraries(game PRIVATE shears::engine_shared PkgConfig::SDL2 m)
endif()
