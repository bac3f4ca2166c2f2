-- The table of ATen operators and Python built-ins. One entry serves all the overloads of a name.
local maps = require "shears.base.maps"

---@class shears.torch.OperatorTraits
---@field is_view boolean? its result may share memory with its first argument
---@field is_query boolean? it computes no tensor
---@field takes_container boolean? it receives a list or a dictionary itself, and not a copy with the members read
---@field modifies_container boolean?
---@field takes_shape boolean? its second argument is the shape of the result

---@class shears.torch.Operator: shears.torch.OperatorTraits
---@field name string
---@field parameters string[]
---@field positions table<string, integer>
---@field defaults any[]
---@field compute function takes the arguments by position, with nil for None

local registry = {}

---@type table<string, shears.torch.Operator>
registry.operators = {}

local BOOLEANS = { ["true"] = true, ["false"] = false }

---Defines operators. A number that is passed as `self` becomes a tensor, and the dimensions that are passed under
---the names in `operators/init.lua` count from 1.
---@param names string separated by spaces
---@param signature string PyTorch's parameters, as in "self dim=0 keepdim=false"
---@param compute function|table<string, function> a function, or a library that has one under each name
---@param traits shears.torch.OperatorTraits?
function registry.define(names, signature, compute, traits)
  local parameters, positions, defaults = {}, {}, {}
  for name, default in signature:gmatch "([%w_]+)=?(%S*)" do
    parameters[#parameters + 1], positions[name] = name, #parameters + 1
    defaults[#parameters] = tonumber(default) or BOOLEANS[default]
  end
  for name in names:gmatch "%S+" do
    local operator = { name = name, parameters = parameters, positions = positions, defaults = defaults }
    operator.compute = type(compute) == "table" and assert(compute[name], name) or compute
    registry.operators[name] = maps.merge(operator, traits or {})
  end
end

return registry
