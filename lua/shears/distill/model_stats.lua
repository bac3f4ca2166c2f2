-- Statistics from one trace of a model: its output layers, the scales of its input normalizers, and its cost.
local core = require "shears.core"
local evaluation = require "shears.module.evaluation"
local fixed_weights = require "shears.distill.fixed_weights"
local is_library_layer = require("shears.shrink.trace").is_library_layer
local maps = require "shears.base.maps"
local record_isolated = require "shears.graph.record_isolated"
local slots = require "shears.module.slots"
local symbols = require "shears.graph.symbols"
local target_selection = require "shears.mask.target_selection"
local try = require "shears.base.try"

local T = require("shears.tensor").functions

---@class shears.distill.ModelStats
---@field output_layers table<string, boolean> the names of the targets that are last on a path to an output
---@field normalizers table<integer, shears.distill.Normalizer> by the input's position
---@field layer_multiply_adds table<string, integer> for each target that runs, its multiply-adds per row
---@field is_called table<string, boolean> by target: its layer runs, and no other code reads it
---@field multiply_adds integer per row
---@field operator_count integer of those that depend on an input

local SCALE_PRESERVING =
  { sub = true, add = true, clamp = true, clone = true, to = true, reshape = true, view = true }

---@param recorder shears.Recorder
---@param argument any
---@return shears.Tensor? constant
local function get_constant(recorder, argument)
  local tensor = symbols.is_value(argument) and recorder.tensors[argument] or argument
  return core.is_tensor(tensor) and not recorder:depends_on_input(tensor) and tensor:detach() or nil
end

---The node's divisor, if that is a constant with several elements.
---@param recorder shears.Recorder
---@param node shears.graph.Node
---@return shears.Tensor?
local function get_divisor(recorder, node)
  local args = node.arguments
  local constant = get_constant(recorder, args.other)
  if node.name == "mul" then
    constant = constant or get_constant(recorder, args.input)
    constant = constant and constant:reciprocal()
  elseif node.name == "batch_norm" then
    constant = get_constant(recorder, args.running_var)
    constant = constant and (constant + 1e-5):sqrt()
  elseif node.name ~= "div" then
    return nil
  end
  return constant and constant:numel() > 1 and constant:isfinite():all():item() and constant:abs() or nil
end

---The constant that a node subtracts from its other argument.
---@param recorder shears.Recorder
---@param node shears.graph.Node
---@return shears.Tensor?
local function get_subtrahend(recorder, node)
  local args = node.arguments
  if node.name == "add" then
    local constant = get_constant(recorder, args.other) or get_constant(recorder, args.input)
    return constant and -constant
  end
  return get_constant(recorder, node.name == "sub" and args.other or args.running_mean)
end

---Follows an input through shifts and clamps to a division by one number per feature.
---@param recorder shears.Recorder
---@param input shears.graph.Value
---@param single_users table<shears.graph.Value, shears.graph.Node|false>
---@return shears.distill.Normalizer?
local function find_normalizer(recorder, input, single_users)
  local value, mean = input, nil
  local function to_features(constant)
    local is_expandable, values = try(constant.expand, constant, recorder.tensors[value].shape)
    return is_expandable and values:numel() == recorder.tensors[input]:numel() and T.flatten(values):float()
      or nil
  end
  while single_users[value] and single_users[value].name do
    local node = single_users[value] --[[@as shears.graph.Node]]
    local divisor, subtrahend = get_divisor(recorder, node), get_subtrahend(recorder, node)
    mean = subtrahend and to_features(subtrahend) or mean
    if divisor then
      local deviation = to_features(divisor)
      return deviation and { mean = mean, deviation = deviation }
    elseif not SCALE_PRESERVING[node.name] then
      break
    end
    value = symbols.collect_values(node.results)[1]
  end
  return nil
end

---@param sets table<shears.graph.Value, table<shears.Target, boolean>>
---@param values shears.graph.Value[]
---@return table<shears.Target, boolean>
local function merge_sets(sets, values)
  local result = {}
  for _, value in ipairs(values) do
    maps.merge(result, sets[value] or {})
  end
  return result
end

---@param node shears.graph.Node that reads a slot
---@param model shears.Module
---@return boolean
local function is_read_by_layer(node, model)
  local caller = assert(node.scope):find(model)
  return caller == node.module:find(model) or is_library_layer(caller)
end

---@param model shears.Module
---@param signature shears.Signature
---@return shears.distill.ModelStats
return function(model, signature)
  local recorder =
    record_isolated(model, signature:get_example(), { inline = true }, evaluation.select_eval_mode)
  local stats = { output_layers = {}, normalizers = {}, layer_multiply_adds = {}, is_called = {} }
  stats.multiply_adds, stats.operator_count = 0, 0
  local target_by_slot, source_weights, last_weights = {}, {}, {}
  local targets = target_selection.select_targets(model, {}, signature.error_prefix)
  local is_fixed = fixed_weights.find(targets)
  for _, target in ipairs(targets) do
    target_by_slot[target:get_slot()] = target
  end

  -- `source_weights` maps a constant to the weights it is computed from, and `last_weights` any other value to the
  -- last weights applied to it.
  for _, node in ipairs(recorder.graph.nodes) do
    local args, results = symbols.collect_values(node.arguments), symbols.collect_values(node.results)
    local weights, output = merge_sets(source_weights, args), recorder.tensors[results[1]]
    local target = node.kind == "slot"
      and target_by_slot[slots.find(node.module:find(model), node.key, "trace")]
    if target then
      stats.is_called[target.name] = stats.is_called[target.name] ~= false and is_read_by_layer(node, model)
    end
    local varies = output and recorder:depends_on_input(output)
    local is_learned = next(weights) and not is_fixed[next(weights).name]
    for _, result in ipairs(results) do
      source_weights[result] = not varies and (target and { [target] = true } or weights) or nil
      last_weights[result] = varies and (is_learned and weights or merge_sets(last_weights, args)) or nil
    end
    for weight in pairs(varies and weights or {}) do
      local count = output:numel() * weight.gates * select(2, weight:matrix_shape())
      stats.layer_multiply_adds[weight.name] = (stats.layer_multiply_adds[weight.name] or 0) + count
      stats.multiply_adds = stats.multiply_adds + count
    end
    stats.operator_count = stats.operator_count + (varies and 1 or 0)
  end

  local outputs = recorder.graph:get_outputs()
  for position, port in ipairs(signature.outputs) do
    for target in pairs(not port.is_state and last_weights[outputs[position]] or {}) do
      stats.output_layers[target.name] = true
    end
  end
  local single_users = recorder.graph:find_single_users()
  for position, input in ipairs(recorder.graph:get_inputs()) do
    stats.normalizers[position] = find_normalizer(recorder, input, single_users)
  end
  return stats
end
