-- Writes a PyTorch file as a copy of another, in which only the storages of changed tensors are replaced. The
-- pickle is copied byte for byte, so every Python type in it is preserved.
local core = require "shears.core"
local errors = require "shears.base.errors"
local tensor_sources = require "shears.files.torch.tensor_sources"
local tensors = require "shears.files.tensors"

local template = {}

---A storage that was read from the template.
---@class shears.TemplateStorage
---@field key string|integer the name of its zip member, or its offset in a file of the legacy format
---@field tensor shears.Tensor
---@field version integer after reading
---@field is_native boolean whether the tensor has the file's element size and byte order

---@param storages shears.TemplateStorage[]
---@param key string|integer
---@param tensor shears.Tensor
---@param is_native boolean
---@return shears.Tensor tensor
function template.record_storage(storages, key, tensor, is_native)
  table.insert(
    storages,
    { key = key, tensor = tensor, version = core.get_version(tensor), is_native = is_native }
  )
  return tensor
end

---Whether two leaves are equal, with NaN equal to NaN.
---@param a any
---@param b any
---@return boolean
local function are_equal(a, b)
  if not (core.is_tensor(a) and core.is_tensor(b)) then
    return a == b or (a ~= a and b ~= b)
  end
  return a:equal(b) or not a:ne(b):logical_and(a:eq(a):logical_or(b:eq(b))):any():item()
end

---Writes `values` to the storage that `tensor` was read from.
---@param tensor shears.Tensor
---@param values shears.Tensor
---@param error_prefix string
local function store_values(tensor, values, error_prefix)
  local source = tensor_sources.get(tensor)
  if not source then
    errors.fail("%s is sparse or a NumPy array in the template, and cannot be replaced", error_prefix)
  elseif source.levels then
    source.levels:copy_((values / source.scale):round() + source.zero_point)
    if not are_equal((source.levels:float() - source.zero_point) * source.scale, values) then
      errors.fail("%s is quantized in the template, and its new values are not on its levels", error_prefix)
    end
  else
    tensor:copy_(values)
  end
end

---Copies the changed tensors of `value` to those of `original`, and returns the modified storages by key.
---@param original any the template's value
---@param storages shears.TemplateStorage[]
---@param value any
---@param path string of the output
---@return table<string|integer, shears.Tensor>
function template.update_storages(original, storages, value, path)
  local function index_leaves(root)
    local leaves, others = tensors.flatten(root, path)
    return tensors.to_dict(table.move(others, 1, #others, #leaves + 1, leaves), path), leaves
  end
  local old_by_name, old_leaves = index_leaves(original)
  local new_by_name, new_leaves = index_leaves(value)
  local changed_names = {}
  for _, leaf in ipairs(table.move(new_leaves, 1, #new_leaves, #old_leaves + 1, old_leaves)) do
    local old, new = old_by_name[leaf.name], new_by_name[leaf.name]
    local is_tensor = core.is_tensor(old) and core.is_tensor(new)
    if
      not (
        is_tensor and old.shape == new.shape and old.dtype == new.dtype
        or not is_tensor and are_equal(old, new)
      )
    then
      errors.raise_expected(path .. ": " .. leaf.name, errors.describe(old) .. ", as in the template", new)
    elseif is_tensor and leaf.value == old and not are_equal(old, new) then
      changed_names[#changed_names + 1] = leaf.name
    end
  end
  for _, name in ipairs(changed_names) do
    store_values(old_by_name[name], new_by_name[name]:detach(), path .. ": " .. name)
  end
  local modified = {}
  for _, storage in ipairs(storages) do
    if core.get_version(storage.tensor) ~= storage.version then
      if not storage.is_native then
        errors.fail(
          "%s: cannot replace a big-endian or widened tensor of the template; convert it first",
          path
        )
      end
      modified[storage.key] = storage.tensor
    end
  end
  return modified
end

return template
