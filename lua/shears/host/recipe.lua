-- `sh.recipe`: a recipe's options, and their values from the command line.
local arrays = require "shears.base.arrays"
local core = require "shears.core"
local early_exit = require "shears.base.early_exit"
local errors = require "shears.base.errors"
local flags = require "shears.base.flags"
local maps = require "shears.base.maps"

---One option of a recipe: `{name, default, meaning}`, and any of the named fields.
---@class shears.RecipeEntry
---@field [1] string its name; `batch_size` is given as `--batch-size`
---@field [2] any its default, which also gives its type: a number, string, boolean, or array of one of them
---@field [3] string? what it means, for `--help`
---@field type ("string"|"integer"|"float"|"boolean")? for an option with no default; "string" by default
---@field choices any[]? the only values that it may take
---@field short string? a letter that also names it, as in `-o`
---@field placeholder string? the name of its value in `--help`, as in "FILE"
---@field positional boolean? it is given without its flag, and must be unless it has a default
---@field repeats boolean? it may be given several times, and its values make an array

---Internal.
---@class shears.RecipeKind
---@field placeholder string the value's name in the help
---@field expected string
---@field parse fun(text: string): any nil if the text is not of this kind

---Internal.
---@class shears.RecipeOption: shears.Flag
---@field default any
---@field help string its description, without the default

local BOOLEANS = { ["true"] = true, yes = true, on = true, ["1"] = true }
for _, word in ipairs { "false", "no", "off", "0" } do
  BOOLEANS[word] = false
end

---@type table<string, shears.RecipeKind>
local KINDS = {
  string = { placeholder = "TEXT", expected = "text", parse = tostring },
  integer = {
    placeholder = "N",
    expected = "a whole number",
    parse = function(text)
      local number = tonumber(text)
      return number and math.tointeger(number)
    end,
  },
  float = {
    placeholder = "X",
    expected = "a number, such as 0.5",
    parse = function(text)
      local number = tonumber(text)
      return number and math.abs(number) < math.huge and number + 0.0 or nil
    end,
  },
  boolean = {
    placeholder = "",
    expected = "true or false",
    parse = function(text)
      return BOOLEANS[text:lower()]
    end,
  },
}

---@param item shears.RecipeKind
---@return shears.RecipeKind
local function create_list_kind(item)
  return {
    placeholder = item.placeholder .. ",...",
    expected = "a comma-separated list, each item " .. item.expected,
    parse = function(text)
      return text == "" and {} or flags.parse_list(text, item.parse)
    end,
  }
end

--- The arguments that the host passed to this job, or else the global `arg`.
---@return string[]
local function get_argv()
  return core.job.locals.argv or arg or {}
end

--- The kind of these values: text if there are none, and floats if any is one.
---@param values any[]
---@return shears.RecipeKind?
local function infer_kind(values)
  local kind = values[1] == nil and KINDS.string or KINDS[math.type(values[1]) or type(values[1])]
  for _, value in ipairs(values) do
    kind = math.type(value) == "float" and KINDS.float or kind
  end
  return kind
end

---@param value any
---@return string
local function format_value(value)
  if type(value) ~= "table" then
    return tostring(value)
  end
  return table.concat(arrays.map(value, tostring), ",")
end

local SETTINGS = {
  choices = "table",
  type = "string",
  short = "string",
  placeholder = "string",
  positional = "boolean",
  repeats = "boolean",
}

---@param entry any
---@return string name
local function check_entry(entry)
  local name = type(entry) == "table" and entry[1] or nil
  if type(name) ~= "string" or not name:find "^%a[%w_-]*$" then
    local message = 'recipe: expected an option such as {"epochs", 10, "what it means"}, got %s'
    errors.fail(message, errors.describe(name or entry))
  end
  ---@cast name string
  for key, value in pairs(entry) do
    if SETTINGS[key] and type(value) ~= SETTINGS[key] then
      errors.raise_expected(("recipe: %s: %s"):format(name, key), "a " .. SETTINGS[key], value)
    elseif not SETTINGS[key] and key ~= 1 and key ~= 2 and key ~= 3 then
      local message = "recipe: %s: expected a name, a default, a description, and any of %s, got the key '%s'"
      errors.fail(message, name, table.concat(maps.sorted_keys(SETTINGS), ", "), tostring(key))
    end
  end
  if entry[3] ~= nil and type(entry[3]) ~= "string" then
    errors.raise_expected("recipe: " .. name, "a string as the description", entry[3])
  elseif entry.short and not entry.short:find "^[a-gi-zA-Z]$" then
    errors.raise_expected(("recipe: %s: short"):format(name), "one letter other than h", entry.short)
  end
  return name
end

