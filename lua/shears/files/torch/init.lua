-- The format of `torch.save` since PyTorch 1.6: a zip archive of a pickle and its storages.
local core = require "shears.core"
local create_handlers = require "shears.files.torch.pickle_globals"
local modules = require "shears.files.torch.modules"
local read_pickle = require "shears.files.pickle.read"
local template = require "shears.files.torch.template"

---@class shears.TorchFormat: shears.Format
local torch = { name = "PyTorch", extensions = { ".pt", ".pth" }, save = require "shears.files.torch.write" }
torch.save_options = { { "template", "string?" } }

---Reads the member `name`.pkl, whose storages are in the directory `name`.
---@param archive shears.Archive
---@param name string
---@param storages shears.TemplateStorage[]? receives the storages
---@return any
function torch.unpickle(archive, name, storages)
  local big_endian = archive:has "byteorder" and archive:read "byteorder" == "big"
  local handlers = create_handlers(function(key, element_type, count)
    local member <close> = archive:open(name .. "/" .. key)
    local tensor = core.read_array(member, 0, element_type, count, big_endian)
    local is_native = not big_endian and tensor.dtype == element_type
    return template.record_storage(storages or {}, name .. "/" .. key, tensor, is_native)
  end)
  local file <close> = archive:open(name .. ".pkl")
  return (read_pickle(file, archive.path, 0, handlers))
end

---@param archive shears.Archive
---@return boolean
function torch.contains(archive)
  return archive:has "data.pkl"
end

---@param archive shears.Archive
---@return any
function torch.unpack(archive)
  return modules.replace(torch.unpickle(archive, "data"), archive.path)
end

---@param value any
---@param path string
---@param _file userdata
---@param _template_path string
---@param archive shears.Archive
function torch.save_copy(value, path, _file, _template_path, archive)
  local storages, members = {}, {}
  local original = modules.replace(torch.unpickle(archive, "data", storages), archive.path)
  local modified = template.update_storages(original, storages, value, path)
  for i, name in ipairs(archive.names) do
    members[i] = { archive.prefix .. name, modified[name] and "" or archive:read(name), modified[name] }
  end
  core.write_zip(path, members, false)
end

return torch
