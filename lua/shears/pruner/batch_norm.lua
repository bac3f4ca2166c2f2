-- Finds the BatchNorm that scales each layer's outputs, for the criterion "bn_scale".
local autograd = require "shears.tensor.autograd"
local errors = require "shears.base.errors"
local evaluation = require "shears.module.evaluation"
local scope_guard = require "shears.base.scope_guard"

local batch_norm = {}

---@param module shears.Module?
---@return boolean
local function is_batch_norm(module)
  return module ~= nil and module.num_features ~= nil and module.track_running_stats ~= nil
end

---Runs the model, and maps each target's layer to the first BatchNorm that receives its output.
---@param model shears.Module
---@param targets shears.Target[]
---@param inputs shears.Tensor[]
---@return table<shears.Module, shears.Module>
local function match_by_forward(model, targets, inputs)
  local norms, layer_by_output = {}, setmetatable({}, { __mode = "k" })
  local hooks <close> = scope_guard.new()
  local function add_hook(module, register, hook)
    local handle
    hooks:add(function()
      return handle and handle:remove()
    end)
    handle = register(module, hook)
  end
  for _, target in ipairs(targets) do
    add_hook(target.module, model.register_forward_hook, function(layer, _, output)
      layer_by_output[output or false] = layer
    end)
  end
  for _, module in ipairs(model:modules()) do
    if is_batch_norm(module) then
      add_hook(module, model.register_forward_pre_hook, function(norm, norm_inputs)
        local layer = layer_by_output[norm_inputs[1]]
        if layer then
          norms[layer] = norms[layer] or norm
        end
      end)
    end
  end
  local _ <close> = evaluation.enter(model)
  model(table.unpack(inputs))
  return norms
end

---Maps each module to the BatchNorm that is its next sibling, unless another BatchNorm follows (ambiguous).
---@param model shears.Module
---@return table<shears.Module, shears.Module>
local function match_by_declaration(model)
  local norms = {}
  for _, parent in ipairs(model:modules()) do
    local children = parent:children()
    for i, child in ipairs(children) do
      if is_batch_norm(children[i + 1]) and not is_batch_norm(children[i + 2]) then
        norms[child] = norms[child] or children[i + 1]
      end
    end
  end
  return norms
end

---Sets `state.scale` of each target that a BatchNorm follows. Without the option `example`, the BatchNorm
---must be the layer's next sibling.
---@param targets shears.Target[]
function batch_norm.find_scales(targets)
  local _ <close> = autograd.no_grad()
  local model, inputs = targets[1].model, targets[1]:get_example_inputs()
  local norms = model and (inputs and match_by_forward(model, targets, inputs) or match_by_declaration(model))
    or {}
  for _, target in ipairs(targets) do
    local norm = norms[target.module]
    local scale = norm and norm.num_features == target:matrix_shape() and norm.weight
    target.state.scale = scale and scale:detach() or nil
  end
end

---Returns and clears the target's `state.scale`.
---@param target shears.Target
---@return shears.Tensor
function batch_norm.take_scale(target)
  local scale = target.state.scale
  if not scale then
    local message = '%s: "bn_scale" found no BatchNorm with a weight directly after this layer; exclude it%s'
    local hint = target.example and "" or ", or pass the option example"
    errors.fail(message, target.name, hint)
  end
  target.state.scale = nil
  return scale
end

return batch_norm
