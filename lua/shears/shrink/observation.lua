-- Records what must not change when channels are removed. The outputs on a few inputs are not enough: an argmax,
-- a threshold or a saturated activation hides a change on most inputs, and not on all.
local arrays = require "shears.base.arrays"
local core = require "shears.core"
local example = require "shears.graph.signature.example"
local run = require "shears.graph.run"
local symbols = require "shears.graph.symbols"
local trace = require "shears.shrink.trace"

---The operators whose result is a float, but piecewise constant.
local IS_STEP_FUNCTION =
  arrays.to_set { "bernoulli", "ceil", "floor", "floor_divide", "round", "sign", "trunc" }

---One call of a model. A site is an operator's parameter, and the source location of its call.
---@class shears.shrink.Observation
---@field outputs shears.Tensor[]
---@field products integer[][] the result shapes of the operators of the category "weighted", in order
---@field decisions table<string, shears.Tensor[]> by site: the floats that are compared, ranked or rounded
---@field scalars table<string, table<number, boolean>> by site: the constants in floating-point arithmetic

---@param node shears.graph.Node
---@param is_constant table<shears.graph.Value, boolean>
---@return boolean
local function is_constant_node(node, is_constant)
  local result = run.is_pure(node) == true
  for _, value in ipairs(symbols.collect_values(node.arguments)) do
    result = result and is_constant[value] == true
  end
  return result
end

---Returns the value of a number, or of a tensor whose elements are all equal.
---@param operand any
---@return number?
local function get_uniform_value(operand)
  if core.is_tensor(operand) and operand:numel() > 0 then
    local values = operand:float()
    return values:amin():item() == values:amax():item() and values:amax():item() or nil
  end
  return type(operand) == "number" and operand == operand and operand or nil
end

---@param observation shears.shrink.Observation
---@param node shears.graph.Node an operator call that depends on an input or on a slot
---@param tensors table<shears.graph.Value, shears.Tensor>
---@param is_constant table<shears.graph.Value, boolean>
local function observe_operator(observation, node, tensors, is_constant)
  local operator, has_float = run.get_operator(node.name), false
  local is_decision = IS_STEP_FUNCTION[operator.name] or not node.results[1].dtype:find "float"
  for _, value in ipairs(symbols.collect_values(node.arguments, { node.results[1] })) do
    has_float = has_float or value.dtype:find "float" ~= nil
  end
  if not has_float then
    return
  end
  for _, parameter in ipairs(operator.parameters) do
    local operand = node.arguments[parameter.name]
    local site = ("%s%s's %s"):format(node.where, node.name, parameter.name)
    if symbols.is_value(operand) and not is_constant[operand] then
      if is_decision and operand.dtype:find "float" then
        observation.decisions[site] = observation.decisions[site] or {}
        table.insert(observation.decisions[site], tensors[operand]:detach():clone())
      end
    elseif parameter.kind == "operand" or parameter.kind == "number" then
      local scalar = get_uniform_value(tensors[operand] or operand)
      if scalar then
        observation.scalars[site] = observation.scalars[site] or {}
        observation.scalars[site][scalar] = true
      end
    end
  end
end

---Runs under a recorder, so that observers and meters do not update their statistics.
---@param model shears.Module
---@param inputs any[]
---@param training boolean?
---@return shears.shrink.Observation
return function(model, inputs, training)
  local recorder, is_constant = trace.record(model, inputs, training), {}
  local observation = { outputs = {}, products = {}, decisions = {}, scalars = {} }
  for index, output in ipairs(example.get_outputs(recorder)) do
    observation.outputs[index] = output:detach():clone()
  end
  for _, node in ipairs(recorder.graph.nodes) do
    if node.kind == "operator" and run.get_operator(node.name).channels == "weighted" then
      table.insert(observation.products, recorder.tensors[node.results[1]].shape)
    end
    if is_constant_node(node, is_constant) then
      arrays.to_set(symbols.collect_values(node.results), is_constant)
    elseif node.kind == "operator" then
      observe_operator(observation, node, recorder.tensors, is_constant)
    end
  end
  return observation
end
