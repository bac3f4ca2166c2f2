-- Checks that a call satisfies the assumptions under which a graph was traced.
local core = require "shears.core"
local errors = require "shears.base.errors"
local symbols = require "shears.graph.symbols"

local guards = {}

---A guard: dimension `dim` of `input` must equal `size` or lie outside `excluded`, or `module` must be in
---the mode `training`.
---@class shears.graph.Limit
---@field reason string
---@field input shears.graph.Value?
---@field dim integer?
---@field size integer|shears.graph.Size|nil
---@field excluded shears.graph.SizeRange?
---@field module shears.graph.Submodule?
---@field training boolean?

---@param error_prefix string
---@param pattern any
---@param actual any
---@param values table<shears.graph.Value, any>
local function match_argument(error_prefix, pattern, actual, values)
  local children = symbols.get_children(pattern)
  if symbols.is_value(pattern) then
    if not core.is_tensor(actual) then
      errors.raise_expected(error_prefix, "a tensor", actual)
    elseif pattern.shape and #pattern.shape ~= actual:dim() then
      local expected = ("a tensor of %d dimensions, like the example"):format(#pattern.shape)
      errors.raise_expected(error_prefix, expected, actual)
    end
    values[pattern] = actual
  elseif children and type(actual) == "table" then
    for _, owner in ipairs { children, actual } do
      for _, key in ipairs(symbols.list_keys(owner)) do
        local path = ("%s[%s]"):format(error_prefix, errors.describe(key))
        match_argument(path, children[key], actual[key], values)
      end
    end
  elseif pattern ~= actual then
    errors.raise_expected(error_prefix, errors.describe(pattern) .. ", as in the example", actual)
  end
end

---@param limit shears.graph.Limit
---@param frame shears.graph.Frame
local function check_limit(limit, frame)
  if limit.module then
    if limit.module:resolve(frame).training ~= limit.training then
      local mode = limit.training and "train" or "eval"
      errors.fail("graph: expected %s mode, as traced: %s; trace it again in that mode", mode, limit.reason)
    end
    return
  end
  local expected, actual = symbols.resolve(limit.size, frame), frame.values[limit.input].shape[limit.dim]
  local range = limit.excluded
  if range and actual >= range.first and actual <= range.last or not range and actual ~= expected then
    local location = ("dimension %d of %s"):format(limit.dim, limit.input.name)
    local description = range and "another size" or ("size %d"):format(expected)
    errors.fail("graph: expected %s in %s, got %d: %s", description, location, actual, limit.reason)
  end
end

---Validates `args` against the graph, and binds its inputs in `frame`.
---@param graph shears.Graph
---@param frame shears.graph.Frame
---@param args table the arguments, with their count in `n`
function guards.check_call(graph, frame, args)
  if getmetatable(frame.root) ~= "shears.Module" then
    errors.raise_expected("graph", "its module as the first argument", frame.root)
  end
  for position = 1, math.max(graph.arguments.n, args.n) do
    match_argument("graph: argument " .. position, graph.arguments[position], args[position], frame.values)
  end
  for _, limit in ipairs(graph.limits) do
    check_limit(limit, frame)
  end
end

---Checks of a call against the script that a graph was traced from. They are not copied or saved with the graph.
---@type table<shears.Graph, fun(args: table)>
guards.branch_checks = setmetatable({}, { __mode = "k" })

return guards
