-- Writes the format of `torch.save`: a zip archive of a pickle and one storage per tensor.
local Size = require "shears.tensor.size"
local arguments = require "shears.base.arguments"
local core = require "shears.core"
local tensors = require "shears.files.tensors"
local types = require "shears.files.torch.types"
local write_pickle = require "shears.files.pickle.write"

local PREFIX = "archive/"
local SUPPORTED_VALUES = "tensors, modules, plain tables, numbers, strings or booleans (or save as .shears)"

---@param shape integer[]
---@return integer[]
local function compute_strides(shape)
  local strides, stride = {}, 1
  for dim = #shape, 1, -1 do
    strides[dim], stride = stride, stride * math.max(shape[dim], 1)
  end
  return strides
end

---@param writer shears.PickleWriter
---@param tensor shears.Tensor
---@param key string of its storage
local function write_tensor(writer, tensor, key)
  writer:write_global "torch._utils._rebuild_tensor_v2"
  writer:emit "(("
  writer:write_string "storage"
  writer:write_global(types.STORAGE_CLASSES[tensor.dtype])
  writer:write_string(key)
  writer:write_string "cpu"
  writer:write_value(tensor:numel())
  writer:emit "tQ"
  writer:write_value(0) -- the offset
  writer:write_tuple(tensor.shape)
  writer:write_tuple(compute_strides(tensor.shape))
  writer:write_value(false) -- requires_grad
  writer:write_global "collections.OrderedDict" -- its hooks
  writer:emit ")RtR"
end

---@param root any
---@param path string
return function(root, path)
  local members, storage_count = { { PREFIX .. "data.pkl" }, { PREFIX .. "byteorder", "little" } }, 0
  local function write_other(writer, value)
    value = arguments.is_tensor_subclass(value) and arguments.to_dense(value) or value
    if arguments.is_module(value) then
      writer:write_table(tensors.get_state_dict(value))
    elseif getmetatable(value) == Size then
      writer:write_tuple(value)
    elseif not core.is_tensor(value) then
      writer:fail(SUPPORTED_VALUES, value)
    elseif not writer:write_reference(tensors.get_view_key(value)) then
      write_tensor(writer, value, tostring(storage_count))
      writer:memoize(tensors.get_view_key(value))
      members[#members + 1] = { PREFIX .. "data/" .. storage_count, "", value }
      storage_count = storage_count + 1
    end
  end
  members[1][2] = write_pickle(root, path, write_other)
  members[#members + 1] = { PREFIX .. "version", "3\n" }
  core.write_zip(path, members, false)
end
