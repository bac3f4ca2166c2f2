-- The weights of ONNX Runtime's MatMulNBits: levels of 4 or 8 bits, packed into bytes, with a scale per block.
local common = require "shears.onnx.operators.common"
local core = require "shears.core"
local fail = require("shears.base.errors").fail
local quantized_weights = require "shears.onnx.quantized_weights"

local ops = core.ops

local packed_weights = {}

---@param bytes shears.Tensor uint8; the low half of a byte comes first
---@param a table
---@param count integer the levels in each row, without its padding
---@return shears.Tensor levels uint8, [outputs, count]
local function unpack_levels(bytes, a, count)
  local rows = bytes:reshape(a.N, -1, 1)
  return (a.bits == 4 and ops.cat({ rows % 16, rows // 16 }, 3) or rows):flatten(2):narrow(2, 1, count)
end

---@param levels shears.Tensor uint8, [outputs, count]
---@param size integer the count to pad each row to
---@param bits integer
---@return shears.Tensor bytes
local function pack_levels(levels, size, bits)
  size = bits == 4 and size + size % 2 or size
  local rows = ops.cat({ levels, ops.full({ #levels, size - levels.shape[2] }, 0, "uint8") }, 2)
  return bits == 4 and rows:slice(2, 1, -1, 2) + rows:slice(2, 2, -1, 2) * 16 or rows
end

---@type shears.onnx.Definition
packed_weights.MatMulNBits = {
  inputs = { 3, 6 },
  attributes = {
    { "K", "size" },
    { "N", "size" },
    { "accuracy_level", "count?" }, -- only allows lower precision
    { "bits", "size", 4 },
    { "block_size", "size" },
  },
  expand = function(e, a, x, bytes, scales, zero_points, block_indices, bias)
    local function is_bytes(input)
      return core.is_tensor(input) and input.dtype == "uint8"
    end
    if not (is_bytes(bytes) and core.is_tensor(scales)) or (zero_points and not is_bytes(zero_points)) then
      fail "expected constant weights and scales, and constant zero points as uint8"
    elseif block_indices or (a.bits ~= 4 and a.bits ~= 8) then
      fail("expected 4 or 8 bits and no g_idx, got %d bits", a.bits)
    end
    local block_count = (a.K - 1) // a.block_size + 1
    local levels, names = unpack_levels(bytes, a, a.K), e.builder.names
    scales, names[levels] = scales:reshape(a.N, block_count), names[bytes]
    zero_points = zero_points and unpack_levels(zero_points, a, block_count)
      or ops.full(scales.shape, 1 << a.bits - 1, "uint8")
    local weight = e:add("DequantizeLinear", { levels, scales, zero_points }, { block_size = a.block_size })
    local grid = e.builder.grids[weight] or fail "the weight does not fit in memory"
    grid.dtype = a.bits == 4 and "uint4" or "uint8"
    return { e:add_sum(e:add("MatMul", { x, (e:add("Transpose", { weight })) }), bias) }
  end,
}

---Writes the weight of a Linear layer as the inputs of MatMulNBits, if the file's opset has no standard form for
---it that is as small.
---@param writer shears.onnx.Writer
---@param slot shears.Slot
---@param label string
---@param dtype string of the scales
---@return string[]? inputs those after the first
---@return table? attributes
function packed_weights.write(writer, slot, label, dtype)
  local grid = quantized_weights.get_grid(slot)
  local block_size, bits = grid.block_size or 0, grid.dtype == "uint4" and 4 or 8
  local is_packed = bits == 4 or (grid.dtype == "uint8" and writer.opset < common.BLOCKED_OPSET)
  local weight = is_packed and block_size > 0 and quantized_weights.encode_blocks(slot:read(), grid, 2)
  if not weight then
    return nil
  end
  local row_count, block_count = table.unpack(weight.scale.shape)
  local bytes = pack_levels(weight.values, block_count * block_size, bits):reshape(row_count, block_count, -1)
  local zero_points = assert(weight.zero_point)
  local is_default = zero_points:eq(1 << bits - 1):all():item()
  return {
    writer:add_shared(slot, bytes, label),
    writer:add_shared(slot, weight.scale:to(dtype), label .. "_scale"),
    not is_default
        and writer:add_shared(slot, pack_levels(zero_points, block_count, bits), label .. "_zero_point")
      or nil,
  }, { K = weight.values.shape[2], N = row_count, bits = bits, block_size = block_size }
end

return packed_weights
