-- Sequential, ModuleList, ModuleDict, ParameterList and ParameterDict.
local lu = require "luaunit"
local sh = require "shears"
local support = require "support"

local nn, assert_same, assert_fails = sh.nn, support.assert_same, support.assert_fails

local tests = {}

local Digit = nn.Module:extend "Digit"

function Digit:init(digit)
  self.weight = nn.Parameter(sh.tensor(digit))
end

function Digit:forward(number)
  return number * 10 + self.weight
end

local function join_parameter_names(module)
  local names = {}
  for name in module:named_parameters() do
    names[#names + 1] = name
  end
  return table.concat(names, " ")
end

function tests.test_sequential_runs_children_in_order()
  local one = Digit(1)
  assert_same(nn.Sequential(one, Digit(2))(0), 12)
  assert_same(nn.Sequential { one, Digit(2), one }(0), 121)
  assert_same(nn.Sequential { one }(3), 31)
  lu.assertEquals({ nn.Sequential()(1, 2) }, { 1, 2 })
end

function tests.test_sequential_returns_all_results_of_last_child()
  local pool = nn.MaxPool1d(2, { return_indices = true })
  local values, indices = nn.Sequential { pool, nn.Identity(), pool }(sh.tensor { { 1, 2, 4, 3 } })
  assert_same(values, { { 4 } })
  assert_same(indices, { { 1 } })
end

function tests.test_sequential_indices_start_at_one_and_names_at_zero()
  local model = nn.Sequential { Digit(1), { "middle", Digit(2) }, Digit(3) }
  lu.assertEquals(join_parameter_names(model), "0.weight middle.weight 2.weight")
  lu.assertEquals(#model, 3)
  lu.assertIs(model[2], model.middle)
  lu.assertIs(model[-1], model["2"])
end

function tests.test_sequential_edit_renumbers_children()
  local model = nn.Sequential { Digit(1), Digit(2) }
  model:append(Digit(3)):insert(1, Digit(4)):extend { Digit(5) }
  assert_same(model(0), 41235)
  assert_same(model:pop(2).weight, 1)
  assert_same(model:pop().weight, 5)
  model[2] = Digit(6)
  assert_same(model(0), 463)
  lu.assertEquals(join_parameter_names(model), "0.weight 1.weight 2.weight")
  lu.assertEquals(require("shears.module.slots").get_label(model[3], "weight"), "2.weight")
  assert_same(model:extend(model)(0), 463463)
end

function tests.test_sequential_subclass_calls_base_init()
  local Pair = nn.Sequential:extend "Pair"
  function Pair:init(digit)
    nn.Sequential.init(self, Digit(digit), Digit(digit))
  end
  assert_same(Pair(7)(0), 77)
end

function tests.test_module_list_is_iterable_but_not_callable()
  local list, number = nn.ModuleList { Digit(1), Digit(2) }, 0
  for _, digit in ipairs(list) do
    number = digit(number)
  end
  assert_same(number, 12)
  assert_fails("ModuleList has no forward", list, 0)
end

function tests.test_module_dict_preserves_insertion_order()
  local dict = nn.ModuleDict { b = Digit(2), a = Digit(1) }
  dict:update { { "z", Digit(3) }, { "c", Digit(4) }, { "a", Digit(5) } }
  assert_same(dict:pop("b").weight, 2)
  lu.assertEquals(dict:keys(), { "a", "z", "c" })
  local number = 0
  for name, digit in dict:items() do
    lu.assertIs(dict[name], digit)
    number = digit(number)
  end
  assert_same(number, 534)
  dict:clear()
  lu.assertEquals(dict:values(), {})
end

function tests.test_parameter_list_supports_append_assignment_and_pruning()
  local list = nn.ParameterList { sh.tensor { 1, 2 }, nn.Parameter(sh.tensor(3)) }
  list:append(sh.tensor(4))
  lu.assertEquals({ #list, join_parameter_names(list) }, { 3, "0 1 2" })
  sh.prune.custom_from_mask(list, "0", sh.tensor { 0, 1 })
  list[3] = sh.tensor(5)
  assert_same(list[1] + list[2] * list[-1], { 15, 17 })
  lu.assertTrue(list[3].requires_grad)
  lu.assertNil(list[4])
end

function tests.test_container_invalid_argument_leaves_container_unchanged()
  local model, dict = nn.Sequential { Digit(1) }, nn.ModuleDict()
  assert_fails("Sequential: extend: entry 2: expected a module", model.extend, model, { Digit(2), 3 })
  assert_fails(
    "Sequential: insert: position 3 is out of range: expected 1 to 2",
    model.insert,
    model,
    3,
    Digit(2)
  )
  assert_fails("Sequential: pop: expected a position counted from 1", model.pop, model, 0)
  assert_fails('"keys" is a method', dict.update, dict, { a = Digit(1), keys = Digit(2) })
  lu.assertEquals({ #model, #dict }, { 1, 0 })
  assert_fails("Sequential: entry 2: expected a module", nn.Sequential, { Digit(1), nil, Digit(2) })
  assert_fails("named entries have no order", nn.Sequential, { first = Digit(1) })
  assert_fails('the name "a" was given twice', nn.Sequential, { { "a", Digit(1) }, { "a", Digit(2) } })
  assert_fails("Sequential: entry 1: expected a module", nn.Sequential, { nn.ReLU })
end

function tests.test_parameter_dict_stores_parameters_by_name()
  local dict = nn.ParameterDict { b = sh.tensor { 1, 2, 3, 4 }, a = nn.Parameter(sh.ones(1)) }
  dict:update { { "c", sh.zeros(2) } }
  sh.prune.l1_unstructured(dict, "b", 0.5)
  support.assert_fails("expected a tensor", dict.update, dict, { d = sh.ones(1), e = 3 })
  local copy = sh.deepcopy(dict)
  lu.assertEquals({ #copy, #copy:parameters(), copy:keys() }, { 3, 3, { "a", "b", "c" } })
  support.assert_same(copy:values()[2], { 0, 0, 3, 4 })
  support.assert_same(copy:pop "a", { 1 })
  lu.assertEquals(copy:items()(), "b")
  copy:clear()
  lu.assertEquals({ #copy, #dict }, { 0, 3 })
end

return tests
