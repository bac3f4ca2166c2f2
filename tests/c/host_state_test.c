/* Tests shears in a Lua state that the host created, where the source of loaded chunks is not recorded. */
#include <lauxlib.h>
#include <lualib.h>
#include <unistd.h>

#include "bind/library.h"
#include "check.h"

static void run_script(const char *script) {
  lua_State *L = luaL_newstate();
  luaL_openlibs(L);
  luaL_requiref(L, "sh", luaopen_shears, 1);
  int call_status = luaL_dostring(L, script);
  if (call_status != LUA_OK)
    (void)fprintf(stderr, "%s\n", lua_tostring(L, -1));
  CHECK(call_status == LUA_OK);
  lua_close(L);
}

static void test_functions_from_strings_and_files_are_saved() {
  run_script("local file = io.open('module.lua', 'w')\n"
             "file:write('local N <const> = 2\\nreturn function(x) return x * N end'):close()\n"
             "local offset, original_load = 1, load\n"
             "sh.save({ dofile 'module.lua', function(x) return x + offset end }, 'a.shears')\n"
             "assert(load == original_load)");
  run_script("local saved = sh.load 'a.shears'\n"
             "assert(saved[1](5) == 10 and saved[2](5) == 6)");
}

static void test_function_from_command_line_is_saved() {
  run_script("arg = { [0] = 'lua', '-e', 'return function() return 3 end' }\n"
             "sh.save(load(arg[2], '=(command line)')(), 'a.shears')\n"
             "assert(sh.load 'a.shears'() == 3)");
}

static void test_function_without_source_is_rejected() {
  run_script("local from_file = dofile 'module.lua'\n"
             "io.open('module.lua', 'w'):write('\\nreturn function(x) return x * 3 end'):close()\n"
             "for _, f in ipairs { from_file, load('return function() end', '=named')() } do\n"
             "  local ok, message = pcall(sh.save, { f = f }, 'a.shears')\n"
             "  assert(not ok and message:find 'value.f: the source of the function', message)\n"
             "  assert(sh.deepcopy(f) ~= f)\n"
             "end");
}

int main() {
  char directory[] = "/tmp/shears-host-XXXXXX";
  CHECK(mkdtemp(directory) && chdir(directory) == 0);
  RUN(test_functions_from_strings_and_files_are_saved);
  RUN(test_function_from_command_line_is_saved);
  RUN(test_function_without_source_is_rejected);
  CHECK(remove("module.lua") == 0 && remove("a.shears") == 0 && chdir("/") == 0 && remove(directory) == 0);
  return 0;
}
