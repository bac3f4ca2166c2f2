-- Defines the fields, methods and metamethods of the tensor userdata, and collects the tensor functions.
local Size = require "shears.tensor.size"
local arguments = require "shears.base.arguments"
local arrays = require "shears.base.arrays"
local autograd = require "shears.tensor.autograd"
local composites = require "shears.tensor.composites"
local core = require "shears.core"
local errors = require "shears.base.errors"
local maps = require "shears.base.maps"
local tracer = require "shears.tensor.tracer"

local ops = core.ops

---An array of numbers of one type, with up to 8 dimensions. `+ - * / ^ % //` work element by element, and `& | ~`
---on bool tensors. `#t` is the first size, and `t[i]`, `t[mask]` and `t[{i, {first, last}}]` read or write a part.
---@class shears.Tensor
---@field shape integer[] the size of each dimension; it prints, and compares with `==`
---@field dtype string "float32", "float64", "float16", "bfloat16", "int64", "int32", "int8", "uint8" or "bool"
---@field ndim integer the number of dimensions
---@field T shears.Tensor the dimensions in reverse
---@field mT shears.Tensor the last two dimensions swapped
---@field data shears.Tensor the elements without their history; assigning replaces the elements of a leaf
---@field grad shears.Tensor? the sum of the gradients that `backward` has computed; assigning nil clears it
---@field grad_fn string? the operator that computed this tensor
---@field requires_grad boolean whether gradients flow to it; it can be set on a leaf
---@field is_leaf boolean whether it has no history
---@field is_sparse boolean false
---@field [string] any every public operator is a method
---@field [integer|shears.Tensor|table] shears.Tensor
---@operator add(shears.Tensor|number): shears.Tensor
---@operator sub(shears.Tensor|number): shears.Tensor
---@operator mul(shears.Tensor|number): shears.Tensor
---@operator div(shears.Tensor|number): shears.Tensor
---@operator pow(shears.Tensor|number): shears.Tensor
---@operator unm: shears.Tensor
---@operator len: integer
local Tensor = {
  ---The number of dimensions.
  ---@type fun(self: shears.Tensor): integer
  dim = core.get_rank,
  ---The number of elements.
  ---@type fun(self: shears.Tensor): integer
  numel = core.count_elements,
  ---The size of one element in bytes.
  ---@type fun(self: shears.Tensor): integer
  element_size = core.get_element_size,
  ---Whether the elements are stored in row-major order, without gaps.
  ---@type fun(self: shears.Tensor): boolean
  is_contiguous = core.is_dense,
  ---Makes `backward` store the gradient of a computed tensor in its `grad`, as it does for a leaf.
  ---@type fun(self: shears.Tensor)
  retain_grad = core.retain_grad,
}

local parse_backward = arguments.create_parser("backward", {
  { "input", "tensor" },
  { "gradient", "tensor?" },
  { "retain_graph", "boolean", false },
  { "create_graph", "boolean", false },
})

---Adds this tensor's gradients to the `grad` of every leaf that it depends on. A tensor with several elements
---requires a `gradient` of the same shape.
---@param ... any input, gradient, retain_graph, create_graph
function Tensor.backward(...)
  local args = parse_backward(...)
  autograd.backward(args.input, args.gradient, args.retain_graph, args.create_graph)
end

