-- `sh.Tensor`, the base of tensors that are composed of other tensors, and the dispatch of operators to them.
local arguments = require "shears.base.arguments"
local arrays = require "shears.base.arrays"
local class = require "shears.base.class"
local core = require "shears.core"
local errors = require "shears.base.errors"
local methods = require("shears.tensor.userdata").methods

local MAX_DEPTH <const> = 64

---A subclass defines `tensor_flatten`, `tensor_unflatten` and `dense`. It overrides an operator with a method
---of that name, or with `tensor_function(name, ...)`, which applies in any argument position.
---@class shears.TensorSubclass: shears.Object
---@field [string] any
local Tensor = class.Object:extend "Tensor"
Tensor.__tensor_subclass = true

local subclass = { Tensor = Tensor, is_instance = arguments.is_tensor_subclass }
local is_instance = subclass.is_instance

---@param instance any
---@param name string
---@return function
local function get_method(instance, name)
  return instance.class[name]
    or errors.fail("%s: a tensor subclass must define %s", instance.class_name, name)
end

---Converts an instance to a plain tensor. Any other value is returned unchanged.
---@param value any
---@return any
function subclass.to_dense(value)
  local first_value = value
  for _ = 0, MAX_DEPTH do
    if not is_instance(value) then
      if value ~= first_value and not core.is_tensor(value) then
        errors.raise_expected(first_value.class_name .. ":dense", "a tensor", value)
      end
      return value
    end
    value = get_method(value, "dense")(value)
  end
  local message = "%s:dense: expected at most %d levels of nesting and no cycle"
  errors.fail(message, first_value.class_name, MAX_DEPTH)
end

arguments.to_dense = subclass.to_dense

---How to rebuild an instance from its leaves. An entry of `inner` is false for a leaf.
---@class shears.SubclassLayout
---@field class table
---@field names string[]
---@field inner (shears.SubclassLayout|false)[]
---@field metadata any

