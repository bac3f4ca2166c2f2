-- shears as other programs get it: installed into an empty prefix, as a Lua module, and in the example hosts.
local lu = require "luaunit"
local sh = require "shears"
local temp_directory = require "temp_directory"

local tests = {}

local build = temp_directory.shears:match "^'(.*)/shears'$"
local root = io.popen("pwd"):read "l"

local function run_successfully(directory, line)
  local result = directory:shell(line)
  lu.assertEquals(result.status, 0, line .. "\n" .. result.output .. result.errors)
  return result.output
end

local FFI_HOST = [[
  local ffi = require "ffi"
  ffi.cdef(io.open("declarations.h"):read "*a")
  local rt = ffi.load(arg[1])
  local plan, session = ffi.new "shears_plan *[1]", ffi.new "shears_session *[1]"
  assert(rt.shears_plan_open("double.plan", nil, plan, nil) == rt.SHEARS_OK)
  local size = rt.shears_session_size(plan[0])
  local memory, x, y = ffi.new("char[?]", size), ffi.new("float[1]", 21), ffi.new "float[1]"
  assert(rt.shears_session_init(plan[0], memory, size, session) == rt.SHEARS_OK)
  rt.shears_session_run(session[0], ffi.new("const void *[1]", x), ffi.new("void *[1]", y), 1)
  print(y[0], memory ~= nil)
]]

local OWN_STATE_HOST = [[
  #include <lauxlib.h>
  #include <lualib.h>
  #include <shears/engine.h>
  int main(void) {
    lua_State *L = luaL_newstate();
    luaL_openlibs(L);
    luaL_requiref(L, "shears", luaopen_shears, 0);
    int failed = luaL_dofile(L, "r.lua");
    lua_close(L);
    return failed;
  }
]]

function tests.test_install_into_empty_prefix_supports_every_host()
  lu.skipIf(temp_directory.is_instrumented(), "an instrumented library does not load into plain programs")
  local directory <close> = temp_directory.create {
    ["r.lua"] = [[local sh = require "shears"
      sh.save(sh.compile(function(x) return x * 2 end, {example = sh.zeros(1, 1)}), "double.plan")
      print(sh.load("double.plan")(sh.ones(1, 1)):item())]],
    ["ffi.lua"] = FFI_HOST,
    ["own.c"] = OWN_STATE_HOST,
    ["empty.c"] = "#include <shears/engine.h>\n",
  }
  run_successfully(directory, ("cmake --install '%s' --prefix first && mv first prefix"):format(build))
  local lib = run_successfully(directory, 'dirname "$PWD"/$(find prefix -name libshears.a)'):match "[^\n]*"
  local function run(line)
    return run_successfully(
      directory,
      ("export PKG_CONFIG_PATH=%s/pkgconfig LD_LIBRARY_PATH=%s; %s"):format(lib, lib, line)
    )
  end
  lu.assertEquals(run "prefix/bin/shears run r.lua", "2.0\n")
  lu.assertEquals(run "LUA_CPATH='prefix/lib/lua/5.4/?.so' lua5.4 r.lua", "2.0\n")
  lu.assertNotStrContains(run "ldd prefix/lib/lua/5.4/shears.so", "liblua")
  lu.assertStrContains(directory:read "prefix/share/shears/library/shears.lua", "---@meta shears")

  local examples = root .. "/docs/examples"
  lu.assertEquals(
    run(("cc '%s/hello.c' $(pkg-config --cflags --libs shears) && ./a.out"):format(examples)),
    "7\n"
  )
  lu.assertEquals(run "cc own.c $(pkg-config --cflags --libs shears lua5.4) && ./a.out", "2.0\n")
  run(
    ("cmake -S '%s' -B hosts -DCMAKE_PREFIX_PATH=$PWD/prefix && cmake --build hosts -t hello"):format(
      examples
    )
  )
  lu.assertEquals(run "hosts/hello", "7\n")

  for _, file in ipairs { "libshears.so", "libshears.a", "libshears-rt.so", "libshears-rt.a" } do
    local names = run(("nm --defined-only %s %s/%s"):format(file:find "%.so$" and "-D" or "-g", lib, file))
    lu.assertStrContains(names, file:find "%-rt" and "shears_session_run" or "luaopen_shears")
    for name in names:gmatch "%x+ %a (%S+)" do
      lu.assertTrue(name == "luaopen_shears" or name:find "^shears_" ~= nil, name)
    end
  end

  local strict = " -Wall -Wextra -pedantic-errors -Werror -fsyntax-only -Iprefix/include empty.c"
  run("cc -std=c99" .. strict .. " && c++ -x c++ -std=c++11" .. strict)
  run "(cd prefix/include/shears && grep -hv '#include' common.h runtime.h) | cc -E -P - >declarations.h"
  lu.assertEquals(run("luajit ffi.lua " .. lib .. "/libshears-rt.so"), "42\ttrue\n")
