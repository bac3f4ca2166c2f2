-- Convolution and pooling.
local arguments = require "shears.base.arguments"
local arrays = require "shears.base.arrays"
local common = require "shears.onnx.operators.common"
local fail = require("shears.base.errors").fail
local ops = require("shears.core").ops

---@type table<string, shears.onnx.Definition>
local M = {}

local RANKS = { { 3, 5 }, { 3, 5 } }

---Returns the attributes common to all window operators, followed by `...`.
---@param ... shears.onnx.Attribute
---@return shears.onnx.Attribute[]
local function list_attributes(...)
  return {
    { "auto_pad", { "NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID", "" }, "NOTSET" },
    { "dilations", "integers?" },
    { "kernel_shape", "integers?" },
    { "pads", "integers?" },
    { "strides", "integers?" },
    ...,
  }
end

---@param a table
---@return string? reason
local function check_window(a)
  a.is_same = a.auto_pad:find "^SAME" ~= nil
  local rank = a.kernel_shape and #a.kernel_shape
  if rank and (rank < 1 or rank > 3) then
    return ("kernel_shape: expected 1 to 3 entries, got %d"):format(rank)
  end
  for _, name in ipairs { "kernel_shape", "strides", "dilations", "pads" } do
    local count = name == "pads" and rank and 2 * rank or rank
    local values, min_value = a[name], name == "pads" and 0 or 1
    if values and (#values ~= (count or #values) or math.min(1, table.unpack(values)) < min_value) then
      return ("%s is [%s], which is invalid for the kernel"):format(name, table.concat(values, ", "))
    end
  end
end

---@param a table
---@param prefix string
---@param x shears.Tensor
---@return function operator
---@return integer rank
local function get_operator(a, prefix, x)
  local rank = x:dim() - 2
  common.check_window_rank(a, rank)
  return ops[("%s%dd"):format(prefix, rank)], rank
end

---@param a table
---@param kernel integer[]
---@param axis integer
---@return integer
local function get_extent(a, kernel, axis)
  return (kernel[axis] - 1) * (a.dilations and a.dilations[axis] or 1) + 1
end

---@param a table
---@param x shears.Tensor
---@param kernel integer[]
---@return integer[]
local function get_pads(a, x, kernel)
  if not a.is_same then
    return a.pads or common.fill_array(2 * #kernel, 0)
  end
  local totals = {}
  for axis = 1, #kernel do
    local size, stride = x:size(axis + 2), a.strides and a.strides[axis] or 1
    totals[axis] = math.max(0, (size - 1) // stride * stride + get_extent(a, kernel, axis) - size)
  end
  return common.split_padding(a, totals)
end

---@param x shears.Tensor
---@param pads integer[] in ONNX order; negative ones crop
---@param value number?
---@return shears.Tensor
local function pad(x, pads, value)
  local rank, amounts, is_needed = #pads // 2, {}, false
  for axis = rank, 1, -1 do
    table.insert(amounts, pads[axis])
    table.insert(amounts, pads[rank + axis])
    is_needed = is_needed or pads[axis] ~= 0 or pads[rank + axis] ~= 0
  end
  return is_needed and ops.pad(x, amounts, "constant", value) or x
end

local GROUP = { "group", "size", 1 }

M.Conv = {
  inputs = { 2, 3 },
  ranks = RANKS,
  attributes = list_attributes(GROUP),
  prepare = check_window,
  run = function(a, x, weight, bias)
    if arguments.is_module(weight) then
      return weight(a.pads_by_size and pad(x, get_pads(a, x, weight.kernel_size)) or x)
    end
    local pads = get_pads(a, x, { table.unpack(weight.shape, 3) })
    return get_operator(a, "conv", x)(x, weight, bias, a.strides, pads, a.dilations, a.group)
  end,
}

M.ConvTranspose = {
  inputs = { 2, 3 },
  ranks = RANKS,
  attributes = list_attributes(GROUP, { "output_padding", "integers?" }, { "output_shape", "integers?" }),
  prepare = check_window,
  run = function(a, x, weight, bias)
    local convolve, rank = get_operator(a, "conv_transpose", x)
    local is_layer = arguments.is_module(weight)
    local kernel = is_layer and weight.kernel_size or { table.unpack(weight.shape, 3) }
    if #kernel ~= rank or (a.output_shape and #a.output_shape ~= rank and #a.output_shape ~= rank + 2) then
      fail("expected a kernel and an output_shape that match an input of shape %s", x.shape)
    end
    local extra = { table.unpack(a.output_padding or common.fill_array(rank, 0)) }
    if not (a.is_same or a.output_shape) then
      return is_layer and weight(x)
        or convolve(x, weight, bias, a.strides, a.pads, extra, a.group, a.dilations)
    end
    -- Compute the uncropped output, extended if the requested size is larger, and then crop it.
    local sizes, excess = {}, {}
    for axis = 1, rank do
      local size, stride = x.shape[axis + 2], a.strides and a.strides[axis] or 1
      local full_size = (size - 1) * stride + get_extent(a, kernel, axis) + extra[axis]
      local requested = a.output_shape and a.output_shape[#a.output_shape - rank + axis] or size * stride
      sizes[axis], excess[axis] = math.max(full_size, requested), math.max(full_size - requested, 0)
      extra[axis] = extra[axis] + sizes[axis] - full_size
    end
    local y = is_layer and weight(x, sizes)
      or convolve(x, weight, bias, a.strides, nil, extra, a.group, a.dilations)
    local crops = common.split_padding(a, excess)
    for axis = 1, rank do
      y = y:narrow(axis + 2, crops[axis] + 1, sizes[axis] - excess[axis])
    end
    return y
  end,
}

---Whether a pad exceeds half the window, which is the limit of the shears pooling operators.
---@param a table
---@param pads integer[]
---@return boolean
local function has_large_pad(a, pads)
  for index, amount in ipairs(pads) do
    if amount > get_extent(a, a.kernel_shape, (index - 1) % #a.kernel_shape + 1) // 2 then
      return true
    end
  end
  return false
end

---@param a table
---@return string? reason
local function check_pool(a)
  local reason = not a.kernel_shape and "kernel_shape is missing" or check_window(a)
  if reason then
    return reason
  end
  a.strides, a.is_ceiled =
    a.strides or common.fill_array(#a.kernel_shape, 1), a.ceil_mode ~= 0 and a.auto_pad ~= "VALID"
  a.pads_first = has_large_pad(a, a.pads or {})
  if a.pads_first and a.is_ceiled then
    return "ceil_mode with padding of over half the kernel is not supported"
  end
end

local CEIL_MODE = { "ceil_mode", "count", 0 }

M.MaxPool = {
  inputs = { 1, 1 },
  outputs = 2,
  ranks = RANKS,
  attributes = list_attributes(CEIL_MODE, { "storage_order", "count", 0 }),
  prepare = function(a, node)
    local reason = check_pool(a)
    a.gives_indices = node.last_used > 1
    if a.gives_indices and (a.storage_order ~= 0 or a.pads_first) then
      return "indices are not supported with this storage_order or padding"
    end
    return reason
  end,
  run = function(a, x)
    local pool, pads = get_operator(a, "max_pool", x), get_pads(a, x, a.kernel_shape)
    local source = common.to_floating(x)
    if a.pads_first then
      source, pads = pad(source, pads, -math.huge), { 0 }
    end
    local y, indices =
      pool(source, a.kernel_shape, a.strides, pads, a.dilations, a.is_ceiled, a.gives_indices)
    if indices then
      local planes = ops.arange(0, x.shape[1] * x.shape[2], 1, "int64") * arrays.product(x.shape, 3, x:dim())
      indices = indices
        + planes:reshape { x.shape[1], x.shape[2], table.unpack(common.fill_array(x:dim() - 2, 1)) }
    end
    return common.cast(y, x.dtype), indices
  end,
}

---@param a table
---@param x shears.Tensor
---@param counts_padding boolean
---@param divisor integer?
---@return shears.Tensor
local function average_pool(a, x, counts_padding, divisor)
  local pool, pads = get_operator(a, "avg_pool", x), get_pads(a, x, a.kernel_shape)
  if not a.pads_first then
    return pool(x, a.kernel_shape, a.strides, pads, a.is_ceiled, counts_padding, divisor)
  end
  local y = pool(pad(x, pads), a.kernel_shape, a.strides, { divisor_override = divisor })
  local ones = ops.full({ 1, 1, table.unpack(x.shape, 3) }, 1.0)
  return counts_padding and y or y / pool(pad(ones, pads), a.kernel_shape, a.strides)
end

---@param a table
---@return string? reason
local function check_average(a)
  return math.max(1, table.unpack(a.dilations or {})) > 1 and "dilations are not supported" or check_pool(a)
end

M.AveragePool = {
  inputs = { 1, 1 },
  ranks = RANKS,
  attributes = list_attributes(CEIL_MODE, { "count_include_pad", "count", 0 }),
  prepare = check_average,
  run = function(a, x)
    return average_pool(a, x, a.count_include_pad ~= 0)
  end,
}

local P = { "p", "positive", 2 }

M.LpPool = {
  inputs = { 1, 1 },
  ranks = RANKS,
  attributes = list_attributes(CEIL_MODE, P),
  prepare = check_average,
  run = function(a, x)
    return average_pool(a, x:abs() ^ a.p, true, 1) ^ (1 / a.p)
  end,
}

for name, op in pairs { GlobalAveragePool = "mean", GlobalMaxPool = "amax", GlobalLpPool = "norm" } do
  M[name] = {
    inputs = { 1, 1 },
    attributes = { op == "norm" and P or nil },
    run = function(a, x)
      local dims = arrays.range(3, x:dim())
      return dims[1] and ops[op](x, { p = a.p, dim = dims, keepdim = true }) or op == "norm" and x:abs() or x
    end,
  }
end

M.STFT = {
  inputs = { 2, 4 },
  ranks = { { 2, 3 }, [3] = { 1, 1 } },
  attributes = { { "onesided", "count", 1 } },
  run = function(a, signal, step, window, length)
    signal = signal:dim() == 2 and signal:unsqueeze(3) or signal -- as PyTorch exports a real signal
    length = common.to_scalar(length) or window and #window or 0
    if length < 1 or length > signal.shape[2] then
      fail("STFT: expected a window or a frame_length of 1 to %d samples, got %d", signal.shape[2], length)
    end
    local bins = a.onesided ~= 0 and length // 2 + 1 or length
    local phases = ops.arange(0, length, 1, "int64"):unsqueeze(2) * ops.arange(0, bins, 1, "int64") % length
    local angles = phases * (-2 * math.pi / length)
    local basis = ops.cat({ angles:cos():unsqueeze(3), angles:sin():unsqueeze(3) }, 3):flatten(2)
    basis = window and basis * window:unsqueeze(2) or basis
    local parts = signal:unfold(2, length, common.to_scalar(step)):matmul(basis):unflatten(4, { bins, 2 })
    if signal.shape[3] == 1 then
      return parts:select(3, 1)
    end
    local rotated = parts:select(3, 2):flip(-1) * common.to_int64 { -1, 1 }
    return parts:select(3, 1) + rotated
  end,
}

return M
