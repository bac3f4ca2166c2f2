-- Looks up PyTorch's operators, and binds their arguments.
local arrays = require "shears.base.arrays"
local dtypes = require "shears.torch.operators.dtypes"
local maps = require "shears.base.maps"
local registry = require "shears.torch.operators.registry"
local values = require "shears.torch.values"

require "shears.torch.operators.builtins"
require "shears.torch.operators.elementwise"
require "shears.torch.operators.creation"
require "shears.torch.operators.shapes"
require "shears.torch.operators.indexing"
require "shears.torch.operators.reductions"
require "shears.torch.operators.network"
require "shears.torch.operators.sequences"

local operators = {}

local NONE = values.NONE
local DIMENSIONS = maps.word_set "dim dims dim0 dim1 start_dim end_dim dimension source destination"
---The keyword arguments that change no value.
operators.IGNORED_KEYWORDS =
  maps.word_set "layout device pin_memory memory_format non_blocking requires_grad implicit generator out"

---@param name string
---@return shears.torch.Operator?
---@return boolean is_in_place
function operators.find(name)
  local operator = registry.operators[name]
  if operator then
    return operator, false
  end
  if name == "normal_" then -- unlike `normal`, it fills its first argument
    return nil, true
  end
  local functional_name = name:gsub("^__i(%l+__)$", "__%1_"):match "^(.*)_$"
  return registry.operators[functional_name], true
end

---Orders the arguments of a call by position, with the defaults filled in and nil for None.
---@param operator shears.torch.Operator?
---@param name string
---@param args any[]
---@param keywords table<string, any>
---@return table? bound
---@return string? construct instead, what is not supported
function operators.bind(operator, name, args, keywords)
  if not operator then
    return nil, ("the operator '%s'"):format(name)
  end
  local bound, count = table.move(args, 1, #args, 1, {}), #operator.parameters
  if operator.parameters[count] == "rest" then
    bound[count] = { table.unpack(args, count) }
  elseif #args > count then
    return nil, ("the operator '%s' with %d arguments"):format(name, #args)
  end
  for keyword, value in pairs(keywords) do
    if operator.positions[keyword] then
      bound[operator.positions[keyword]] = value
    elseif not (operators.IGNORED_KEYWORDS[keyword] or value == NONE or operator.parameters[1] == "rest") then
      return nil, ("the argument '%s' of the operator '%s'"):format(keyword, name)
    end
  end
  for index = 1, count do
    if bound[index] == nil or rawequal(bound[index], NONE) then
      bound[index] = operator.defaults[index]
    end
  end
  return bound
end

---@param operator shears.torch.Operator
---@param args table by position
---@return table<string, any>
function operators.name_arguments(operator, args)
  local named = {}
  for index, parameter in ipairs(operator.parameters) do
    named[parameter] = args[index]
  end
  return named
end

---@param dim any
---@return any
local function convert_dim(dim)
  if values.is_list(dim) then
    return dim[1] and arrays.map(dim, convert_dim)
  end
  return math.type(dim) == "integer" and dim >= 0 and dim + 1 or dim
end

---@param operator shears.torch.Operator
---@param args table by position, with the members read
---@return any
function operators.call(operator, args)
  for index, parameter in ipairs(operator.parameters) do
    if DIMENSIONS[parameter] then
      args[index] = convert_dim(args[index])
    elseif parameter == "self" then
      args[index] = dtypes.to_tensor(args[index])
    end
  end
  return operator.compute(table.unpack(args, 1, #operator.parameters))
end

return operators
