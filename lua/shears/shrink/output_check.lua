-- Compares a model before and after removing channels. A Lua forward may hard-code sizes or compute with them,
-- which only running it again reveals.
local core = require "shears.core"
local errors = require "shears.base.errors"
local evaluation = require "shears.module.evaluation"
local example = require "shears.graph.signature.example"
local maps = require "shears.base.maps"
local observe = require "shears.shrink.observation"
local run = require "shears.graph.run"
local state_ports = require "shears.shrink.state_ports"

local T = require("shears.tensor").functions

---An example is often all zeros, which would hide an incorrect removal.
---@param inputs any[]
---@return any[]
local function add_noise(inputs)
  local _ <close> = evaluation.enter()
  core.set_rng_state(core.create_rng_state(1))
  return example.map_leaves(inputs, function(leaf)
    local is_float = core.is_tensor(leaf) and leaf:is_floating_point()
    return is_float and (leaf + T.randn(leaf.shape)):to(leaf.dtype) or leaf
  end)
end

---Allows for rounding, which changes when sums have fewer terms.
---@param actual shears.Tensor
---@param expected shears.Tensor
---@return boolean
local function is_close(actual, expected)
  if expected:numel() == 0 then
    return true
  end
  actual, expected = actual:float(), expected:float()
  local magnitudes = expected:abs():masked_fill(~expected:isfinite(), 0)
  local is_near = (actual - expected):abs():le(magnitudes * 1e-4 + magnitudes:amax() * 1e-5 + 1e-6)
  return (is_near | actual:eq(expected) | expected:isnan()):all():item() --[[@as boolean]]
end

---Returns a copy of `inputs` for each of their axes, which is repeated twice. An axis is a dimension with one size.
---@param inputs any[]
---@return any[][]
local function list_resized_inputs(inputs)
  local variants, is_listed = {}, {}
  for _, tensor in ipairs(example.collect_tensors(inputs)) do
    for dim, size in ipairs(tensor.shape) do
      if not is_listed[dim .. ":" .. size] then
        is_listed[dim .. ":" .. size] = true
        variants[#variants + 1] = example.map_leaves(inputs, function(leaf)
          return core.is_tensor(leaf) and leaf.shape[dim] == size and core.ops.cat({ leaf, leaf }, dim)
            or leaf
        end)
      end
    end
  end
  return variants
end

local OPERAND_MESSAGE = "%s differs after removal: forward depends on channel count or indices"

---@param actual shears.shrink.Observation
---@param expected shears.shrink.Observation
local function compare_scalars(actual, expected)
  for _, site in ipairs(maps.sorted_keys(actual.scalars)) do
    for scalar in pairs(actual.scalars[site]) do
      if expected.scalars[site] and not expected.scalars[site][scalar] then
        errors.fail(OPERAND_MESSAGE, site)
      end
    end
  end
end

---Operands that lost channels are not compared.
---@param actual shears.shrink.Observation
---@param expected shears.shrink.Observation
local function compare_decisions(actual, expected)
  for _, site in ipairs(maps.sorted_keys(actual.decisions)) do
    local operands, originals = actual.decisions[site], expected.decisions[site] or {}
    for index, operand in ipairs(operands) do
      local is_comparable = #operands == #originals and operand.shape == originals[index].shape
      if is_comparable and not is_close(operand, originals[index]) then
        errors.fail(OPERAND_MESSAGE, site)
      end
    end
  end
end

---Checks the shapes of the products against the analysis. A forward that computes a head width from the channel
---count still runs after the removal, but it splits the channels into other heads.
---@param dead_channels shears.shrink.DeadChannels
---@param observation shears.shrink.Observation on the example
local function compare_products(dead_channels, observation)
  local index = 1
  for _, ctx in ipairs(dead_channels.deps.contexts) do
    local shape = ctx.operator.channels == "weighted" and observation.products[index]
    if shape then
      for dim, size in ipairs(shape) do
        if size ~= dead_channels:get_new_size(ctx.results[1], dim) then
          errors.fail(OPERAND_MESSAGE, "the shape of " .. ctx:get_label())
        end
      end
      index = index + 1
    end
  end
end

---Observes the model on the example, on that plus noise, and at other sizes. In training mode, where dropout is
---random, only shapes and constants are compared, and after an approximate removal only shapes.
---@param deps shears.shrink.DependencyGraph
---@param inputs any[]
---@return fun(dead_channels: shears.shrink.DeadChannels) check_outputs raises if an output has changed, or may have
return function(deps, inputs)
  local model, noisy_inputs = deps.model, add_noise(inputs)
  local calls = { { inputs = inputs, expected = observe(model, inputs) } }
  for _, variant in ipairs { noisy_inputs, table.unpack(list_resized_inputs(noisy_inputs)) } do
    local is_accepted, expected = run.try_call(observe, model, variant)
    if is_accepted then
      table.insert(calls, { inputs = variant, expected = expected })
    end
  end
  if deps.traces[2] then
    table.insert(calls, { inputs = inputs, expected = observe(model, inputs, true), training = true })
  end
  return function(dead_channels)
    local is_exact = not dead_channels:is_approximate()
    for _, call in ipairs(calls) do
      local narrowed_inputs = state_ports.narrow_inputs(dead_channels, call.inputs)
      local ok, observation = run.try_call(observe, model, narrowed_inputs, call.training)
      if not ok then
        local where = tostring(observation):match "^([^\n]-:%d+): "
        local reason = run.strip_location(observation)
        errors.fail("forward fails after removal%s: %s", where and " at " .. where or "", reason)
      end
      for index, expected in ipairs(state_ports.narrow_outputs(dead_channels, call.expected.outputs)) do
        local actual = observation.outputs[index]
        local has_shape = actual and actual.shape == expected.shape
        if not (has_shape and (call.training or not is_exact or is_close(actual, expected))) then
          errors.fail("output %d differs after removal: forward depends on channel count or indices", index)
        end
      end
      if is_exact then
        compare_scalars(observation, call.expected)
      elseif call == calls[1] then
        compare_products(dead_channels, observation)
      end
      if is_exact and not call.training then
        compare_decisions(observation, call.expected)
      end
    end
  end
end
