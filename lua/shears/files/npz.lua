-- NumPy's .npz format: a zip archive of .npy files.
local container_metadata = require "shears.base.container_metadata"
local core = require "shears.core"
local errors = require "shears.base.errors"
local tensors = require "shears.files.tensors"

---@param archive shears.Archive
---@param skips_text boolean? whether to skip arrays of strings, dates and pickled objects, instead of failing
---@return table<string, shears.Tensor>
local function unpack_arrays(archive, skips_text)
  local arrays = container_metadata.new "dict"
  for _, name in ipairs(archive.names) do
    local file <close> = archive:open(name)
    if not (skips_text and core.read_bytes(file, 0, 32):find "{'descr': '[<>|][USOMm]") then
      container_metadata.set(arrays, archive.prefix .. name:sub(1, -#".npy" - 1), core.read_npy(file))
    end
  end
  return arrays
end

---@class shears.NpzFormat: shears.Format
local npz = {
  name = "npz",
  extensions = { ".npz" },
  save_options = { { "compress", "boolean", false } },
  contains = function(archive)
    for _, name in ipairs(archive.names) do
      if not name:find "%.npy$" then
        return false
      end
    end
    return true
  end,
  unpack = unpack_arrays,
  save = function(value, path, options)
    local arrays, members = tensors.to_state_dict(value, path), {}
    for i, name in ipairs(container_metadata.get_keys(arrays)) do
      if type(name) ~= "string" or not utf8.len(name) then
        errors.raise_expected(path .. ": a tensor's name", "a string of UTF-8 text", name)
      end
      members[i] =
        { name .. ".npy", core.format_npy_header(arrays[name], path .. ": " .. name), arrays[name] }
    end
    core.write_zip(path, members, options.compress)
  end,
}

---Like `unpack`, but skips the arrays that hold no numbers.
---@param archive shears.Archive
---@return table<string, shears.Tensor>
function npz.unpack_numeric(archive)
  return unpack_arrays(archive, true)
end

return npz
