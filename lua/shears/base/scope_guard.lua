-- Deferred actions and rollback, as a value for a `<close>` variable.
local core = require "shears.core"

local scope_guard = {}

local INITIAL_CAPACITY = 8

---Runs its actions in reverse order when it is closed.
---@class shears.ScopeGuard
---@field [integer] function
---@field package reserve any memory for the actions, which may run because memory is exhausted
---@field package capacity integer the number of actions that `reserve` covers
local ScopeGuard = {}
ScopeGuard.__index = ScopeGuard

---Call this before the change that `action` reverts, since it can itself fail.
---@param action function
function ScopeGuard:add(action)
  if #self == self.capacity then
    local new_reserve = core.reserve_memory(4 * self.capacity)
    local _ <close> = self.reserve
    self.reserve, self.capacity = new_reserve, 4 * self.capacity
  end
  self[#self + 1] = action
end

---Sets `owner[key]` to `value`, and adds an action that restores the previous value.
---@param owner any
---@param key any
---@param value any
function ScopeGuard:set(owner, key, value)
  local previous = owner[key]
  self:add(function()
    owner[key] = previous
  end)
  owner[key] = value
end

---Discards the actions, which commits the changes, and releases the reserve to the rest of the block.
function ScopeGuard:cancel()
  self.reserve:open()
  for index = #self, 1, -1 do
    self[index] = nil
  end
end

function ScopeGuard:__close()
  local _ <close> = self.reserve:open()
  for index = #self, 1, -1 do
    self[index]()
  end
end

---@param action function? the first action
---@return shears.ScopeGuard
function scope_guard.new(action)
  local guard = { action, reserve = core.reserve_memory(INITIAL_CAPACITY), capacity = INITIAL_CAPACITY }
  return setmetatable(guard, ScopeGuard)
end

return scope_guard
