-- `sh.shrink`: removes dead channels, so that a pruned model becomes a smaller one.
local Optimizer = require "shears.optim.optimizer"
local arguments = require "shears.base.arguments"
local class = require "shears.base.class"
local errors = require "shears.base.errors"
local remove_channels = require "shears.shrink.remove_channels"
local reports = require "shears.shrink.report"
local scope_guard = require "shears.base.scope_guard"
local shrink_model = require "shears.shrink.shrink_model"

---@class shears.ShrinkOptions
---@field example shears.Example? by default the ONNX file's shapes, or an input that matches the first layer
---@field optimizer (shears.Optimizer|shears.Optimizer[])? its state is sliced like the parameters
---@field pruner shears.Pruner? the statistics of its criteria are sliced like the weights
---@field state shears.StatePairs? these inputs and outputs may narrow; by default the interface is unchanged
---@field approximate boolean? remove channels that only a normalization or a statistic still reads; false by default
---@field quiet boolean? do not warn about kept channels or unreached layers; false by default

local OPTIONS = {
  { "example", "tensor|array?" },
  { "optimizer", "any?" },
  { "pruner", "any?" },
  { "state", "table?" },
  { "approximate", "boolean", false },
  { "quiet", "boolean", false },
}

---@param options table
---@return table<any, table[]>
local function collect_states(options)
  local option = options.optimizer or {}
  local optimizers = arguments.is_plain_table(option) and option or { option }
  for _, optimizer in pairs(optimizers) do
    if not class.is_instance(optimizer, Optimizer) then
      errors.raise_expected("shrink: optimizer", "an optimizer or an array of them", option)
    end
  end
  local is_pruner = class.is_instance(options.pruner, class.Object) and options.pruner.class.is_pruner
  if options.pruner and not is_pruner then
    errors.raise_expected("shrink: pruner", "a Pruner", options.pruner)
  end
  return remove_channels.collect_states(optimizers, options.pruner)
end

---Removes, in place, the channels that are constant or unused. The model's outputs do not change, unless
---`approximate` is true. On failure, the model is left unchanged.
---@param model shears.Module
---@param options shears.ShrinkOptions?
---@return shears.ShrinkReport
local function shrink(model, options)
  arguments.check("shrink: model", model, "module")
  local settings = arguments.parse_options("shrink", options, OPTIONS)
  local states = collect_states(settings)
  local undo_log <close> = scope_guard.new()
  local report = assert(shrink_model(model, settings, states, undo_log))
  undo_log:cancel()
  if not settings.quiet then
    reports.warn(report)
  end
  return report
end

return shrink
