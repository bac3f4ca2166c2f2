-- Helpers that define composite operators and validate their arguments.
local arguments = require "shears.base.arguments"
local arrays = require "shears.base.arrays"
local fail = require("shears.base.errors").fail
local ops = require("shears.core").ops

local M = {}

M.INPUT = { "input", "tensor" }

---Creates a function that validates its positional and named arguments, and passes them to `body` in order.
---@param name string
---@param parameters shears.Parameter[]
---@param body function
---@return function
function M.define(name, parameters, body)
  local parse = arguments.create_parser(name, parameters)
  return function(...)
    local args, values = parse(...), {}
    for i, parameter in ipairs(parameters) do
      values[i] = args[parameter[1]]
    end
    return body(table.unpack(values, 1, #parameters))
  end
end

---Like `define`, for a function whose array of integers may also be passed as separate arguments.
---@param name string
---@param parameters shears.Parameter[]
---@param body function
---@return function
function M.define_variadic(name, parameters, body)
  local call = M.define(name, parameters, body)
  local first_index = parameters[1] == M.INPUT and 2 or 1
  return function(...)
    local args, integers = table.pack(...), {}
    while type(args[first_index + #integers]) == "number" do
      table.insert(integers, args[first_index + #integers])
    end
    if #integers == 0 then
      return call(...)
    elseif first_index == 1 then
      return call(integers, table.unpack(args, 1 + #integers, args.n))
    end
    return call(args[1], integers, table.unpack(args, 2 + #integers, args.n))
  end
end

---Converts `input` to the type that float arithmetic on it uses.
---@param input shears.Tensor
---@return shears.Tensor
function M.to_float(input)
  return input.dtype == "float64" and input or input:float()
end

---Creates the in-place form NAME_ of each of `names`, which writes the result to its first argument.
---@param functions table<string, function>
---@param names string[]
---@return table<string, function>
function M.define_inplace(functions, names)
  local methods = {}
  for _, name in ipairs(names) do
    local compute = functions[name]
    methods[name .. "_"] = function(target, ...)
      arguments.check(name .. "_: input", target, "tensor")
      -- The input is cloned, since the backward pass needs its value from before the write.
      local result = compute(target:clone(), ...)
      if not arrays.equal(result.shape, target.shape) then
        local message = "%s_: the result has shape %s, which does not fit the tensor's %s"
        fail(message, name, result.shape, target.shape)
      elseif result:is_floating_point() and not target:is_floating_point() then
        fail("%s_: the result is %s, which does not fit a tensor of %s", name, result.dtype, target.dtype)
      end
      return target:copy_(result)
    end
  end
  return methods
end

---@param value? integer|integer[]
---@return integer[]
function M.to_array(value)
  return type(value) == "table" and value or { value }
end

---Formats a shape, as in "[2, 3]".
---@param shape integer[]
---@return string
function M.format_shape(shape)
  return "[" .. table.concat(shape, ", ") .. "]"
end

---The int64 values from 0 to `count` - 1.
---@param count integer
---@return shears.Tensor
function M.arange(count)
  return ops.arange(0, count, { dtype = "int64" })
end

---Rejects an array that is empty or contains a value other than a tensor.
---@param error_prefix string
---@param tensors any[]
---@return shears.Tensor[] plain_tensors with each subclass instance converted to its dense value
function M.check_tensors(error_prefix, tensors)
  local plain_tensors = {}
  for i = 1, math.max(#tensors, 1) do
    plain_tensors[i] = arguments.check(("%s[%d]"):format(error_prefix, i), tensors[i], "tensor")
  end
  return plain_tensors
end

---Validates `dim` for a rank of `count`, and converts a negative `dim` to a positive one.
---@param name string
---@param dim number
---@param count integer
---@return integer
function M.normalize_dim(name, dim, count)
  local position = arguments.check(name .. ": dim", dim, "position")
  if position < -count or position > count then
    fail("%s: dimension %d is out of range: expected 1 to %d, or -%d to -1", name, position, count, count)
  end
  return position < 0 and position + count + 1 or position
end

---Validates and normalizes a dimension of `input`. A scalar is treated as having rank 1.
---@param name string
---@param input shears.Tensor
---@param dim number
---@return integer
function M.check_dim(name, input, dim)
  return M.normalize_dim(name, dim, math.max(input:dim(), 1))
end

---`movedim` for valid positive dimensions, without the cost of parsing its arguments.
---@param input shears.Tensor
---@param source integer
---@param destination integer
---@return shears.Tensor view `input` itself if the dimension stays
function M.move_dim(input, source, destination)
  if source == destination then
    return input
  elseif math.abs(source - destination) == 1 then
    return input:transpose(source, destination)
  end
  local order = arrays.range(1, input:dim())
  table.insert(order, destination, table.remove(order, source))
  return input:permute(order)
end

---Validates and normalizes zero or more distinct dimensions of `input`.
---@param name string
---@param input shears.Tensor
---@param dims? integer|integer[]
---@return integer[]
function M.check_dims(name, input, dims)
  local normalized_dims, seen = {}, {}
  for i, dim in ipairs(M.to_array(dims)) do
    normalized_dims[i] = M.check_dim(name, input, dim)
    if seen[normalized_dims[i]] then
      fail("%s: expected distinct dimensions, got %d twice", name, normalized_dims[i])
    end
    seen[normalized_dims[i]] = true
  end
  return normalized_dims
end

---The shape that both tensors broadcast to.
---@param name string
---@param a shears.Tensor
---@param b shears.Tensor
---@return integer[]
function M.broadcast_shape(name, a, b)
  local a_shape, b_shape, result = { table.unpack(a.shape) }, { table.unpack(b.shape) }, {}
  local rank = math.max(#a_shape, #b_shape)
  for dim = 1, rank do
    local a_size, b_size = a_shape[dim - rank + #a_shape] or 1, b_shape[dim - rank + #b_shape] or 1
    if a_size ~= b_size and a_size ~= 1 and b_size ~= 1 then
      fail("%s: expected shapes that broadcast together, got %s and %s", name, a.shape, b.shape)
    end
    result[dim] = a_size == 1 and b_size or a_size
  end
  return result
end

---@param name string
---@param input shears.Tensor
function M.check_float(name, input)
  if not input:is_floating_point() then
    fail("%s: expected a float type, got %s", name, input.dtype)
  end
end

---@param name string
---@param parameter string
---@param tensor shears.Tensor
---@param min_rank integer
---@param max_rank integer
function M.check_rank(name, parameter, tensor, min_rank, max_rank)
  if tensor:dim() < min_rank or tensor:dim() > max_rank then
    local expected = min_rank == max_rank and min_rank or ("%d or %d"):format(min_rank, max_rank)
    fail("%s: %s: expected rank %s, got shape %s", name, parameter, expected, tensor.shape)
  end
end

---Rejects a tensor unless its elements are integers of 0 or more.
---@param name string
---@param parameter string
---@param tensor shears.Tensor
function M.check_counts(name, parameter, tensor)
  if tensor:is_floating_point() or tensor.dtype == "bool" then
    local message = "%s: %s: expected an integer tensor, got %s (convert it with :long())"
    fail(message, name, parameter, tensor.dtype)
  elseif tensor:numel() > 0 and tensor:amin():item() < 0 then
    fail("%s: %s: expected values of 0 or more, got %d", name, parameter, tensor:amin():item())
  end
end

return M