---@param instance any
---@param output {leaves: shears.Tensor[], paths: string[]}
---@param path string
---@param depth integer
---@return shears.SubclassLayout
local function flatten(instance, output, path, depth)
  local error_prefix = instance.class_name .. ":tensor_flatten"
  if depth > MAX_DEPTH then
    errors.fail("%s: expected at most %d levels of nesting and no cycle", error_prefix, MAX_DEPTH)
  end
  get_method(instance, "tensor_unflatten")
  local names, metadata = get_method(instance, "tensor_flatten")(instance)
  if not arguments.is_array(names) or #names == 0 then
    errors.raise_expected(error_prefix, "an array with the names of the inner tensors", names)
  end
  local layout = { class = instance.class, names = { table.unpack(names) }, inner = {}, metadata = metadata }
  for i, name in ipairs(names) do
    local inner = instance[arguments.check(error_prefix, name, "string")]
    layout.inner[i] = is_instance(inner) and flatten(inner, output, path .. "." .. name, depth + 1)
    if not layout.inner[i] then
      output.leaves[#output.leaves + 1] =
        arguments.check(("%s: %s"):format(error_prefix, name), inner, "tensor")
      output.paths[#output.paths + 1] = path .. "." .. name
    end
  end
  return layout
end

---@param instance any
---@return shears.Tensor[] leaves from left to right
---@return shears.SubclassLayout layout
---@return string[] paths of the leaves, as in ".a.b"
function subclass.flatten(instance)
  local output = { leaves = {}, paths = {} }
  local layout = flatten(instance, output, "", 1)
  return output.leaves, layout, output.paths
end

---@param layout shears.SubclassLayout
---@param leaves shears.Tensor[]
---@return any instance
function subclass.unflatten(layout, leaves)
  local leaf_count = 0
  local function build_level(level)
    if not level then
      leaf_count = leaf_count + 1
      return leaves[leaf_count]
    end
    local inner = {}
    for i, name in ipairs(level.names) do
      inner[name] = build_level(level.inner[i])
    end
    local instance = level.class.tensor_unflatten(inner, level.metadata)
    if not is_instance(instance) then
      local error_prefix = level.class.class_name .. ".tensor_unflatten"
      errors.raise_expected(error_prefix, "an instance of a tensor subclass", instance)
    end
    return instance
  end
  return build_level(layout)
end

---Returns an instance with the same layout, and `convert` applied to each leaf.
---@param instance any
---@param convert fun(leaf: shears.Tensor): shears.Tensor
---@return any
function subclass.map(instance, convert)
  local leaves, layout = subclass.flatten(instance)
  return subclass.unflatten(layout, arrays.map(leaves, convert))
end

---Replaces each instance in arguments, options and arrays with the result of `visit`.
---@param value any
---@param visit fun(instance: any): any
---@param depth integer
---@return any
local function replace_instances(value, visit, depth)
  if is_instance(value) then
    return visit(value)
  elseif type(value) ~= "table" or depth == 0 then
    return value
  end
  local copy, is_changed = {}, false
  for _, iterate in ipairs { ipairs, pairs } do -- visits positional arguments first, in order
    for key, item in iterate(value) do
      if copy[key] == nil then
        copy[key] = replace_instances(item, visit, depth - 1)
        is_changed = is_changed or not rawequal(copy[key], item)
      end
    end
  end
  return is_changed and copy or value
end

---Returns the overrides that are running in this job. Inside one, the same operator receives dense values.
---@return table<function, table<string, boolean>>
local function get_running_overrides()
  local locals = core.job.locals
  locals.overrides = locals.overrides or setmetatable({}, { __mode = "k" })
  return locals.overrides
end

---@param override function?
---@param name string
---@param ... any
---@return table results packed; empty if there is no override or it is already running
local function try_override(override, name, ...)
  local running_names = get_running_overrides()
  if not override or (running_names[override] or {})[name] then
    return {}
  end
  running_names[override] = running_names[override] or {}
  local _ <close> = setmetatable({}, {
    __close = function()
      running_names[override][name] = nil
    end,
  })
  running_names[override][name] = true
  return table.pack(override(...))
end

---Runs an operator or a tensor method whose arguments include instances.
---@param name string
---@param fallback function called with dense values
---@param ... any
---@return any ...
local function dispatch(name, fallback, ...)
  local args = table.pack(...)
  local first_value = is_instance(args[1]) and args[1]
  local results = try_override(first_value and first_value.class[name] or nil, name, ...)
  replace_instances(args, function(instance)
    if results[1] == nil then
      results = try_override(instance.class.tensor_function, name, name, table.unpack(args, 1, args.n))
    end
    return instance
  end, 3)
  if results[1] ~= nil then
    return table.unpack(results, 1, results.n)
  elseif first_value and name:sub(-1) == "_" then
    local message = "%s: %s does not define it, and a write to its dense value would be lost"
    errors.fail(message, name, first_value.class_name)
  end
  return fallback(table.unpack(replace_instances(args, subclass.to_dense, 3), 1, args.n))
end

core.set_hook("subclass_operator", function(name, ...)
  return dispatch(name, core.ops[name], ...)
end)

---The methods of plain tensors, wrapped for instances on first use.
local wrapped_methods = setmetatable({}, {
  __index = function(cache, name)
    cache[name] = methods[name] and function(...)
      return dispatch(name, methods[name], ...)
    end
    return rawget(cache, name)
  end,
})

local DENSE_FIELDS = { shape = true, dtype = true, ndim = true, T = true, mT = true, requires_grad = true }

---@param key any
---@return any
function Tensor:__index(key)
  local attribute = getmetatable(self)[key]
  if attribute ~= nil then
    return attribute
  elseif DENSE_FIELDS[key] or type(key) ~= "string" then
    return subclass.to_dense(self)[key]
  end
  return wrapped_methods[key]
end

for metamethod, name in pairs { __add = "add", __sub = "sub", __mul = "mul", __div = "div", __pow = "pow" } do
  Tensor[metamethod] = core.ops[name]
end

function Tensor:__unm()
  return core.ops.neg(self)
end

function Tensor:__len()
  return #subclass.to_dense(self)
end

---An instance with the same layout, and no history.
---@return any
function Tensor:detach()
  return subclass.map(self, core.ops.detach)
end

---An instance with the same layout, and a copy of the elements.
---@return any
function Tensor:clone()
  return subclass.map(self, core.ops.clone)
end

---@return string
function Tensor:__tostring()
  local parts = {}
  for i, name in ipairs(get_method(self, "tensor_flatten")(self)) do
    parts[i] = ("%s = %s"):format(name, self[name])
  end
  return ("%s(%s)"):format(self.class_name, table.concat(parts, ", "))
end

return subclass
