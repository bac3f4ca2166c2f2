-- Selects float32 or int8 for each layer. An int8 layer quantizes its own input: with the model's static scale
-- where there is one, and otherwise dynamically.
local arrays = require "shears.base.arrays"
local core = require "shears.core"
local layers = require "shears.compile.layers"
local maps = require "shears.base.maps"
local precisions = require "shears.compile.precision"
local quantization = require "shears.compile.quantization"
local view = require "shears.compile.view"

---Whether `instruction` only selects among the values of its input, and so commutes with quantization.
---@param instruction shears.compile.Instruction
---@return boolean
local function is_selection(instruction)
  return instruction.opcode == "copy" or instruction.kind == "max_pool"
end

---Records the quantization that all values of the instruction's output buffer are rounded to, or false for none.
---@param instruction shears.compile.Instruction
---@param rounded_to table<shears.compile.Buffer, shears.compile.Quantization|false>
local function propagate_rounding(instruction, rounded_to)
  local params, buffer = false, instruction.output.buffer ---@type shears.compile.Quantization|false
  if instruction.opcode == "requantize" or instruction.opcode == "dequantize" then
    params = instruction.quantization
  elseif is_selection(instruction) then
    if view.get_uniform_value(instruction.input) == 0 then
      return -- padding, which every quantization represents
    end
    params = rounded_to[instruction.input.buffer] or false
  end
  rounded_to[buffer] = (rounded_to[buffer] == nil or rounded_to[buffer] == params) and params
end

---Folds a preceding clamp into the range of a `requantize`. Rounding is monotonic, so the two commute.
---@param instruction shears.compile.Instruction
---@param clamp shears.compile.Instruction the only writer of its input, which has no other reader
local function absorb_clamp(instruction, clamp)
  local low, high = clamp.alpha, clamp.beta
  if clamp.kind == "relu" then
    low, high = 0, math.huge
  end
  local is_clamp = clamp.opcode == "unary" and (clamp.kind == "relu" or clamp.kind == "hardtanh")
  if
    not is_clamp
    or low > 0
    or high < 0
    or clamp.input.buffer.is_mutated
    or clamp.output.buffer.is_mutated
  then
    return
  end
  local params = maps.merge({}, instruction.quantization)
  local scale = core.ops.full({}, params.scale, "float32")
  local function get_level(bound)
    local value = core.ops.full({}, bound + 0.0, "float32")
    return (params.divides and value / scale or value * (1 / scale)):round():item() + params.zero_point
  end
  params.min, params.max = math.max(params.min, get_level(low)), math.min(params.max, get_level(high))
  instruction.quantization, instruction.input = params, view.rebase(instruction.input, clamp.input)
end

---Makes `layer`, which quantizes its input, read the values before the instruction that quantized them.
---@param layer shears.compile.Instruction
---@param producers table<shears.compile.Buffer, shears.compile.Instruction>
---@param use_counts table<table, integer>
local function bypass_requantize(layer, producers, use_counts)
  local reader, producer = layer, producers[layer.input.buffer]
  while producer and is_selection(producer) and use_counts[producer.output.buffer] == 2 do
    reader, producer = producer, producers[producer.input.buffer]
  end
  local is_requantized = producer and producer.opcode == "requantize"
  if is_requantized and not (reader.input.buffer.is_mutated or producer.input.buffer.is_mutated) then
    reader.input = view.rebase(reader.input, producer.input)
  end
end

---Returns one table for all equal parameters, so that they can be compared by identity.
---@param params shears.compile.Quantization
---@param params_by_key table<string, shears.compile.Quantization>
---@return shears.compile.Quantization
local function intern(params, params_by_key)
  local key = ("ffffB"):pack(
    params.scale,
    params.zero_point,
    params.min,
    params.max,
    params.divides and 1 or 0
  )
  params_by_key[key] = params_by_key[key] or params
  return params_by_key[key]
end

---@param matrix shears.compile.Matrix
---@param precision shears.PrecisionName? nil for the model's own
local function convert_matrix(matrix, precision)
  local levels, scales
  if matrix.model_scales and precision ~= "float32" then
    levels, scales = quantization.recover_levels(matrix.values, matrix.model_scales)
  end
  if not levels and precision == "int8" then
    levels, scales = quantization.round_rows(matrix.values)
  end
  matrix.values, matrix.scales, matrix.model_scales = levels or matrix.values, scales, nil
end

---@param program shears.compile.Program
---@param options shears.CompileOptions
---@return boolean is_changed
return function(program, options)
  local matrices, precision_by_matrix, has_int8 = program:list_matrices(), {}, false
  local precision_by_name = precisions.resolve(options.precision, arrays.pluck(matrices, "name"), "compile")
  for _, matrix in ipairs(matrices) do
    local precision = precision_by_name[matrix.name]
    precision_by_matrix[matrix] = (matrix.is_quantizable or precision == "float32") and precision or nil
    convert_matrix(matrix, precision_by_matrix[matrix])
    has_int8 = has_int8 or matrix.scales ~= nil
  end
  if not has_int8 then
    return false
  end

  local rounded_to, producers, params_by_key, use_counts = {}, {}, {}, program:count_uses()
  for _, buffer in ipairs(program:list_live_in()) do
    rounded_to[buffer] = false
  end
  for _, instruction in ipairs(program.instructions) do
    local matrix = instruction.matrix
    if instruction.opcode == "requantize" then
      local source = instruction.input.buffer
      if producers[source] and use_counts[source] == 2 then
        absorb_clamp(instruction, producers[source])
      end
      instruction.quantization = intern(instruction.quantization, params_by_key)
    elseif matrix and matrix.scales and rounded_to[instruction.input.buffer] then
      instruction.quantization = rounded_to[instruction.input.buffer]
      if not layers.supports_bytes(instruction) then
        bypass_requantize(instruction, producers, use_counts)
      end
    elseif matrix and precision_by_matrix[matrix] == "int8" then
      instruction.quantization = quantization.DYNAMIC
    end
    propagate_rounding(instruction, rounded_to)
    producers[instruction.output.buffer] = instruction
  end
  for buffer, params in pairs(rounded_to) do
    buffer.rounding = params or nil
  end
  return true
end
