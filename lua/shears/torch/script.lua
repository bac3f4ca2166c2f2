-- Imports TorchScript, scripted or traced, from the unpickled contents of its archive.
local Builder = require "shears.torch.builder"
local Program = require "shears.torch.program"
local container_metadata = require "shears.base.container_metadata"
local core = require "shears.core"
local errors = require "shears.base.errors"
local limits = require "shears.torch.limits"
local values = require "shears.torch.values"

local NONE = values.NONE

---@class shears.torch.ScriptArchive
---@field root any the object in `data.pkl`
---@field constants any the tuple in `constants.pkl`
---@field traced_inputs any? the example of a traced model
---@field sources table<string, string> by the qualified name of the Python module

---@param program shears.torch.Program
---@param value any
---@return shears.torch.Class? class if `value` is a module
local function find_module_class(program, value)
  local class = container_metadata.get_kind(value) == "object"
    and program:find_definition(container_metadata.get(value).class --[[@as string]])
  return class and class.base == "Module" and class or nil
end

---Converts an attribute that is neither a module nor a tensor.
---@param builder shears.torch.Builder
---@param value any
---@param convert_tensor fun(tensor: shears.Tensor): any
---@param depth integer
---@return any
local function convert_value(builder, value, convert_tensor, depth)
  local metadata = container_metadata.get(value)
  builder:count_members(1)
  limits.check("the nesting of an attribute", depth, limits.MAX_DEPTH)
  if not metadata then
    return core.is_tensor(value) and convert_tensor(value) or value == nil and NONE or value
  end
  ---@type any
  local result = metadata.kind == "dict" and values.Dict()
    or container_metadata.is_opaque(value) and values.Instance(metadata.class --[[@as string]])
    or {}
  for _, key in ipairs(container_metadata.get_keys(value)) do
    local item = convert_value(builder, value[key], convert_tensor, depth + 1)
    if metadata.kind == "dict" then
      result:set(key, item)
    else
      (result.attributes or result)[key] = item
    end
  end
  return result
end

---@param builder shears.torch.Builder
---@param instance shears.torch.Instance
---@param object table
local function add_attributes(builder, instance, object)
  local class, kinds, member_by_tensor = builder.program:find_definition(instance.type_name), {}, {}
  for list_name, kind in pairs { __parameters__ = "parameter", __buffers__ = "buffer" } do
    for _, item in ipairs(class.constants[list_name] or {}) do
      kinds[item.value or false] = kind
    end
  end
  local other_names = {}
  for _, name in ipairs(container_metadata.get_keys(object)) do
    local value = object[name]
    if type(name) ~= "string" then
      errors.raise_expected(instance.type_name, "the name of an attribute", name)
    elseif core.is_tensor(value) then
      -- Files from before PyTorch 1.6 do not declare their buffers.
      local kind = kinds[name] or class.constants.__buffers__ and "constant" or "buffer"
      member_by_tensor[value] = builder:add_tensor(instance, name, value, kind)
    elseif find_module_class(builder.program, value) then
      add_attributes(builder, builder:add_module(instance, name, container_metadata.get(value).class), value)
    else
      other_names[#other_names + 1] = name
    end
  end
  for _, name in ipairs(other_names) do
    instance.attributes[name] = convert_value(builder, object[name], function(tensor)
      return member_by_tensor[tensor] or builder:add_tensor(instance, name .. "_item", tensor, "constant")
    end, 0)
  end
  for name, expression in pairs(class.constants) do
    if expression.kind == "constant" and instance.attributes[name] == nil then
      instance.attributes[name] = expression.value
    end
  end
  instance.attributes.training = false
end

---@param builder shears.torch.Builder
---@param constants any
local function add_constants(builder, constants)
  if container_metadata.get_kind(constants) ~= "tuple" or container_metadata.get(constants).length == 0 then
    return
  end
  builder.is_frozen = next(builder.tensors) == nil
  local owner = builder:add_module(builder.program.root, "CONSTANTS", "")
  for index = 1, container_metadata.get(constants).length do
    local name, value = "c" .. index - 1, constants[index]
    if core.is_tensor(value) and value:dim() == 0 and value.dtype ~= "float32" then
      owner.attributes[name] = value:item() -- the tracer wraps Python's numbers in tensors
    elseif core.is_tensor(value) then
      builder:add_tensor(owner, name, value, builder.is_frozen and "buffer" or "constant")
    else
      owner.attributes[name] = convert_value(builder, value, function(tensor)
        return builder:add_tensor(owner, name .. "_item", tensor, "constant")
      end, 0)
    end
  end
end

---@param traced_inputs any a list of examples by the name of the method
---@return {shape: integer[]?, dtype: string?}[]
local function describe_inputs(traced_inputs)
  local inputs, example = {}, type(traced_inputs) == "table" and traced_inputs.forward
  for index, value in ipairs(type(example) == "table" and example or {}) do
    inputs[index] = core.is_tensor(value)
        and { shape = core.get_shape(value), dtype = value:is_floating_point() and "float32" or value.dtype }
      or {}
  end
  return inputs
end

---@param archive shears.torch.ScriptArchive
---@return shears.Module
return function(archive)
  local program = Program(archive.sources)
  local class = find_module_class(program, archive.root)
    or errors.fail "expected a TorchScript module with its code, got another object"
  if class.constants.__forward_hooks__ or class.constants.__forward_pre_hooks__ then
    Program.reject { "a forward hook on the root module" }
  end
  local builder = Builder.new(program, container_metadata.get(archive.root).class --[[@as string]])
  add_attributes(builder, program.root, archive.root)
  add_constants(builder, archive.constants)
  return builder:build(describe_inputs(archive.traced_inputs))
end
