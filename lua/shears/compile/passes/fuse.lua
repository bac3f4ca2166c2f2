-- Fuses into an instruction the adjacent arithmetic that has no other consumer: input normalization, a bias,
-- a scale such as BatchNorm's, a residual and an activation.
local arrays = require "shears.base.arrays"
local core = require "shears.core"
local opcodes = require "shears.compile.opcodes"
local view = require "shears.compile.view"

-- Folding an input shift into the bias subtracts large products instead of large inputs. Beyond this many
-- standard deviations, cancellation would lose too much precision.
local MAX_FOLDED_SHIFT = 16

---@class shears.compile.Fusion
---@field use_counts table<table, integer> of each buffer and matrix, by instructions and ports
---@field producers table<shears.compile.Buffer, shears.compile.Instruction> the last writer of each buffer
---@field indices table<shears.compile.Instruction, integer>
local Fusion = {}
Fusion.__index = Fusion

---Returns the values of `operand`, if it is a constant with one value per channel.
---@param operand shears.compile.View
---@param channels integer
---@param span integer the number of consecutive elements per channel
---@return shears.Tensor?
local function get_channel_values(operand, channels, span)
  if not operand.buffer.values then
    return nil
  end
  local coalesced = view.coalesce({ operand }, #operand.shape)[1]
  local stride, inner_size = 0, 1
  for dim = #coalesced.shape, 1, -1 do
    if coalesced.strides[dim] ~= 0 and coalesced.shape[dim] > 1 then
      if inner_size ~= span or coalesced.shape[dim] ~= channels then
        return nil
      end
      stride = coalesced.strides[dim]
    end
    inner_size = inner_size * coalesced.shape[dim]
  end
  return core.copy_strided(operand.buffer.values, operand.offset, { channels }, { stride })
end

local OTHER_OPERAND = { left = "right", right = "left" }

---Matches a binary instruction that applies a per-channel scale or shift to its operand `operand_name`.
---@param instruction shears.compile.Instruction
---@param operand_name string
---@param reference shears.compile.View its channels are the first of its last `depth` dimensions
---@param depth integer
---@return shears.Tensor? scale
---@return shears.Tensor? shift
local function match_affine(instruction, operand_name, reference, depth)
  local name, first = instruction.opcode == "binary" and instruction.kind, #reference.shape - depth + 1
  if
    not (name == "add" or name == "mul" or (operand_name == "left" and (name == "sub" or name == "div")))
  then
    return nil, nil
  end
  local span = arrays.product(reference.shape, first + 1)
  local values = get_channel_values(instruction[OTHER_OPERAND[operand_name]], reference.shape[first], span)
  values = values and (name == "sub" and -values or name == "div" and 1 / values or values)
  -- An infinite scale would turn pruned weights into NaN.
  if not values or not values:isfinite():all():item() then
    return nil, nil
  elseif name == "add" or name == "sub" then
    return nil, values
  end
  return values, nil
end

---Returns the instruction that computes all of `input`, if `input` has exactly one consumer.
---@param input shears.compile.View
---@return shears.compile.Instruction?
function Fusion:find_exclusive_producer(input)
  return self.use_counts[input.buffer] == 2 and view.is_whole(input) and self.producers[input.buffer] or nil
end

---@param layer shears.compile.Instruction
---@param shift shears.Tensor
local function add_bias(layer, shift)
  layer.bias = view.constant(layer.bias and view.get_values(layer.bias) + shift or shift)
end

---@param layer shears.compile.Instruction
---@return boolean
local function reads_padding(layer)
  for _, axis in pairs(layer.window or {}) do
    local last_input = (axis.outputs - 1) * axis.stride + (axis.taps - 1) * axis.dilation
    if axis.before > 0 or last_input >= axis.inputs then
      return true
    end
  end
  return false
end

---Folds the instructions that scale and shift a float32 layer's input into its weights and bias, last first.
---@param layer shears.compile.Instruction
function Fusion:fold_input(layer)
  local matrix, depth, gain = layer.matrix, opcodes[layer.opcode].depth, core.ops.full({}, 1.0)
  while (layer.groups or 1) == 1 and not matrix.scales and self.use_counts[matrix] == 1 do
    local input = layer.input
    local producer = self:find_exclusive_producer(input)
    if not producer or producer.opcode ~= "binary" then
      return
    end
    local operand_name = producer.left.buffer.values and "right" or "left"
    local source = producer[operand_name]
    if not view.is_dense(source) or source.buffer.is_mutated then
      return
    end
    local scale, shift = match_affine(producer, operand_name, input, depth)
    local weights = matrix.values:reshape(matrix.values.shape[1], input.shape[#input.shape - depth + 1], -1)
    if scale then
      matrix.values, gain = (weights * scale:unsqueeze(2)):flatten(2):contiguous(), gain * scale
    elseif shift and not reads_padding(layer) and (shift * gain):abs():amax():item() <= MAX_FOLDED_SHIFT then
      add_bias(layer, (weights * shift:unsqueeze(2)):sum { 2, 3 })
    else
      return
    end
    layer.input = view.dense(source.buffer, input.shape, source.offset)
  end
end

---Makes `addend` the residual of `layer`, if it is computed earlier and has a compatible layout.
---@param layer shears.compile.Instruction
---@param addend shears.compile.View
---@return boolean
function Fusion:fuse_residual(layer, addend)
  local shape, producer = layer.output.shape, self.producers[addend.buffer]
  if view.is_dense(addend) then
    addend = view.dense(addend.buffer, shape, addend.offset)
  end
  local is_compatible = arrays.equal(addend.shape, shape)
    and view.is_dense(addend, #shape - opcodes[layer.opcode].depth + 1)
  local is_ready = not producer or self.indices[producer] < self.indices[layer]
  if layer.residual or not is_compatible or not is_ready then
    return false
  end
  layer.residual = addend
  return true
end

---Fuses `consumer` into `producer`, which computes its operand `operand_name`. Returns whether it did.
---@alias shears.compile.Fuser fun(fusion: any, producer: table, consumer: table, operand_name: string): boolean

---@type table<string, shears.compile.Fuser> by the producer's opcode
local FUSION_RULES = {}

function FUSION_RULES.linear(fusion, layer, consumer, operand_name)
  if layer.kind ~= "identity" then
    return false
  elseif consumer.opcode == "unary" then
    layer.kind, layer.alpha, layer.beta = consumer.kind, consumer.alpha, consumer.beta
    return true
  end
  local matrix = layer.matrix
  local scale, shift = match_affine(consumer, operand_name, layer.output, opcodes[layer.opcode].depth)
  if shift then
    add_bias(layer, shift)
    return true
  elseif scale and fusion.use_counts[matrix] == 1 and not layer.residual then
    local field = matrix.scales and "scales" or "values"
    matrix[field] = (matrix[field] * scale:unsqueeze(2)):contiguous()
    layer.bias = layer.bias and view.constant(view.get_values(layer.bias) * scale)
    return true
  end
  local is_addition = consumer.opcode == "binary" and consumer.kind == "add"
  return is_addition and fusion:fuse_residual(layer, consumer[OTHER_OPERAND[operand_name]])
end

FUSION_RULES.convolution = FUSION_RULES.linear

function FUSION_RULES.standardize(_, producer, consumer, operand_name)
  local scale, shift = match_affine(consumer, operand_name, producer.output, 1)
  if scale and not producer.scale then
    producer.scale = view.expand(view.constant(scale), producer.output.shape)
  elseif shift and producer.scale and not producer.shift then
    producer.shift = view.expand(view.constant(shift), producer.output.shape)
  else
    return false
  end
  return true
end

function FUSION_RULES.matmul(_, producer, consumer, operand_name)
  local scale = match_affine(consumer, operand_name, view.allocate { 1 }, 1)
  if scale then
    producer.factor = producer.factor * scale:item()
  end
  return scale ~= nil
end

-- An activation commutes with a copy.
function FUSION_RULES.copy(fusion, copy, consumer, operand_name)
  local source = copy.input.buffer
  local layer = fusion.producers[source]
  local is_only_use = layer and layer.matrix and fusion.use_counts[source] == 2
  local is_fusable = consumer.opcode == "unary" and is_only_use and view.is_whole(copy.output)
  return is_fusable and FUSION_RULES.linear(fusion, layer, consumer, operand_name) or false
end

---@param consumer shears.compile.Instruction
---@return shears.compile.Instruction? producer the earlier instruction that `consumer` was fused into
function Fusion:fuse_into_producer(consumer)
  for _, name in ipairs(opcodes[consumer.opcode].inputs) do
    local producer = consumer[name] and self:find_exclusive_producer(consumer[name])
    local rule = producer and FUSION_RULES[producer.opcode]
    if producer and rule and rule(self, producer, consumer, name) then
      producer.output = view.dense(consumer.output.buffer, producer.output.shape)
      return producer
    end
  end
  return nil
end

---@param program shears.compile.Program
return function(program)
  local self = setmetatable({ use_counts = program:count_uses(), producers = {}, indices = {} }, Fusion)
  local is_kept = {}
  for index, instruction in ipairs(program.instructions) do
    if instruction.matrix then
      self:fold_input(instruction)
    end
    local producer = self:fuse_into_producer(instruction)
    if not producer then
      is_kept[instruction], self.indices[instruction] = true, index
    end
    self.producers[instruction.output.buffer] = producer or instruction
  end
  program:retain(is_kept)
end
