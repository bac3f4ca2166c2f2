-- The public API: every value reachable from `sh`, and the types that those reference.
local entries = require "reference.entries"
local find_by_name = require("reference.signatures").find_by_name
local maps = require "shears.base.maps"
local sources = require "reference.sources"

local public_api = {}

---Calls `visit` on `entry` and its descendants, skipping hidden subtrees.
---@param entry reference.Entry
---@param visit fun(entry: reference.Entry)
function public_api.walk(entry, visit)
  if not entry.hidden then
    visit(entry)
    for _, member in ipairs(entry.members or {}) do
      public_api.walk(member, visit)
    end
  end
end

---Returns the names of the library types that `entry` references, excluding its members.
---@param entry reference.Entry
---@return string[]
function public_api.list_referenced_types(entry)
  local texts, names = { entry.kind == "value" and entry.type or entry.aliased_type or "", entry.parent }, {}
  for _, items in ipairs { entry.params or {}, entry.returns or {} } do
    for _, item in ipairs(items) do
      texts[#texts + 1] = item.type
    end
  end
  for name in table.concat(texts, " "):gmatch "shears%.[%w_.]*[%w_]" do
    names[#names + 1] = name
  end
  return names
end

---Copies the description and visibility of the overridden member to each undocumented override.
---@param entry reference.Entry
---@param find_type fun(name: string?): reference.Entry?
local function inherit_descriptions(entry, find_type)
  for _, member in ipairs(entry.members or {}) do
    local base = find_type(entry.parent)
    while base and member.text == "" and not member.hidden do
      local overridden = find_by_name(base.members, member.name)
      if overridden then
        member.text, member.hidden, member.inherited = overridden.text, overridden.hidden, true
      end
      base = find_type(base.parent)
    end
  end
end

---@class reference.PublicApi
---@field root reference.Entry `sh`
---@field types table<string, reference.Entry> every public class and type, by its name in annotations

---@return reference.PublicApi
function public_api.collect()
  local root, types = entries.describe_library(), { ["shears.Tensor"] = entries.describe_tensor() }
  public_api.walk(root, function(entry)
    if entry.kind == "class" and entry.type then
      types[entry.type] = types[entry.type] or entry
    end
  end)

  local function find_type(name)
    if sources.types[name] and not types[name] then
      types[name] = entries.describe_type(sources.types[name])
    end
    return types[name]
  end
  local visited = {}
  local function resolve_entry(entry)
    inherit_descriptions(entry, find_type)
    for _, name in ipairs(public_api.list_referenced_types(entry)) do
      if not visited[name] and find_type(name) then
        visited[name] = true
        public_api.walk(types[name], resolve_entry)
      end
    end
  end
  public_api.walk(root, resolve_entry)
  for name, entry in pairs(types) do
    if entry.hidden or not (visited[name] or entry.kind == "class") then
      types[name] = nil
    end
  end
  return { root = root, types = types }
end

---Returns the public entries that have no description. Among instance fields, only options require one.
---@param api reference.PublicApi
---@return reference.Entry[]
function public_api.find_undocumented(api)
  local undocumented, seen = {}, {}
  local function check_tree(root)
    public_api.walk(root, function(entry)
      local needs_description = entry.kind ~= "type" and entry.kind ~= "alias" and not entry.is_field
      if entry.text == "" and not seen[entry] and (needs_description or entry.path:find "Options%.") then
        undocumented[#undocumented + 1], seen[entry] = entry, true
      end
    end)
  end
  check_tree(api.root)
  for _, name in ipairs(maps.sorted_keys(api.types)) do
    check_tree(api.types[name])
  end
  return undocumented
end

return public_api
