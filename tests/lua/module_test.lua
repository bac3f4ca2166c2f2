local Module = require "shears.module"
local core = require "shears.core"
local lu = require "luaunit"
local maps = require "shears.base.maps"
local members = require "shears.module.members"
local sh = require "shears"
local slots = require "shears.module.slots"
local support = require "support"

local assert_same, assert_fails = support.assert_same, support.assert_fails
local tests = {}

local Scale = Module:extend "Scale"

function Scale:init(values)
  self.weight = slots.Parameter(sh.tensor(values))
  self.bias = slots.Parameter(sh.zeros(#values))
  self:register_buffer("count", sh.tensor(0, "int64"))
  self:register_buffer("scratch", sh.zeros(1), { persistent = false })
end

function Scale:forward(x)
  return x * self.weight + self.bias
end

local Net = Module:extend "Net"

function Net:init()
  self.second = Scale { 1, 2, 3, 4 }
  self.first = Scale { 5, 6, 7, 8 }
  self.gain = slots.Parameter(sh.tensor(2))
end

function Net:forward(x)
  return self.first(self.second(x)) * self.gain
end

local function collect_names(iterator)
  local names = {}
  for name in iterator do
    names[#names + 1] = name
  end
  return names
end

local function set_mask(module, values)
  slots.find(module, "weight", "test"):set_mask(core.ops.pack_mask(sh.tensor(values)))
end

function tests.test_members_keep_declaration_order()
  local net = Net()
  lu.assertEquals(
    collect_names(net:named_parameters()),
    { "gain", "second.weight", "second.bias", "first.weight", "first.bias" }
  )
  lu.assertEquals(collect_names(net:named_parameters { recurse = false, prefix = "net" }), { "net.gain" })
  lu.assertEquals(
    collect_names(net:named_buffers()),
    { "second.count", "second.scratch", "first.count", "first.scratch" }
  )
  lu.assertEquals(collect_names(net:named_modules()), { "", "second", "first" })
  net.second = Scale { 1, 1, 1, 1 }
  lu.assertEquals(collect_names(net:named_children()), { "second", "first" })
  net.second = nil
  lu.assertEquals(#net:parameters(), 3)
  lu.assertIs(net:get_parameter "first.weight", net.first.weight)
  assert_fails('did you mean "first"', net.get_submodule, net, "frist")
end

function tests.test_children_are_indexable()
  local net = Net()
  lu.assertEquals(#net, 2)
  lu.assertIs(net[1], net.second)
  lu.assertIs(net[-1], net.first)
  lu.assertNil(net[3])
  assert_fails("counted from 1", function()
    return net[0]
  end)
  net[1] = Scale { 9 }
  assert_same(net.second.weight, { 9 })
end

function tests.test_masked_weight_is_read_only_and_follows_original()
  local layer = Scale { 0 / 0, -2, 3, 4 }
  local parameter = layer.weight
  set_mask(layer, { 0, 0, 1, 1 })
  assert_same(1 / layer.weight:narrow(1, 1, 2), { math.huge, math.huge })
  lu.assertIs(layer.weight, layer.weight)
  lu.assertIs(layer.weight_orig, parameter)
  sh.no_grad(parameter.fill_, parameter, 7)
  assert_same(layer.weight, { 0, 0, 7, 7 })
  assert_same(layer.weight_mask, { 0, 0, 1, 1 })
  assert_fails("read-only", sh.no_grad, layer.weight.zero_, layer.weight)
  assert_fails("read-only", layer.weight_mask.zero_, layer.weight_mask)
end

function tests.test_no_grad_cache_is_not_reused_for_training()
  local layer = Scale { 1, 2 }
  set_mask(layer, { 0, 1 })
  sh.no_grad(layer, sh.ones(2))
  local first, second = layer(sh.tensor { 3, 4 }):sum(), layer(sh.tensor { 10, 20 }):sum()
  first:backward()
  second:backward()
  assert_same(layer.weight_orig.grad, { 0, 24 })
end

function tests.test_watched_gradient_is_dense_and_from_last_pass()
  local layer = Scale { 1, 2 }
  local slot = slots.find(layer, "weight", "test")
  set_mask(layer, { 0, 1 })
  slot:watch_gradient()
  layer(sh.tensor { 3, 4 }):sum():backward()
  layer(sh.tensor { 5, 6 }):sum():backward()
  assert_same(layer.weight_orig.grad, { 0, 10 })
  layer:zero_grad()
  assert_same(slot:get_gradient(), { 5, 6 })
end

function tests.test_assignment_ties_weight_and_copies_plain_tensor()
  local net = Net()
  local old_weight = net.first.weight
  set_mask(net.second, { 0, 1, 1, 1 })
  net.first.weight = net.second.weight
  set_mask(net.first, { 0, 0, 1, 1 })
  assert_same(net.second.weight, { 0, 0, 3, 4 })
  lu.assertEquals(#net:parameters(), 4)
  lu.assertEquals(slots.get_replaced_name(old_weight), "first.weight")
  lu.assertIs(slots.get_replacements(old_weight)[1], net.second.weight_orig)

  local other = Scale { 1, 1, 1, 1 }
  other.weight = net.first.weight:detach()
  lu.assertNil(other.weight_mask)
  assert_same(other.weight, { 0, 0, 3, 4 })
end

function tests.test_invalid_assignment_leaves_module_unchanged()
  local net = Net()
  set_mask(net.first, { 0, 1, 1, 1 })
  local function assign(module, key, value)
    module[key] = value
  end
  assert_fails(
    "first.weight: cannot replace a parameter under a mask",
    assign,
    net.first,
    "weight",
    slots.Parameter(sh.ones(4))
  )
  assert_fails("first.weight: expected a tensor of shape [4]", assign, net.first, "weight", sh.ones(3))
  assert_fails("first.weight: expected a tensor, got 3", assign, net.first, "weight", 3)
  assert_fails("first: expected a module or nil", assign, net, "first", sh.ones(4))
  assert_fails("reserved by Module", assign, net, "parameters", Scale { 1 })
  assert_fails("without dots", assign, net, "a.b", Scale { 1 })
  assert_fails("true or false", assign, net, "training", 1)
  assert_same(net.first.weight, { 0, 6, 7, 8 })
  lu.assertEquals(#net, 2)
end

function tests.test_buffer_assignment_copies_without_tying()
  local a, b = Scale { 1 }, Scale { 1 }
  a.count = a.count + 5
  b.count = a.count
  a.count = a.count + 1
  lu.assertEquals({ a.count:item(), b.count:item() }, { 6, 5 })
  a:register_buffer("later", nil)
  a.later = sh.ones(2)
  lu.assertEquals(maps.sorted_keys(a:state_dict()), { "bias", "count", "later", "weight" })
end

function tests.test_state_dict_transfers_masks_to_new_model()
  local net, new_net, plain_net = Net(), Net(), Net()
  net.first.weight = sh.tensor { 1, 1, 2, 2 }
  set_mask(net.first, { 0, 1, 0, 1 })
  local dict = net:state_dict()
  lu.assertEquals(maps.sorted_keys(dict), {
    "first.bias",
    "first.count",
    "first.weight_mask",
    "first.weight_orig",
    "gain",
    "second.bias",
    "second.count",
    "second.weight",
  })
  lu.assertEquals(dict["first.weight_mask"].dtype, "float32")
  new_net:load_state_dict(dict)
  assert_same(new_net.first.weight, { 0, 1, 0, 2 })
  assert_same(new_net.first.weight_orig, { 1, 1, 2, 2 })
  plain_net:load_state_dict(net:state_dict { plain = true })
  assert_same(plain_net.first.weight, { 0, 1, 0, 2 })
  lu.assertNil(plain_net.first.weight_mask)
  net:load_state_dict(Net():state_dict(), { strict = false })
  assert_same(net.first.weight, { 0, 6, 0, 8 })
end

function tests.test_load_state_dict_reports_all_mismatches()
  local net = Net()
  local dict = Net():state_dict { prefix = "actor." }
  dict["actor.gain"], dict["actor.first.bias"], dict["actor.extra"] = sh.tensor(9), nil, sh.ones(1)
  dict["actor.second.weight"], dict["critic.weight"] = sh.ones(2), sh.ones(1)
  for _, part in ipairs {
    "missing: actor.first.bias",
    "unexpected: actor.extra\n",
    "actor.second.weight (expected shape [4]",
  } do
    assert_fails(part, net.load_state_dict, net, dict, { prefix = "actor." })
  end
  assert_same(net.gain, 2)
  dict["actor.second.weight"] = sh.ones(4)
  lu.assertEquals(
    net:load_state_dict(dict, { prefix = "actor.", strict = false }),
    { missing_keys = { "actor.first.bias" }, unexpected_keys = { "actor.extra" } }
  )
  assert_same(net.gain, 9)
end

function tests.test_hooks_replace_inputs_and_outputs_until_removed()
  local layer = Scale { 2 }
  local handle = layer:register_forward_pre_hook(function(_, inputs)
    return inputs[1] + 1
  end)
  do
    local _ <close> = layer:register_forward_hook(function(module, inputs, output)
      lu.assertIs(module, layer)
      return output + inputs[1] * 100
    end)
    assert_same(layer(sh.ones(1)), { 204 })
  end
  assert_same(layer(sh.ones(1)), { 4 })
  handle:remove()
  handle:remove()
  assert_same(layer(sh.ones(1)), { 2 })
end

function tests.test_train_reaches_all_modules_in_cycle()
  local net = Net()
  net.first.owner = net
  lu.assertIs(net:eval(), net)
  lu.assertEquals({ net.training, net.first.training }, { false, false })
  lu.assertTrue(net:train().second.training)
  lu.assertEquals(#net:parameters(), 5)
  lu.assertStrContains(tostring(net), "(owner): Net(...)")
end

function tests.test_error_names_running_module()
  local net = Net()
  assert_fails("(in the Scale 'second')", net, sh.ones(3))
  lu.assertNotStrContains(select(2, pcall(sh.add, sh.ones(2), sh.ones(3))), "Scale")
  assert_fails("Module has no forward", Module())
  assert_fails("called with a colon", net.parameters)
end

function tests.test_namespace_rejects_misspelled_name_and_returns_nil_otherwise()
  local function get_field(namespace, key)
    return namespace[key]
  end
  assert_fails('did you mean "zeros"', get_field, sh, "zeroes")
  assert_fails('did you mean "l1_unstructured"', get_field, sh.prune, "l1_unstructred")
  assert_fails("named_children", pairs, Net())
  lu.assertNil(sh.core)
end

function tests.test_tostring_shows_tree_and_masks()
  local net = Net()
  set_mask(net.first, { 0, 1, 0, 1 })
  lu.assertEquals(
    tostring(net),
    "Net(\n  (second): Scale()\n  (first): Scale(\n    weight: mask (2 of 4 kept)\n  )\n)"
  )
end

function tests.test_members_match_reference_model_under_random_edits()
  math.randomseed(7)
  local module, values = Module(), { Module(), Module() }
  for index = 3, 4 do
    values[index] = slots.find(Scale { 1 }, "weight", "test")
  end
  local expected, expected_names = {}, { slots = {}, children = {} }
  local function get_kind(member)
    return member and (members.is_slot(member) and "slots" or "children")
  end
  for _ = 1, 3000 do
    local name, value = "name\0" .. math.random(40), values[math.random(5)]
    local old_names, new_names = expected_names[get_kind(expected[name])], expected_names[get_kind(value)]
    if old_names and old_names ~= new_names then
      local index = 1
      while old_names[index] ~= name do
        index = index + 1
      end
      table.remove(old_names, index)
    end
    if new_names and old_names ~= new_names then
      table.insert(new_names, name)
    end
    expected[name] = value
    members.set(module, name, value)

    local parent_count = 1 -- its Scale
    for kind, ordered_names in pairs(expected_names) do
      local actual_names, actual_members = members.list(module, kind)
      lu.assertEquals(table.concat(actual_names, ","), table.concat(ordered_names, ","))
      for index, key in ipairs(ordered_names) do
        assert(actual_members[index] == expected[key] and members.get(module, key) == expected[key], key)
        parent_count = parent_count + (expected[key] == values[3] and 1 or 0)
      end
    end
    lu.assertIs(members.get(module, name), value)
    lu.assertEquals(values[3]:count_parents(), parent_count)
  end
end

function tests.test_collector_keeps_child_until_last_name_is_removed()
  local parent, weak = Module(), setmetatable({}, { __mode = "v" })
  parent.first = Module()
  parent.second, weak.child = parent.first, parent.first
  parent.first = nil
  collectgarbage()
  lu.assertNotNil(weak.child)
  lu.assertIs(parent.second, weak.child)
  parent.second = nil
  collectgarbage()
  lu.assertNil(weak.child)
end

function tests.test_collector_frees_cycle_through_slot_and_link()
  local weak = setmetatable({}, { __mode = "v" })
  local function create_cycle()
    local layer, link = Scale { 1, 2 }, Scale { 3, 4 }
    sh.parametrize.register_parametrization(layer, "weight", link)
    link.parent, weak.layer, weak.link = layer, layer, link
    return layer
  end
  local root = { create_cycle() }
  collectgarbage()
  assert_same(root[1].weight, sh.tensor { 3.0, 8.0 })
  root[1] = nil
  collectgarbage()
  lu.assertNil(next(weak))
end

function tests.test_collector_frees_unreferenced_model()
  local function get_used_bytes()
    for _ = 1, 3 do
      collectgarbage()
    end
    return (sh.memory())
  end
  local before = get_used_bytes()
  do
    local net = Net()
    set_mask(net.first, { 0, 1, 0, 1 })
    sh.parametrize.register_parametrization(net.second, "weight", function(w)
      return w * net.gain
    end)
    net(sh.ones(4)):sum():backward()
  end
  lu.assertEquals(get_used_bytes(), before)
end

return tests
