-- Configurations: a sparsifier's option tables, to which a subclass may add keys.
local arguments = require "shears.base.arguments"
local copy_data = require "shears.base.copy_data"
local errors = require "shears.base.errors"
local maps = require "shears.base.maps"

local configs = {}

---Returns a deep copy of `base`, updated with `overrides`.
---@param base table
---@param overrides table?
---@return table
function configs.merge(base, overrides)
  local merged = copy_data(base)
  for key, value in pairs(overrides or {}) do
    merged[key] = copy_data(value)
  end
  return merged
end

---Returns a shallow copy of `config` without the listed keys.
---@param config table
---@param ... any
---@return table
function configs.copy_without(config, ...)
  local copy = {}
  for key, value in next, config do
    copy[key] = value
  end
  for _, key in ipairs { ... } do
    copy[key] = nil
  end
  return copy
end

---Returns `value` if it is a plain table whose keys are all strings, and raises otherwise.
---@param error_prefix string
---@param value any
---@return table<string, any>
function configs.check_string_keys(error_prefix, value)
  if not arguments.is_plain_table(value) then
    errors.raise_expected(error_prefix, "a table of named entries", value)
  end
  for key in pairs(value) do
    if type(key) ~= "string" then
      errors.raise_expected(error_prefix, "names as keys", key)
    end
  end
  return value
end

---Validates the `config` argument of `update_mask`, and returns its `tensor_fqn`.
---@param config any
---@return string
function configs.get_tensor_fqn(config)
  configs.check_string_keys("update_mask: config", config)
  return arguments.check("update_mask: tensor_fqn", config.tensor_fqn, "string")
end

---Like `arguments.create_parser`, but the parser returns unknown named arguments in a second table.
---@param error_prefix string
---@param parameters shears.Parameter[]
---@return fun(...: any): table<string, any>, table<string, any>
function configs.create_open_parser(error_prefix, parameters)
  local parse = arguments.create_parser(error_prefix, parameters)
  return function(...)
    local args = table.pack(...)
    while args.n > 0 and args[args.n] == nil do
      args.n = args.n - 1
    end
    local last = args[args.n]
    if not arguments.is_plain_table(last) or arguments.is_array(last) then
      return parse(...), {}
    end
    local known, extra = {}, configs.copy_without(configs.check_string_keys(error_prefix, last))
    for _, parameter in ipairs(parameters) do
      known[parameter[1]], extra[parameter[1]] = extra[parameter[1]], nil
    end
    args[args.n] = next(known) and known
    return parse(table.unpack(args, 1, args.n)), extra
  end
end

---@param value any
---@return string
local function format_value(value)
  local kind = type(value)
  if kind == "number" or kind == "boolean" then
    return tostring(value)
  elseif not (arguments.is_plain_table(value) and arguments.is_array(value)) then
    return errors.describe(value)
  end
  local elements = {}
  for i, entry in ipairs(value) do
    elements[i] = type(entry) == "number" and tostring(entry) or errors.describe(entry)
  end
  return "{" .. table.concat(elements, ", ") .. "}"
end

---Formats a heading for each entry, followed by its options.
---@param class_name string
---@param entries {heading: string, config: table}[]
---@return string
function configs.format(class_name, entries)
  local lines = { class_name .. " (" }
  for _, entry in ipairs(entries) do
    lines[#lines + 1] = "  " .. entry.heading
    for _, key in ipairs(maps.sorted_keys(entry.config)) do
      lines[#lines + 1] = ("    %s: %s"):format(key, format_value(entry.config[key]))
    end
  end
  return table.concat(lines, "\n") .. (entries[1] and "\n)" or ")")
end

return configs
