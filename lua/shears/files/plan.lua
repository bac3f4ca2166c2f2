-- The file of a compiled plan.
local core = require "shears.core"
local errors = require "shears.base.errors"
local plan = require "shears.compile.plan"

---@type shears.Format
return {
  name = "plan",
  extensions = { ".plan" },
  matches = function(head)
    return head:sub(1, #plan.MAGIC) == plan.MAGIC
  end,
  load = function(file, path)
    return plan.from_bytes(core.read_bytes(file), path)
  end,
  save = function(value, path)
    if not plan.is_plan(value) then
      errors.raise_expected(path, "a plan, as returned by sh.compile", value)
    end
    core.write_bytes(path, plan.to_bytes(value))
  end,
}
