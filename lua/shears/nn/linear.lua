-- Linear: the input times the transposed weight, plus the bias.
local layer = require "shears.nn.layer"
local ops = require("shears.core").ops

local PARAMETERS = { { "in_features", "count" }, { "out_features", "count" }, { "bias", "boolean", true } }

---The input times the transposed `weight`, plus `bias`.
local Linear = layer.define("Linear", PARAMETERS, function(self, args)
  layer.add_parameter(self, "weight", { args.out_features, args.in_features })
  layer.add_parameter(self, "bias", args.bias and { args.out_features })
  args.bias = nil
end)

function Linear:reset_parameters()
  layer.reset_by_fan_in(self)
end

---@param input shears.Tensor [..., in_features]
---@return shears.Tensor
function Linear:forward(input)
  return ops.linear(input, self.weight, self.bias)
end

function Linear:refresh_sizes()
  self.out_features, self.in_features = table.unpack(layer.get_shape(self, "weight"))
end

---@return string[]
function Linear:prunable_names()
  return { "weight" }
end

---@return string
function Linear:extra_repr()
  return layer.format_fields(self, { "in_features", "out_features" })
    .. ", bias="
    .. tostring(self.bias ~= nil)
end

return { Linear = Linear }
