-- Convolution and pooling arguments that the operators lack: named padding, and `false` in `output_size`.
local arguments = require "shears.base.arguments"
local composite_helpers = require "shears.tensor.composite_helpers"
local errors = require "shears.base.errors"
local ops = require("shears.core").ops

local M = { public = {} }

---Expands a single value, or validates an array, to one entry for each of `rank` dimensions.
---@param error_prefix string
---@param value any
---@param rank integer
---@param kind string of each entry
---@return integer[]
function M.expand_to_rank(error_prefix, value, rank, kind)
  local values, result = composite_helpers.to_array(value), {}
  if not arguments.is_array(values) or (#values ~= 1 and #values ~= rank) then
    local actual = arguments.is_array(values) and #values or errors.describe(value)
    errors.fail("%s: expected one value or an array of %d, got %s", error_prefix, rank, actual)
  end
  for dim = 1, rank do
    result[dim] = arguments.check(error_prefix, values[math.min(dim, #values)], kind)
  end
  return result
end

---Returns the padding for "same" or "valid": the amount before each dimension, then the amount after each.
---@param name string
---@param padding string
---@param kernel_size integer[]
---@param stride integer|integer[]
---@param dilation integer|integer[]
---@return integer[]
function M.resolve_padding(name, padding, kernel_size, stride, dilation)
  local rank, amounts = #kernel_size, {}
  local is_same = arguments.check(name .. ": padding", padding, { "same", "valid" }) == "same"
  local strides = M.expand_to_rank(name .. ": stride", stride, rank, "size")
  local dilations = M.expand_to_rank(name .. ": dilation", dilation, rank, "size")
  for dim, size in ipairs(kernel_size) do
    if is_same and strides[dim] ~= 1 then
      errors.fail('%s: stride: expected 1 with padding "same", got %d', name, strides[dim])
    end
    local total = is_same and dilations[dim] * (size - 1) or 0
    amounts[dim], amounts[rank + dim] = total // 2, total - total // 2
  end
  return amounts
end

local CONVOLUTION = {
  composite_helpers.INPUT,
  { "weight", "tensor" },
  { "bias", "tensor?" },
  { "stride", "integers", 1 },
  { "padding", "integers|string", 0 },
  { "dilation", "integers", 1 },
  { "groups", "size", 1 },
}

for rank = 1, 3 do
  local name = ("conv%dd"):format(rank)
  M.public[name] = composite_helpers.define(
    name,
    CONVOLUTION,
    function(input, weight, bias, stride, padding, dilation, groups)
      if type(padding) == "string" then
        composite_helpers.check_rank(name, "weight", weight, rank + 2, rank + 2)
        padding = M.resolve_padding(name, padding, { table.unpack(weight.shape, 3) }, stride, dilation)
      end
      return ops[name](input, weight, bias, stride, padding, dilation, groups)
    end
  )
end

---@param name string
---@param rank integer
---@param parameters shears.Parameter[]
local function define_adaptive(name, rank, parameters)
  M.public[name] = composite_helpers.define(name, parameters, function(input, output_size, return_indices)
    composite_helpers.check_rank(name, "input", input, rank + 1, rank + 2)
    local sizes = M.expand_to_rank(name .. ": output_size", output_size, rank, "count|boolean")
    for dim = 1, rank do
      sizes[dim] = sizes[dim] or input.shape[dim - rank - 1]
    end
    return ops[name](input, sizes, return_indices)
  end)
end

local OUTPUT_SIZE = { "output_size", "integer|array" }
local ADAPTIVE_AVG = { composite_helpers.INPUT, OUTPUT_SIZE }
local ADAPTIVE_MAX = { composite_helpers.INPUT, OUTPUT_SIZE, { "return_indices", "boolean", false } }

for rank = 1, 3 do
  define_adaptive(("adaptive_avg_pool%dd"):format(rank), rank, ADAPTIVE_AVG)
  define_adaptive(("adaptive_max_pool%dd"):format(rank), rank, ADAPTIVE_MAX)
end

return M
