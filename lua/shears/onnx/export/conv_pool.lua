-- Export rules for convolution, pooling and padding.
local arrays = require "shears.base.arrays"
local common = require "shears.onnx.operators.common"
local ops = require("shears.core").ops

---@type table<string, shears.onnx.Rule>
local rules = {}

---Repeats `list` to `count` entries, or uses `default` if it is nil or empty.
---@param list integer[]?
---@param count integer
---@param default integer
---@return integer[]
local function expand_list(list, count, default)
  local entries = {}
  for i = 1, count do
    entries[i] = list and list[1] and list[(i - 1) % #list + 1] or default
  end
  return entries
end

---Emits a node that requires a batch dimension, adding a temporary one if `input` has none.
---@param e shears.onnx.Emitter
---@param input shears.onnx.Operand
---@param rank integer the number of spatial dimensions
---@param op_type string
---@param attributes table<string, any>?
---@param ... string further inputs
---@return string
local function emit_batched(e, input, rank, op_type, attributes, ...)
  local x = e:as_float(input)
  if #input.shape == rank + 2 then
    return e:add(op_type, { x, ... }, attributes)
  end
  local y = e:add(op_type, { e:add("Unsqueeze", { x, e:as_ints { 0 } }), ... }, attributes)
  return e:add("Squeeze", { y, e:as_ints { 0 } })
end

---@param rank integer
---@param op_type string
---@return shears.onnx.Rule
local function define_convolution(rank, op_type)
  return function(e, args)
    return emit_batched(e, args.input, rank, op_type, {
      kernel_shape = { table.unpack(args.weight.shape, 3) },
      strides = expand_list(args.stride, rank, 1),
      pads = expand_list(args.padding, 2 * rank, 0),
      dilations = expand_list(args.dilation, rank, 1),
      output_padding = args.output_padding and expand_list(args.output_padding, rank, 0),
      group = args.groups,
    }, e:as_float(e.fit_weight_to_bias(args)), args.bias and e:as_float(args.bias))
  end
end

---@param rank integer
---@param op_type string
---@return shears.onnx.Rule
local function define_pooling(rank, op_type)
  return function(e, args, result)
    if args.return_indices or (args.divisor_override or 0) ~= 0 then
      return nil, "return_indices and divisor_override have no ONNX equivalent"
    end
    local input, kernel, leading = args.input, expand_list(args.kernel_size, rank, 1), #result.shape - rank
    local strides = expand_list(args.stride and args.stride[1] and args.stride or kernel, rank, 1)
    local pads, dilations = expand_list(args.padding, 2 * rank, 0), expand_list(args.dilation, rank, 1)
    local attributes =
      { kernel_shape = kernel, strides = strides, pads = pads, dilations = args.dilation and dilations }
    if not (args.ceil_mode or args.dilation and args.padding) then
      attributes.count_include_pad = args.count_include_pad
      return emit_batched(e, input, rank, op_type, attributes)
    end
    -- Runtimes disagree on ceil_mode, and reject a pad as large as the kernel. So the padding that counts
    -- toward the result is an explicit Pad, and only the overhang of the last window is the node's `pads`.
    local explicit, is_max = common.fill_array(2 * (leading + rank), 0), op_type == "MaxPool"
    for axis = 1, rank do
      local extent = (result.shape[leading + axis] - 1) * strides[axis]
        + (kernel[axis] - 1) * dilations[axis]
        + 1
      local after = math.max(extent - pads[axis] - input.shape[leading + axis], pads[rank + axis])
      if (is_max and math.max(pads[axis], after) >= kernel[axis]) or args.count_include_pad then
        local explicit_end = is_max and after or pads[rank + axis]
        explicit[leading + axis], explicit[2 * leading + rank + axis], pads[axis], after =
          pads[axis], explicit_end, 0, after - explicit_end
      end
      pads[rank + axis] = after
    end
    if math.max(table.unpack(explicit)) > 0 then
      local name =
        e:add("Pad", { e:as_float(input), e:as_ints(explicit), e:as_float(is_max and -math.huge or 0) })
      input = { name = name, dtype = "float32", shape = input.shape }
    end
    return emit_batched(e, input, rank, op_type, attributes)
  end
end

---For sizes that are not divisible: reduces each window separately, one dimension at a time.
---@param e shears.onnx.Emitter
---@param input shears.onnx.Operand
---@param result shears.onnx.Operand
---@param op_type string
---@return string
local function pool_each_window(e, input, result, op_type)
  local x = e:as_float(input)
  for dim, inputs in ipairs(input.shape) do
    local outputs, parts = result.shape[dim], {}
    if outputs ~= inputs then
      for i = 1, outputs do
        local window = e:slice(x, dim, (i - 1) * inputs // outputs, (i * inputs + outputs - 1) // outputs)
        parts[i] = e:reduce(op_type, window, { dim }, true)
      end
      x = parts[1] and e:add("Concat", parts, { axis = dim - 1 }) or x
    end
  end
  return x
end

---@param rank integer
---@param op_type string
---@param reduction string
---@return shears.onnx.Rule
local function define_adaptive_pooling(rank, op_type, reduction)
  return function(e, args, result)
    if args.return_indices then
      return nil, "return_indices has no ONNX equivalent"
    end
    local kernel, leading = {}, #result.shape - rank
    for axis = 1, rank do
      kernel[axis] = math.tointeger(args.input.shape[leading + axis] / result.shape[leading + axis])
      if not kernel[axis] then
        return pool_each_window(e, args.input, result, reduction)
      end
    end
    if arrays.product(result.shape, leading + 1, leading + rank) == 1 then
      return emit_batched(e, args.input, rank, "Global" .. op_type)
    end
    return emit_batched(e, args.input, rank, op_type, { kernel_shape = kernel, strides = kernel })
  end
end

for rank = 1, 3 do
  local suffix = rank .. "d"
  rules["conv" .. suffix] = define_convolution(rank, "Conv")
  rules["conv_transpose" .. suffix] = define_convolution(rank, "ConvTranspose")
  rules["max_pool" .. suffix] = define_pooling(rank, "MaxPool")
  rules["avg_pool" .. suffix] = define_pooling(rank, "AveragePool")
  rules["adaptive_max_pool" .. suffix] = define_adaptive_pooling(rank, "MaxPool", "ReduceMax")
  rules["adaptive_avg_pool" .. suffix] = define_adaptive_pooling(rank, "AveragePool", "ReduceMean")
end

function rules.pad(e, args)
  local x, rank = e:as(args.input), #args.input.shape
  local pads, is_constant = common.fill_array(2 * rank, 0), args.mode == "constant"
  for pair = 1, #args.pad // 2 do
    local dim, before, after = rank + 1 - pair, args.pad[2 * pair - 1], args.pad[2 * pair]
    pads[dim], pads[rank + dim] = before, after
    if not is_constant and type(args.input.sizes[dim]) ~= "number" then
      return nil, "it pads the batch dimension"
    elseif not is_constant then -- padding an arange yields the source indices
      local indices =
        ops.pad(ops.arange(0, args.input.shape[dim], 1, "int64"):unsqueeze(1), { before, after }, args.mode)
      x = e:add("Gather", { x, e:add_constant(indices[1]) }, { axis = dim - 1 })
    end
  end
  return is_constant and e:add("Pad", { x, e:as_ints(pads), e:as(args.value, args.input.dtype) }) or x
end

return rules
