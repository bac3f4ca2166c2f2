/* Scripts that run forever or for hours, in ways that a count hook alone would not interrupt. */
#pragma once

#define SPIN "local function spin() while true do end end "

static const struct {
  const char *name, *source;
} infinite_scripts[] = {
    {"loop", SPIN "spin()"},
    {"pcall", SPIN "while true do pcall(spin) end"},
    {"pcall, then return", SPIN "pcall(spin) return 1"},
    {"xpcall handler", SPIN "while true do xpcall(spin, spin) end"},
    {"__close", SPIN "local _ <close> = setmetatable({}, {__close = spin}) spin()"},
    {"__close in a coroutine",
     SPIN "coroutine.wrap(function() local _ <close> = setmetatable({}, {__close = spin}) spin() end)()"},
    {"__tostring of an error", SPIN "error(setmetatable({}, {__tostring = spin}))"},
    {"coroutine.resume", SPIN "while true do coroutine.resume(coroutine.create(spin)) end"},
    {"short coroutines", "while true do coroutine.wrap(function() end)() end"},
    {"string.find", "string.find(('a'):rep(300), ('a*'):rep(30) .. 'b')"},
    {"plain find", "local s = ('a'):rep(8e6) s:find(s:sub(4e6) .. 'b', 1, true)"},
    {"string.gsub", "local s = ('a'):rep(300) s:gsub(('a-'):rep(30) .. 'b', '')"},
    {"string.gmatch", "for _ in (('a'):rep(300)):gmatch(('.*'):rep(30) .. 'b') do end"},
    {"string.rep", "while true do string.rep('', math.maxinteger) string.rep('a', 3e7) end"},
    {"concatenation", "local s = ('a'):rep(3e7) while true do local _ = s .. s end"},
    {"table.move", "table.move({}, 1, math.maxinteger - 1, 2)"},
    {"table.insert", "table.insert(setmetatable({}, {__len = function() return 1 << 60 end}), 1, 0)"},
    {"table.remove", "table.remove(setmetatable({}, {__len = function() return 1 << 60 end}), 1)"},
    {"table.sort", "local t = {} for i = 1, 1e6 do t[i] = -i end while true do table.sort(t) end"},
    {"load", "load(function() return ' ' end)"},
    {"operators", "local x = require('shears').ones(500, 500) while true do x:matmul(x) end"},
    {"one large product", "local x = require('shears').ones(3000, 3000) while true do x:matmul(x) end"},
    {"link", SPIN "local sh = require 'shears' "
                  "sh.parametrize.register_parametrization(sh.nn.Linear(2, 2), 'weight', spin)"},
};