end

local RUNTIME_HOST = [[
#include <shears/runtime.h>
#include <stdio.h>
int main(void) {
  static char memory[1 << 16];
  shears_plan *plan;
  shears_session *session;
  float x = -2, y = 0;
  if (shears_plan_open("square.plan", NULL, &plan, NULL) ||
      shears_session_init(plan, memory, sizeof memory, &session) ||
      shears_session_run(session, (const void *[]){&x}, (void *[]){&y}, 1))
    return 1;
  printf("%g\n", y);
  shears_plan_close(plan);
  return 0;
}
]]

local RUNTIME_PROJECT = [[
cmake_minimum_required(VERSION 3.18)
project(host C)
find_package(shears-rt 0.1 REQUIRED)
add_executable(host host.c)
target_link_libraries(host shears::rt)
]]

function tests.test_runtime_install_is_standalone_and_relocatable()
  lu.skipIf(temp_directory.is_instrumented(), "an instrumented library does not link into plain programs")
  local directory <close> =
    temp_directory.create { ["host.c"] = RUNTIME_HOST, ["CMakeLists.txt"] = RUNTIME_PROJECT }
  sh.save(sh.compile(sh.square, { example = sh.zeros(1, 1) }), directory:path "square.plan")
  local result = directory:shell(table.concat({
    ('cmake --install "%s" --component runtime --prefix "$PWD/first" >&2'):format(build),
    "mv first moved",
    'export PKG_CONFIG_PATH="$(dirname "$(find "$PWD/moved" -name shears-rt.pc)")"',
    "cc -std=c99 host.c $(pkg-config --cflags --libs shears-rt) -o dynamic",
    'LD_LIBRARY_PATH="$PKG_CONFIG_PATH/.." ./dynamic',
    'cmake -S . -B out -DCMAKE_PREFIX_PATH="$PWD/moved" >&2',
    "cmake --build out >&2",
    "out/host",
  }, " && "))
  lu.assertEquals(result.output, "4\n4\n", result.errors)
end

function tests.test_robot_swaps_plans_and_survives_failing_recipe()
  local directory <close> = temp_directory.create { ["bad.lua"] = "error 'a typo'" }
  local Policy = sh.nn.Module:extend "Policy"
  function Policy:init()
    self.cell = sh.nn.GRUCell(8, 16)
    self.head = sh.nn.Linear(16, 3)
  end
  function Policy:forward(x, h)
    h = self.cell(x, h)
    return self.head(h), h
  end
  sh.save(Policy(), directory:path "policy.onnx", {
    example = { sh.zeros(1, 8), sh.zeros(1, 16) },
    input_names = { "obs", "h_in" },
    output_names = { "actions", "h_out" },
  })
  local robot = ("'%s/tests/examples/robot' policy.onnx "):format(build)
  -- The loop does not wait for the worker, so a busy machine may need a longer one.
  local output = run_successfully(
    directory,
    ("for n in 400 4000 40000; do %s $n | grep -A 99 swapped && break; done"):format(robot)
  )
  lu.assertStrContains(output, "swapped to the pruned plan, with 1 states\nlatency of 40")
  local result = directory:shell(robot .. "500 bad.lua")
  lu.assertEquals(result.status, 0)
  lu.assertStrMatches(result.output, "latency of 500 steps.*")
end

function tests.test_game_prunes_between_frames()
  lu.skipIf(temp_directory.is_instrumented(), "it takes minutes under a sanitizer")
  local directory <close> = temp_directory.create()
  local output =
    run_successfully(directory, ("'%s/tests/examples/game' --headless --screenshot last.bmp"):format(build))
  lu.assertStrContains(output, "plan 6, sparsity 0.90\n")
  lu.assertEquals(directory:read("last.bmp"):sub(1, 2), "BM")
end

return tests
