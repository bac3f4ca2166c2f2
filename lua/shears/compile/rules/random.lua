-- Lowers random operators, which draw new values on each run.
local data_movement = require "shears.compile.data_movement"
local view = require "shears.compile.view"

---@type table<string, shears.compile.Rule>
local rules = {}

function rules.dropout(program, args)
  if not args.training or args.p == 0 then
    return args.input
  end
  local keep_mask = program:binary("ge", program:random("uniform", args.input.shape), args.p)
  local scale = args.p < 1 and 1 / (1 - args.p) or 0
  return program:binary("mul", args.input, program:binary("mul", keep_mask, scale))
end

function rules.uniform(program, args)
  local noise = program:random("uniform", args.input.shape)
  return program:binary("add", program:binary("mul", noise, args.to - args.from), args.from)
end

function rules.normal(program, args)
  local noise = program:random("normal", args.input.shape)
  return program:binary("add", program:binary("mul", noise, args.std), args.mean)
end

function rules.bernoulli(program, args)
  return program:binary("lt", program:random("uniform", args.input.shape), args.input)
end

function rules.random(program, args)
  local noise = program:binary("mul", program:random("uniform", args.input.shape), args.to - args.from)
  local integers = program:binary("add", program:unary("floor", noise), args.from)
  return program:binary("minimum", integers, args.to - 1)
end

function rules.randperm(program, args)
  return data_movement.argsort(program, program:random("uniform", { args.n }), 1, args.n, false)
end

-- Exponential race: each waiting time is the smallest with a probability proportional to its rate.
function rules.multinomial(program, args)
  local is_repeated = args.replacement or args.num_samples == 1
  local rates = is_repeated and view.insert(args.input, #args.input.shape, args.num_samples) or args.input
  local keys = program:binary("div", rates, program:unary("log", program:random("uniform", rates.shape)))
  return is_repeated and program:reduce("argmin", keys, { #keys.shape })
    or data_movement.argsort(program, keys, #keys.shape, args.num_samples, false)
end

return rules
