-- Extracts the parameters and defaults that the library validates calls against: from an operator definition,
-- or from the list that a function passed to `arguments.create_parser`.
local arguments = require "shears.base.arguments"
local core = require "shears.core"
local sources = require "reference.sources"

local parameters = {}

local TENSOR = "shears.Tensor"

-- Maps the parameter kinds of `shears.base.arguments` and of operators to types. Other kinds map to
-- themselves.
local TYPES = {
  array = "any[]",
  count = "integer",
  dim = "integer",
  dims = "integer|integer[]",
  dtype = "string",
  flag = "boolean",
  floats = TENSOR,
  fraction = "number",
  generator = "shears.Generator",
  indices = TENSOR,
  integers = "integer|integer[]",
  module = "shears.Module",
  nonnegative = "number",
  operand = TENSOR .. "|number|boolean",
  position = "integer",
  positive = "number",
  size = "integer",
  tensor = TENSOR,
  tensors = TENSOR .. "[]",
  ["function"] = "function|shears.Module",
}

---@param kind string|string[]
---@return string
local function to_annotation_type(kind)
  if type(kind) == "table" then
    return '"' .. table.concat(kind, '"|"') .. '"'
  end
  return (kind:gsub("%?$", ""):gsub("[^|]+", TYPES))
end

---Returns the upvalues of `value`, keyed by both index and name.
---@param value function
---@return table<string|integer, any>
local function get_upvalues(value)
  local upvalues = {}
  for i = 1, debug.getinfo(value, "u").nups do
    local name, upvalue = debug.getupvalue(value, i)
    upvalues[i], upvalues[name] = upvalue or false, upvalue
  end
  return upvalues
end

local PARSER_INFO = debug.getinfo(arguments.create_parser("sample", {}), "S")

---@param value function
---@return boolean
local function is_parser(value)
  local info = debug.getinfo(value, "S")
  return info.source == PARSER_INFO.source and info.linedefined == PARSER_INFO.linedefined
end

---Returns the argument parser for `name` that `value` captures, directly or in a table, or else its only
---parser.
---@param value function
---@param name string
---@return function?
local function find_parser(value, name)
  local candidates = sources.collect_closures(value, 3)
  for i = 1, #candidates do
    for _, upvalue in ipairs(get_upvalues(candidates[i])) do
      local closures =
        sources.collect_closures(type(upvalue) == "table" and rawget(upvalue, name) or false, 1)
      table.move(closures, 1, #closures, #candidates + 1, candidates)
    end
  end
  for _, candidate in ipairs(candidates) do
    if is_parser(candidate) and get_upvalues(candidate).error_prefix:match "[%w_]*$" == name then
      return candidate
    end
  end
  local direct_parsers = {}
  for _, candidate in ipairs(sources.collect_closures(value, 1)) do
    if is_parser(candidate) then
      table.insert(direct_parsers, candidate)
    end
  end
  return #direct_parsers == 1 and direct_parsers[1] or nil
end

---@param op_def table
---@return reference.Item[]
function parameters.from_operator(op_def)
  local items = {}
  for i, parameter in ipairs(op_def.parameters) do
    items[i] = {
      name = parameter.name,
      type = to_annotation_type(parameter.choices or parameter.kind),
      description = "",
      optional = parameter.optional,
      default = parameter.default,
      spread = parameter.spread,
    }
  end
  return items
end

---Returns nil if `value` has no declared parameter list.
---@param value function
---@param name string
---@return reference.Item[]?
function parameters.from_function(value, name)
  if value == core.ops[name] and core.operators[name] then
    return parameters.from_operator(core.operators[name])
  end
  local parser = debug.getinfo(value, "u").isvararg and find_parser(value, name)
  if not parser then
    return nil
  end
  local items = {}
  for i, parameter in ipairs(get_upvalues(parser).parameters) do
    local kind, default = parameter[2], parameter[3]
    items[i] = {
      name = parameter[1],
      type = to_annotation_type(kind),
      description = "",
      optional = default ~= nil or (type(kind) == "string" and kind:find "%?$" ~= nil),
      default = default,
      by_name = parameter.by_name,
      spread = i <= 2 and kind == "integers" and (parameter[1] == "size" or parameter[1] == "dims"),
    }
  end
  return items
end

return parameters
