-- safetensors: tensors by name, and strings by key.
local checkpoint = require "shears.files.checkpoint"
local core = require "shears.core"
local tensors = require "shears.files.tensors"

---@type shears.Format
return {
  name = "safetensors",
  extensions = { ".safetensors" },
  save_options = { { "metadata", "table?" } },
  -- There is no magic number: match a header length below 4 GiB, followed by JSON.
  matches = function(head)
    return head:find "^....\0\0\0\0%s*{" ~= nil
  end,
  load = function(file, path, options)
    local arrays, metadata = core.read_safetensors(file)
    if checkpoint.is_checkpoint(metadata) then
      local value, captures = checkpoint.rebuild(file, path, arrays, metadata, options)
      return value, metadata, checkpoint, nil, captures
    end
    return arrays, metadata
  end,
  save = function(value, path, options)
    checkpoint.check_metadata(path, options.metadata or {})
    core.write_safetensors(path, tensors.to_state_dict(value, path), options.metadata or {})
  end,
}
