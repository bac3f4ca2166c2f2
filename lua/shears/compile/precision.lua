-- The option `precision`: one for all layers, or a table by name.
local arguments = require "shears.base.arguments"
local errors = require "shears.base.errors"
local maps = require "shears.base.maps"

local precision = {}

---@alias shears.PrecisionName "float32"|"int8"

---A key is the name of a weight or of a module, where "" is the whole model. The longest key that fits applies.
---@alias shears.Precision shears.PrecisionName|table<string, shears.PrecisionName>

precision.NAMES = { "float32", "int8" }

---A depthwise convolution stays in float32 under "int8", since that kernel is the faster one.
---@param groups integer
---@param channels_per_group integer of the input
---@return boolean
function precision.is_depthwise(groups, channels_per_group)
  return groups > 1 and channels_per_group == 1
end

---@param option any
---@param error_prefix string
function precision.check(option, error_prefix)
  if type(option) ~= "table" then
    arguments.check(error_prefix .. ": precision", option == nil and "float32" or option, precision.NAMES)
    return
  end
  for key in pairs(option) do
    arguments.check(error_prefix .. ": precision: a key", key, "string")
  end
  for _, key in ipairs(maps.sorted_keys(option)) do
    arguments.check(("%s: precision[%q]"):format(error_prefix, key), option[key], precision.NAMES)
  end
end

---Raises if a key of the option fits none of `names`.
---@param option shears.Precision? checked
---@param names string[] of the layers' weights
---@param error_prefix string
---@return table<string, shears.PrecisionName> by weight name; omits the weights that the option does not cover
function precision.resolve(option, names, error_prefix)
  local by_key = type(option) == "table" and option or { [""] = option }
  local by_name, is_used = {}, { [""] = true }
  for _, name in ipairs(names) do
    local key = name
    while key ~= "" do
      by_name[name], is_used[key] = by_name[name] or by_key[key], true
      key = key:match "^(.*)%." or ""
    end
    by_name[name] = by_name[name] or by_key[""]
  end
  for _, key in ipairs(maps.sorted_keys(by_key)) do
    if not is_used[key] then
      local hint = names[1] and ("such as %q"):format(names[1]) or "and the model has none"
      errors.fail(
        "%s: precision: %q is not the name of a layer or of its weight, %s",
        error_prefix,
        key,
        hint
      )
    end
  end
  return by_name
end

return precision
