-- Everything that the library hands to a script can be saved, with no source text.
local class = require "shears.base.class"
local lu = require "luaunit"
local maps = require "shears.base.maps"
local round_trip = require "round_trip"
local sh = require "shears"
local support = require "support"
local symbol_index = require "shears.serialize.symbol_index"

local tests = {}

local function copy_by_saving(value)
  return round_trip.save_and_load(sh.deepcopy(value), { code = false })
end

local function create_network()
  return sh.nn.Sequential { sh.nn.Linear(4, 4), sh.nn.ReLU(), sh.nn.Linear(4, 4) }
end

local function optimizer()
  return sh.optim.SGD(create_network():parameters(), 0.1, 0.9)
end

local function sparsifier()
  local prepared = sh.sparsifier.WeightNormSparsifier()
  prepared:prepare(create_network())
  return prepared
end

-- A public class is made with the first of these that it takes. Add a line for one that takes none.
local function list_constructor_arguments()
  local shared = optimizer()
  return {
    {},
    { 4 },
    { 4, 4 },
    { 4, 4, 1 },
    { 1, { 2, 2 } },
    { sh.ones(4, 4) },
    { sh.ones(4, 4), sh.tensor({ 4 }, "int64") },
    { sh.ones(4):char(), 0.5 },
    { sh.zeros(1, 4):long(), sh.ones(4), { 4 } },
    { create_network():parameters() },
    { sh.quant.FakeQuantize() },
    { sh.quant.MinMaxObserver(), sh.ones(1), sh.zeros(1):long() },
    { sh.nn.TransformerEncoderLayer(4, 2, 4), 2 },
    { create_network(), { sparsity = 0.5 } },
    { create_network() },
    { sparsifier() },
    { sparsifier(), math.cos },
    { optimizer() },
    { optimizer(), 1 },
    { optimizer(), 1, 10 },
    { optimizer(), { 1 } },
    { optimizer(), math.exp },
    { shared, { sh.optim.lr_scheduler.StepLR(shared, 1) }, {} },
  }
end

local ABSTRACT = {
  ["optim.lr_scheduler.LRScheduler"] = true,
  ["sparsifier.BaseScheduler"] = true,
  ["sparsifier.BaseDataScheduler"] = true,
}

local function create_instance(public)
  for _, arguments in ipairs(list_constructor_arguments()) do
    local ok, instance = pcall(public, table.unpack(arguments))
    if ok then
      return instance
    end
  end
end

-- Uses an object, so that it has whatever it makes on first use. Returns an input that a module took.
local function exercise(instance)
  if not class.is_instance(instance, sh.nn.Module) then
    pcall(round_trip.capture_warnings, function()
      instance:step()
    end)
    return nil
  end
  for _, x in ipairs { sh.randn(4, 4), sh.randn(4, 4, 4), sh.randn(4, 4, 4, 4), sh.ones(4, 4):long() } do
    local ok, y = pcall(instance, x)
    if ok and sh.is_tensor(y) then
      return x
    end
  end
end

function tests.test_every_public_class_round_trips()
  local index, count = symbol_index.get_index(), 0
  for _, name in ipairs(maps.sorted_keys(index.values)) do
    local public = index.values[name]
    if
      class.is_class(public)
      and index.names[public] == name
      and not name:find ":"
      and not ABSTRACT[name]
    then
      local instance = create_instance(public)
      lu.assertNotNil(instance, ("add arguments for %s to this test"):format(name))
      local x = exercise(instance)
      local restored = copy_by_saving(instance)
      lu.assertIs(restored.class, instance.class, name)
      if x then
        support.assert_same(restored:eval()(x), (instance:eval()(x)))
      end
      count = count + 1
    end
  end
  lu.assertTrue(count > 80)
end

function tests.test_every_library_class_has_symbol()
  local index = symbol_index.get_index()
  for each, module in pairs(class.library_classes) do
    lu.assertTrue(index.names[each] ~= nil or module:find "/cli/" ~= nil, each.class_name .. " is not unique")
  end
end

function tests.test_every_public_function_round_trips_to_itself()
  local functions = { sh.ones(1).clamp, sh.nn.Module.train, sh.nn.Linear.forward, math.sin }
  for _, namespace in ipairs { sh, sh.nn.functional, sh.nn.init, sh.prune, sh.schedule, sh.parametrize } do
    for name, value in pairs(namespace) do
      local is_restricted = name == "train" or require("shears.serialize.restricted_globals").REJECTED[name]
      functions[#functions + 1] = type(value) == "function" and not is_restricted and value or nil
    end
  end
  lu.assertEquals(copy_by_saving(functions), functions)
end

function tests.test_pruner_round_trips_with_every_named_option()
  local options =
    { { pattern = "2:4" }, { pattern = "2x1" }, { pattern = "rows" }, { regrow = { fraction = 0.5 } } }
  for option, choices in pairs {
    criterion = sh.Pruner.criteria,
    scope = sh.Pruner.scopes,
  } do
    for _, name in ipairs(maps.sorted_keys(choices)) do
      options[#options + 1] = { [option] = name }
    end
  end
  local function step(run)
    run.model(sh.arange(0, 8):float():reshape(2, 4)):pow(2):sum():backward()
    sh.manual_seed(2)
    run.pruner:step()
  end
  for _, option in ipairs(options) do
    local run = { model = sh.nn.Sequential { sh.nn.Linear(4, 4), sh.nn.BatchNorm1d(4), sh.nn.Linear(4, 4) } }
    option.exclude = "2.*"
    option.sparsity, option.example =
      sh.schedule.cubic { to = 0.5, start = 1, finish = 2, every = 1 }, sh.ones(1, 4)
    run.pruner = sh.Pruner(run.model, option)
    step(run)
    run.model:zero_grad()
    local restored = copy_by_saving(run)
    for _, each in ipairs { run, run, restored, restored } do
      step(each)
    end
    lu.assertTrue(sh.sparsity(restored.model) > 0)
    support.assert_same(restored.model[1].weight, run.model[1].weight)
  end
end

function tests.test_function_results_round_trip()
  local model = create_network()
  sh.weight_norm(model[1])
  sh.parametrizations.spectral_norm(model[3])
  local total, by_tensor = sh.sparsity(model)
  for _, value in ipairs { by_tensor, model, model[1].parametrizations.weight } do
    lu.assertEquals(tostring(copy_by_saving(value)), tostring(value))
  end
  lu.assertEquals(total, 0)
end

return tests
