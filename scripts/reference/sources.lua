-- Finds the comments that describe a value of the running library.
local annotations = require "reference.annotations"
local class = require "shears.base.class"

local sources = {}

---@type table<string, reference.Comment[]>
local comments_by_file = {}

---The classes and aliases that the library declares.
---@type table<string, reference.Comment>
sources.types = {}

local listing <close> = assert(io.popen "find lua/shears -name '*.lua' | LC_ALL=C sort")
for file in listing:lines() do
  comments_by_file[file] = annotations.parse_file(file)
  for _, comment in ipairs(comments_by_file[file]) do
    if comment.type_name then
      sources.types[comment.type_name] = sources.types[comment.type_name] or comment
    end
  end
end
assert(next(comments_by_file), "lua/shears not found: run from the project root")

---@param chunk string
---@return string
local function get_chunk_path(chunk)
  return (chunk:gsub("^@%[shears%]", "lua/shears"))
end

---Returns `value` and the functions reachable through up to `depth` levels of upvalues, breadth-first.
---@param value any
---@param depth integer
---@return function[]
function sources.collect_closures(value, depth)
  local closures, depths = { type(value) == "function" and value or nil }, { [value] = 0 }
  for _, outer in ipairs(closures) do
    if depths[outer] >= depth then
      break
    end
    for i = 1, debug.getinfo(outer, "u").nups do
      local _, inner = debug.getupvalue(outer, i)
      if type(inner) == "function" and not depths[inner] then
        closures[#closures + 1], depths[inner] = inner, depths[outer] + 1
      end
    end
  end
  return closures
end

---For each function and table, the files that export it, and its keys there.
---@type table<any, {file: string, key: any}[]>
local exports = {}

---@param value any
---@param file string
---@param key any
---@param depth integer
local function record_export(value, file, key, depth)
  if type(value) == "function" or type(value) == "table" then
    exports[value] = exports[value] or {}
    table.insert(exports[value], { file = file, key = key })
  end
  if type(value) == "table" and depth > 0 and not class.is_class(value) then
    for inner_key, inner in next, value do
      record_export(inner, file, inner_key, depth - 1)
    end
  end
end

pairs(require "shears") -- loads every lazy module
for name, module in pairs(package.loaded) do
  local file = package.searchpath(name, "lua/?.lua;lua/?/init.lua")
  if file and comments_by_file[file] then
    record_export(module, file, false, 2)
  end
end
for _, locations in pairs(exports) do
  table.sort(locations, function(a, b)
    return a.file .. tostring(a.key) < b.file .. tostring(b.key)
  end)
end

---Returns the files that may document `value`, with its name in each.
---@param value any
---@param name string
---@param owner table?
---@return {file: string, key: any}[]
local function list_locations(value, name, owner)
  local locations = {}
  for _, candidate in ipairs { value, owner } do
    if class.library_classes[candidate] then
      locations[#locations + 1] = { file = get_chunk_path(class.library_classes[candidate]), key = name }
    end
  end
  table.move(exports[value] or {}, 1, #(exports[value] or {}), #locations + 1, locations)
  for _, location in ipairs(exports[owner] or {}) do
    locations[#locations + 1] = { file = location.file, key = name }
  end
  if type(value) == "function" then
    locations[#locations + 1] = { file = get_chunk_path(debug.getinfo(value, "S").source), key = name }
  end
  return locations
end

---Returns the comments on `value` in order of precedence: those that list its name, the one above its
---definition (or that of a wrapped function of the same name), and those above a statement that declares its
---name.
---@param value any
---@param name string
---@param owner table? the namespace or class that contains `value`
---@return reference.Comment[]
function sources.find_comments(value, name, owner)
  local comments, declarations = {}, {}
  for _, location in ipairs(list_locations(value, name, owner)) do
    for _, comment in ipairs(comments_by_file[location.file] or {}) do
      if comment.names[location.key] == "listed" then
        comments[#comments + 1] = comment
      elseif comment.names[location.key] and not comment.owner then
        declarations[#declarations + 1] = comment
      end
    end
  end
  for _, candidate in ipairs(sources.collect_closures(value, 2)) do
    local info = debug.getinfo(candidate, "S")
    for _, comment in ipairs(comments_by_file[get_chunk_path(info.source)] or {}) do
      if comment.line == info.linedefined and (candidate == value or comment.names[name]) then
        comments[#comments + 1] = comment
      end
    end
  end
  return table.move(declarations, 1, #declarations, #comments + 1, comments)
end

---Returns the comments of the methods of a declared class.
---@param declaration reference.Comment
---@return reference.Comment[]
function sources.find_methods(declaration)
  local methods = {}
  for _, comment in ipairs(comments_by_file[declaration.file]) do
    if comment.owner and comment.owner == declaration.variable then
      table.insert(methods, comment)
    end
  end
  return methods
end

return sources
