-- Detects targets whose layers were removed from the model after the Pruner was created.
local arrays = require "shears.base.arrays"
local errors = require "shears.base.errors"

local stale_targets = {}

---@type table<shears.Target, boolean>
local is_reported = setmetatable({}, { __mode = "k" })

---Warns once per stale target.
---@param targets shears.Target[] of one Pruner
function stale_targets.warn(targets)
  if not targets[1].model then
    return
  end
  local modules = arrays.to_set(targets[1].model:modules())
  for _, target in ipairs(targets) do
    if not modules[target.module] and not is_reported[target] then
      is_reported[target] = true
      errors.warn("Pruner: the layer of %s is no longer in the model; make a new Pruner", target.name)
    end
  end
end

return stale_targets
