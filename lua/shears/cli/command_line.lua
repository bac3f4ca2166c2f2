-- The arguments after a command's name: its paths and its flags, in any order.
local arrays = require "shears.base.arrays"
local early_exit = require "shears.base.early_exit"
local flags = require "shears.base.flags"

local command_line = {}

---@param name string
---@param command shears.cli.Command
---@return string
local function format_synopsis(name, command)
  return (("shears %s %s"):format(name, command.synopsis):gsub(" $", ""))
end

---The text of `--help`.
---@param name string
---@param command shears.cli.Command
---@param flag_specs shears.Flag[]
---@return string
function command_line.format_help(name, command, flag_specs)
  local paragraphs = {
    "usage: "
      .. format_synopsis(name, command)
      .. (flag_specs[1] and not command.synopsis:find "%[%-" and " [options]" or ""),
    command.summary:gsub("^%l", string.upper) .. ".",
  }
  paragraphs[#paragraphs + 1] = command.details
  paragraphs[#paragraphs + 1] = flag_specs[1] and flags.format_help(flag_specs)
  return table.concat(paragraphs, "\n\n")
end

---Removes the flags from the front of `argv`, up to a path, "--" or a help flag.
---@param argv string[]
---@param flag_specs shears.Flag[]
---@param values table<string, any> receives their values, by name
---@param hint string? for an unknown flag with no close match
function command_line.take_flags(argv, flag_specs, values, hint)
  while argv[1] and argv[1]:find "^%-." and argv[1] ~= "--" and not flags.is_help(argv[1]) do
    flags.consume_flag(argv, flag_specs, values, hint)
  end
end

---@param text string
---@return integer?
function command_line.parse_positive_integer(text)
  return text:find "^[1-9]%d*$" and math.tointeger(tonumber(text)) or nil
end

---Parses a time from 0, as in "0.5" or "2s".
---@param text string
---@return number?
function command_line.parse_seconds(text)
  local number = tonumber((text:gsub("s$", "")))
  return number and number >= 0 and number < 1e9 and number or nil
end

---The paths of a synopsis are its tokens before any flag, and those in brackets are optional.
---@param synopsis string
---@return integer min_count
---@return integer max_count
local function count_paths(synopsis)
  local paths = synopsis:match "^[^-]*"
  local max_count = select(2, paths:gsub("%S+", ""))
  return max_count - select(2, paths:gsub("%[", "")), max_count
end

---Ends the command after `--help`, or on an invalid argument.
---@param name string
---@param command shears.cli.Command
---@param argv string[]
---@param ... shears.Flag[]
---@return string[] paths
---@return table<string, any> values by the flags' names
function command_line.parse(name, command, argv, ...)
  local flag_specs, paths, values = {}, {}, {}
  for _, group in ipairs { ... } do
    arrays.extend(flag_specs, group)
  end
  command_line.take_flags(argv, flag_specs, values)
  while argv[1] and argv[1] ~= "--" do
    if flags.is_help(argv[1]) then
      early_exit.succeed(command_line.format_help(name, command, flag_specs))
    end
    paths[#paths + 1] = table.remove(argv, 1)
    command_line.take_flags(argv, flag_specs, values)
  end
  table.move(argv, 2, #argv, #paths + 1, paths)
  local min_count, max_count = count_paths(command.synopsis)
  if #paths < min_count or #paths > max_count then
    local plural = #paths == 1 and "" or "s"
    early_exit.fail_usage(
      ("expected '%s', got %d path%s"):format(format_synopsis(name, command), #paths, plural)
    )
  end
  return paths, values
end

return command_line
