-- Convolution and transposed convolution over one to three dimensions.
local arguments = require "shears.base.arguments"
local composite_helpers = require "shears.tensor.composite_helpers"
local fail = require("shears.base.errors").fail
local layer = require "shears.nn.layer"
local maps = require "shears.base.maps"
local ops = require("shears.core").ops
local window = require "shears.nn.functional.window"

local IN_CHANNELS, OUT_CHANNELS = { "in_channels", "count" }, { "out_channels", "count" }
local KERNEL_SIZE = { "kernel_size", "integers" }
local STRIDE, DILATION = { "stride", "integers", 1 }, { "dilation", "integers", 1 }
local GROUPS, BIAS = { "groups", "size", 1 }, { "bias", "boolean", true }

local CONV_PARAMETERS = {
  IN_CHANNELS,
  OUT_CHANNELS,
  KERNEL_SIZE,
  STRIDE,
  { "padding", "integers|string", 0 },
  DILATION,
  GROUPS,
  BIAS,
  { "padding_mode", { "zeros", "reflect", "replicate", "circular" }, "zeros" },
}
local TRANSPOSED_PARAMETERS = {
  IN_CHANNELS,
  OUT_CHANNELS,
  KERNEL_SIZE,
  STRIDE,
  { "padding", "integers", 0 },
  { "output_padding", "integers", 0 },
  GROUPS,
  BIAS,
  DILATION,
  { "padding_mode", { "zeros" }, "zeros" },
}

---The per-dimension settings, each with the kind of its elements.
local SPATIAL_SETTINGS = {
  { "kernel_size", "size" },
  { "stride", "size" },
  { "padding", "count" },
  { "dilation", "size" },
  { "output_padding", "count" },
}

---The methods of all convolutions. Dimension 1 of a transposed weight is the input channels.
local methods = {}

function methods:reset_parameters()
  layer.reset_by_fan_in(self)
end

function methods:refresh_sizes()
  local shape = layer.get_shape(self, "weight")
  self.out_channels, self.in_channels = shape[1], shape[2] * self.groups
  if self.transposed then
    self.out_channels, self.in_channels = self.in_channels, self.out_channels
  end
end

---@return string[]
function methods:prunable_names()
  return { "weight" }
end

