-- Max and average pooling over one to three dimensions, with a sliding window or to a fixed output size.
local F = require "shears.nn.functional"
local layer = require "shears.nn.layer"
local window = require "shears.nn.functional.window"

local KERNEL_SIZE, STRIDE, PADDING =
  { "kernel_size", "integers" }, { "stride", "integers?" }, { "padding", "integers", 0 }
local RETURN_INDICES, CEIL_MODE = { "return_indices", "boolean", false }, { "ceil_mode", "boolean", false }
local OUTPUT_SIZE = { "output_size", "integer|array" }

local ADAPTIVE_MAX = { OUTPUT_SIZE, RETURN_INDICES }
local MAX_POOL_FIELDS = { "kernel_size", "stride", "padding", "dilation", "ceil_mode" }
local MAX_POOL = { KERNEL_SIZE, STRIDE, PADDING, { "dilation", "integers", 1 }, RETURN_INDICES, CEIL_MODE }
local AVG_POOL = {
  KERNEL_SIZE,
  STRIDE,
  PADDING,
  CEIL_MODE,
  { "count_include_pad", "boolean", true },
  { "divisor_override", "integer?" },
}

local M = {}

---@param name string
---@param rank integer
---@param parameters shears.Parameter[]
---@param printed_fields string[]
---@return any
local function define_pool(name, rank, parameters, printed_fields)
  local class = layer.define(name, parameters, function(_, args)
    args.stride = args.stride or args.kernel_size
    for _, key in ipairs { "kernel_size", "stride", "padding", "dilation" } do
      window.expand_to_rank(name .. ": " .. key, args[key] or 1, rank, key == "padding" and "count" or "size")
    end
  end)

  function class:extra_repr()
    return layer.format_fields(self, printed_fields)
  end

  M[name] = class
  return class
end

---@param name string
---@param rank integer
---@param parameters shears.Parameter[]
---@param pool function
local function define_adaptive(name, rank, parameters, pool)
  M[name] = layer.define_op(name, parameters, pool, { "output_size" }, function(_, args)
    window.expand_to_rank(name .. ": output_size", args.output_size, rank, "count|boolean")
  end)
end

---`MaxPool1d`, `MaxPool2d`, `MaxPool3d`: The maximum of each window. `stride` is `kernel_size` by default.

---`AvgPool1d`, `AvgPool2d`, `AvgPool3d`: The mean of each window. `stride` is `kernel_size` by default.

---`AdaptiveMaxPool1d`, `AdaptiveMaxPool2d`, `AdaptiveMaxPool3d`: Max pooling to `output_size`, in which
---`false` keeps the input's size.

---`AdaptiveAvgPool1d`, `AdaptiveAvgPool2d`, `AdaptiveAvgPool3d`: Average pooling to `output_size`, in which
---`false` keeps the input's size.

for rank = 1, 3 do
  local suffix = rank .. "d"
  local max_pool, avg_pool = F["max_pool" .. suffix], F["avg_pool" .. suffix]
  local MaxPool = define_pool("MaxPool" .. suffix, rank, MAX_POOL, MAX_POOL_FIELDS)
  local AvgPool = define_pool("AvgPool" .. suffix, rank, AVG_POOL, { "kernel_size", "stride", "padding" })

  function MaxPool:forward(input)
    return max_pool(
      input,
      self.kernel_size,
      self.stride,
      self.padding,
      self.dilation,
      self.ceil_mode,
      self.return_indices
    )
  end

  function AvgPool:forward(input)
    return avg_pool(
      input,
      self.kernel_size,
      self.stride,
      self.padding,
      self.ceil_mode,
      self.count_include_pad,
      self.divisor_override
    )
  end

  define_adaptive("AdaptiveMaxPool" .. suffix, rank, ADAPTIVE_MAX, F["adaptive_max_pool" .. suffix])
  define_adaptive("AdaptiveAvgPool" .. suffix, rank, { OUTPUT_SIZE }, F["adaptive_avg_pool" .. suffix])
end

return M
