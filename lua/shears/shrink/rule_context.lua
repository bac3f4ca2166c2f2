-- One operator call as passed to a rule: the analysis of its tensors, and methods to couple and pin channels.
local arrays = require "shears.base.arrays"
local class = require "shears.base.class"
local core = require "shears.core"
local is_library_layer = require("shears.shrink.trace").is_library_layer
local run = require "shears.graph.run"
local symbols = require "shears.graph.symbols"

---The analysis of one tensor.
---@class shears.shrink.TensorInfo
---@field tensor shears.Tensor for the example
---@field shape integer[]
---@field axes table<integer, shears.shrink.Axis> the prunable dimensions; never one of size 1
---@field is_fixed boolean? independent of the model's input
---@field uniform number? the value of all its elements, for any input
---@field usage shears.shrink.SlotUsage? the slot that it derives from, possibly rearranged or rescaled
---@field is_slot boolean? it is that slot's unmodified value
---@field use_count integer the number of uses so far
---@field biasless_producer shears.shrink.Reader? its producer, if only a bias is missing for folding
---@field extremum {source: shears.shrink.TensorInfo, dim: integer}? the argmax or argmin that it is

---@class shears.shrink.RuleContext: shears.Object
---@field deps shears.shrink.DependencyGraph
---@field units shears.shrink.UnionFind
---@field node shears.graph.Node
---@field operator table the entry of `core.operators`
---@field origin shears.graph.Node? the source node, if the model's forward is a graph
---@field is_discarded boolean its results are unused, so only its shapes must stay valid
---@field args table<string, any> by name, with a TensorInfo for each tensor
---@field operands shears.shrink.TensorInfo[] the tensor arguments, in parameter order
---@field results shears.shrink.TensorInfo[]
---@overload fun(deps: any, trace: shears.shrink.Trace, node: shears.graph.Node): shears.shrink.RuleContext
local RuleContext = class.Object:extend "shrink.RuleContext"

---@param deps shears.shrink.DependencyGraph
---@param trace shears.shrink.Trace
---@param node shears.graph.Node
function RuleContext:init(deps, trace, node)
  self.deps, self.units, self.node, self.operator = deps, deps.units, node, run.get_operator(node.name)
  self.origin, self.is_discarded = trace.origins[node], trace.is_discarded[node]
  self.args, self.operands, self.results = {}, {}, {}
  local is_fixed = not self.operator.random
  local function add_operand(leaf)
    if not (symbols.is_value(leaf) or core.is_tensor(leaf)) then
      return leaf
    end
    local info = deps:get_info(trace, leaf)
    self.operands[#self.operands + 1], is_fixed = info, is_fixed and info.is_fixed == true
    return info
  end
  for _, parameter in ipairs(self.operator.parameters) do
    local argument = node.arguments[parameter.name]
    if type(argument) == "table" and not symbols.is_term(argument) then
      self.args[parameter.name] = arrays.map(argument, add_operand)
    else
      self.args[parameter.name] = add_operand(argument)
    end
  end
  for index, value in ipairs(node.results) do
    self.results[index] = deps:get_info(trace, value)
    self.results[index].is_fixed = is_fixed
  end
end

---Returns the module whose forward made this call.
---@return shears.Module
function RuleContext:get_module()
  return assert(self.node.scope):find(self.deps.model)
end

---Names the call in reasons, as in "softmax in head" or "cumsum at model.lua:12".
---@return string
function RuleContext:get_label()
  local scope, where = self.node.scope, (self.node.where or ""):sub(1, -3)
  if scope and scope.path ~= "" and is_library_layer(self:get_module()) then
    return ("%s in %s"):format(self.operator.name, scope.path)
  end
  return where == "" and self.operator.name or ("%s at %s"):format(self.operator.name, where)
end

---Marks the channels of `axis` as not removable.
---@param axis shears.shrink.Axis?
---@param reason string a format with a %s for the label
function RuleContext:pin(axis, reason)
  if axis and not self.is_discarded then
    self.units:pin(axis, reason:format(self:get_label()))
  end
end

---@param info shears.shrink.TensorInfo
---@param reason string as for `pin`
function RuleContext:pin_all(info, reason)
  for dim = 1, #info.shape do
    self:pin(info.axes[dim], reason)
  end
end

---Records that a statistic over `axis` depends on all its channels: they are pinned, unless the analysis is
---approximate.
---@param axis shears.shrink.Axis?
---@param reason string as for `pin`
function RuleContext:add_statistic(axis, reason)
  if not self.deps.approximate then
    self:pin(axis, reason)
  elseif axis then
    for _, unit in ipairs(axis) do
      self.units.is_approximate[self.units:find_root(unit)] = true
    end
  end
end

---Joins axes of equal length position by position. `false` denotes a dimension that is not prunable.
---@param axes (shears.shrink.Axis|false)[]
---@return shears.shrink.Axis? first nil if any axis is not prunable
function RuleContext:couple(axes)
  local prunable = {}
  for _, axis in ipairs(axes) do
    prunable[#prunable + 1] = axis or nil
  end
  if #prunable < #axes then
    for _, axis in ipairs(prunable) do
      self:pin(axis, "%s pairs them with an input of the model, or with another tensor that cannot be cut")
    end
    return nil
  elseif self.is_discarded then
    self:add_balance(prunable)
    return prunable[1]
  end
  for index = 2, #prunable do
    for position, unit in ipairs(prunable[index]) do
      self.units:join(prunable[1][position], unit)
    end
  end
  return prunable[1]
end

---Requires all `blocks` to lose the same number of channels.
---@param blocks integer[][]
function RuleContext:add_balance(blocks)
  if blocks[2] then
    local reason = ("%s needs its %d parts to stay equally wide"):format(self:get_label(), #blocks)
    table.insert(self.deps.balances, { blocks = blocks, reason = reason })
  end
end

---Copies `axis` with other constants.
---@param axis shears.shrink.Axis?
---@param constants table<integer, number>?
---@return shears.shrink.Axis?
function RuleContext.with_constants(axis, constants)
  return axis
    and table.move(axis, 1, #axis, 1, { constants = constants or {}, reshape_choice = axis.reshape_choice })
end

---Copies `axis` with only the constants that equal `value`.
---@param axis shears.shrink.Axis?
---@param value number
---@param reason string? why the other channels stop being constant; a format, as for `pin`
---@return shears.shrink.Axis?
function RuleContext:filter_constants(axis, value, reason)
  if not axis then
    return nil
  end
  local constants, message = {}, reason and reason:format(self:get_label())
  for position, unit in ipairs(axis) do
    local constant = axis.constants[position]
    if constant == value then
      constants[position] = value
    elseif constant and message then
      table.insert(self.deps.constant_losses, { unit = unit, reason = message })
    end
  end
  return RuleContext.with_constants(axis, constants)
end

---Converts a negative dimension to a positive one.
---@param info shears.shrink.TensorInfo
---@param dim integer
---@return integer
function RuleContext.normalize_dim(info, dim)
  return dim < 0 and #info.shape + 1 + dim or dim
end

return RuleContext
