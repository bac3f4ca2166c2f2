-- The format of `torch.save` before PyTorch 1.6: five pickles, then the storages, each preceded by its
-- element count. The pickles hold a magic number, a version, system information, the value, and the storage
-- keys.
local Storages = require "shears.files.torch.storages"
local container_metadata = require "shears.base.container_metadata"
local core = require "shears.core"
local create_handlers = require "shears.files.torch.pickle_globals"
local errors = require "shears.base.errors"
local modules = require "shears.files.torch.modules"
local read_pickle = require "shears.files.pickle.read"
local template = require "shears.files.torch.template"
local types = require "shears.files.torch.types"

local MAGIC = "\x8A\x0A\x6C\xFC\x9C\x46\xF9\x20\x6A\xA8\x50\x19"
local VERSION = 1001
local COUNT_SIZE = 8

---Computes the storage offsets, which depend on the element types that the value's pickle declares.
---@param file userdata
---@param path string
---@return integer offset of the value's pickle
---@return table<string, {offset: integer, bytes: integer}> storages by key
local function locate_storages(file, path)
  local item_sizes, values, offsets = {}, {}, { 0 }
  local function record_storage(vm, id)
    if vm:check_sequence(id)[1] == "module" then
      return id[2]
    end
    local key, element_type = Storages.parse_id(vm, id)
    item_sizes[key] = item_sizes[key] or types.get_item_size(element_type)
  end
  for i = 1, 5 do
    values[i], offsets[i + 1] =
      read_pickle(file, path, offsets[i], { functions = {}, setters = {}, persistent = record_storage })
  end
  if values[2] ~= VERSION then
    errors.raise_expected(path, "version " .. VERSION .. " of PyTorch's legacy format", values[2])
  elseif container_metadata.get_kind(values[5]) ~= "list" then
    errors.raise_expected(path, "a list of storages", values[5])
  end

  local extents, offset = {}, offsets[6]
  for i = 1, container_metadata.get(values[5]).length do
    local key, field = tostring(values[5][i]), core.read_bytes(file, offset, COUNT_SIZE)
    if not item_sizes[key] then
      errors.fail("%s: the file is damaged: it lists a storage that no tensor uses", path)
    end
    offset = offset + COUNT_SIZE
    local count = #field == COUNT_SIZE and string.unpack("<i8", field) or -1
    if count < 0 or count > (core.get_file_size(file) - offset) // item_sizes[key] then
      errors.fail("%s: the file is truncated: storage %d is incomplete", path, i)
    end
    extents[key] = { offset = offset, bytes = count * item_sizes[key] }
    offset = offset + extents[key].bytes
  end
  return offsets[4], extents
end

---@param file userdata
---@param path string
---@param storages shears.TemplateStorage[] receives the storages
---@return any
local function read_value(file, path, storages)
  local start, extents = locate_storages(file, path)
  local handlers = create_handlers(function(key, element_type, count)
    if not extents[key] or count * types.get_item_size(element_type) > extents[key].bytes then
      errors.fail("%s: the file is damaged: a storage is missing, or smaller than declared", path)
    end
    local tensor = core.read_array(file, extents[key].offset, element_type, count)
    return template.record_storage(storages, extents[key].offset, tensor, tensor.dtype == element_type)
  end)
  return modules.replace(read_pickle(file, path, start, handlers), path)
end

---@type shears.Format
return {
  name = "PyTorch (before zip)",
  -- In protocols 4 and 5, a frame length precedes the magic number.
  matches = function(head)
    return head:find "^\x80[\2-\5]" ~= nil and head:sub(1, 11 + #MAGIC):find(MAGIC, 1, true) ~= nil
  end,
  load = function(file, path)
    return read_value(file, path, {})
  end,
  save_copy = function(value, path, file, template_path)
    local storages, parts, position = {}, {}, 0
    local modified =
      template.update_storages(read_value(file, template_path, storages), storages, value, path)
    local offsets = {}
    for offset in pairs(modified) do
      offsets[#offsets + 1] = offset
    end
    table.sort(offsets)
    for i, offset in ipairs(offsets) do
      local tensor = modified[offset]
      parts[2 * i - 1], parts[2 * i] = core.read_bytes(file, position, offset - position), tensor
      position = offset + tensor:numel() * tensor:element_size()
    end
    parts[#parts + 1] = core.read_bytes(file, position, core.get_file_size(file) - position)
    core.write_parts(path, parts)
  end,
}
