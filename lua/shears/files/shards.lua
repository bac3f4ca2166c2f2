-- The index of a model that is split over several safetensors files, such as `model.safetensors.index.json`.
local core = require "shears.core"
local errors = require "shears.base.errors"
local maps = require "shears.base.maps"

local MAX_INDEX_BYTES = 100000000 -- as for a safetensors header

---@type shears.Format
return {
  name = "sharded safetensors",
  matches = function(head)
    return head:find '^%s*{.*"weight_map"%s*:' ~= nil
  end,
  load = function(file, path)
    if core.get_file_size(file) > MAX_INDEX_BYTES then
      errors.fail("%s: the index exceeds the limit of %d bytes", path, MAX_INDEX_BYTES)
    end
    local index, reason = core.parse_json(core.read_bytes(file))
    local weight_map = type(index) == "table" and index.weight_map or nil
    if type(weight_map) ~= "table" then
      errors.fail("%s: expected JSON with the object weight_map: %s", path, reason or "it is missing")
    end
    ---@cast weight_map table
    local tensors, shards, shard_paths = {}, {}, {}
    for _, name in ipairs(maps.sorted_keys(weight_map)) do
      local shard_name = weight_map[name]
      if type(shard_name) ~= "string" or not shard_name:find "^[^/\\%z]+%.safetensors$" then
        errors.raise_expected(
          ("%s: %s"):format(path, name),
          "a .safetensors file beside the index",
          shard_name
        )
      elseif not shards[shard_name] then
        shard_paths[#shard_paths + 1] = (path:match "^.*/" or "") .. shard_name
        local shard <close> = core.open_file(shard_paths[#shard_paths])
        shards[shard_name] = core.read_safetensors(shard)
      end
      tensors[name] = shards[shard_name][name]
        or errors.fail("%s: %s has no tensor %s", path, shard_name, name)
    end
    return tensors, nil, nil, shard_paths
  end,
}
