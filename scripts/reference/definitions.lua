-- Generates the LuaLS definition files that editors use for completion.
local core = require "shears.core"
local maps = require "shears.base.maps"
local notation = require "reference.notation"
local parameters = require "reference.parameters"
local public_api = require "reference.public_api"

local definitions = {}

local NOTICE =
  "-- Written by `./build.sh reference`. Change the annotations in lua/shears, and not this file."

local ALLOW_OVERLOADS = "---@diagnostic disable: duplicate-doc-field" -- an overload repeats its @field
local SIZE_PARAMS = { "size1: integer", "size2: integer", "size3: integer", "size4: integer" }

---Parenthesizes a function type, so that the following text is not parsed as more return types.
---@param type_text string
---@return string
local function parenthesize(type_text)
  return type_text:find "fun%(" and "(" .. type_text .. ")" or type_text
end

---@param name string
---@param type_text string
---@param optional boolean?
---@return string
local function format_parameter(name, type_text, optional)
  if type_text:find "^shears%.[%w_.]+|table$" then
    type_text = "any" -- LuaLS would report every table as an object with missing methods
  end
  return ("%s%s: %s"):format(name, optional and name ~= "..." and "?" or "", parenthesize(type_text))
end

---@param items reference.Item[]
---@return string
local function format_returns(items)
  local types = {}
  for i, item in ipairs(items) do
    types[i] = (item.name == "..." and "...: " or "") .. parenthesize(item.type)
  end
  return table.concat(types, ", ")
end

---Declares the type of the table of named arguments. Returns nothing if `entry` does not need one.
---@param entry reference.Entry
---@return string? name
---@return string? declaration
local function format_options_alias(entry)
  local fields, has_optional = {}, false
  for i, param in ipairs(entry.by_name and entry.params or {}) do
    fields[i], has_optional =
      format_parameter(param.name, param.type, true), has_optional or param.optional == true
  end
  if has_optional or #fields > 2 or (fields[1] and entry.kind == "class") then
    local name = "by_name." .. entry.path:gsub("^sh%.", "")
    return name, ("---@alias %s {%s}"):format(name, table.concat(fields, ", "))
  end
end

