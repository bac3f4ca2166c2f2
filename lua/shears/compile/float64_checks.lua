-- A plan stores float64 as float32. That is a small relative error, until an operator cancels the leading digits, as
-- the difference of two time stamps does. These checks make compiling fail if the example shows that, and else a run.
local core = require "shears.core"
local maps = require "shears.base.maps"
local run = require "shears.graph.run"
local symbols = require "shears.graph.symbols"
local view = require "shears.compile.view"

local float64_checks = {}

local TOLERANCE = 2 ^ -10
local MAX_RATIO = TOLERANCE * 2 ^ 24 -- of an operand to the result, at which its rounding error reaches TOLERANCE
local MIN_ERROR = 2 ^ -22 -- a result that is 0 except for rounding has no digits to lose

local IS_SUM = maps.word_set "add sub matmul"
local IS_REDUCTION = maps.word_set "matmul sum mean cumsum"
local IS_COMPARISON = maps.word_set "eq ne lt le gt ge"
local IS_PERIODIC = maps.word_set "remainder fmod sin cos tan"

---@param value any
---@return number magnitude 0 unless `value` is a number or a tensor
local function get_magnitude(value)
  return core.is_tensor(value) and value:numel() > 0 and value:double():abs():max():item()
    or math.abs(tonumber(value) or 0)
end

---@param value any
---@return boolean
local function is_float64(value)
  return core.is_tensor(value) and value.dtype == "float64"
end

---Returns the magnitude of the constant operand of an elementwise call, or nil if both depend on the input.
---@param args table
---@param call shears.compile.Call
---@return number?
local function get_constant_magnitude(args, call)
  for _, key in ipairs { "input", "other" } do
    if type(args[key]) ~= "table" or args[key].buffer.values then
      return get_magnitude(call.tensors[key])
    end
  end
end

local MAX_GAIN = 1e9 -- a larger factor stands for infinity, as in an attention mask
local IS_SCALE_INVARIANT = maps.word_set "reciprocal log rsqrt" -- only the relative error of the operand matters
local IS_COPY = maps.word_set "abs neg clone contiguous reshape flatten to cat index_select gather"

---Returns the factor by which a call amplifies an error in its operand `key`, given that of its result.
---@param name string
---@param key string
---@param constant any the call's other factor, if that does not depend on the input
---@param result_gain number
---@return number
local function compute_gain(name, key, constant, result_gain)
  if IS_SCALE_INVARIANT[name] or name == "div" and key == "other" then
    return math.huge
  elseif IS_COPY[name] then
    return result_gain
  end
  local gain = result_gain < math.huge and result_gain or 1
  if constant and name == "mul" then
    gain = gain * get_magnitude(constant)
  elseif constant and name == "div" then
    gain = gain * get_magnitude(1 / constant)
  elseif name == "linear" or name == "matmul" or name:find "^conv" then
    gain = constant and get_magnitude(constant) or 1
  end
  return gain < MAX_GAIN and gain or 1
end

---Estimates for each operator call the factor, of at least 1, by which later calls amplify an error in its result: the
---constant factors up to the first layer, or infinity if the result is a divisor.
---@param recorder shears.Recorder
---@return table<shears.graph.Node, number> empty if no value is float64
function float64_checks.compute_gains(recorder)
  local gains, storage_gains, has_float64, nodes = {}, {}, false, recorder.graph.nodes
  for _, tensor in pairs(recorder.tensors) do
    has_float64 = has_float64 or is_float64(tensor)
  end
  if not has_float64 then
    return gains
  end
  for index = #nodes, 1, -1 do
    local node = nodes[index]
    local result = node.kind == "operator" and recorder.tensors[node.results[1]]
    if result then
      local result_storage = core.get_layout(result)
      local args, name =
        symbols.resolve(node.arguments, { values = recorder.tensors }), node.name:gsub("_$", "")
      local is_view = name == node.name
        and core.is_tensor(args.input)
        and core.get_layout(args.input) == result_storage
      gains[node] = storage_gains[result_storage] or 1
      for key, operand in pairs(is_view and {} or args) do
        local factor = key ~= "input" and args.input or args.other or args.weight
        local constant = not recorder:depends_on_input(factor) and factor
        local gain = recorder:depends_on_input(operand) and compute_gain(name, key, constant, gains[node])
          or 1
        recorder:visit_storages(operand, function(storage)
          storage_gains[storage] = math.max(storage_gains[storage] or 1, gain)
        end)
      end
    end
  end
  return gains
