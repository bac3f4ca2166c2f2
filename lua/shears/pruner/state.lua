-- A Pruner's mutable state: saving, loading, and rollback of a failed step.
local Schedule = require "shears.pruner.schedule"
local arguments = require "shears.base.arguments"
local arrays = require "shears.base.arrays"
local copy_data = require "shears.base.copy_data"
local errors = require "shears.base.errors"
local maps = require "shears.base.maps"
local masks = require "shears.mask.masks"

local state = {}

---A Pruner's progress, as plain data for `load_state_dict`.
---@class shears.PrunerState
---@field steps integer Internal
---@field finished boolean Internal
---@field groups {reached: table?}[] Internal
---@field targets table<string, table> Internal: the criteria's state, by tensor name

---@param pruner shears.Pruner
---@return shears.PrunerState
function state.save(pruner)
  local dict = { steps = pruner.steps, finished = pruner.finished, groups = {}, targets = {} }
  for i, group in ipairs(pruner.groups) do
    dict.groups[i] = { reached = group.reached }
  end
  for _, target in ipairs(pruner:targets()) do
    local meter = target.meter or {}
    dict.targets[target.name] =
      { state = target.state, mask = target.tensor_mask, squares = meter.squares, restarts = meter.restarts }
  end
  return copy_data(dict)
end

local ERROR_PREFIX = "Pruner: load_state_dict"
local DICT_FIELDS =
  { { "steps", "count" }, { "finished", "boolean" }, { "groups", "array" }, { "targets", "table" } }
local TARGET_FIELDS =
  { { "state", "table" }, { "mask", "tensor?" }, { "squares", "tensor?" }, { "restarts", "boolean?" } }
local REACHED_FIELDS = { { "sparsity", "any" }, { "kept", "count" }, { "widths", "table?" } }

---@param pruner shears.Pruner
---@param dict any
---@return shears.PrunerState
local function check_state_dict(pruner, dict)
  dict = copy_data(arguments.parse_options(ERROR_PREFIX, dict, DICT_FIELDS))
  local names = arrays.pluck(pruner:targets(), "name")
  table.sort(names)
  local expected, actual = table.concat(names, ", "), table.concat(maps.sorted_keys(dict.targets), ", ")
  if expected ~= actual then
    errors.fail("%s: expected the targets %s, got %s", ERROR_PREFIX, expected, actual)
  elseif #dict.groups ~= #pruner.groups then
    errors.fail("%s: expected %d groups, got %d", ERROR_PREFIX, #pruner.groups, #dict.groups)
  end
  for _, group in ipairs(dict.groups) do
    local reached =
      arguments.parse_options(ERROR_PREFIX .. ": groups", group, { { "reached", "table?" } }).reached
    if reached then
      arguments.parse_options(ERROR_PREFIX .. ": reached", reached, REACHED_FIELDS)
      Schedule.check_sparsity(ERROR_PREFIX .. ": reached: sparsity", reached.sparsity)
    end
  end
  for _, target in ipairs(pruner:targets()) do
    local error_prefix = ERROR_PREFIX .. ": " .. target.name
    local mask = arguments.parse_options(error_prefix, dict.targets[target.name], TARGET_FIELDS).mask
    local full_mask = mask and masks.create_full(target:shape())
    if full_mask and (mask.dtype ~= full_mask.dtype or mask.shape ~= full_mask.shape) then
      errors.raise_expected(
        error_prefix,
        "the packed mask of a tensor of shape " .. tostring(target:shape()),
        mask
      )
    end
  end
  return dict
end

---@param pruner shears.Pruner
---@param dict any
function state.load(pruner, dict)
  dict = check_state_dict(pruner, dict)
  pruner.steps, pruner.finished = dict.steps, dict.finished
  for i, group in ipairs(pruner.groups) do
    group.reached = dict.groups[i].reached
  end
  for _, target in ipairs(pruner:targets()) do
    local saved = dict.targets[target.name]
    target.state, target.tensor_mask = saved.state, target.tensor and saved.mask
    if target.meter then
      target.meter.squares, target.meter.restarts = saved.squares, saved.restarts
    end
  end
end

---Registers in `undo` the restoration of each target's `state`.
---@param targets shears.Target[]
---@param undo shears.ScopeGuard
function state.guard(targets, undo)
  local saved = {}
  for i, target in ipairs(targets) do
    saved[i] = maps.merge({}, target.state)
  end
  undo:add(function()
    for i, target in ipairs(targets) do
      target.state = saved[i]
    end
  end)
end

return state