--- The kind of what follows the option's flag. For one that repeats, that is an item of its array.
---@param entry shears.RecipeEntry
---@return shears.RecipeKind
local function resolve_kind(entry)
  local error_prefix, default, choices = "recipe: " .. entry[1], entry[2], entry.choices
  local is_array = type(default) == "table"
  local item = infer_kind(is_array and default or { default })
  if not item then
    errors.raise_expected(error_prefix, "a number, string, boolean or list as the default", default)
  elseif entry.repeats and default ~= nil and not is_array then
    errors.raise_expected(error_prefix, "a list as the default of an option that repeats", default)
  elseif choices and (#choices == 0 or (is_array and not entry.repeats)) then
    errors.fail("%s: choices must list the values that a number or a string may take", error_prefix)
  end
  if entry.type then
    item = KINDS[entry.type]
      or errors.raise_unknown(error_prefix, "type", entry.type, maps.sorted_keys(KINDS))
  elseif choices and (default == nil or is_array) then
    item = infer_kind(choices)
      or errors.raise_expected(error_prefix .. ": choices", "numbers or strings", choices[1])
  end
  ---@cast item shears.RecipeKind
  return is_array and not entry.repeats and create_list_kind(item) or item
end

---@param entry any
---@param first_option shears.RecipeOption? the first of the recipe, unless `entry` is that
---@return shears.RecipeOption
local function create_option(entry, first_option)
  local name, kind, choices = check_entry(entry), resolve_kind(entry), entry.choices
  local help, default = entry[3] or "", format_value(entry[2] or "")
  local option = {
    name,
    (default == "" and help or ("%s (default: %s)"):format(help, default)):match "^ *(.*)",
    default = entry[2],
    help = help,
    parse = kind.parse,
    expected = kind.expected,
    letter = entry.short,
    positional = entry.positional,
    repeats = entry.repeats,
  }
  if kind == KINDS.boolean then
    option.negates = true
    function option.takes_next(argument)
      return not (first_option or option).positional or kind.parse(argument) ~= nil
    end
  else
    option.value = entry.placeholder or choices and format_value(choices):gsub(",", "|") or kind.placeholder
  end
  if choices then
    option.expected = "one of " .. format_value(choices):gsub(",", ", ")
    function option.parse(text)
      local value = kind.parse(text)
      if arrays.contains(choices, value) then
        return value
      end
    end
  end
  return option
end

---@param description string
---@param options shears.RecipeOption[]
---@return string
local function format_help(description, options)
  local argv = get_argv()
  local usage = "usage: shears " .. (argv[-1] == argv[0] and argv[0] or "run " .. (argv[0] or "RECIPE"))
  for _, option in ipairs(options) do
    usage = usage .. (option.positional and " " .. option[1]:upper() or "")
  end
  usage = usage .. (options[1] and " [options]\n\n" .. flags.format_help(options) or "")
  return description ~= "" and description .. "\n\n" .. usage or usage
end

--- An argument without a flag goes to the next positional option, or after those, to a repeating one that it follows.
---@param argv string[]
---@param options shears.RecipeOption[]
---@return table<string, any> values
local function parse_arguments(argv, options)
  local values, positionals, current = {}, {}, nil
  for _, option in ipairs(options) do
    if option.positional then
      positionals[#positionals + 1] = option
    end
  end
  while argv[1] do
    if not argv[1]:find "^%-" and (positionals[1] or current and current.repeats) then
      current = table.remove(positionals, 1) or current
      flags.store_value(values, current, table.remove(argv, 1))
    else
      current = flags.consume_flag(argv, options, values)
    end
  end
  for _, option in ipairs(options) do
    if values[option[1]] == nil then
      values[option[1]] = option.default
    end
  end
  local missing = positionals[1]
  if missing and values[missing[1]] == nil then
    early_exit.fail_usage(("expected %s: %s"):format(missing[1]:upper(), missing.help))
  end
  return values
end

--- Declares what a recipe does and which options it takes, and returns their values.
---
---     local options = sh.recipe{"What it does.", {"epochs", 10, "passes over the data"}}
---
--- An option's type is that of its default. The values come from the global `arg`, as in
--- `--epochs 3`. With `--help` among them, or an invalid argument, the recipe ends here.
---@param declaration (string|shears.RecipeEntry)[] a description, then one entry per option
---@return table<string, any> values by name
return function(declaration)
  if type(declaration) ~= "table" then
    errors.fail("recipe: expected a table of a description and options, got %s", errors.describe(declaration))
  end
  for key in pairs(declaration) do
    if math.type(key) ~= "integer" then
      local message = 'recipe: expected each option as {"%s", default, "what it means"}, got it as a key'
      errors.fail(message, tostring(key))
    end
  end
  local description = type(declaration[1]) == "string" and tostring(declaration[1]) or nil
  local options = {}
  for index = description and 2 or 1, #declaration do
    local option = create_option(declaration[index], options[1])
    for _, form in ipairs { flags.format_name(option[1]), option.letter and "-" .. option.letter } do
      if flags.find(options, form) or form == "--help" then
        errors.fail("recipe: the option %s is already declared", form)
      end
    end
    options[#options + 1] = option
  end

  local argv = { table.unpack(get_argv()) }
  for _, argument in ipairs(argv) do
    if flags.is_help(argument) then
      early_exit.succeed(format_help(description or "", options))
    end
  end
  return parse_arguments(argv, options)
end
