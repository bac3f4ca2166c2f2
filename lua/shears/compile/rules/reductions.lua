-- Lowers reductions, scans, softmax and normalization.
local arrays = require "shears.base.arrays"
local view = require "shears.compile.view"

---@type table<string, shears.compile.Rule>
local rules = {}

---@param program shears.compile.Program
---@param input shears.compile.View
---@param p number
---@param dims integer[]
---@return shears.compile.View
local function emit_norm(program, input, p, dims)
  if p == 2 then
    return program:unary("sqrt", program:reduce("sum", program:unary("square", input), dims))
  elseif p == 0 then
    return program:reduce("sum", program:binary("ne", input, 0), dims)
  end
  local magnitudes = program:unary("abs", input)
  if math.abs(p) == math.huge then
    return program:reduce(p > 0 and "max" or "min", magnitudes, dims)
  elseif p == 1 then
    return program:reduce("sum", magnitudes, dims)
  end
  return program:binary("pow", program:reduce("sum", program:binary("pow", magnitudes, p), dims), 1 / p)
end

local REDUCTIONS = { sum = "sum", mean = "sum", prod = "product", amax = "max", amin = "min" }

function rules.reduce(program, args, call)
  local name = call.operator.name
  local dims = args.dim and #args.dim > 0 and args.dim or arrays.range(1, #args.input.shape)
  if name == "norm" then
    return emit_norm(program, args.input, args.p, dims)
  elseif not REDUCTIONS[name] then
    return nil
  end
  local result = program:reduce(REDUCTIONS[name], args.input, dims)
  if name == "mean" then
    return program:binary("div", result, arrays.product(args.input.shape) / arrays.product(result.shape))
  end
  return result
end

function rules.arg_reduce(program, args, call)
  local dims = args.dim and { args.dim } or arrays.range(1, #args.input.shape)
  return program:reduce(call.operator.name, args.input, dims)
end

function rules.softmax(program, args, call)
  return program:map_along({ opcode = call.operator.name }, args.input, { args.dim })
end

function rules.layer_norm(program, args)
  local rank = #args.input.shape
  local dims = arrays.range(rank - #args.normalized_shape + 1, rank)
  local result = program:map_along({ opcode = "standardize", epsilon = args.eps }, args.input, dims)
  result = args.weight and program:binary("mul", result, args.weight) or result
  return args.bias and program:binary("add", result, args.bias) or result
end

function rules.scan(program, args, call)
  return program:map_along({ opcode = "scan", kind = call.operator.name }, args.input, { args.dim })
end

function rules.batch_norm(program, args)
  local rank = #args.input.shape
  local function broadcast_channels(values)
    for _ = 3, rank do
      values = view.insert(values, 2)
    end
    return values
  end
  local mean, variance = args.running_mean, args.running_var
  if args.training and mean then
    return nil, "in training it changes its running statistics"
  elseif mean then
    local deviation = program:binary("pow", program:binary("add", variance, args.eps), 0.5)
    local scale = program:binary("div", args.weight or 1, deviation)
    local shift = program:binary("sub", args.bias or 0, program:binary("mul", mean, scale))
    local scaled = program:binary("mul", args.input, broadcast_channels(scale))
    return program:binary("add", scaled, broadcast_channels(shift))
  end
  local dims = arrays.range(1, rank)
  table.remove(dims, 2)
  local result = program:map_along({ opcode = "standardize", epsilon = args.eps }, args.input, dims)
  result = args.weight and program:binary("mul", result, broadcast_channels(args.weight)) or result
  return args.bias and program:binary("add", result, broadcast_channels(args.bias)) or result
end

return rules
