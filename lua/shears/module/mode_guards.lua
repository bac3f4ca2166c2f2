-- Training modes that last until a `<close>` variable is closed, for code that is meant to change the model. Code
-- that only reads it uses `shears.module.evaluation`.
local core = require "shears.core"
local coroutine_scopes = require "shears.base.coroutine_scopes"
local scope_guard = require "shears.base.scope_guard"
local tree = require "shears.module.tree"

local mode_guards = {}

---@class shears.ModeGuard: shears.CoroutineScope
---@field package modes table<shears.Module, boolean> those outside the scope; while it is suspended, those inside
---@field package is_suspended boolean
---@field package reserve any memory for restoring the modes
local ModeGuard = {}
ModeGuard.__index = ModeGuard

function ModeGuard:swap()
  for module, training in pairs(self.modes) do
    if module.training ~= training then -- any assignment invalidates the cached result of a link
      self.modes[module], module.training = module.training, training
    end
  end
  self.is_suspended = not self.is_suspended
end

function ModeGuard:__close()
  local _ <close> = self.reserve:open()
  local _ <close> = coroutine_scopes.lock()
  coroutine_scopes.remove(self)
  if not self.is_suspended then
    self:swap()
  end
end

---Until the result is closed, changes to the training mode of each submodule apply only to the running coroutine or
---job. Closing it restores the modes.
---@param model shears.Module
---@return shears.ModeGuard
function mode_guards.save_modes(model)
  local guard = setmetatable({ modes = {}, is_suspended = false, reserve = core.reserve_memory() }, ModeGuard)
  local _ <close> = coroutine_scopes.lock()
  for _, module in ipairs(tree.list_modules_and_links(model)) do
    guard.modes[module] = module.training
  end
  coroutine_scopes.add(guard)
  return guard
end

---Puts the model in evaluation mode until the result is closed.
---@param model shears.Module
---@return shears.ModeGuard
function mode_guards.enter_eval_mode(model)
  local guard = mode_guards.save_modes(model)
  local on_failure <close> = scope_guard.new(function()
    local _ <close> = guard
  end)
  model:eval()
  on_failure:cancel()
  return guard
end

return mode_guards
