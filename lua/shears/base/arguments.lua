-- Argument validation for the library's functions.
--
-- A parameter is `{name, kind, default}`. A kind is an array of the valid strings, or names from KINDS joined by
-- "|", with a final "?" if the argument is optional. A parameter with a default is always optional.
local arrays = require "shears.base.arrays"
local core = require "shears.core"
local errors = require "shears.base.errors"

local arguments = {}

---@alias shears.Kind string|string[]
---@alias shears.Parameter {[1]: string, [2]: shears.Kind, [3]: any}

local is_tensor = core.is_tensor

---@param value any
---@return integer?
local function to_integer(value)
  return type(value) == "number" and math.tointeger(value) or nil
end

---@param value any
---@return boolean
local function is_callable(value)
  if type(value) == "function" then
    return true
  end
  local metatable = getmetatable(value)
  return metatable == "shears.Module" or (type(metatable) == "table" and rawget(metatable, "__call") ~= nil)
end

---True for a table without a metatable.
---@param value any
---@return boolean
function arguments.is_plain_table(value)
  return type(value) == "table" and getmetatable(value) == nil
end

---True for an instance of a class that extends `sh.Tensor`.
---@param value any
---@return boolean
function arguments.is_tensor_subclass(value)
  local metatable = type(value) == "table" and getmetatable(value)
  return type(metatable) == "table" and rawget(metatable, "__tensor_subclass") ~= nil
end

---Converts such an instance to a plain tensor. tensor/subclass.lua sets this function.
---@type fun(value: any): any
arguments.to_dense = nil

---True for a table whose keys are 1 to n.
---@param value any
---@return boolean
function arguments.is_array(value)
  if type(value) ~= "table" then
    return false
  end
  local count = 0
  for _ in next, value do
    count = count + 1
  end
  for i = 1, count do
    if rawget(value, i) == nil then
      return false
    end
  end
  return true
end

---@param value any
---@return boolean
function arguments.is_module(value)
  return getmetatable(value) == "shears.Module"
end

---@param value any
---@return boolean
local function is_integers(value)
  if not arguments.is_array(value) then
    return to_integer(value) ~= nil
  end
  for _, entry in ipairs(value) do
    if not to_integer(entry) then
      return false
    end
  end
  return true
end

---@param type_name string
---@return fun(value: any): boolean
local function accept_type(type_name)
  return function(value)
    return type(value) == type_name
  end
end

---@param min number
---@param max number
---@return fun(value: any): boolean
local function accept_range(min, max)
  return function(value)
    return type(value) == "number" and value >= min and value <= max
  end
end

---@param choices string[]
---@return string
local function describe_choices(choices)
  return 'one of "' .. table.concat(choices, '", "') .. '"'
end

local DTYPES = { "float32", "float64", "float16", "bfloat16", "int64", "int32", "int8", "uint8", "bool" }
local MAX_FLOAT <const> = 1.7976931348623157e308
local is_number = accept_range(-math.huge, math.huge) -- false for NaN

---The description and the predicate of each kind. An `is_integer` kind converts 3.0 to 3 first.
---@type table<string, {[1]: string, [2]: (fun(value: any): boolean), is_integer: boolean?}>
local KINDS = {
  boolean = { "true or false", accept_type "boolean" },
  string = { "a string", accept_type "string" },
  number = { "a number", is_number },
  nonnegative = { "a number of 0 or more", accept_range(0, MAX_FLOAT) },
  positive = { "a number above 0", accept_range(5e-324, MAX_FLOAT) },
  fraction = { "a number from 0 to 1", accept_range(0, 1) },
  integer = { "an integer", is_number, is_integer = true },
  count = { "an integer of 0 or more", accept_range(0, MAX_FLOAT), is_integer = true },
  size = { "an integer of 1 or more", accept_range(1, MAX_FLOAT), is_integer = true },
  integers = { "an integer or an array of integers", is_integers },
  array = { "an array", arguments.is_array },
  table = { "a table", accept_type "table" },
  ["function"] = { "a function", is_callable },
  tensor = { "a tensor", is_tensor },
  module = { "a module", arguments.is_module },
  any = {
    "a value",
    function(value)
      return value ~= nil
    end,
  },
  position = {
    "a position counted from 1, or from -1 at the end",
    function(value)
      return value ~= nil and value ~= 0
    end,
    is_integer = true,
  },
  dtype = {
    describe_choices(DTYPES),
    function(value)
      return arrays.contains(DTYPES, value)
    end,
  },
}

