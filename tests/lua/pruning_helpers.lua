-- Shared fixtures of the pruning tests.
local sh = require "shears"

local helpers = {}

-- A module whose one parameter, `weight`, is a default target of any shape.
local WeightModule = sh.nn.Module:extend("WeightModule")

function WeightModule:init(weight)
  self.weight = sh.nn.Parameter(weight)
end

function WeightModule.prunable_names()
  return { "weight" }
end

function helpers.create_layer(values)
  return WeightModule(type(values) == "table" and sh.tensor(values) or values)
end

-- A layer with the weights 1 to `count`.
function helpers.create_ramp(count)
  return helpers.create_layer(sh.arange(1, count + 1):float())
end

-- A model built from alternating names and children.
function helpers.create_model(...)
  local model, entries = sh.nn.Module(), { ... }
  for i = 1, #entries, 2 do
    model[entries[i]] = entries[i + 1]
  end
  return model
end

function helpers.count_zeros(layer)
  return layer.weight:eq(0):sum():item()
end

function helpers.set_original(layer, values)
  local _ <close> = sh.no_grad()
  layer.weight_orig:copy_(sh.tensor(values))
end

-- Returns the warnings that `action` issues, joined by newlines.
function helpers.capture_warnings(action)
  local errors, messages = require "shears.base.errors", {}
  local original = errors.warn
  errors.warn = function(format, ...)
    messages[#messages + 1] = format:format(...)
  end
  local ok, message = pcall(action)
  errors.warn = original
  assert(ok, message)
  return table.concat(messages, "\n")
end

return helpers
