-- Replays the calls of a trace through a lowering, which must see each tensor before it is mutated.
local arguments = require "shears.base.arguments"
local core = require "shears.core"
local errors = require "shears.base.errors"
local example = require "shears.graph.signature.example"
local float64_checks = require "shears.compile.float64_checks"
local paths = require "shears.module.paths"
local run = require "shears.graph.run"
local slots = require "shears.module.slots"
local symbols = require "shears.graph.symbols"

---Rejects a NaN. An infinity can be intended, as in an attention mask, except in a layer's parameter.
---@param weight shears.Tensor
---@param name string
---@param is_layer_parameter boolean?
---@return shears.Tensor weight
local function check_weight(weight, name, is_layer_parameter)
  local values = core.is_tensor(weight) and weight or arguments.to_dense(weight)
  if values.dtype:find "float" and not core.is_finite(values:float()) then
    local has_nan = values:isnan():any():item()
    if has_nan or is_layer_parameter then
      errors.fail("compile: %s: expected finite values, got %s", name, has_nan and "NaN" or "an infinity")
    end
  end
  return weight
end

---@param node shears.graph.Node
---@param frame shears.graph.Frame
---@param lowering shears.compile.Lowering
---@param weights table<shears.Slot, shears.Tensor> cache, so that each slot's links run once
---@param gain number?
---@return shears.Tensor[] results
local function lower_node(node, frame, lowering, weights, gain)
  local args = symbols.resolve(node.arguments, frame)
  if node.kind == "operator" then
    return lowering:apply(node.name, args, node.where, gain)
  elseif node.kind == "slot" then
    local module = node.module:resolve(frame)
    local slot = slots.find(module, node.key, "compile")
    local name = paths.join(node.module.path, node.key)
    local weight, quantizer = weights[slot], slot:get_quantizer() --[[@as any]]
    if not weight then
      weight = check_weight(slot:read(), name, module.class.is_layer and not slot:get_parts().is_buffer)
      weights[slot] = weight
      if quantizer and quantizer.compute_scales then
        lowering.scales:set(weight, quantizer:compute_scales(slot:read_unquantized()))
      end
    end
    lowering:set_name(weight, name)
    lowering.program.is_parameter[name] = not slot:get_parts().is_buffer
    return { weight }
  elseif lowering:depends_on_input(args[1]) then
    local hint = "a plan would keep the example's value, so use tensor operators such as sh.where"
    errors.fail("compile: %sLua reads a value that depends on the input; %s", node.where, hint)
  end
  return {}
end

---@param recorder shears.Recorder
---@param inputs shears.Tensor[] bound in `lowering`
---@param lowering shears.compile.Lowering
---@return shears.Tensor[] outputs
return function(recorder, inputs, lowering)
  local graph, frame, weights = recorder.graph, { root = recorder.root, values = {} }, {}
  run.bind_values(graph:get_inputs(), inputs, frame.values)
  local gains = float64_checks.compute_gains(recorder)
  for _, node in ipairs(graph.nodes) do
    run.bind_values(node.results, lower_node(node, frame, lowering, weights, gains[node]), frame.values)
  end
  local results = symbols.resolve(graph.results, frame)
  results.n = nil
  example.map_leaves(results, function(leaf)
    if not core.is_tensor(leaf) then
      errors.raise_expected("compile: the model's results", "tensors, or tables of them", leaf)
    end
  end)
  return example.collect_tensors(results)
end
