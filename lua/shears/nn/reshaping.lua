-- Identity, and layers that reshape, resize or pad a tensor.
local F = require "shears.nn.functional"
local arguments = require "shears.base.arguments"
local composite_helpers = require "shears.tensor.composite_helpers"
local layer = require "shears.nn.layer"
local ops = require("shears.core").ops
local window = require "shears.nn.functional.window"

local M = {}

---Returns its inputs.
M.Identity = layer.define("Identity", {})

---Ignores its arguments, so that Identity can replace any other class.
function M.Identity:init() end

---@param ... any
---@return any ...
function M.Identity:forward(...)
  return ...
end

---Flattens the dimensions from `start_dim` to `end_dim`.
M.Flatten =
  layer.define_op("Flatten", { { "start_dim", "position", 2 }, { "end_dim", "position", -1 } }, ops.flatten)

---Splits the dimension `dim` into several.
M.Unflatten =
  layer.define_op("Unflatten", { { "dim", "position" }, { "unflattened_size", "integers" } }, ops.unflatten)

---@param args table<string, any>
local function check_scale_factor(_, args)
  for _, factor in ipairs(composite_helpers.to_array(args.scale_factor)) do
    arguments.check("Upsample: scale_factor", factor, "positive")
  end
end

---Resizes the dimensions after the batch and the channels, to `size` or by `scale_factor`.
M.Upsample = layer.define_op("Upsample", {
  { "size", "integers?" },
  { "scale_factor", "number|array?" },
  { "mode", require("shears.nn.functional.interpolate").MODES, "nearest" },
  { "align_corners", "boolean?" },
  { "recompute_scale_factor", "boolean?" },
}, F.interpolate, { "size?", "scale_factor?", "mode" }, check_scale_factor)

---@param name string
---@param rank integer
---@param mode string
---@param value? shears.Parameter
local function define_padding(name, rank, mode, value)
  local class = layer.define(name, { { "padding", "integers" }, value }, function(_, args)
    args.padding = window.expand_to_rank(name .. ": padding", args.padding, 2 * rank, "integer")
  end)

  function class:forward(input)
    return ops.pad(input, self.padding, mode, self.value)
  end

  function class:extra_repr()
    return layer.format_fields(self, value and { "padding", "value" } or { "=padding" })
  end

  M[name] = class
end

---`ZeroPad1d`, `ZeroPad2d`, `ZeroPad3d`: Pads with zeros. `padding` is one amount, or two for each dimension,
---starting from the last.

---`ConstantPad1d`, `ConstantPad2d`, `ConstantPad3d`: Pads with `value`.

---`ReflectionPad1d`, `ReflectionPad2d`, `ReflectionPad3d`: Pads with the mirror image of the input.

---`ReplicationPad1d`, `ReplicationPad2d`, `ReplicationPad3d`: Pads with copies of the edge.

for rank = 1, 3 do
  define_padding(("ZeroPad%dd"):format(rank), rank, "constant")
  define_padding(("ConstantPad%dd"):format(rank), rank, "constant", { "value", "number" })
  define_padding(("ReflectionPad%dd"):format(rank), rank, "reflect")
  define_padding(("ReplicationPad%dd"):format(rank), rank, "replicate")
end

return M