---@return string
function methods:extra_repr()
  local printed_fields = { "=in_channels", "=out_channels", "kernel_size", "stride" }
  for _, setting in ipairs { { "padding", 0 }, { "dilation", 1 }, { "output_padding", 0 }, { "groups", 1 } } do
    local key, is_default = setting[1], true
    for _, value in ipairs(composite_helpers.to_array(self[key])) do
      is_default = is_default and value == setting[2]
    end
    if not is_default then
      printed_fields[#printed_fields + 1] = key
    end
  end
  local mode = self.padding_mode == "zeros" and "" or ", padding_mode=" .. self.padding_mode
  return layer.format_fields(self, printed_fields) .. (self.bias and "" or ", bias=false") .. mode
end

---@param name string
---@param rank integer
---@param transposed boolean
---@return any
local function define_conv(name, rank, transposed)
  local parameters = transposed and TRANSPOSED_PARAMETERS or CONV_PARAMETERS
  local class = layer.define(name, parameters, function(self, args)
    for _, setting in ipairs(SPATIAL_SETTINGS) do
      local key = setting[1]
      if args[key] and type(args[key]) ~= "string" then
        args[key] = window.expand_to_rank(name .. ": " .. key, args[key], rank, setting[2])
      end
    end
    if type(args.padding) == "string" then
      window.resolve_padding(name, args.padding, args.kernel_size, args.stride, args.dilation)
    end
    local rows, columns, groups = args.out_channels, args.in_channels, args.groups
    if rows % groups ~= 0 or columns % groups ~= 0 then
      local message = "%s: groups: expected a divisor of %d input and %d output channels, got %d"
      fail(message, name, columns, rows, groups)
    elseif transposed then
      rows, columns = columns, rows
    end
    layer.add_parameter(self, "weight", { rows, columns // groups, table.unpack(args.kernel_size) })
    layer.add_parameter(self, "bias", args.bias and { args.out_channels })
    args.bias = nil
  end)
  ---Internal.
  class.transposed = transposed
  return maps.merge(class, methods)
end

---@param conv any
---@param convolve function
---@param weight shears.Tensor
---@param bias shears.Tensor?
---@param input shears.Tensor
---@return shears.Tensor
local function apply_conv(conv, convolve, weight, bias, input)
  local padding, rank = conv.padding, #conv.kernel_size
  if type(padding) == "string" then
    padding = window.resolve_padding(conv.class_name, padding, conv.kernel_size, conv.stride, conv.dilation)
  end
  if conv.padding_mode ~= "zeros" then
    local amounts = {}
    for dim = rank, 1, -1 do
      table.insert(amounts, padding[dim])
      table.insert(amounts, padding[rank + dim] or padding[dim])
    end
    input, padding = ops.pad(input, amounts, conv.padding_mode), 0
  end
  return convolve(input, weight, bias, conv.stride, padding, conv.dilation, conv.groups)
end

---Returns the output padding for which the spatial sizes of the result are the last entries of `output_size`.
---@param conv any
---@param input shears.Tensor
---@param output_size integer[]
---@return integer[]
local function get_output_padding(conv, input, output_size)
  local name, rank, extra = conv.class_name, #conv.kernel_size, {}
  local tensor = arguments.check(name .. ": input", input, "tensor")
  composite_helpers.check_rank(name, "input", tensor, rank + 1, rank + 2)
  local sizes = composite_helpers.to_array(arguments.check(name .. ": output_size", output_size, "integers"))
  if #sizes ~= rank and #sizes ~= input:dim() then
    fail("%s: output_size: expected %d or %d sizes, got %d", name, rank, input:dim(), #sizes)
  end
  for dim = 1, rank do
    local stride, size = conv.stride[dim], sizes[#sizes - rank + dim]
    local extent = conv.dilation[dim] * (conv.kernel_size[dim] - 1) + 1
    local min_size = (input.shape[dim - rank - 1] - 1) * stride - 2 * conv.padding[dim] + extent
    local max_size = min_size + stride - 1
    if size < min_size or size > max_size then
      fail("%s: output_size: expected a size from %d to %d, got %d", name, min_size, max_size, size)
    end
    extra[dim] = size - min_size
  end
  return extra
end

local M = {}

---`Conv1d`, `Conv2d`, `Conv3d`: A convolution over [batch, channels, ...], or over one sample. `padding` may
---be "same" or "valid".

---`ConvTranspose1d`, `ConvTranspose2d`, `ConvTranspose3d`: A transposed convolution: each input contributes
---to a window of outputs.

for rank = 1, 3 do
  local convolve, conv_transpose = ops[("conv%dd"):format(rank)], ops[("conv_transpose%dd"):format(rank)]
  local Conv = define_conv(("Conv%dd"):format(rank), rank, false)
  local Transposed = define_conv(("ConvTranspose%dd"):format(rank), rank, true)

  -- `_convolve` is `forward` with explicit weights. Criteria use it to find the inputs of each weight.
  function Conv:_convolve(weight, bias, input)
    return apply_conv(self, convolve, weight, bias, input)
  end

  function Conv:forward(input)
    return apply_conv(self, convolve, self.weight, self.bias, input)
  end

  function Transposed:_convolve(weight, bias, input, output_size)
    if arguments.is_named(output_size) then
      output_size =
        arguments.parse_options(self.class_name, output_size, { { "output_size", "integers?" } }).output_size
    end
    local extra = output_size and get_output_padding(self, input, output_size) or self.output_padding
    return conv_transpose(input, weight, bias, self.stride, self.padding, extra, self.groups, self.dilation)
  end

  ---@param input shears.Tensor
  ---@param output_size integer[]? selects among the output sizes that the stride makes possible
  ---@return shears.Tensor
  function Transposed:forward(input, output_size)
    return self:_convolve(self.weight, self.bias, input, output_size)
  end

  function Transposed:weight_layout(key)
    return key == "weight" and { output_dim = 2 } or nil
  end

  M[Conv.class_name], M[Transposed.class_name] = Conv, Transposed
end

return M
