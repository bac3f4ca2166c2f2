-- The compiler's passes, in order. Each changes a program in place, and is followed by the verifier, unless it
-- returns false because it changed nothing.
local format_program = require "shears.compile.listing"
local verify = require "shears.compile.verifier"

local eliminate_dead_code = require "shears.compile.passes.eliminate_dead_code"

---@type [string, fun(program: shears.compile.Program, options: shears.CompileOptions): boolean?][]
local PASSES = {
  { "canonicalize", (require "shears.compile.passes.canonicalize") },
  { "eliminate dead code", eliminate_dead_code },
  -- Before fusion, since a normalizer must not be folded into a layer that quantizes its input.
  { "select precision", (require "shears.compile.passes.select_precision") },
  { "eliminate dead code", eliminate_dead_code },
  { "fuse", (require "shears.compile.passes.fuse") },
  { "fuse attention", (require "shears.compile.passes.fuse_attention") },
  { "eliminate dead code", eliminate_dead_code },
  { "select storage", (require "shears.compile.passes.select_storage") },
  { "select layout", (require "shears.compile.passes.select_layout") },
  { "plan memory", (require "shears.compile.passes.plan_memory") },
}

---@param program shears.compile.Program as it was lowered
---@param options shears.CompileOptions
return function(program, options)
  local function finish_pass(name, is_changed)
    if options.dump then
      options.dump(name, format_program(program))
    end
    if is_changed ~= false then
      verify(program, name)
    end
  end
  finish_pass "lower"
  for _, pass in ipairs(PASSES) do
    finish_pass(pass[1], pass[2](program, options))
  end
end
