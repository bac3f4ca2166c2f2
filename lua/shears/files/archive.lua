-- Reads the members of a zip archive. Several formats are zip archives, distinguished by their member names.
local core = require "shears.core"
local errors = require "shears.base.errors"

---@class shears.Archive
---@field file userdata
---@field path string
---@field names string[] the member names, relative to `prefix`
---@field prefix string the top-level directory of all members, with its slash, or ""
---@field indices table<string, integer>
local Archive = {}
Archive.__index = Archive

local archive = {}

---@param head string
---@return boolean
function archive.matches(head)
  return head:find "^PK\3\4" ~= nil or head:find "^PK\5\6" ~= nil
end

---Whether `name` is a directory entry or metadata that macOS adds.
---@param name string
---@return boolean
local function is_ignored(name)
  return name:sub(-1) == "/" or name:find "^__MACOSX/" ~= nil or name:find "%.DS_Store$" ~= nil
end

---@param file userdata
---@param path string
---@return shears.Archive
function archive.open(file, path)
  local names, prefix = core.list_members(file), nil
  for _, name in ipairs(names) do
    if not is_ignored(name) then
      local directory = name:match "^[^/]*/" or ""
      prefix = (prefix or directory) == directory and directory or ""
    end
  end
  local self = { file = file, path = path, names = {}, prefix = prefix or "", indices = {} }
  for index, name in ipairs(names) do
    if not is_ignored(name) then
      local relative_name = name:sub(#self.prefix + 1)
      if not self.indices[relative_name] then
        table.insert(self.names, relative_name)
      end
      self.indices[relative_name] = index -- the last duplicate takes precedence
    end
  end
  return setmetatable(self, Archive)
end

---@param name string
---@return boolean
function Archive:has(name)
  return self.indices[name] ~= nil
end

---@param name string
---@return any file for a <close> variable
---@return string path for messages
function Archive:open(name)
  if not self:has(name) then
    errors.fail("%s: the archive is damaged: member %s is missing", self.path, name)
  end
  local path = ("%s: %s"):format(self.path, name)
  return core.open_member(self.file, self.indices[name], path), path
end

---@param name string
---@return string
function Archive:read(name)
  local file <close> = self:open(name)
  return core.read_bytes(file)
end

return archive
