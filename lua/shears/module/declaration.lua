-- Creates parameters and buffers, and their slots.
local Slot = require "shears.module.slot"
local arguments = require "shears.base.arguments"
local core = require "shears.core"
local errors = require "shears.base.errors"
local parametrization_adapters = require "shears.module.parametrization_adapters"
local subclass = require "shears.tensor.subclass"

local declaration = {}

---@param tensor shears.Tensor
---@return boolean
function declaration.is_writable(tensor)
  for dim, stride in ipairs((select(4, core.get_layout(tensor)))) do
    if stride == 0 and tensor:size(dim) > 1 then
      return false
    end
  end
  return not core.is_read_only(tensor)
end

---Returns a leaf that shares the storage of `tensor`, or a copy if `tensor` is not writable.
---@param tensor shears.Tensor
---@return shears.Tensor
local function to_writable_leaf(tensor)
  return declaration.is_writable(tensor) and tensor:detach() or tensor:detach():clone()
end

local parse_parameter =
  arguments.create_parser("Parameter", { { "data", "any" }, { "requires_grad", "boolean?" } })

---A tensor that becomes a module's parameter when it is assigned to one of its fields. It shares the elements
---of `data`, and requires gradients by default if it is float32.
---@param ... any data, requires_grad
---@return any
function declaration.Parameter(...)
  local args = parse_parameter(...)
  local is_subclass = subclass.is_instance(args.data)
  local function convert_leaf(tensor)
    local parameter = to_writable_leaf(tensor)
    core.mark_parameter(parameter)
    local forces_grad = args.requires_grad and not is_subclass
    parameter.requires_grad = forces_grad or (args.requires_grad ~= false and tensor.dtype == "float32")
    return parameter
  end
  if is_subclass then
    return subclass.map(args.data, convert_leaf)
  end
  return convert_leaf(arguments.check("Parameter: data", args.data, "tensor"))
end

---@param value any
---@return boolean
function declaration.is_parameter(value)
  return core.is_parameter(subclass.is_instance(value) and subclass.flatten(value)[1] or value)
end

---@param value any a tensor, or an instance of a subclass
---@param parts table
---@return shears.Slot
local function create_slot(value, parts)
  parts.originals = { value }
  if subclass.is_instance(value) then
    local leaves, layout, leaf_paths = subclass.flatten(value)
    parts.originals, parts.shape = leaves, { table.unpack(value.shape) }
    parts.links = { parametrization_adapters.Subclass(layout, leaf_paths) }
  end
  local slot = Slot.new()
  slot:set_parts(parts)
  if parts.links then
    slot:register_weight(value)
  end
  return slot
end

---Returns the parameter slot that `value` was read from. Assigning `value` to a module ties it to that slot.
---@param value any
---@return shears.Slot?
function declaration.find_tied_slot(value)
  local slot = Slot.find_owner(value)
  if not slot or slot:get_parts().is_buffer or (slot:has_links() and core.is_parameter(value)) then
    return nil
  end
  return slot
end

---@param parameter any
---@return shears.Slot
function declaration.create_parameter_slot(parameter)
  return create_slot(parameter, {})
end

---@param error_prefix string
---@param value any
---@param persistent boolean
---@return shears.Slot
function declaration.create_buffer_slot(error_prefix, value, persistent)
  local function convert_leaf(tensor)
    return declaration.is_writable(tensor) and tensor.is_leaf and not core.is_parameter(tensor) and tensor
      or to_writable_leaf(tensor)
  end
  if not (core.is_tensor(value) or subclass.is_instance(value)) then
    errors.raise_expected(error_prefix, "a tensor or nil", value)
  end
  value = core.is_tensor(value) and convert_leaf(value) or subclass.map(value, convert_leaf)
  return create_slot(value, { is_buffer = true, is_transient = not persistent })
end

return declaration
