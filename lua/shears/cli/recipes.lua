-- `shears recipes`: lists the bundled recipes, or prints one.
local command_line = require "shears.cli.command_line"
local core = require "shears.core"
local early_exit = require "shears.base.early_exit"
local errors = require "shears.base.errors"
local format_columns = require "shears.base.format_columns"
local json = require "shears.base.json"
local maps = require "shears.base.maps"

local recipes = { synopsis = "[NAME]", summary = "list the bundled recipes, or print one to copy" }

recipes.details = "To start from one: shears recipes lottery > mine.lua && shears run mine.lua"

local FLAGS = { { "json", 'give the list as a JSON array of {"name", "description"}' } }

--- The first string that a recipe gives to `sh.recipe`, read without running anything.
---@param source string
---@return string
local function extract_description(source)
  local _, description = source:match "sh%.recipe%s*%(?{%s*([\"'])(.-)%1%s*[,}]"
  return description or ""
end

---@param sources table<string, string>
---@param as_json boolean?
---@return string
local function format_listing(sources, as_json)
  local lines, entries = {}, {}
  for i, name in ipairs(maps.sorted_keys(sources)) do
    local description = extract_description(sources[name])
    lines[i], entries[i] = { name, description }, { name = name, description = description }
  end
  return as_json and json.encode(entries) or format_columns(lines, 2)
end

---@param argv string[]
function recipes.main(argv)
  local names, args = command_line.parse("recipes", recipes, argv, FLAGS)
  local sources, requested = core.get_bundled_recipes(), names[1]
  if not requested then
    early_exit.succeed(format_listing(sources, args.json))
  elseif args.json then
    early_exit.fail_usage "--json is for the list of recipes, and not for one recipe"
  end
  local source = sources[requested:gsub("%.lua$", "")]
  if not source then
    local nearest = errors.find_nearest(requested, maps.sorted_keys(sources))
    local hint = nearest and ("did you mean '%s'?"):format(nearest) or "'shears recipes' lists them"
    early_exit.fail_usage(("unknown recipe '%s'; %s"):format(requested, hint))
  end
  early_exit.succeed((source:gsub("\n$", "")))
end

return recipes