---@param error_prefix string
---@param values integer[]
---@param dim integer?
---@return any
local function select_dim(error_prefix, values, dim)
  setmetatable(values, Size)
  if arguments.is_named(dim) then
    dim = arguments.parse_options(error_prefix, dim, { { "dim", "position?" } }).dim
  end
  if dim == nil then
    return values
  end
  dim = arguments.check(error_prefix .. ": dim", dim, "position")
  return values[dim]
    or errors.fail("%s: dimension %d is out of range: the tensor has %d", error_prefix, dim, #values)
end

---The shape, or the size of one dimension.
---@param dim integer?
---@return any
function Tensor:size(dim)
  return select_dim("size", core.get_shape(self), dim)
end

---The strides in elements, or the stride of one dimension.
---@param dim integer?
---@return any
function Tensor:stride(dim)
  return select_dim("stride", select(4, core.get_layout(self)), dim)
end

---Whether its type is one of the four float types.
---@return boolean
function Tensor:is_floating_point()
  return core.get_dtype(self):find "float" ~= nil
end

---The only element, as a Lua number or boolean.
---@return any
function Tensor:item()
  tracer.record_read(self)
  return core.item(self)
end

---The elements, as nested arrays.
---@return any
function Tensor:tolist()
  tracer.record_read(self)
  return core.to_list(self)
end

local userdata = {
  methods = Tensor,
  ---Raises if `t` is a weight that a slot derives, since a change of its `field` would be lost. module/slot.lua
  ---replaces this function; no tensor is derived before that file is loaded.
  ---@type fun(t: shears.Tensor, field: string)
  check_not_derived = function() end,
}

local parse_requires_grad =
  arguments.create_parser("requires_grad_", { { "requires_grad", "boolean", true } })

---Sets `requires_grad`.
---@param ... any requires_grad
---@return shears.Tensor self
function Tensor:requires_grad_(...)
  userdata.check_not_derived(arguments.check("requires_grad_: input", self, "tensor"), "requires_grad")
  core.set_requires_grad(self, parse_requires_grad(...).requires_grad)
  return self
end

---@type table<string, fun(t: shears.Tensor): any>
local getters = {
  dtype = core.get_dtype,
  ndim = core.get_rank,
  data = ops.detach,
  grad = core.get_grad,
  grad_fn = core.get_grad_fn,
  requires_grad = core.requires_grad,
  shape = function(t)
    return setmetatable(core.get_shape(t), Size)
  end,
  is_leaf = function(t)
    return core.get_grad_fn(t) == nil
  end,
  is_sparse = function()
    return false
  end,
  mT = function(t)
    return ops.transpose(t, -2, -1)
  end,
  T = function(t)
    local order = {}
    for dim = core.get_rank(t), 1, -1 do
      order[#order + 1] = dim
    end
    return ops.permute(t, order)
  end,
}

local setters = { grad = core.set_grad, requires_grad = core.set_requires_grad, data = core.replace_data }

local functions = {}
userdata.functions = functions

---True for a tensor, and for an instance of a subclass.
---@param value any
---@return boolean
function functions.is_tensor(value)
  return core.is_tensor(value) or arguments.is_tensor_subclass(value)
end

for name, definition in pairs(core.operators) do
  if definition.is_function then
    functions[name] = ops[name]
  end
  if definition.is_method then
    Tensor[name], Tensor[name .. "_"] = ops[name], ops[name .. "_"]
  end
end

---Overwrites the elements with those of `src`, converted and broadcast.
---@type fun(self: shears.Tensor, src: shears.Tensor|number|boolean): shears.Tensor
Tensor.copy_ = ops.copy_

---Fills the tensor with numbers drawn uniformly from `from` (0) up to, but not including, `to` (1).
---@type fun(self: shears.Tensor, from?: number, to?: number, generator?: shears.Generator): shears.Tensor
Tensor.uniform_ = ops.uniform_

---Fills the tensor from a normal distribution, by default with `mean` 0 and `std` 1.
---@type fun(self: shears.Tensor, mean?: number, std?: number, generator?: shears.Generator): shears.Tensor
Tensor.normal_ = ops.normal_

---Fills the tensor with integers drawn uniformly from `from` up to, but not including, `to`.
---@type fun(self: shears.Tensor, from: integer, to: integer, generator?: shears.Generator): shears.Tensor
Tensor.random_ = ops.random_

maps.merge(functions, maps.union { composites.both, composites.functions })
maps.merge(Tensor, maps.union { composites.both, composites.methods })

local subscripts = require "shears.tensor.subscripts"

local metamethods = {
  __add = ops.add,
  __sub = ops.sub,
  __mul = ops.mul,
  __div = ops.div,
  __pow = ops.pow,
  __mod = ops.remainder,
  __idiv = ops.floor_divide,
  __band = ops.logical_and,
  __bor = ops.logical_or,
  __bxor = ops.logical_xor,
  __tostring = require "shears.tensor.printing",
}

-- The bitwise operators are logical operators on bool tensors; there is no bit arithmetic on other dtypes.
for name, symbol in pairs { __band = "&", __bor = "|", __bxor = "~", __bnot = "~" } do
  ---@type function
  local operator = metamethods[name] or Tensor.logical_not
  metamethods[name] = function(a, b)
    for _, operand in ipairs { a, b } do
      if type(operand) ~= "boolean" and not (core.is_tensor(operand) and operand.dtype == "bool") then
        errors.raise_expected(symbol, "bool tensors", operand)
      end
    end
    return operator(a, b)
  end
end

function metamethods.__unm(t)
  return ops.neg(t)
end

function metamethods.__len(t)
  return core.get_shape(t)[1] or errors.raise_expected("#", "at least one dimension", t)
end

function metamethods.__lt()
  errors.fail "Lua's < and > return one boolean: compare tensors with :lt() and :gt(), or take :item() first"
end

function metamethods.__le()
  errors.fail "Lua's <= and >= return one boolean: compare tensors with :le() and :ge(), or take :item() first"
end

local DEVICE_HINT = "shears runs only on the CPU, so omit it"

---Error hints for the attributes of PyTorch's tensors that are not supported.
local UNSUPPORTED_HINTS = {
  cpu = DEVICE_HINT,
  cuda = DEVICE_HINT,
  device = DEVICE_HINT,
  numpy = "use :tolist(), or sh.save it as a .npy file",
  register_hook = "read a gradient with :retain_grad(), or change it with an sh.autograd.Function",
}

function metamethods.__index(t, key)
  local method = Tensor[key]
  if method then
    return method
  elseif getters[key] then
    return getters[key](t)
  elseif type(key) ~= "string" then
    return subscripts.get(t, key)
  elseif UNSUPPORTED_HINTS[key] then
    errors.fail("tensor: there is no %s: %s", key, UNSUPPORTED_HINTS[key])
  end
  local known_names = arrays.extend(maps.sorted_keys(Tensor), maps.sorted_keys(getters))
  errors.raise_unknown("tensor", "method or field", key, known_names)
end

function metamethods.__newindex(t, key, value)
  if type(key) ~= "string" then
    subscripts.set(t, key, value)
  elseif setters[key] then
    if key ~= "grad" then
      userdata.check_not_derived(t, key)
    end
    setters[key](t, value)
  else
    errors.raise_unknown("tensor", "writable field", key, maps.sorted_keys(setters))
  end
end

core.extend_metatable("shears.Tensor", metamethods)

return userdata
