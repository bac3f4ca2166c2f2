-- Follows the scales of quantized weights through the operators that are folded at compile time. The scales of a
-- tensor are a float32 tensor of its shape. They are a claim that `quantization.recover_levels` checks.
local core = require "shears.core"
local maps = require "shears.base.maps"
local run = require "shears.graph.run"

---@class shears.compile.WeightScales
---@field by_tensor table<shears.Tensor, shears.Tensor>
local WeightScales = {}
WeightScales.__index = WeightScales

local IS_BYTE = { int8 = true, uint8 = true }

---@return shears.compile.WeightScales
function WeightScales.new()
  return setmetatable({ by_tensor = {} }, WeightScales)
end

---@param tensor shears.Tensor
---@param scales shears.Tensor? broadcasts to `tensor`
function WeightScales:set(tensor, scales)
  self.by_tensor[tensor] = scales and scales:float():expand(tensor.shape):contiguous()
end

---@param args table the arguments of a quantization operator
---@return shears.Tensor scales which broadcast to the input
local function broadcast_scale(args)
  local scales = core.is_tensor(args.scale) and args.scale or core.ops.full({}, args.scale + 0.0)
  if scales:numel() == 1 then
    return scales:reshape {}
  end
  local axis = args.axis or 2
  for _ = axis < 0 and args.input:dim() + axis + 2 or axis + 1, args.input:dim() do
    scales = scales:unsqueeze(-1)
  end
  return scales
end

---Records the scales of the result of a call on constants.
---@param operator table the entry of `core.operators`
---@param args table<string, any>
---@param result shears.Tensor
---@param is_view boolean whether `result` shares the storage of the input
function WeightScales:propagate(operator, args, result, is_view)
  local lowering, scales = operator.lowering, self.by_tensor[args.input]
  if lowering == "dequantize" or lowering == "fake_quantize" then
    self:set(result, broadcast_scale(args))
  elseif lowering == "convert" and IS_BYTE[args.input.dtype] and result:is_floating_point() then
    self:set(result, core.ops.full({}, 1.0))
  elseif lowering == "cat" and next(self.by_tensor) then
    local parts = {}
    for index, part in ipairs(args.tensors) do
      parts[index] = self.by_tensor[part]
      if not parts[index] then
        return
      end
    end
    self:set(result, core.ops.cat(parts, args.dim))
  elseif operator.name == "mul" and not scales and self.by_tensor[args.other] then
    self:set(result, core.ops.mul(self.by_tensor[args.other], args.input))
  elseif not scales then
    return
  elseif is_view or lowering == "view" or lowering == "index_select" or operator.name == "mul" then
    self:set(result, (run.operator(operator.name, maps.union { args, { input = scales } })))
  elseif result.shape == scales.shape then
    self:set(result, scales)
  end
end

return WeightScales
