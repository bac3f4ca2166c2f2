-- The flag parser of the commands and of `sh.recipe`.
local early_exit = require "shears.base.early_exit"
local errors = require "shears.base.errors"
local format_columns = require "shears.base.format_columns"

local flags = {}

---@class shears.Flag
---@field [1] string its name; "-" and "_" are interchangeable on the command line
---@field [2] string its description in the help
---@field value string? the placeholder of its value; without one it is a switch: true, or false after "--no-"
---@field parse (fun(text: string): any)? returns nil for an invalid value; a switch without it takes no value
---@field expected string? describes the valid values in an error message; `value` by default
---@field letter string? a short name, as in -o
---@field negates boolean? the help shows its "--no-" form too
---@field repeats boolean? its values are collected in an array
---@field positional boolean? the help shows it without a flag
---@field takes_next (fun(argument: string): boolean)? whether a switch takes the next argument as its value

---@param name string
---@return string long_form as in "--batch-size"
function flags.format_name(name)
  return "--" .. name:gsub("_", "-")
end

---@param definitions shears.Flag[]
---@param form string a long or short form, as in "--batch-size" or "-o"
---@return shears.Flag?
function flags.find(definitions, form)
  form = form:gsub("_", "-")
  for _, flag in ipairs(definitions) do
    if form == flags.format_name(flag[1]) or flag.letter and form == "-" .. flag.letter then
      return flag
    end
  end
end

---@param argument string?
---@return boolean
function flags.is_help(argument)
  return argument == "--help" or argument == "-h"
end

---The table of flags in a help text.
---@param definitions shears.Flag[]
---@return string
function flags.format_help(definitions)
  local lines = {}
  for index, flag in ipairs(definitions) do
    local usage = (flag.letter and "-" .. flag.letter .. ", " or "")
      .. (flag.negates and "--[no-]" or "--")
      .. flags.format_name(flag[1]):sub(3)
      .. (flag.value and " " .. flag.value or "")
    lines[index] = { "  " .. (flag.positional and flag[1]:upper() or usage), flag[2] }
  end
  return format_columns(lines, 2)
end

---Parses the comma-separated items of `text`. Returns nil if `parse_item` returns nil for any of them.
---@param text string
---@param parse_item fun(text: string): any
---@return any[]?
function flags.parse_list(text, parse_item)
  local items = {}
  for item_text in (text .. ","):gmatch "%s*(.-)%s*," do
    local item = parse_item(item_text)
    if item == nil then
      return nil
    end
    items[#items + 1] = item
  end
  return items
end

---Parses `text` as a value of `flag`, and stores it. Raises a usage error if it is missing or invalid.
---@param values table<string, any> by flag name
---@param flag shears.Flag
---@param text string?
function flags.store_value(values, flag, text)
  local parse, value = flag.parse or flag.value and tostring, nil
  if text and parse then
    value = parse(text)
  end
  if value == nil then
    local expected = flag.expected or flag.value or "no value"
    local actual = text and "'" .. text .. "'" or "nothing"
    early_exit.fail_usage(("%s: expected %s, got %s"):format(flags.format_name(flag[1]), expected, actual))
  elseif flag.repeats then
    values[flag[1]] = values[flag[1]] or {}
    table.insert(values[flag[1]], value)
  else
    values[flag[1]] = value
  end
end

---@param argument string
---@param definitions shears.Flag[]
---@param hint string?
local function reject_argument(argument, definitions, hint)
  local names = { "help" }
  for index, flag in ipairs(definitions) do
    names[index + 1] = flag[1]
  end
  local nearest = errors.find_nearest(argument:match "^%-*([^=]*)", names)
  local message = argument:find "^%-" and "unknown option '%s'" or "expected an option, got '%s'"
  hint = nearest and ("did you mean '%s'?"):format(flags.format_name(nearest)) or hint
  early_exit.fail_usage(message:format(argument) .. "; " .. (hint or "--help lists the options"))
end

---Removes one flag and its value from the front of `argv`, and stores the value.
---@param argv string[]
---@param definitions shears.Flag[]
---@param values table<string, any> by flag name
---@param hint string? ends the error message for an unknown flag that resembles no declared one
---@return shears.Flag
function flags.consume_flag(argv, definitions, values, hint)
  local argument = table.remove(argv, 1)
  local form, text = argument:match "^[^=]*", argument:match "=(.*)"
  local flag, is_negated = flags.find(definitions, form), false
  if not flag then
    flag, is_negated = flags.find(definitions, (form:gsub("^%-%-no[-_]", "--"))), true
  end
  if not flag or is_negated and (flag.value or text) then
    reject_argument(argument, definitions, hint)
  end
  ---@cast flag shears.Flag
  local next_argument = argv[1]
  if
    not (text or is_negated)
    and next_argument
    and not (next_argument:find "^%-%-" or flags.find(definitions, next_argument))
  then
    if flag.value or flag.takes_next and flag.takes_next(next_argument) then
      text = table.remove(argv, 1)
    end
  end
  if flag.value or text then
    flags.store_value(values, flag, text)
  elseif flag.repeats then
    flags.store_value(values, flag, tostring(not is_negated))
  else
    values[flag[1]] = not is_negated
  end
  return flag
end

return flags
