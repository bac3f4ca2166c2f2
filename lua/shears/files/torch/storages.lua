-- The storages of a PyTorch file, which are stored outside its pickle. Each is read once, as a flat tensor,
-- and the loaded tensors are views of it, so that memory sharing is preserved.
local container_metadata = require "shears.base.container_metadata"
local core = require "shears.core"
local errors = require "shears.base.errors"
local tensor_sources = require "shears.files.torch.tensor_sources"
local types = require "shears.files.torch.types"

---@alias shears.StorageReader fun(key: string, element_type: string, count: integer): shears.Tensor

---@class shears.Storages
---@field read shears.StorageReader
---@field loaded table<string, shears.Tensor> by element type and key
---@field sources table<shears.Tensor, {key: string, bytes: integer}>
---@field views table<shears.Tensor, table<string, shears.Tensor>> by storage and geometry
local Storages = {}
Storages.__index = Storages

---@param read shears.StorageReader
---@return shears.Storages
function Storages.new(read)
  return setmetatable({ read = read, loaded = {}, sources = {}, views = {} }, Storages)
end

---@param vm shears.Unpickler
---@param name any the global of a storage class or dtype
---@return string
function Storages.parse_element_type(vm, name)
  vm:expect(container_metadata.get_kind(name) == "name", "the name of a type", name)
  local class = container_metadata.get(name).class
  if not types.ELEMENT_TYPES[class] then
    errors.fail("%s: expected tensors of floats, integers or bools, got the type %s", vm.path, class)
  end
  return types.ELEMENT_TYPES[class]
end

---A pickle refers to a storage as ("storage", class, key, device, count).
---@param vm shears.Unpickler
---@param id any
---@return string key
---@return string element_type
---@return integer count
function Storages.parse_id(vm, id)
  local tag, class, key, _, count = table.unpack(vm:check_sequence(id), 1, 5)
  vm:expect(tag == "storage", "a reference to a storage", tag)
  vm:expect(type(key) == "string" and #key <= 256 or math.type(key) == "integer", "a storage's key", key)
  vm:expect(math.type(count) == "integer" and count >= 0 and count <= 1 << 48, "a storage's size", count)
  return tostring(key), Storages.parse_element_type(vm, class), count
end

---@param key string
---@param element_type string
---@param count integer
---@return shears.Tensor
function Storages:get(key, element_type, count)
  local cache_key = element_type .. " " .. key
  if not self.loaded[cache_key] then
    self.loaded[cache_key] = self.read(key, element_type, count)
    self.sources[self.loaded[cache_key]] = { key = key, bytes = count * types.get_item_size(element_type) }
  end
  return self.loaded[cache_key]
end

---Returns the bytes of `storage` as elements of `element_type`.
---@param vm shears.Unpickler
---@param storage any
---@param element_type string
---@return shears.Tensor
function Storages:reinterpret(vm, storage, element_type)
  local source = self.sources[vm:expect(self.sources[storage], "a storage", storage)]
  return self:get(source.key, element_type, source.bytes // types.get_item_size(element_type))
end

---Identical views, such as tied weights, are returned as one tensor.
---@param vm shears.Unpickler
---@param storage any
---@param offset any
---@param shape any
---@param strides any
---@return shears.Tensor
function Storages:get_view(vm, storage, offset, shape, strides)
  vm:expect(core.is_tensor(storage) and core.is_dense(storage), "a storage", storage)
  local view = core.view_strided(storage, offset, shape, strides, vm.path)
  -- An expanded tensor is materialized at its full size on first use.
  core.consume_decompression_limit(vm.file, math.max(view:numel() - storage:numel(), 0) * view:element_size())
  local geometry = ("%d %s %s"):format(offset, view.shape, table.concat(view:stride(), " "))
  self.views[storage] = self.views[storage] or {}
  self.views[storage][geometry] = self.views[storage][geometry] or tensor_sources.set(view, {})
  return self.views[storage][geometry]
end

---Resolves a persistent id. The legacy format has two more kinds: a class with its source text, and a slice
---of a storage.
---@param vm shears.Unpickler
---@param id any
---@return any
function Storages:resolve(vm, id)
  if vm:check_sequence(id)[1] == "module" then
    return id[2]
  end
  local storage = self:get(Storages.parse_id(vm, id))
  local slice = id[6] and vm:check_sequence(id[6])
  return slice and self:get_view(vm, storage, slice[2], { slice[3] }, { 1 }) or storage
end

return Storages
