-- Tables of public names. Reading an unknown name raises an error that suggests the closest one.
local arrays = require "shears.base.arrays"
local errors = require "shears.base.errors"
local maps = require "shears.base.maps"

local namespace = {}

---By namespace. Not in the metatable, which restricted code can read, since `source` is the full `sh`.
---@type table<table, {source: table, names: string[]}>
local aliases = {}

---@param error_prefix string as in "sh.nn"
---@param groups table<string, any>[] later ones override earlier ones
---@return table<string, any>
function namespace.new(error_prefix, groups)
  local members = maps.union(groups)
  aliases[members] = { source = {}, names = {} }
  local function find_alias(_, name)
    if arrays.contains(aliases[members].names, name) then
      return aliases[members].source[name]
    elseif type(name) == "string" then
      errors.raise_unknown(
        error_prefix,
        "name",
        name,
        arrays.extend(maps.sorted_keys(members), aliases[members].names)
      )
    end
  end
  return setmetatable(members, { __index = find_alias })
end

---Makes `members[name]` read `source[name]` on each access, for each of `names`.
---@param members table from `namespace.new`
---@param source table
---@param names string[]
function namespace.set_aliases(members, source, names)
  aliases[members] = { source = source, names = names }
end

return namespace
