-- Helpers of the built-in layers: class definition from a parameter list, weights, and printing.
local Module = require "shears.module"
local arguments = require "shears.base.arguments"
local arrays = require "shears.base.arrays"
local autograd = require "shears.tensor.autograd"
local creation = require "shears.tensor.creation"
local initializers = require "shears.nn.initializers"
local slots = require "shears.module.slots"

local layer = {}

---Creates a class whose instances are single graph nodes. Its `init` validates the arguments, stores each in
---the field of its name unless `setup` removes it from `args`, and calls `reset_parameters` if defined.
---@param name string
---@param parameters shears.Parameter[]
---@param setup? fun(self: any, args: table<string, any>) runs first, and may modify `args`
---@return any
function layer.define(name, parameters, setup)
  local class, parse = Module:extend(name), arguments.create_parser(name, parameters)
  class.is_layer = true

  function class:init(...)
    local args = parse(...)
    if setup then
      setup(self, args)
    end
    for _, parameter in ipairs(parameters) do
      if args[parameter[1]] ~= nil then
        self[parameter[1]] = args[parameter[1]]
      end
    end
    if self.reset_parameters then
      self:reset_parameters()
    end
  end

  return class
end

---Creates a weightless layer class whose `forward` calls `compute(input, settings...)`.
---@param name string
---@param parameters shears.Parameter[]
---@param compute function
---@param printed_fields? string[] as for `layer.format_fields`; all settings by default
---@param setup? fun(self: any, args: table<string, any>) as for `layer.define`
---@return any
function layer.define_op(name, parameters, compute, printed_fields, setup)
  local class, names = layer.define(name, parameters, setup), arrays.pluck(parameters, 1)

  function class:forward(input)
    local settings = {}
    for i, setting in ipairs(names) do
      settings[i] = self[setting]
    end
    return compute(input, table.unpack(settings, 1, #names))
  end

  function class:extra_repr()
    return layer.format_fields(self, printed_fields or names)
  end

  return class
end

---Registers a parameter of this shape, filled with zeros.
---@param module any
---@param key string
---@param shape integer[]|false|nil if false or nil, `key` is registered as absent
function layer.add_parameter(module, key, shape)
  module:register_parameter(key, shape and slots.Parameter(creation.zeros(shape)) or nil)
end

---Returns the shape of a weight, without evaluating its parametrizations.
---@param module any
---@param key string
---@return integer[]
function layer.get_shape(module, key)
  return slots.find(module, key, module.class_name):shape()
end

---Assigns the result of `initializer` to a weight, if present. Unlike an in-place write, this works under a
---mask or a chain.
---@param module any
---@param key string
---@param initializer fun(tensor: shears.Tensor, ...: any): shears.Tensor
---@param ... any passed to the initializer
function layer.reset_tensor(module, key, initializer, ...)
  local _ <close> = autograd.no_grad()
  local current = module[key]
  if current then
    module[key] = initializer(creation.zeros(current.shape, { dtype = current.dtype }), ...)
  end
end

---PyTorch's default initialization of `weight` and `bias`: uniform within 1 / sqrt(fan_in) of 0.
---@param module any
function layer.reset_by_fan_in(module)
  local fan_in = arrays.product(layer.get_shape(module, "weight"), 2)
  local bound = fan_in > 0 and fan_in ^ -0.5 or 0
  layer.reset_tensor(module, "weight", initializers.uniform_, -bound, bound)
  layer.reset_tensor(module, "bias", initializers.uniform_, -bound, bound)
end

---@param value any
---@return string
local function format_setting(value)
  if type(value) == "table" then
    local entries = arrays.map(value, format_setting)
    return "(" .. table.concat(entries, ", ") .. (#entries == 1 and ",)" or ")")
  end
  return tostring(value)
end

---Formats fields as PyTorch does. An entry "name" yields `name=value`, "=name" only the value, and "name?"
---nothing if the field is nil or false.
---@param fields any a module, or a table
---@param entries string[]
---@return string
function layer.format_fields(fields, entries)
  local parts = {}
  for _, entry in ipairs(entries) do
    local bare, name, optional = entry:match "^(=?)([%w_]+)(%??)$"
    if optional == "" or fields[name] then
      parts[#parts + 1] = (bare == "" and name .. "=" or "") .. format_setting(fields[name])
    end
  end
  return table.concat(parts, ", ")
end

return layer