---Returns the parameter list of each overload. The table of named arguments may replace any optional
---parameter, or end a partial list. Sizes may be passed as separate arguments.
---@param entry reference.Entry
---@return string[][]
local function list_overloads(entry)
  local full_list, alias_name = {}, format_options_alias(entry)
  local lists = { full_list }
  for i, param in ipairs(entry.params) do
    if param.by_name then
      full_list[i] = "options?: " .. alias_name
      break
    end
    local function add_overload(...)
      lists[#lists + 1] = table.move({ ... }, 1, select("#", ...), i, { table.unpack(full_list) })
    end
    if param.spread then
      add_overload "...: integer"
    end
    for count = 2, param.spread and alias_name and #SIZE_PARAMS or 0 do
      add_overload(table.concat(SIZE_PARAMS, ", ", 1, count), "options: " .. alias_name)
    end
    if alias_name and not param.optional and (i > 1 or entry.kind == "class") then
      add_overload("options: " .. alias_name)
    end
    full_list[i] = format_parameter(
      param.name,
      param.type .. (alias_name and param.optional and "|" .. alias_name or ""),
      param.optional
    )
  end
  return lists
end

---@param entry reference.Entry
---@param return_types string
---@return string[]
local function format_function_types(entry, return_types)
  local types = {}
  for i, list in ipairs(list_overloads(entry)) do
    if entry.is_method then
      table.insert(list, 1, "self: any")
    end
    types[i] = ("fun(%s)%s"):format(
      table.concat(list, ", "),
      return_types ~= "" and ": " .. return_types or ""
    )
  end
  return types
end

---Returns the description of `entry`, with its signature if it has defaults, which a type cannot express.
---@param entry reference.Entry
---@return string
local function format_description(entry)
  local arguments = entry.params and notation.format_arguments(entry.params) or ""
  return entry.text .. (arguments:find " = " and (" `%s%s`"):format(entry.name, arguments) or "")
end

---@param lines string[]
---@param member reference.Entry
local function add_field(lines, member)
  local types = { member.type or "any" }
  if member.kind == "class" and member.type then
    types = { member.type .. ".class" }
  elseif member.kind == "function" then
    types = format_function_types(member, member.returns[1] and format_returns(member.returns) or "any")
  end
  for i, type_text in ipairs(types) do
    local name, description =
      member.name .. (member.optional and "?" or ""), i == 1 and format_description(member) or ""
    lines[#lines + 1] = ("---@field %s %s %s"):format(name, parenthesize(type_text), description)
  end
end

---@param lines string[]
---@param entry reference.Entry
local function add_type(lines, entry)
  lines[#lines + 1] = entry.text ~= "" and "\n---" .. entry.text or ""
  if entry.kind == "alias" then
    lines[#lines + 1] = ("---@alias %s %s"):format(entry.type, entry.aliased_type)
    return
  end
  local parent = entry.path == "sh.Tensor" and "shears.Tensor" or entry.parent -- a subclass is a valid tensor
  lines[#lines + 1] = "---@class " .. entry.type .. (parent and ": " .. parent or "")
  for _, member in ipairs(entry.members) do
    local is_repeated = member.inherited and entry.kind == "class" and member.name ~= "forward"
    local is_catch_all = entry.path == "Tensor" and member.name == "[string]" -- it would hide misspellings
    if not (member.hidden or is_repeated or is_catch_all) then
      add_field(lines, member)
    end
  end
  if entry.path == "sh.nn.Module" then
    lines[#lines + 1] = "---@field weight shears.Tensor the effective weight, if it has one"
    lines[#lines + 1] = "---@field bias shears.Tensor the effective bias, if it has one"
  end
  for _, operator in ipairs(entry.operators or {}) do
    lines[#lines + 1] = "---@operator " .. operator
  end
  if entry.kind == "class" then
    -- A class and its instances have separate types, because their call signatures differ.
    lines[#lines + 1] = ("\n---%s\n---@class %s.class: %s\n---@field [string] any"):format(
      format_description(entry),
      entry.type,
      entry.type
    )
    for _, type_text in ipairs(format_function_types(entry, entry.type)) do
      lines[#lines + 1] = "---@overload " .. type_text
    end
  end
end

---Generates self-contained definitions of the public API. The types are named `sh.NAME`, to avoid collisions
---with the library's `shears.NAME` types, which also have private members.
---@param api reference.PublicApi
---@return string
function definitions.generate_public(api)
  local lines, aliases, declared = { "---@meta shears", ALLOW_OVERLOADS, NOTICE }, {}, {}
  local function add(entry)
    if entry.members and entry.type and not declared[entry.type] then
      declared[entry.type] = true
      add_type(lines, entry)
    end
    local name, declaration = format_options_alias(entry)
    if name and not declared[name] then
      declared[name], aliases[#aliases + 1] = true, declaration
    end
  end
  for _, name in ipairs(maps.sorted_keys(api.types)) do
    public_api.walk(api.types[name], add)
  end
  public_api.walk(api.root, add)
  lines[#lines + 1] = "\n" .. table.concat(aliases, "\n")
  lines[#lines + 1] = "\n---@class shears\nlocal sh = {}\n\nreturn sh\n"
  local text = table.concat(lines, "\n"):gsub("shears%.([%w_.]*[%w_])", function(name)
    return declared["shears." .. name:gsub("%.class$", "")] and "sh." .. name or "any"
  end)
  return (text:gsub("(@class) shears\n", "%1 sh\n"):gsub("(@class %S+): any\n", "%1\n"):gsub(" +\n", "\n"))
end

---Generates the definitions of the private C module `shears.core`, for library developers.
---@return string
function definitions.generate_core()
  local lines =
    { "---@meta shears.core", NOTICE, "", "---@class shears.core.ops", "---@field [string] function" }
  for _, name in ipairs(maps.sorted_keys(core.operators)) do
    local op_def = core.operators[name]
    local arguments = notation.format_arguments(parameters.from_operator(op_def))
    lines[#lines + 1] = ("---@field %s function `%s%s` %s"):format(name, name, arguments, op_def.summary)
  end
  lines[#lines + 1] = "\n---@class shears.core\n---@field [string] any\n---@field ops shears.core.ops"
  for _, name in ipairs(maps.sorted_keys(core)) do
    if name ~= "ops" then
      lines[#lines + 1] = ("---@field %s %s"):format(
        name,
        type(core[name]) == "function" and "function" or "any"
      )
    end
  end
  lines[#lines + 1] = "local core = {}\n\nreturn core\n"
  return table.concat(lines, "\n")
end

return definitions
