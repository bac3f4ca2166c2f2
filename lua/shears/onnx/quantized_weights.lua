-- Weights that a file stores as integers behind DequantizeLinear.
--
-- Such a weight is a float slot whose quantizer rounds to the file's levels. A layer may lay its weight out
-- differently from the file, so the levels are passed between the two as a `Grid` of tensors in the weight's
-- shape, to which the same transposes and gate permutations apply.
local Module = require "shears.module"
local arrays = require "shears.base.arrays"
local common = require "shears.onnx.operators.common"
local core = require "shears.core"
local maps = require "shears.base.maps"
local tensors = require "shears.onnx.tensors"
local topological_sort = require "shears.onnx.topological_sort"

local ops = core.ops

local quantized_weights = {}

---The weight is `level * scale - offset`. Unlike a zero point, `offset` is linear in the weight.
---@class shears.onnx.Grid
---@field scale shears.Tensor 0 where the weight is not quantized
---@field offset shears.Tensor
---@field dtype string? of the levels
---@field block_size integer? 0 unless the file has a scale per block
---@field has_zero_point boolean?

local RANGES = maps.union { tensors.RANGES, { int32 = { -2 ^ 31, 2 ^ 31 - 128 }, uint4 = { 0, 15 } } }

---Reshapes a scale or a zero point to broadcast against `x`.
---@param a {axis: integer, block_size: integer} the node's attributes
---@param values shears.Tensor
---@param x shears.Tensor
---@return shears.Tensor
function quantized_weights.broadcast(a, values, x)
  if values:numel() == 1 then
    return values:float():reshape {}
  end
  local dim = common.to_dim(a.axis, x:dim())
  if a.block_size == 0 then
    return common.align(values:float(), dim, x:dim())
  end
  return values:float():index_select(dim, ops.arange(0, x.shape[dim], 1, "int64") // a.block_size)
end

---Returns the grid of the result `weight` of a DequantizeLinear node.
---@param node {operator: shears.onnx.Operator, dtype: string, scale: shears.Tensor, zero_point: shears.Tensor?}
---@param weight shears.Tensor
---@return shears.onnx.Grid
function quantized_weights.create_grid(node, weight)
  local a = node.operator.attributes
  local scale = quantized_weights.broadcast(a, node.scale, weight)
  local offset = scale * (node.zero_point and quantized_weights.broadcast(a, node.zero_point, weight) or 0)
  return {
    scale = scale:expand(weight.shape),
    offset = offset:expand(weight.shape),
    dtype = node.dtype,
    block_size = a.block_size,
    has_zero_point = node.zero_point ~= nil,
  }
end

---Swaps each Gather from a shared table of integers with the DequantizeLinear of its result, which has one scale.
---The table is then dequantized as for its other users, and so becomes one weight.
---@param nodes table[] NodeProtos in execution order; entries are replaced
---@param scope table<string, any> the initializers
---@param outputs string[] of the graph
function quantized_weights.dequantize_shared_tables(nodes, scope, outputs)
  local use_counts, gather_indices = {}, {}
  for index, node in ipairs(nodes) do
    for _, name in ipairs(arrays.extend(topological_sort.get_captured(node), node.input)) do
      use_counts[name] = (use_counts[name] or 0) + 1
    end
    if node.op_type == "Gather" and #node.input == 2 and node.output[1] then
      gather_indices[node.output[1]] = index
    end
  end
  local function is_scalar(name)
    return core.is_tensor(scope[name]) and scope[name]:numel() == 1
  end
  for index, node in ipairs(nodes) do
    local rows, scale, zero_point = table.unpack(node.input, 1, 3)
    local gather = node.op_type == "DequantizeLinear" and nodes[gather_indices[rows]]
    local is_shared = gather and core.is_tensor(scope[gather.input[1]]) and use_counts[gather.input[1]] > 1
    if
      is_shared
      and use_counts[rows] == 1
      and not arrays.contains(outputs, rows)
      and is_scalar(scale)
      and ((zero_point or "") == "" or is_scalar(zero_point))
    then
      ---@cast gather table
      local inputs = { gather.input[1], scale, zero_point }
      nodes[gather_indices[rows]] = maps.union { node, { input = inputs, output = { rows } } }
      nodes[index] = maps.union { gather, { input = { rows, gather.input[2] }, output = node.output } }
    end
  end
end

---Returns a grid with the properties of `grid`, and the tensors that `get_tensor` returns by field name.
---@param grid shears.onnx.Grid|shears.onnx.WeightRounding
---@param get_tensor fun(field: "scale"|"offset"): shears.Tensor
---@return shears.onnx.Grid
function quantized_weights.map_grid(grid, get_tensor)
  return {
    scale = get_tensor "scale",
    offset = get_tensor "offset",
    dtype = grid.dtype,
    block_size = grid.block_size,
    has_zero_point = grid.has_zero_point,
  }
end

---Returns the scale and the zero point of `grid`, with size 1 in each dimension along which neither varies.
---@param grid shears.onnx.Grid
---@return shears.Tensor? scale nil if an element is not quantized
---@return shears.Tensor zero_point
local function compress(grid)
  local scale, offset = grid.scale, grid.offset
  for dim = 1, scale:numel() > 0 and scale:dim() or 0 do
    local first_scale, first_offset = scale:narrow(dim, 1, 1), offset:narrow(dim, 1, 1)
    if scale:eq(first_scale):all():item() and offset:eq(first_offset):all():item() then
      scale, offset = first_scale, first_offset
    end
  end
  local zero_point = (offset / scale):round()
  return RANGES[grid.dtype] and zero_point:isfinite():all():item() and scale or nil, zero_point
end

---@param weight shears.Tensor
---@param scale shears.Tensor
---@param zero_point shears.Tensor
---@param dtype string
---@return shears.Tensor levels as floats
local function quantize(weight, scale, zero_point, dtype)
  return ((weight / scale):round() + zero_point):clamp(table.unpack(RANGES[dtype]))
end

---The quantizer of an imported weight: rounds to fixed levels, with a straight-through gradient.
---@class shears.onnx.WeightRounding: shears.Module
---@field scale shears.Tensor broadcasts to the weight
---@field zero_point shears.Tensor likewise
---@field dtype string
---@field block_size integer
---@field has_zero_point boolean
---@overload fun(grid: shears.onnx.Grid, scale: shears.Tensor, zero_point: shears.Tensor): shears.Module
local WeightRounding = Module:extend "onnx.WeightRounding"
WeightRounding.pure = true
quantized_weights.WeightRounding = WeightRounding --[[@as table]]

---@param grid shears.onnx.Grid
---@param scale shears.Tensor
---@param zero_point shears.Tensor
function WeightRounding:init(grid, scale, zero_point)
  self:register_buffer("scale", scale:clone(), false)
  self:register_buffer("zero_point", zero_point, false)
  self.dtype, self.block_size, self.has_zero_point = grid.dtype, grid.block_size, grid.has_zero_point
end

---@param weight shears.Tensor
---@return shears.Tensor
function WeightRounding:forward(weight)
  local levels = quantize(weight:detach(), self.scale, self.zero_point, self.dtype)
  local rounded = (levels - self.zero_point) * self.scale + 0 -- turns -0 into +0
  return weight.requires_grad and rounded + (weight - weight:detach()) or rounded
end

---For the compiler: the scales of the rounded weight.
---@return shears.Tensor scales which broadcast to the weight
function WeightRounding:compute_scales()
  return self.scale
end

---@return string
function WeightRounding:extra_repr()
  return self.dtype
end

---Makes `slot` round to `grid`, unless a part of its weight is not quantized.
---@param slot shears.Slot
---@param grid shears.onnx.Grid
function quantized_weights.attach(slot, grid)
  local scale, zero_point = compress(grid)
  if scale then
    slot:set_quantizer(WeightRounding(grid, scale, zero_point))
  end
end

---Returns the grid to which `slot` rounds, which has no `dtype` if it does not round.
---@param slot shears.Slot
---@return shears.onnx.Grid
function quantized_weights.get_grid(slot)
  local quantizer = slot:get_quantizer() --[[@as shears.onnx.WeightRounding?]]
  quantizer = quantizer and quantizer:is_a(quantized_weights.WeightRounding) and quantizer or nil
  return quantized_weights.map_grid(quantizer or {}, function(field)
    local values = quantizer
      and (field == "scale" and quantizer.scale or quantizer.scale * quantizer.zero_point)
    return (values or ops.full({}, 0.0)):expand(slot:shape())
  end)
end

---The inputs and attributes of a DequantizeLinear node.
---@class shears.onnx.QuantizedWeight
---@field values shears.Tensor the levels
---@field scale shears.Tensor
---@field zero_point shears.Tensor?
---@field dim integer? the dimension along which the scale varies
---@field block_size integer?
---@field shape integer[]? of the weight, if the levels have another

---Returns `weight` as integers with the scales that `select` picks, or nil if it is not on `grid`.
---@param weight shears.Tensor
---@param grid shears.onnx.Grid
---@param select fun(values: shears.Tensor): shears.Tensor? takes the scales or zero points; nil if it cannot
---@return shears.onnx.QuantizedWeight?
local function encode_levels(weight, grid, select)
  local scale, zero_point = compress(grid)
  local scales, zero_points = scale and select(scale), scale and select(zero_point)
  if not (scale and scales and zero_points) then
    return nil
  end
  local dtype = grid.dtype == "uint4" and "uint8" or assert(grid.dtype)
  local levels = quantize(weight, scale, zero_point, grid.dtype)
  if not ((levels - zero_point) * scale):equal(weight) then
    return nil
  end
  return {
    values = levels:to(dtype),
    scale = scales,
    zero_point = grid.has_zero_point and zero_points:to(dtype) or nil,
  }
end

---Like `encode`, with a scale for each block along `dim`.
---@param weight shears.Tensor
---@param grid shears.onnx.Grid
---@param dim integer
---@return shears.onnx.QuantizedWeight?
function quantized_weights.encode_blocks(weight, grid, dim)
  local result = encode_levels(weight, grid, function(values)
    local blocks = values:expand(weight.shape):slice(dim, 1, -1, grid.block_size)
    local a = { axis = dim - 1, block_size = grid.block_size }
    return quantized_weights.broadcast(a, blocks, weight):eq(values):all():item() and blocks or nil
  end)
  return result and maps.merge(result, { dim = dim, block_size = grid.block_size })
end

---Returns `weight` as integers, or nil if it is not on `grid` or DequantizeLinear cannot express `grid`.
---@param weight shears.Tensor
---@param grid shears.onnx.Grid
---@return shears.onnx.QuantizedWeight?
function quantized_weights.encode(weight, grid)
  local scale = grid.dtype and compress(grid)
  if not scale then
    return nil
  end
  for dim = 0, weight:dim() do
    if scale:numel() == (dim == 0 and 1 or scale.shape[dim]) then
      local result = encode_levels(weight, grid, function(values)
        return values:reshape { dim > 0 and -1 or nil }
      end)
      return result and maps.merge(result, { dim = dim > 0 and dim or nil })
    end
  end
  for dim = 1, grid.block_size > 0 and weight:dim() or 0 do
    local result = quantized_weights.encode_blocks(weight, grid, dim)
    if result then
      return result
    end
  end
  -- The scales of a bidirectional layer vary by direction and by row.
  local merged = weight:dim() > 2
    and quantized_weights.encode(
      weight:flatten(1, 2),
      quantized_weights.map_grid(grid, function(field)
        return grid[field]:flatten(1, 2)
      end)
    )
  return merged and maps.merge(merged, { shape = { table.unpack(weight.shape) } }) or nil
end

return quantized_weights
