-- Functions that create tensors. Each takes the options `dtype` and `requires_grad`.
local arguments = require "shears.base.arguments"
local core = require "shears.core"
local errors = require "shears.base.errors"
local tracer = require "shears.tensor.tracer"

local ops = core.ops
local creation = {}

---Creates a parser for these parameters, followed by `dtype` and `requires_grad`.
---@param name string
---@param ... shears.Parameter
---@return fun(...: any): table<string, any>
local function new_parser(name, ...)
  local parameters = { ... }
  parameters[#parameters + 1] = { "dtype", "dtype?" }
  parameters[#parameters + 1] = { "requires_grad", "boolean", false }
  return arguments.create_parser(name, parameters)
end

---@param t shears.Tensor
---@param args table<string, any>
---@return shears.Tensor
local function apply_options(t, args)
  core.set_requires_grad(t, args.requires_grad)
  return t
end

local parse_tensor = new_parser("tensor", { "data", "any" })

---A new tensor from a number, nested arrays of numbers or booleans, or a tensor. Numbers become float32.
---@param ... any data, dtype, requires_grad
---@return shears.Tensor
function creation.tensor(...)
  local args = parse_tensor(...)
  if core.is_tensor(args.data) then
    return apply_options(args.data:detach():to(args.dtype or args.data.dtype):clone(), args)
  end
  local first_element = args.data
  for _ = 1, core.MAX_RANK do
    if type(first_element) == "table" then
      first_element = rawget(first_element, 1)
    end
  end
  local dtype = args.dtype or type(first_element) == "boolean" and "bool" or "float32"
  return apply_options(tracer.record_literal(core.from_list(args.data, dtype)), args)
end

---Packs sizes that were passed as separate arguments, as in `zeros(2, 3, options)`.
---@param name string
---@param ... any
---@return any ...
local function pack_sizes(name, ...)
  if type((...)) == "table" then
    return ...
  end
  local sizes, count = { ... }, select("#", ...)
  local options = count > 0 and type(sizes[count]) == "table" and sizes[count] or nil
  if options then
    sizes[count], count = nil, count - 1
  end
  for i = 1, count do
    arguments.check(name .. ": size", sizes[i], "integer")
  end
  return sizes, options
end

---`zeros`, `ones`: A tensor of zeros or ones. The size is an array, or separate integers.

---`empty`: The same as `zeros`, so that scripts cannot read uninitialized memory.

---`zeros_like`, `ones_like`, `empty_like`: The same as `zeros`, `ones` or `empty`, with the input's shape and type.
for name, value in pairs { zeros = 0, ones = 1, empty = 0 } do
  local parse = new_parser(name, { "size", "integers" })
  creation[name] = function(...)
    local args = parse(pack_sizes(name, ...))
    return apply_options(ops.full(args.size, value, args.dtype), args)
  end

  local parse_like = new_parser(name .. "_like", { "input", "tensor" })
  creation[name .. "_like"] = function(...)
    local args = parse_like(...)
    return creation.full_like(args.input, value, args.dtype, args.requires_grad)
  end
end

local parse_full = new_parser("full", { "size", "integers" }, { "fill_value", "any" })

---A tensor filled with `fill_value`.
---@param ... any size, fill_value, dtype, requires_grad
---@return shears.Tensor
function creation.full(...)
  local args = parse_full(...)
  return apply_options(ops.full(args.size, args.fill_value, args.dtype), args)
end

local parse_full_like = new_parser("full_like", { "input", "tensor" }, { "fill_value", "any" })

---A tensor filled with `fill_value`, with the shape and type of `input`.
---@param ... any input, fill_value, dtype, requires_grad
---@return shears.Tensor
function creation.full_like(...)
  local args = parse_full_like(...)
  return apply_options(ops.full(args.input.shape, args.fill_value, args.dtype or args.input.dtype), args)
end

local parse_eye = new_parser("eye", { "n", "count" }, { "m", "count?" })

---A matrix with ones on its diagonal.
---@param ... any n, m, dtype, requires_grad
---@return shears.Tensor
function creation.eye(...)
  local args = parse_eye(...)
  local matrix = ops.full({ args.n, args.m or args.n }, 0, args.dtype)
  matrix:diagonal():copy_(1)
  return apply_options(matrix, args)
end

local parse_arange = new_parser(
  "arange",
  { "start", "number?" },
  { "stop", "number?" },
  { "step", "number", 1 }
)

---The numbers from `start` (0 by default) up to, but not including, `stop`. As in PyTorch, integers produce
---int64, so that the result can serve as indices.
---@param ... any start, stop, step, dtype, requires_grad
---@return shears.Tensor
function creation.arange(...)
  local args = parse_arange(...)
  local start, stop = args.stop and args.start or 0, args.stop or args.start
  if not stop then
    errors.raise_expected("arange: stop", "a number", nil)
  end
  local dtype = args.dtype or math.type(start + stop + args.step) == "integer" and "int64" or "float32"
  return apply_options(ops.arange(start, stop, args.step, dtype), args)
end

local parse_linspace = new_parser(
  "linspace",
  { "start", "number" },
  { "stop", "number" },
  { "steps", "count" }
)

---`steps` evenly spaced numbers from `start` to `stop`, both included.
---@param ... any start, stop, steps, dtype, requires_grad
---@return shears.Tensor
function creation.linspace(...)
  local args = parse_linspace(...)
  return apply_options(ops.linspace(args.start, args.stop, args.steps, args.dtype), args)
end

return creation