end

---Returns the reason to reject a call, if its constant is as large as a time stamp or the example loses digits.
---@param args table the arguments of its rule
---@param call shears.compile.Call
---@return string?
function float64_checks.find_lost_digits(args, call)
  local name = call.operator.name
  if not (IS_SUM[name] and is_float64(call.result)) then
    return nil
  end
  local offset = name ~= "matmul" and get_constant_magnitude(args, call) or 0
  if offset >= 2 ^ 24 and offset < 2 ^ 63 and offset ~= 1e9 then -- larger ones stand for infinity; -1e9 is a mask
    return ("plans compute in float32, which loses the digits of a float64 next to %g"):format(offset)
  end
  local rounded_args = {}
  for key, value in pairs(call.tensors) do
    rounded_args[key] = is_float64(value) and value:float() or value
  end
  local deviation = get_magnitude(run.operator(name, rounded_args):double() - call.result)
  local magnitude = get_magnitude(call.result)
  if deviation > math.max(TOLERANCE * magnitude, MIN_ERROR) then
    local message = "plans compute in float32, where this float64 result of magnitude %g is off by %g on the example; "
      .. "subtract the offset before the model"
    return message:format(magnitude, deviation)
  end
end

---Emits the same reduction or matrix product of the operands' magnitudes.
---@param program shears.compile.Program
---@param rule shears.compile.Rule
---@param args table
---@param call shears.compile.Call
---@return shears.compile.View
local function emit_term_magnitudes(program, rule, args, call)
  local magnitudes = maps.merge({}, args)
  for _, key in ipairs { "input", "other" } do
    local operand = args[key]
    magnitudes[key] = operand
      and (
        operand.buffer.values and view.constant(view.get_values(operand):abs())
        or program:unary("abs", operand)
      )
  end
  return program:reshape(assert(rule(program, magnitudes, call)), call.result.shape)
end

---Emits a test for the elements whose terms exceed MAX_RATIO times the larger of the result and 1 / `call.gain`.
---@param program shears.compile.Program
---@param rule shears.compile.Rule
---@param args table the arguments of `rule`
---@param call shears.compile.Call
---@param result shears.compile.View
---@return shears.compile.View? has_cancelled 0 or 1; nil if the call cannot cancel the digits of a float64
function float64_checks.emit_cancellation_test(program, rule, args, call, result)
  local name, tensors, gain = call.operator.name, call.tensors, call.gain or 1
  local key = type(args.input) == "table" and not args.input.buffer.values and "input" or "other"
  local can_cancel = IS_PERIODIC[name] and key == "input" or IS_REDUCTION[name]
  if not is_float64(tensors[key]) then
    return nil
  elseif name == "add" or name == "sub" or IS_COMPARISON[name] then
    local constant = get_constant_magnitude(args, call)
    gain = IS_COMPARISON[name] and 1 or gain
    can_cancel = constant and constant * gain >= MAX_RATIO and constant < math.huge
      or not constant and is_float64(tensors.other)
  end
  if not can_cancel then
    return nil
  end
  local difference = IS_COMPARISON[name] and program:binary("sub", args.input, args.other) or result
  local bound =
    program:binary("mul", program:binary("maximum", program:unary("abs", difference), 1 / gain), MAX_RATIO)
  local terms = IS_REDUCTION[name] and emit_term_magnitudes(program, rule, args, call)
    or program:unary("abs", args[key])
  return program:binary("gt", terms, bound)
end

return float64_checks
