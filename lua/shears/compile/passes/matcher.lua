-- Matches patterns against the instructions that compute a view.
--
-- In a pattern, "X" matches any view, and a number matches a constant of that value. Any other string matches a
-- constant number, and binds it. All occurrences of a name must match the same value. A table is the name of a
-- function or opcode, followed by the patterns of its arguments.
local view = require "shears.compile.view"

---@class shears.compile.Matcher
---@field producers table<shears.compile.Buffer, shears.compile.Instruction> the last one that wrote each buffer
local Matcher = {}
Matcher.__index = Matcher

---@alias shears.compile.Bindings table<string, any>

local IS_COMMUTATIVE = { add = true, mul = true }

---@return shears.compile.Matcher
function Matcher.new()
  return setmetatable({ producers = {} }, Matcher)
end

---Whether `a` equals `b` within float32 rounding.
---@param a number
---@param b number
---@return boolean
function Matcher.is_near(a, b)
  return a == b or math.abs(a - b) <= 3e-7 * math.abs(b)
end

---Returns the instruction whose output is `operand`, or broadcasts to it.
---@param operand shears.compile.View
---@return shears.compile.Instruction?
function Matcher:find_producer(operand)
  local producer = not operand.buffer.is_mutated and self.producers[operand.buffer] or nil
  return producer and view.is_broadcast_of(operand, producer.output) and producer or nil
end

---Returns the view that `operand` is a dense copy of, or else `operand`.
---@param operand shears.compile.View
---@return shears.compile.View
function Matcher:skip_copy(operand)
  local producer = self:find_producer(operand)
  local source = producer and producer.opcode == "copy" and producer.input
  return source and not source.buffer.is_mutated and view.expand(source, operand.shape) or operand
end

---@param bindings shears.compile.Bindings
---@param name string
---@param value any
---@return shears.compile.Bindings
local function add_binding(bindings, name, value)
  return setmetatable({ [name] = value }, { __index = bindings })
end

---@param operand shears.compile.View
---@param bindings shears.compile.Bindings
---@return shears.compile.Bindings?
function Matcher:bind_view(operand, bindings)
  local bound = bindings.X
  if bound then
    local first, second = self:skip_copy(bound), self:skip_copy(operand)
    if first.buffer ~= second.buffer or view.get_key(first) ~= view.get_key(second) then
      return nil
    end
  end
  return bound and view.is_dense(bound) and bindings or add_binding(bindings, "X", operand)
end

---@param pattern any
---@param operand (shears.compile.View|number)?
---@param bindings shears.compile.Bindings? nil after a failed match
---@return shears.compile.Bindings?
function Matcher:match(pattern, operand, bindings)
  if not bindings or not operand or (type(operand) == "table" and operand.buffer.is_mutated) then
    return nil
  elseif pattern == "X" then
    return self:bind_view(operand --[[@as shears.compile.View]], bindings)
  elseif type(pattern) == "table" then
    local producer = self:find_producer(operand --[[@as shears.compile.View]])
    return producer and self:match_instruction(pattern, producer, bindings)
  end
  local value = view.get_uniform_value(operand)
  local expected = type(pattern) == "number" and pattern or bindings[pattern]
  if value and not expected then
    return add_binding(bindings, pattern, value)
  end
  return value and Matcher.is_near(value, expected) and bindings or nil
end

---@param pattern table
---@param instruction shears.compile.Instruction
---@param bindings shears.compile.Bindings
---@return shears.compile.Bindings?
function Matcher:match_instruction(pattern, instruction, bindings)
  if pattern[1] ~= (instruction.kind or instruction.opcode) or instruction.matrix then
    return nil
  elseif instruction.opcode == "binary" then
    local left, right = instruction.left, instruction.right
    return self:match(pattern[3], right, self:match(pattern[2], left, bindings))
      or IS_COMMUTATIVE[pattern[1]] and self:match(pattern[3], left, self:match(pattern[2], right, bindings))
      or nil
  end
  local result = self:match(pattern[2], instruction.input, bindings)
  if pattern[3] then
    result = self:match(pattern[4], instruction.beta, self:match(pattern[3], instruction.alpha, result))
  end
  return result
end

return Matcher
