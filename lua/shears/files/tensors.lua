-- Tables of tensors: flattens nested tables to dotted names, and gets a module's state dict.
local arguments = require "shears.base.arguments"
local container_metadata = require "shears.base.container_metadata"
local core = require "shears.core"
local errors = require "shears.base.errors"

local tensors = {}

local MAX_DEPTH = 100
-- Bounds the total length of the names: shared subtables can make the path count exponential.
local MAX_NAME_BYTES = 100000000
local MIN_NAME_BYTES = 64 -- the cost of a shorter name

---@param error_prefix string
---@param depth integer
function tensors.check_depth(error_prefix, depth)
  if depth > MAX_DEPTH then
    errors.fail("%s: the nesting exceeds the limit of %d levels", error_prefix, MAX_DEPTH)
  end
end

---Returns the state dict of `module`, with its keys in declaration order, and named as in an imported file.
---@param module shears.Module
---@param plain boolean? effective weights in place of originals and masks
---@return table<string, shears.Tensor>
function tensors.get_state_dict(module, plain)
  local dict, names =
    require("shears.module.state_dict").collect(module, { plain = plain == true, prefix = "" })
  local ordered_dict = container_metadata.new("dict", "collections.OrderedDict")
  local source_names = module.source_names or {}
  for _, name in ipairs(names) do
    local source_name = source_names[name]
    container_metadata.set(
      ordered_dict,
      source_name and not dict[source_name] and source_name or name,
      dict[name]
    )
  end
  return ordered_dict
end

---Returns the name-to-tensor table to save for `value`.
---@param value any
---@param path string
---@return table
function tensors.to_state_dict(value, path)
  if arguments.is_module(value) then
    return tensors.get_state_dict(value)
  elseif type(value) ~= "table" then
    errors.raise_expected(path, "a module or a table from name to tensor", value)
  end
  return value
end

---Returns a key that is equal for identical views, such as tied weights.
---@param tensor shears.Tensor
---@return string
function tensors.get_view_key(tensor)
  local storage, _, offset, strides = core.get_layout(tensor)
  return ("%p %d %s %s %s"):format(storage, offset, tensor.dtype, tensor.shape, table.concat(strides, " "))
end

---@class shears.Leaf
---@field name string
---@field value any

---Returns a function like `flatten`, in which `get_children` returns the children of a value, or nil for a
---leaf. MAX_NAME_BYTES applies to the sum over all of its calls.
---@param error_prefix string
---@param get_children fun(value: any): table?
---@return fun(root: any): shears.Leaf[], shears.Leaf[]
function tensors.create_flattener(error_prefix, get_children)
  local tensor_leaves, other_leaves, ancestors, name_bytes = {}, {}, {}, 0
  local function visit(value, name, depth)
    name_bytes = name_bytes + math.max(#name, MIN_NAME_BYTES)
    if name_bytes > MAX_NAME_BYTES then
      errors.fail("%s: the dotted names exceed the limit of %d bytes", error_prefix, MAX_NAME_BYTES)
    elseif value == nil or ancestors[value] then
      return
    end
    local children = get_children(value)
    if not children then
      table.insert(core.is_tensor(value) and tensor_leaves or other_leaves, { name = name, value = value })
      return
    end
    tensors.check_depth(error_prefix, depth)
    ancestors[value] = true
    for _, key in ipairs(container_metadata.get_keys(children)) do
      visit(children[key], (depth == 1 and "" or name .. ".") .. tostring(key), depth + 1)
    end
    ancestors[value] = nil
  end
  return function(root)
    tensor_leaves, other_leaves = {}, {}
    visit(root, "", 1)
    return tensor_leaves, other_leaves
  end
end

---Returns the leaves of nested plain tables under dotted names, in file order or else sorted. Skips cycles.
---@param root any
---@param error_prefix string
---@return shears.Leaf[] tensors
---@return shears.Leaf[] others
function tensors.flatten(root, error_prefix)
  return tensors.create_flattener(error_prefix, function(value)
    return arguments.is_plain_table(value) and value or nil
  end)(root)
end

---Returns an ordered dict of `leaves`, keyed by name.
---@param leaves shears.Leaf[]
---@param error_prefix string
---@return table<string, any>
function tensors.to_dict(leaves, error_prefix)
  local dict = container_metadata.new("dict", "collections.OrderedDict")
  for _, leaf in ipairs(leaves) do
    if dict[leaf.name] ~= nil then
      errors.fail("%s: duplicate tensor name %s", error_prefix, leaf.name)
    end
    container_metadata.set(dict, leaf.name, leaf.value)
  end
  return dict
end

return tensors
