-- Pruning with no training: second-order where the layers allow it.
local Pruner = require "shears.pruner"
local arrays = require "shears.base.arrays"
local input_gram = require "shears.mask.input_gram"
local maps = require "shears.base.maps"
local scope_guard = require "shears.base.scope_guard"

local one_shot = {}

local MAX_ROWS = 8192
local MAX_EPISODE_LENGTH = 128 -- steps
local MAX_INPUTS = 8192 -- of a refitted layer, whose Gram matrix has the square of that many elements

---Whether "obs" supports every one of `targets`, and none has over `max_inputs` inputs.
---@param targets shears.Target[]
---@param stats shears.distill.ModelStats
---@param max_inputs integer
---@return boolean
function one_shot.can_refit(targets, stats, max_inputs)
  for _, target in ipairs(targets) do
    local has_rule = target:can_assign() and input_gram.find_rule(target.module, target.key)
    if not (has_rule and stats.is_called[target.name]) or select(2, target:matrix_shape()) > max_inputs then
      return false
    end
  end
  return true
end

---Closing the result removes the hooks of `pruner`.
---@param pruner shears.Pruner?
---@return shears.ScopeGuard
function one_shot.guard_hooks(pruner)
  return scope_guard.new(function()
    for _, group in ipairs(pruner and pruner.groups or {}) do
      group:detach()
    end
  end)
end

---Splits each group of `config` by criterion: "obs" for the targets that it supports, and for the others "lamp",
---whose scores are comparable between layers of any scale too.
---@param model shears.Module
---@param stats shears.distill.ModelStats
---@param config table
---@param fraction number of each sparsity
---@return table[] groups
local function assign_criteria(model, stats, config, fraction)
  local pruner, groups = Pruner(model, config), {}
  local _ <close> = one_shot.guard_hooks(pruner)
  for index, group in ipairs(pruner.groups) do
    local overrides, names = config.groups and config.groups[index] or {}, {}
    for _, target in ipairs(group.targets) do
      local criterion = overrides.criterion or config.criterion
      if not criterion and group.pattern == "channel" then -- coupled channels are ranked together
        criterion = one_shot.can_refit(group.targets, stats, MAX_INPUTS) and "obs" or "magnitude"
      end
      criterion = criterion or one_shot.can_refit({ target }, stats, MAX_INPUTS) and "obs" or "lamp"
      if not names[criterion] then
        names[criterion] = {}
        local sparsity = fraction < 1 and group.sparsity * fraction or overrides.sparsity
        local split = { include = names[criterion], exclude = {}, criterion = criterion, sparsity = sparsity }
        groups[#groups + 1] = maps.union { overrides, split }
      end
      table.insert(names[criterion], target.name)
    end
  end
  return groups
end

---@param teacher shears.distill.Teacher
---@param model shears.Module
---@param stats shears.distill.ModelStats the model's
---@param config table a Pruner's options
---@param fraction number of each sparsity; if it is below 1, those must be numbers
function one_shot.prune(teacher, model, stats, config, fraction)
  local pruner =
    Pruner(model, maps.union { config, { groups = assign_criteria(model, stats, config, fraction) } })
  local _ <close> = one_shot.guard_hooks(pruner)
  if next(arrays.pluck(pruner:targets(), "meter")) then
    teacher:calibrate(model, teacher:sample_logs(teacher.training, MAX_ROWS, MAX_EPISODE_LENGTH))
  end
  pruner:finish()
end

return one_shot
