-- Replaces functions that are spelled out in several instructions, as exporters do for GELU, with one instruction.
-- The others become dead code, unless something else reads them.
local Matcher = require "shears.compile.passes.matcher"
local arrays = require "shears.base.arrays"
local quantization = require "shears.compile.quantization"
local view = require "shears.compile.view"

---Returns the instruction that computes a match from `bindings.X`, without its operands; "identity" if the match
---equals X; or nil to keep it.
---@alias shears.compile.Rewrite fun(bindings: table, matcher: shears.compile.Matcher): table|string|nil

---@type table<string, [table, shears.compile.Rewrite][]> by the name at the root of the pattern
local RULES = {}

---@param pattern table
---@param rewrite shears.compile.Rewrite|string a string names a unary function
local function add_rule(pattern, rewrite)
  local function create_unary()
    return { opcode = "unary", kind = rewrite }
  end
  RULES[pattern[1]] = RULES[pattern[1]] or {}
  table.insert(RULES[pattern[1]], { pattern, type(rewrite) == "string" and create_unary or rewrite })
end

add_rule({ "mul", "X", { "sigmoid", "X" } }, "silu")
add_rule({ "mul", "X", { "hardsigmoid", "X" } }, "hardswish")
add_rule({ "pow", "X", 2 }, "square")

for _, scaled in ipairs { { "div", "X", math.sqrt(2) }, { "mul", "X", math.sqrt(0.5) } } do
  local gate = { "add", { "erf", scaled }, 1 }
  add_rule({ "mul", { "mul", "X", gate }, 0.5 }, "gelu")
  add_rule({ "mul", { "mul", "X", 0.5 }, gate }, "gelu")
  add_rule({ "mul", "X", { "mul", gate, 0.5 } }, "gelu")
end

local CENTERED = { "sub", "X", { "div", { "sum", "X" }, "count" } }
local VARIANCE = { "div", { "sum", { "square", CENTERED } }, "count" }

add_rule({ "div", CENTERED, { "sqrt", { "add", VARIANCE, "epsilon" } } }, function(bindings)
  local is_mean = bindings.count == bindings.X.shape[#bindings.X.shape]
  return is_mean and { opcode = "standardize", epsilon = bindings.epsilon } or nil
end)

add_rule({ "hardtanh", { "hardtanh", "X", "inner_min", "inner_max" }, "min", "max" }, function(bindings)
  local min, max = math.max(bindings.inner_min, bindings.min), math.min(bindings.inner_max, bindings.max)
  return min <= max and { opcode = "unary", kind = "hardtanh", alpha = min, beta = max } or nil
end)

---@type shears.compile.Rewrite
local function create_requantize(bindings)
  local params =
    { scale = bindings.scale, zero_point = bindings.zero_point or 0, divides = not bindings.inverse }
  params.min, params.max = bindings.min, bindings.max
  local is_consistent = params.divides or Matcher.is_near(bindings.inverse, 1 / params.scale)
  return is_consistent
      and quantization.is_supported(params)
      and { opcode = "requantize", quantization = params }
    or nil
end

-- ONNX's QuantizeLinear and DequantizeLinear are traced as this arithmetic.
for _, scaled in ipairs { { "div", "X", "scale" }, { "mul", "X", "inverse" } } do
  local levels = { "hardtanh", { "add", { "round", scaled }, "zero_point" }, "min", "max" }
  add_rule({ "mul", { "sub", levels, "zero_point" }, "scale" }, create_requantize)
  add_rule({ "mul", { "hardtanh", { "round", scaled }, "min", "max" }, "scale" }, create_requantize)
end

---Returns the range of `operand`, if it is known to hold only integers.
---@param operand shears.compile.View
---@param matcher shears.compile.Matcher
---@return {min: number, max: number}?
local function find_level_range(operand, matcher)
  if operand.buffer.quantization then
    return operand.buffer.quantization
  end
  local range = matcher:match(
    { "hardtanh", { "add", { "round", "X" }, "zero_point" }, "min", "max" },
    operand,
    {}
  ) or matcher:match({ "hardtanh", { "round", "X" }, "min", "max" }, operand, {})
  if not range then
    return nil
  end
  local is_level = quantization.is_level
  local has_levels = is_level(range.zero_point or 0) and is_level(range.min) and is_level(range.max)
  return has_levels and range.min <= range.max and range or nil
end

-- The two parts of a cast to a byte type.
add_rule({ "trunc", "X" }, function(bindings, matcher)
  return find_level_range(bindings.X, matcher) and "identity"
end)
add_rule({ "add", { "remainder", { "sub", "X", "lowest" }, 256 }, "lowest" }, function(bindings, matcher)
  local range, lowest = find_level_range(bindings.X, matcher), bindings.lowest
  local is_in_range = range and lowest % 1 == 0 and lowest <= range.min and range.max < lowest + 256
  return is_in_range and "identity" or nil
end)

---Moves the constant factors of the operands of a matrix product into it.
---@param product shears.compile.Instruction
---@param matcher shears.compile.Matcher
local function absorb_factors(product, matcher)
  for _, name in ipairs { "left", "right" } do
    local bindings = matcher:match({ "mul", "X", "factor" }, product[name], {})
    if bindings then
      product[name], product.factor =
        view.expand(bindings.X, product[name].shape), product.factor * bindings.factor
    end
  end
end

---Turns the dequantization of a view of quantized values into one instruction on that view of their source.
---@param instruction shears.compile.Instruction
---@param matcher shears.compile.Matcher
---@param program shears.compile.Program
local function merge_quantize(instruction, matcher, program)
  local levels = instruction.input
  local producer = matcher.producers[levels.buffer]
  if not (levels.buffer.is_mutated or producer.input.buffer.is_mutated) then
    instruction.opcode, instruction.input =
      "requantize", program:make_dense(view.rebase(levels, producer.input))
  end
end

---@param instruction shears.compile.Instruction
---@param matcher shears.compile.Matcher
---@return (table|"identity")? replacement
---@return shears.compile.View? input
local function apply_rules(instruction, matcher)
  for _, rule in ipairs(RULES[instruction.kind] or {}) do
    local bindings = matcher:match_instruction(rule[1], instruction, {})
    local is_same_size = bindings and arrays.product(bindings.X.shape) == instruction.output.buffer.size
    local replacement = bindings and is_same_size and rule[2](bindings, matcher)
    if bindings and replacement then
      return replacement, bindings.X
    end
  end
  return nil, nil
end

---@param program shears.compile.Program
return function(program)
  local instructions, matcher, aliases = program.instructions, Matcher.new(), {}
  program.instructions = {}
  for _, original in ipairs(instructions) do
    program.redirect_operands(original, aliases)
    local instruction, buffer = original, original.output.buffer
    local replacement, input = apply_rules(original, matcher)
    if input and type(replacement) == "table" then
      replacement.output, replacement.input = view.dense(buffer, input.shape), program:make_dense(input)
      instruction = replacement
    elseif input and view.is_dense(input) and not buffer.is_mutated then
      aliases[buffer] = input
    elseif original.opcode == "matmul" then
      absorb_factors(original, matcher)
    elseif original.opcode == "dequantize" then
      merge_quantize(original, matcher, program)
    end
    if not aliases[buffer] then
      program:emit(instruction)
      matcher.producers[buffer] = instruction
    end
  end
  for _, port in ipairs(program.ports) do
    port.view = aliases[port.view.buffer] and view.rebase(port.view, aliases[port.view.buffer]) or port.view
  end
end
