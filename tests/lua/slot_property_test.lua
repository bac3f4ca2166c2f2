-- Applies random sequences of slot changes, and compares the result with a reference model of plain tensors.
local lu = require "luaunit"
local round_trip = require "round_trip"
local sh = require "shears"
local support = require "support"

local register, remove = sh.parametrize.register_parametrization, sh.parametrize.remove_parametrizations
local tests = {}

local LEARNING_RATE = 0.05

local Affine = sh.nn.Module:extend "Affine"
function Affine.forward(_, w)
  return w * 0.5 + 0.1
end
function Affine.right_inverse(_, w)
  return (w - 0.1) * 2
end

local function compute_row_norms(v)
  local norms = v:reshape(#v, -1):square():sum(2):sqrt()
  return norms:reshape(v.ndim == 2 and { #v, 1 } or { #v, 1, 1, 1 })
end

-- The forward function and, if there is one, the inverse of each kind of link.
local LINKS = {
  affine = {
    forward = function(w)
      return w * 0.5 + 0.1
    end,
    inverse = function(w)
      return { (w - 0.1) * 2 }
    end,
  },
  tanh = { forward = sh.tanh },
  norm = {
    forward = function(g, v)
      return g * v / compute_row_norms(v)
    end,
    inverse = function(w)
      return { compute_row_norms(w), w }
    end,
  },
}

-- An expected slot is { originals, links, mask }. Tied tensors share one.
local function compute_unmasked(slot)
  local values = slot.originals
  for _, link in ipairs(slot.links) do
    values = { link.forward(table.unpack(values)) }
  end
  return values[1]
end

local function compute_weight(slot)
  return slot.mask and compute_unmasked(slot) * slot.mask or compute_unmasked(slot)
end

local function invert_links(slot, value)
  local values = { value }
  for index = #slot.links, 1, -1 do
    if not slot.links[index].inverse then
      return nil
    end
    values = slot.links[index].inverse(values[1])
  end
  return values
end

local function assign(layer, key, value)
  layer[key] = value
end

local function assert_raises(...)
  lu.assertFalse((pcall(...)))
end

-- Each action receives the run, and a target tensor as { index, layer, key, slot }.
local actions = {}

function actions.prune(_, target)
  local weight = compute_weight(target.slot)
  local mask = target.slot.mask or sh.ones(weight.shape)
  if mask:sum():item() > weight:numel() / 2 then
    sh.prune.l1_unstructured(target.layer, target.key, { count = 1 })
    local min_index = weight:abs():masked_fill(mask:eq(0), math.huge):flatten():argmin():reshape(1)
    target.slot.mask = mask:flatten():index_fill(1, min_index, 0):reshape(weight.shape)
  end
end

function actions.set_mask(_, target)
  target.slot.mask = sh.rand(compute_weight(target.slot).shape):lt(0.8):float()
  sh.prune.set_mask(target.layer, target.key, target.slot.mask)
end

function actions.remove_mask(_, target)
  if not target.slot.mask or target.slot.links[1] then
    return assert_raises(sh.prune.remove, target.layer, target.key)
  end
  sh.prune.remove(target.layer, target.key)
  -- Zeros would cause ties in later rankings and zero norms, so the run continues with other values.
  support.assert_close(target.layer[target.key], compute_weight(target.slot), 1e-4)
  target.slot.originals, target.slot.mask =
    { compute_weight(target.slot) + sh.rand(compute_weight(target.slot).shape) }, nil
  target.layer[target.key] = target.slot.originals[1]
end

function actions.register(_, target)
  local choices = target.slot.links[1] and { "affine", "tanh" } or { "affine", "tanh", "norm" }
  local kind = choices[math.random(#choices)]
  if #target.slot.links == 3 then
    return
  elseif kind == "norm" then
    sh.weight_norm(target.layer, target.key)
  elseif kind == "affine" then
    register(target.layer, target.key, Affine(), { pure = math.random(2) == 1 })
  else
    register(target.layer, target.key, function(w)
      return w:tanh()
    end, { pure = math.random(2) == 1 })
  end
  if not target.slot.links[1] and LINKS[kind].inverse then
    target.slot.originals = LINKS[kind].inverse(target.slot.originals[1])
  end
  table.insert(target.slot.links, LINKS[kind])
end

function actions.remove(_, target)
  local leave_parametrized = math.random(2) == 1
  if not target.slot.links[1] or (not leave_parametrized and target.slot.originals[2]) then
    return assert_raises(remove, target.layer, target.key, leave_parametrized)
  end
  remove(target.layer, target.key, leave_parametrized)
  target.slot.originals, target.slot.links =
    leave_parametrized and { compute_unmasked(target.slot) } or target.slot.originals, {}
end

function actions.assign(_, target)
  local value = sh.randn(compute_weight(target.slot).shape) * 0.3
  local originals = invert_links(target.slot, value)
  if not originals then
    return assert_raises(assign, target.layer, target.key, value)
  end
  target.layer[target.key], target.slot.originals = value, originals
end

function actions.replace(run, target)
  local value = sh.randn(compute_weight(target.slot).shape) * 0.3
  if target.slot.mask or target.slot.links[1] then
    return assert_raises(assign, target.layer, target.key, sh.nn.Parameter(value))
  end
  target.layer[target.key] = sh.nn.Parameter(value:clone())
  run.slots[target.index][target.key] = { originals = { value }, links = {} }
end

function actions.tie(run, target)
  run.model[3 - target.index][target.key], run.slots[3 - target.index][target.key] =
    target.layer[target.key], target.slot
end

function actions.load(run, target)
  local dict, before = sh.deepcopy(target.layer:state_dict()), target.slot.originals
  actions.assign(run, target)
  target.layer:load_state_dict(dict)
  target.slot.originals = before
end

function actions.fail(_, target)
  local shape = compute_weight(target.slot).shape
  assert_raises(assign, target.layer, target.key, sh.ones(1))
  assert_raises(register, target.layer, target.key, sh.flatten)
  assert_raises(register, target.layer, target.key, error)
  assert_raises(sh.prune.l1_unstructured, target.layer, target.key, { count = 10000 })
  assert_raises(
    sh.prune.l1_unstructured,
    target.layer,
    target.key,
    0.5,
    { importance_scores = sh.full(shape, 0 / 0) }
  )
  local dict = sh.deepcopy(target.layer:state_dict())
  for name, tensor in pairs(dict) do
    dict[name] = name:find "_mask$" and tensor or tensor + 1
  end
  dict.unexpected = sh.ones(1)
  assert_raises(target.layer.load_state_dict, target.layer, dict)
end

-- Continues the run with a copy, and zeroes the source to detect shared storage.
local function continue_with_copy(run, copy_model)
  local source = run.model
  run.model = copy_model(source)
  for _, parameter in ipairs(source:parameters()) do
    sh.no_grad(parameter.zero_, parameter)
  end
end

function actions.copy(run)
  continue_with_copy(run, sh.deepcopy)
end

function actions.save(run)
  continue_with_copy(run, round_trip.save_and_load)
end

-- Returns plain layers that hold the expected weights.
local function get_plain_layers(run)
  for index, slots in ipairs(run.slots) do
    for key, slot in pairs(slots) do
      run.plain[index][key] = compute_weight(slot)
    end
  end
  return run.plain
end

local function compute_loss(layers, x)
  return layers[1](x):sin():sum() + layers[2](x):cos():sum()
end

function actions.step(run)
  local optimizer = sh.optim.SGD(run.model:parameters(), { lr = LEARNING_RATE })
  optimizer:zero_grad()
  compute_loss(run.model, run.x):backward()
  optimizer:step()

  local plain, gradients = get_plain_layers(run), {}
  plain:zero_grad()
  compute_loss(plain, run.x):backward()
  for index, slots in ipairs(run.slots) do
    for key, slot in pairs(slots) do
      gradients[slot] = plain[index][key].grad + (gradients[slot] or 0)
    end
  end
  for slot, gradient in pairs(gradients) do
    for i, original in ipairs(slot.originals) do
      slot.originals[i] = original:clone():requires_grad_()
    end
    compute_weight(slot):backward(gradient)
    for i, original in ipairs(slot.originals) do
      slot.originals[i] = (original - LEARNING_RATE * original.grad):detach()
    end
  end
end

local function assert_matches_reference(run)
  local plain = get_plain_layers(run)
  for index, slots in ipairs(run.slots) do
    local layer = run.model[index]
    support.assert_close(layer(run.x), plain[index](run.x), 1e-4)
    for key, slot in pairs(slots) do
      support.assert_close(layer[key], compute_weight(slot), 1e-4)
      lu.assertTrue(not slot.mask or layer[key]:masked_select(slot.mask:eq(0)):eq(0):all():item())
    end
    for i, weight in ipairs(layer.flat_weights and layer:flat_weights() or {}) do
      support.assert_close(weight, plain[index]:flat_weights()[i], 1e-4)
    end
  end
end

local function create_run(create_layer, x)
  local run =
    { model = sh.nn.ModuleList { create_layer(), create_layer() }, x = x, slots = { {}, {} }, keys = {} }
  run.plain = sh.nn.ModuleList { create_layer(), create_layer() }
  for index, layer in ipairs(run.model) do
    for key, parameter in layer:named_parameters() do
      run.slots[index][key] = { originals = { parameter:detach():clone() }, links = {} }
      if index == 1 and key:find "weight" then
        table.insert(run.keys, key)
      end
    end
  end
  return run
end

local ACTION_NAMES = require("shears.base.maps").sorted_keys(actions)

local function run_random_actions(create_layer, input_shape)
  for seed = 1, 6 do
    math.randomseed(seed)
    sh.manual_seed(seed)
    local run, history = create_run(create_layer, sh.randn(input_shape)), {}
    for step = 1, 50 do
      local index, key = math.random(2), run.keys[math.random(#run.keys)]
      local name = ACTION_NAMES[math.random(#ACTION_NAMES)]
      history[step] = ("%s %d.%s"):format(name, index, key)
      local ok, message = pcall(function()
        actions[name](
          run,
          { index = index, key = key, layer = run.model[index], slot = run.slots[index][key] }
        )
        assert_matches_reference(run)
      end)
      lu.assertTrue(ok, ("seed %d, after %s: %s"):format(seed, table.concat(history, ", "), message))
    end
  end
end

function tests.test_linear_slots_match_reference()
  run_random_actions(function()
    return sh.nn.Linear(4, 3)
  end, { 2, 4 })
end

function tests.test_conv_slots_match_reference()
  run_random_actions(function()
    return sh.nn.Conv2d(2, 2, 2)
  end, { 1, 2, 3, 3 })
end

function tests.test_lstm_slots_match_reference()
  run_random_actions(function()
    return sh.nn.LSTM(3, 2)
  end, { 3, 2, 3 })
end

return tests
