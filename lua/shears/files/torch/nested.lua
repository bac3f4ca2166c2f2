-- Reads the members that Python programs put inside another zip archive: files of `torch.save`, and JSON.
local archives = require "shears.files.archive"
local core = require "shears.core"
local errors = require "shears.base.errors"
local legacy = require "shears.files.torch.legacy"
local torch = require "shears.files.torch"
local unknown_format = require "shears.files.unknown_format"

local nested = {}

---@param archive shears.Archive
---@param name string
---@return any
function nested.load(archive, name)
  local file <close>, path = archive:open(name)
  local head = core.read_bytes(file, 0, unknown_format.HEAD_SIZE)
  if archives.matches(head) then
    return torch.unpack(archives.open(file, path))
  elseif not legacy.matches(head) then
    errors.fail("%s: expected a PyTorch file, got %s", path, unknown_format.describe(head))
  end
  return (legacy.load(file, path, {}))
end

---Python writes Infinity and NaN, which are invalid JSON. They become strings.
---@param text string
---@return any value
---@return string? reason if it is not valid JSON
function nested.parse_json(text)
  local value, reason = core.parse_json(text)
  if not reason then
    return value
  end
  for _, word in ipairs { "%-?Infinity", "NaN" } do
    text = text:gsub("([ [])(" .. word .. ")%f[,%]}\n]", '%1"%2"')
  end
  return core.parse_json(text)
end

return nested