---Caches each parsed kind string: its members from KINDS, and the set of their names.
---@type table<string, {is_optional: boolean, description: string, names: table<string, boolean>, [integer]: table}>
local unions = setmetatable({}, {
  __index = function(cache, text)
    local union = { is_optional = text:sub(-1) == "?", names = {} }
    for name in text:gmatch "[^|?]+" do
      union[#union + 1], union.names[name] = assert(KINDS[name], name), true
    end
    union.description = table.concat(arrays.pluck(union, 1), ", or ")
    cache[text] = union
    return union
  end,
})

---Returns `value`, converted if `kind` requires it, or raises an error.
---@param error_prefix string as in "Linear: in_features"
---@param value any
---@param kind shears.Kind
---@param name string? appended to `error_prefix`, only on failure
---@return any
function arguments.check(error_prefix, value, kind, name)
  local union = type(kind) == "string" and unions[kind]
  if not union then
    if
      arrays.contains(kind --[[@as string[] ]], value)
    then
      return value
    end
  elseif value == nil and union.is_optional or union.names.tensor and is_tensor(value) then
    return value
  elseif union.names.tensor and arguments.is_tensor_subclass(value) then
    return arguments.to_dense(value)
  else
    for index = 1, #union do
      local member, candidate = union[index], value
      if member.is_integer then
        candidate = to_integer(value)
      end
      if member[2](candidate) then
        return candidate
      end
    end
  end
  local expected = union and union.description or describe_choices(kind --[[@as string[] ]])
  errors.raise_expected(name and error_prefix .. ": " .. name or error_prefix, expected, value)
end

local check = arguments.check

---Adds `named_args` to `values`, then validates all of them and applies the defaults.
---@param error_prefix string
---@param values table<string, any>
---@param named_args table?
---@param parameters shears.Parameter[]
---@return table<string, any>
local function bind_values(error_prefix, values, named_args, parameters)
  if named_args then
    local names = arrays.pluck(parameters, 1)
    local is_known = arrays.to_set(names)
    for name, value in pairs(named_args) do
      if not is_known[name] then
        errors.raise_unknown(error_prefix, "option", name, names)
      elseif values[name] ~= nil then
        errors.fail("%s: %s was given twice, by position and by name", error_prefix, name)
      end
      values[name] = value
    end
  end
  for index = 1, #parameters do
    local parameter = parameters[index]
    local name, default = parameter[1], parameter[3]
    if values[name] == nil and default ~= nil then
      values[name] = default
    else
      values[name] = check(error_prefix, values[name], parameter[2], name)
    end
  end
  return values
end

---Validates `options`, which may be nil. Returns a new table that includes the defaults.
---@param error_prefix string
---@param options any
---@param parameters shears.Parameter[]
---@return table<string, any>
function arguments.parse_options(error_prefix, options, parameters)
  if options ~= nil and not arguments.is_plain_table(options) then
    errors.raise_expected(error_prefix, "a table of options", options)
  end
  return bind_values(error_prefix, {}, options, parameters)
end

---Whether the last argument, `value`, is a table of named arguments and not the value of `parameter`.
---@param value any
---@param parameter shears.Parameter?
---@return boolean
function arguments.is_named(value, parameter)
  if not arguments.is_plain_table(value) then
    return false
  end
  local union = parameter and type(parameter[2]) == "string" and unions[parameter[2]] or unions[""]
  if
    (union.names.table or union.names.any) and not (union.is_optional or parameter and parameter[3] ~= nil)
  then
    return false
  end
  for key in pairs(value) do
    if type(key) == "string" then
      return true
    end
  end
  return #value == 0 and not (union.names.array or union.names.integers)
end

---Creates a parser for positional arguments that may end with one table of named arguments. The parser returns
---all values by name. A table in the position of a required "table" or "any" parameter is that parameter's value.
---@param error_prefix string
---@param parameters shears.Parameter[]
---@return fun(...: any): table<string, any>
function arguments.create_parser(error_prefix, parameters)
  return function(...)
    local args, count, named_args = { ... }, select("#", ...), nil
    while count > 0 and args[count] == nil do
      count = count - 1
    end
    if type(args[count]) == "table" and arguments.is_named(args[count], parameters[count]) then
      count, named_args = count - 1, args[count]
    end
    if count > #parameters then
      local plural = #parameters == 1 and "" or "s"
      errors.fail("%s: expected at most %d argument%s, got %d", error_prefix, #parameters, plural, count)
    end
    local values = {}
    for i = 1, count do
      values[parameters[i][1]] = args[i]
    end
    return bind_values(error_prefix, values, named_args, parameters)
  end
end

return arguments
