-- Stable-Baselines3's zip: PyTorch files such as `policy.pth`, and the settings as JSON in `data`.
local container_metadata = require "shears.base.container_metadata"
local core = require "shears.core"
local errors = require "shears.base.errors"
local guard_import = require "shears.torch"
local nested = require "shears.files.torch.nested"
local tensors = require "shears.files.tensors"

---@type shears.Format
return {
  name = "Stable-Baselines3",
  contains = function(archive)
    return archive:has "policy.pth"
  end,
  unpack = function(archive)
    local parts = container_metadata.new "dict"
    container_metadata.set(parts, "policy", nested.load(archive, "policy.pth"))
    for _, name in ipairs(archive.names) do
      local key = name:match "^(.*)%.pth$"
      if key and key ~= "policy" then
        container_metadata.set(parts, key, nested.load(archive, name))
      end
    end
    if archive:has "data" then
      local text = archive:read "data" -- pickled objects in it remain strings
      container_metadata.set(parts, "data", nested.parse_json(text) or text)
    end
    return parts
  end,
  unpack_module = function(archive)
    return guard_import(archive.path, core.get_file_size(archive.file), function()
      local settings = nested.parse_json(archive:read "data")
      for _, key in ipairs { "policy_class", "observation_space", "action_space" } do
        if type(settings) ~= "table" or type(settings[key]) ~= "table" then
          errors.fail("expected the member `data` to be JSON with the object %s", key)
        end
      end
      return require "shears.torch.sb3"(
        settings,
        (tensors.flatten(nested.load(archive, "policy.pth"), archive.path))
      )
    end)
  end,
}
