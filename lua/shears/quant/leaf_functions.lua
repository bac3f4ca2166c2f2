-- Records calls of selected Lua functions as single graph nodes. For the duration of the trace, each is
-- replaced by a recording wrapper in every upvalue, field and table that is reachable from the model.
local core = require "shears.core"
local scope_guard = require "shears.base.scope_guard"
local tensor = require "shears.tensor"
local tracer = require "shears.tensor.tracer"

local getinfo, getupvalue, setupvalue = debug.getinfo, debug.getupvalue, debug.setupvalue

local MAX_DEPTH <const> = 8

---@param owner table|function
---@param key any a field, or the index of an upvalue
---@param value any
local function set_entry(owner, key, value)
  if type(owner) == "function" then
    setupvalue(owner, key, value)
  else
    rawset(owner, key, value)
  end
end

---Returns the upvalues of a user function by index, or the fields of a table.
---@param owner any
---@return table
local function list_entries(owner)
  if type(owner) == "table" then
    return owner
  end
  local upvalues, info = {}, getinfo(owner, "Su")
  if info.what ~= "C" and not info.source:find "^@%[shears%]" then
    for index = 1, info.nups do
      upvalues[index] = select(2, getupvalue(owner, index))
    end
  end
  return upvalues
end

---Installs the wrappers of `callees` until the returned guard is closed.
---@param model shears.Module
---@param callees function[]
---@return shears.ScopeGuard
local function mark(model, callees)
  local wrappers, visited = {}, { [package.loaded] = true }
  for _, callee in ipairs(callees) do
    wrappers[callee] = function(...)
      return tracer.call(callee, callee, ...)
    end
    visited[wrappers[callee]] = true
  end
  local level, patches = { tensor.methods }, {}
  for _, module in ipairs(model:modules()) do
    level[#level + 1] = core.get_record(module).fields
    level[#level + 1] = module.class
  end
  for _ = 1, MAX_DEPTH do
    local next_level = {}
    for _, owner in ipairs(level) do
      for key, value in next, list_entries(owner) do
        if wrappers[value] then
          patches[#patches + 1] = { owner = owner, key = key, callee = value }
        elseif not visited[value] and (type(value) == "table" or type(value) == "function") then
          next_level[#next_level + 1], visited[value] = value, true
        end
      end
    end
    level = next_level
  end
  local guard = scope_guard.new(function()
    for _, patch in ipairs(patches) do
      set_entry(patch.owner, patch.key, patch.callee)
    end
  end)
  for _, patch in ipairs(patches) do
    set_entry(patch.owner, patch.key, wrappers[patch.callee])
  end
  return guard
end

return { mark = mark, list_entries = list_entries }
