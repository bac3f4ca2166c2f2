-- The `.pt2` archive of `torch.export.save`: a graph as JSON, and its weights.
local arrays = require "shears.base.arrays"
local core = require "shears.core"
local errors = require "shears.base.errors"
local exported = require "shears.torch.exported"
local guard_import = require "shears.torch"
local nested = require "shears.files.torch.nested"
local tensors = require "shears.files.tensors"
local types = require "shears.files.torch.types"

local LEGACY_GRAPH = "serialized_exported_program.json" -- up to PyTorch 2.7

---@param archive shears.Archive
---@return string? name of the first model
local function find_model_name(archive)
  for _, name in ipairs(archive.names) do
    if name:find "^models/[^/]*%.json$" then
      return name:sub(#"models/" + 1, -#".json" - 1)
    end
  end
end

---@param archive shears.Archive
---@param name string
---@return table
local function read_json(archive, name)
  local document, reason = nested.parse_json(archive:read(name))
  return type(document) == "table" and document
    or errors.fail("%s: %s: %s", archive.path, name, reason or "expected an object")
end

---Reads tensors that are stored as raw bytes, with their layouts in a JSON file.
---@param archive shears.Archive
---@param directory string
---@param config_name string
---@return shears.Leaf[]
local function read_raw_tensors(archive, directory, config_name)
  local config, leaves, storages, views = read_json(archive, directory .. config_name).config, {}, {}, {}
  local is_big_endian = archive:has "byteorder" and archive:read "byteorder" == "big"
  for name, entry in pairs(config) do
    local member_name, meta = directory .. entry.path_name, entry.tensor_meta
    local tensor = entry.use_pickle and meta and nested.load(archive, member_name)
    if meta and not entry.use_pickle then
      local dtype = exported.DTYPES[meta.dtype]
        or errors.fail("%s: %s: expected a tensor of floats, integers or bools", archive.path, name)
      local key = dtype .. member_name
      if not storages[key] then
        local file <close> = archive:open(member_name)
        local count = core.get_file_size(file) // types.get_item_size(dtype)
        storages[key] = core.read_array(file, 0, dtype, count, is_big_endian)
      end
      local shape, strides =
        arrays.map(meta.sizes, exported.get_size), arrays.map(meta.strides, exported.get_size)
      tensor =
        core.view_strided(storages[key], exported.get_size(meta.storage_offset), shape, strides, archive.path)
      core.consume_decompression_limit(archive.file, math.max(tensor:numel() - storages[key]:numel(), 0) * 4)
      views[tensors.get_view_key(tensor)] = views[tensors.get_view_key(tensor)] or tensor -- tied weights
      tensor = views[tensors.get_view_key(tensor)]
    end
    local order = tonumber(entry.path_name:match "%d*$") or 0
    leaves[#leaves + 1] = core.is_tensor(tensor) and { name = name, value = tensor, order = order } or nil
  end
  table.sort(leaves, function(a, b)
    return a.order < b.order or a.order == b.order and a.name < b.name
  end)
  return leaves
end

---@param archive shears.Archive
---@param kind "weights"|"constants"
---@return shears.Leaf[]
local function read_tensors(archive, kind)
  local model_name, directory = find_model_name(archive) or "", ("data/%s/"):format(kind)
  local config_name = ("%s_%s_config.json"):format(model_name, kind)
  if archive:has(directory .. config_name) then
    return read_raw_tensors(archive, directory, config_name)
  end
  local legacy_name = kind == "weights" and "serialized_state_dict" or "serialized_constants"
  for _, name in ipairs { directory .. model_name .. ".pt", legacy_name .. ".pt", legacy_name .. ".json" } do
    if archive:has(name) and archive:read(name) ~= "" then
      return (tensors.flatten(nested.load(archive, name), archive.path))
    end
  end
  return {}
end

---@type shears.Format
return {
  name = "torch.export",
  contains = function(archive)
    return archive:has(LEGACY_GRAPH) or archive:has "archive_format" and find_model_name(archive) ~= nil
  end,
  unpack = function(archive)
    return guard_import(archive.path, core.get_file_size(archive.file), function()
      return tensors.to_dict(read_tensors(archive, "weights"), archive.path)
    end)
  end,
  unpack_module = function(archive)
    return guard_import(archive.path, core.get_file_size(archive.file), function()
      local name = archive:has(LEGACY_GRAPH) and LEGACY_GRAPH
        or ("models/%s.json"):format(find_model_name(archive))
      local leaves = arrays.extend(read_tensors(archive, "weights"), read_tensors(archive, "constants"))
      return exported.import(read_json(archive, name), leaves)
    end)
  end,
}
