-- Replaces softmax(query * key + mask) * value with one instruction, which never stores all of the scores. The
-- instructions before the last product become dead code.
local arrays = require "shears.base.arrays"
local view = require "shears.compile.view"

local MIN_QUERIES = 8 -- the lanes of the kernel are queries

---Returns `source` with `rank` dimensions, or nil if that takes more than adding or removing leading ones of size 1.
---@param source shears.compile.View
---@param rank integer
---@return shears.compile.View?
local function set_rank(source, rank)
  while #source.shape > rank and source.shape[1] == 1 do
    source = view.select(source, 1, 1)
  end
  while #source.shape < rank do
    source = view.insert(source, 1)
  end
  return #source.shape == rank and source or nil
end

---@param product shears.compile.Instruction a `matmul`, whose left operand may be the result of a softmax
---@param producers table<shears.compile.Buffer, shears.compile.Instruction>
---@param use_counts table<table, integer>
---@return table? instruction
local function match_attention(product, producers, use_counts)
  local shape = product.left.shape
  ---Returns the instruction that computes `operand` in the shape of the scores, if it has `read_count` readers.
  local function find_producer(operand, opcode, read_count)
    local producer = use_counts[operand.buffer] == 1 + read_count and producers[operand.buffer]
    local output = producer and producer.opcode == opcode and set_rank(producer.output, #shape)
    return output and view.is_whole(operand) and arrays.equal(output.shape, shape) and producer or nil
  end

  local weights, guard = product.left, find_producer(product.left, "select", 1)
  if guard then
    local test = find_producer(guard.condition, "binary", 1)
    weights = guard.if_false
    local key = view.get_key(weights)
    local function is_weights(operand)
      return operand.buffer == weights.buffer and view.get_key(operand) == key
    end
    local tests_nan = test and test.kind == "ne" and is_weights(test.left) and is_weights(test.right)
    if not tests_nan or view.get_uniform_value(guard.if_true) ~= 0 then
      return nil
    end
  end
  local softmax = find_producer(weights, "softmax", guard and 3 or 1)
  if not softmax then
    return nil
  end

  local scores, mask = find_producer(softmax.input, "matmul", 1), nil
  local sum = find_producer(softmax.input, "binary", 1)
  if sum and sum.kind == "add" then
    scores, mask = find_producer(sum.left, "matmul", 1), sum.right
    if not scores then
      scores, mask = find_producer(sum.right, "matmul", 1), sum.left
    end
  end
  if not scores or scores.left.buffer.is_mutated or scores.right.buffer.is_mutated then
    return nil
  elseif mask and mask.buffer.is_mutated then
    return nil
  end
  return {
    opcode = "attention",
    output = product.output,
    query = set_rank(scores.left, #shape),
    key = set_rank(scores.right, #shape),
    value = product.right,
    mask = mask and set_rank(mask, #shape),
    zeroes_nan = guard and 1 or 0,
    factor = scores.factor,
  }
end

---@param program shears.compile.Program
---@return boolean is_changed
return function(program)
  local use_counts, producers, is_changed = program:count_uses(), {}, false
  for index, instruction in ipairs(program.instructions) do
    local shape = instruction.output.shape
    if instruction.opcode == "matmul" and instruction.factor == 1 and shape[#shape - 1] >= MIN_QUERIES then
      local attention = match_attention(instruction, producers, use_counts)
      program.instructions[index], is_changed = attention or instruction, is_changed or attention ~= nil
    end
    producers[instruction.output.buffer] = program.instructions[index]
  end
  return is_changed
end
