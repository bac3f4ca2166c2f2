-- Stores quantized values as bytes, in a program that has an integer convolution. The instruction that computes
-- them then rounds them too. A reader that takes only floats gets a converted copy.
local arrays = require "shears.base.arrays"
local layers = require "shears.compile.layers"
local opcodes = require "shears.compile.opcodes"
local view = require "shears.compile.view"

---@param instruction shears.compile.Instruction
---@return boolean
local function has_dense_lines(instruction)
  local output = view.coalesce({ instruction.output }, #instruction.output.shape)[1]
  return view.is_dense(output, #output.shape)
end

---Whether `instruction` converts from and to bytes of any quantization.
---@param instruction shears.compile.Instruction
---@return boolean
local function converts_bytes(instruction)
  local opcode = instruction.opcode
  return opcode == "unary"
    or opcode == "binary"
    or (opcode == "copy" and has_dense_lines(instruction))
    or layers.supports_bytes(instruction)
end

---@param instruction shears.compile.Instruction
---@param name string of an operand that is stored as bytes
---@return boolean
local function can_read_bytes(instruction, name)
  if instruction.opcode == "pool" then
    return instruction.output.buffer.bytes ~= nil
  end
  return name ~= "residual" and converts_bytes(instruction)
end

---@param instruction shears.compile.Instruction whose output is rounded
---@return boolean
local function can_write_bytes(instruction)
  if instruction.opcode == "pool" then
    return instruction.input.buffer.bytes ~= nil
  end
  return instruction.opcode == "requantize" or converts_bytes(instruction)
end

---@param instructions shears.compile.Instruction[]
---@param predicate fun(instruction: shears.compile.Instruction): boolean
---@return boolean
local function holds_for_all(instructions, predicate)
  for _, instruction in ipairs(instructions) do
    if not predicate(instruction) then
      return false
    end
  end
  return true
end

---Marks the buffers that become bytes, and removes each `requantize` whose input is, or can be, computed as
---those bytes.
---@param program shears.compile.Program
local function mark_bytes(program)
  local is_port = arrays.to_set(program:list_live_in(), arrays.to_set(program:list_live_out()))
  local use_counts, writers = program:count_uses(), {}
  for _, instruction in ipairs(program.instructions) do
    local buffer = instruction.output.buffer
    if not (is_port[buffer] or buffer.is_mutated) then
      writers[buffer] = writers[buffer] or {}
      table.insert(writers[buffer], instruction)
    end
  end

  local destinations, is_kept = {}, {}
  for _, instruction in ipairs(program.instructions) do
    local buffer = instruction.output.buffer
    is_kept[instruction] = true
    if buffer.rounding and writers[buffer] and holds_for_all(writers[buffer], can_write_bytes) then
      buffer.bytes = buffer.rounding
    end
    if buffer.bytes and instruction.opcode == "requantize" then
      instruction.opcode, instruction.quantization = "copy", nil
      local source = instruction.input.buffer
      local is_exclusive = writers[source] and use_counts[source] == #writers[source] + 1
      if source.bytes == buffer.bytes then
        destinations[buffer], is_kept[instruction] = instruction.input, nil
      elseif
        is_exclusive
        and not source.bytes
        and view.is_whole(instruction.input)
        and holds_for_all(writers[source], converts_bytes)
      then
        destinations[source], is_kept[instruction] = instruction.output, nil
      end
    end
  end
  program:retain(is_kept)
  for _, instruction in ipairs(program.instructions) do
    program.redirect_operands(instruction, destinations)
  end
end

---@param program shears.compile.Program
local function insert_conversions(program)
  local instructions, float_copies = program.instructions, {}
  program.instructions = {}
  for _, instruction in ipairs(instructions) do
    for _, name in ipairs(opcodes[instruction.opcode].inputs) do
      local buffer = instruction[name] and instruction[name].buffer
      if buffer and buffer.bytes and not can_read_bytes(instruction, name) then
        local shape = { buffer.size }
        float_copies[buffer] = float_copies[buffer]
          or program:copy(view.allocate(shape), view.dense(buffer, shape))
        instruction[name] = view.rebase(instruction[name], float_copies[buffer])
      end
    end
    if instruction.matrix and instruction.input.buffer.bytes then
      instruction.quantization = nil
    end
    program:emit(instruction)
  end
end

---@param program shears.compile.Program
---@return boolean is_changed
return function(program)
  for _, instruction in ipairs(program.instructions) do
    if layers.supports_bytes(instruction) then
      mark_bytes(program)
      insert_conversions(program)
      return true
    end
  end
  return false
end
