-- Lowers views, copies and elementwise operators.
local core = require "shears.core"
local data_movement = require "shears.compile.data_movement"
local opcodes = require "shears.compile.opcodes"
local view = require "shears.compile.view"

---@type table<string, shears.compile.Rule>
local rules = {}

function rules.view(_, args)
  return args.input
end

function rules.convert(program, args, call)
  return program:cast(args.input, call.tensors.input.dtype, call.result.dtype)
end

function rules.copy(program, args, call)
  local dtype = core.is_tensor(call.tensors.src) and call.tensors.src.dtype or "float32"
  return view.expand(program:cast(view.from_operand(args.src), dtype, call.result.dtype), call.result.shape)
end

function rules.unary(program, args, call)
  local name = args.approximate == "tanh" and "gelu_tanh" or opcodes.unary.kinds[call.operator.code + 1]
  local settings = {}
  for _, parameter in ipairs(call.operator.parameters) do
    if parameter.kind == "number" then
      settings[#settings + 1] = args[parameter.name]
    end
  end
  return program:cast(program:unary(name, args.input, settings[1], settings[2]), "int64", call.result.dtype)
end

function rules.binary(program, args, call)
  local other = args.other or args.exponent
  if args.alpha and args.alpha ~= 1 then
    other = program:binary("mul", other, args.alpha)
  end
  local result = program:binary(opcodes.binary.kinds[call.operator.code + 1], args.input, other)
  local dtype = call.operator.code >= opcodes.binary.kind_codes.eq and "bool" or "int64"
  return program:cast(result, dtype, call.result.dtype)
end

function rules.where(program, args)
  return program:select(args.condition, args.input, args.other)
end

function rules.clamp(program, args)
  local low, high = args.min or -math.huge, args.max or math.huge
  low, high = view.get_scalar(low) or low, view.get_scalar(high) or high
  if type(low) == "number" and type(high) == "number" and low == low and high == high then
    return program:unary("hardtanh", args.input, low, high)
  end
  local clamped = args.min and program:binary("maximum", args.input, low) or args.input
  return args.max and program:binary("minimum", clamped, high) or clamped
end

function rules.cat(program, args)
  return data_movement.concat(program, args.tensors, args.dim)
end

for _, name in ipairs { "tril", "triu" } do
  rules[name] = function(program, args)
    local ones = core.ops.full(view.slice(args.input.shape, #args.input.shape - 1), 1.0)
    return program:select(view.constant(core.ops[name](ones, args.diagonal)), args.input, 0)
  end
end

return rules
