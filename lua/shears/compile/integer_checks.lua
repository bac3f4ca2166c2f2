-- A plan stores integers as float32, which is exact below 2^24 in magnitude. These checks make a run fail where
-- it would otherwise round an integer.
local arrays = require "shears.base.arrays"
local core = require "shears.core"
local data_movement = require "shears.compile.data_movement"
local float64_checks = require "shears.compile.float64_checks"
local maps = require "shears.base.maps"
local view = require "shears.compile.view"

local integer_checks = {}

local LIMIT = 1 << 24

local IS_WIDE = { int32 = true, int64 = true }

---The operators that round their result. The others only move, select or compare values.
local IS_ARITHMETIC = arrays.to_set {
  "add",
  "sub",
  "mul",
  "pow",
  "square",
  "floor_divide",
  "remainder",
  "sum",
  "prod",
  "cumsum",
  "cumprod",
  "scatter_add",
}

---Returns an integer in `value` that float32 cannot represent.
---@param value any a constant tensor or a number
---@return integer?
function integer_checks.find_inexact(value)
  if math.type(value) == "integer" then
    return string.unpack("f", string.pack("f", value)) ~= value and value or nil
  elseif not (core.is_tensor(value) and IS_WIDE[value.dtype]) or value:numel() == 0 then
    return nil
  end
  local elements = value:long():flatten()
  local is_inexact = elements:float():long():ne(elements) | elements:eq(math.maxinteger)
  return is_inexact:any():item() and elements[is_inexact:long():argmax():item() + 1]:item() or nil
end

---Emits a copy of `source` that fails unless every element of `checked` is below LIMIT in magnitude: a gather
---from a table of one row, at indices that truncate to 0 only then.
---@param program shears.compile.Program
---@param source shears.compile.View
---@param checked shears.compile.View broadcasts to `source`
---@return shears.compile.View
local function emit_check(program, source, checked)
  local row = { 1, arrays.product(source.shape) }
  local indices = program:binary("mul", view.expand(program:unary("abs", checked), source.shape), 1 / LIMIT)
  local copy = data_movement.gather(program, program:reshape(source, row), 1, program:reshape(indices, row))
  return program:reshape(copy, source.shape)
end

---Adds the checks that an operator call needs, to the result of its lowering.
---@param program shears.compile.Program
---@param rule shears.compile.Rule
---@param args table the arguments of `rule`
---@param call shears.compile.Call
---@param result shears.compile.View
---@return shears.compile.View? result
---@return string? reason
function integer_checks.apply(program, rule, args, call, result)
  local reason = float64_checks.find_lost_digits(args, call)
  local has_cancelled = float64_checks.emit_cancellation_test(program, rule, args, call, result)
  if reason then
    return nil, reason
  elseif has_cancelled then
    return emit_check(program, result, program:binary("mul", has_cancelled, LIMIT))
  elseif not IS_WIDE[call.result.dtype] then
    return result
  end
  local name, inexact = call.operator.name, nil
  for _, parameter in ipairs(call.operator.parameters) do
    if parameter.kind:find "^tensor" or parameter.kind == "operand" or parameter.kind == "number" then
      local value = call.tensors[parameter.name]
      for index, item in ipairs(type(value) == "table" and value or { value }) do
        local operand = type(value) == "table" and args[parameter.name][index] or args[parameter.name]
        if type(operand) ~= "table" or operand.buffer.values then
          inexact = inexact or integer_checks.find_inexact(item)
        end
      end
    end
  end
  local is_sum = name == "sum" or name == "scatter_add"
  if
    inexact and (is_sum or name == "add" or name == "sub" or name == "floor_divide" or name == "remainder")
  then
    return nil, ("plans store integers as float32, which cannot represent %d"):format(inexact)
  elseif is_sum then -- terms of both signs could hide a partial sum that is rounded
    local magnitudes = maps.merge({}, args)
    magnitudes.input = program:unary("abs", args.input)
    magnitudes.src = args.src and program:unary("abs", view.from_operand(args.src))
    return emit_check(program, result, program:reshape(assert(rule(program, magnitudes, call)), result.shape))
  elseif (args.alpha or 1) ~= 1 then
    result = emit_check(program, result, program:binary("mul", args.other, args.alpha))
  end
  return (inexact or IS_ARITHMETIC[name]) and emit_check(program, result, result) or result
end

return integer_checks
