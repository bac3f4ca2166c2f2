-- The amount to prune: a fraction of the remaining weights, `{count = n}` more, or `{to = total sparsity}`.
local arguments = require "shears.base.arguments"
local errors = require "shears.base.errors"
local masks = require "shears.mask.masks"

local is_plain_table = arguments.is_plain_table

local amount = {}

---Exactly one of `amount`, `count` and `to`, and any other options of the function.
---@class shears.AmountTable
---@field amount number? a fraction of the remaining weights
---@field count integer? the number of additional weights
---@field to number? the total sparsity to reach

---A fraction of the remaining weights, or a table. An integer of 1 or more is rejected as ambiguous.
---@alias shears.Amount number|shears.AmountTable

---@param options table
---@param extra table
---@param error_prefix string
local function merge_options(options, extra, error_prefix)
  for key, value in pairs(extra) do
    if options[key] ~= nil then
      errors.fail("%s: %s was given twice", error_prefix, key)
    end
    options[key] = value
  end
end

---@param args shears.AmountTable
---@param error_prefix string
local function check_amount(args, error_prefix)
  if (args.amount and 1 or 0) + (args.count and 1 or 0) + (args.to and 1 or 0) ~= 1 then
    errors.fail("%s: expected exactly one of a fraction (0.2), {count = 10} and {to = 0.9}", error_prefix)
  elseif math.type(args.amount) == "integer" and args.amount >= 1 then
    local hint = "use {count = %d} for a count, or a fraction such as 0.5 or 1.0"
    errors.fail("%s: the amount %d is ambiguous: " .. hint, error_prefix, args.amount, args.amount)
  end
  arguments.check(error_prefix .. ": amount", args.amount, "fraction?")
end

---Like `arguments.create_parser`, for a function with a parameter `amount`. A table in that position is merged
---into the options.
---@param error_prefix string
---@param parameters shears.Parameter[]
---@return fun(...): table
function amount.create_parser(error_prefix, parameters)
  local position
  for i, parameter in ipairs(parameters) do
    position = parameter[1] == "amount" and i or position
  end
  local all_parameters = { table.unpack(parameters) }
  all_parameters[#all_parameters + 1] = { "count", "count?", by_name = true }
  all_parameters[#all_parameters + 1] = { "to", "fraction?", by_name = true }
  local parse = arguments.create_parser(error_prefix, all_parameters)

  return function(...)
    local values, options = table.pack(...), {}
    while values.n > 0 and values[values.n] == nil do
      values.n = values.n - 1
    end
    if is_plain_table(values[values.n]) and (values.n >= position or #values[values.n] == 0) then
      merge_options(options, values[values.n], error_prefix)
      values[values.n], values.n = nil, values.n - 1
    end
    if is_plain_table(options.amount) and values[position] == nil then
      values[position], options.amount = options.amount, nil
    end
    if is_plain_table(values[position]) then
      merge_options(options, values[position], error_prefix)
      values[position] = nil
    end
    if values.n > #parameters then
      errors.fail("%s: expected at most %d arguments, got %d", error_prefix, #parameters, values.n)
    end
    values[#all_parameters + 1] = options
    local args = parse(table.unpack(values, 1, #all_parameters + 1))
    check_amount(args, error_prefix)
    return args
  end
end

---Resolves the amount to a count, given that `kept_count` of `total` remain.
---@param args shears.AmountTable
---@param kept_count integer
---@param total integer
---@param name string the pruned tensor's name
---@param unit string "weights" or "channels"
---@return integer
function amount.resolve_count(args, kept_count, total, name, unit)
  if args.to then
    return masks.count_to_prune(args.to, kept_count, total)
  end
  local count = args.count or masks.round(args.amount, kept_count)
  if count > kept_count then
    errors.fail("%s: cannot prune %d of %d remaining %s", name, count, kept_count, unit)
  end
  return count
end

return amount
