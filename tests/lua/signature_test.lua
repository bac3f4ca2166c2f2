-- The options that describe a model's inputs have the same meaning in every function that traces it.
local lu = require "luaunit"
local sh = require "shears"
local shrink_helpers = require "shrink_helpers"
local support = require "support"

local nn = sh.nn
local tests = {}

local function create_scaled_policy()
  return shrink_helpers.create_model(
    { a = nn.Linear(3, 8), b = nn.Linear(8, 2) },
    function(self, inputs, gain)
      local hidden = self.a(inputs.x - inputs.goal):relu()
      return { value = hidden:sum(2), action = self.b(hidden) * gain }
    end
  )
end

function tests.test_example_accepts_named_tensors_and_plain_values()
  local model, x, goal = create_scaled_policy(), sh.randn(20, 3), sh.randn(20, 3)
  local example = { { x = x, goal = goal }, 2 }
  local expected = model(table.unpack(example))
  local action, value = sh.compile(model, { example = example })(goal, x) -- named inputs are sorted by name
  support.assert_close(action, expected.action)
  support.assert_close(value, expected.value)
  sh.distill(model, { data = { goal, x }, example = example, sparsity = 0.5, steps = 0 })
  lu.assertEquals(sh.sparsity(model), 0.5)
  lu.assertEquals(sh.report(model, { example = example }).warnings, {})
end

function tests.test_invalid_batch_dims_is_rejected_consistently()
  for _, action in ipairs {
    sh.trace,
    sh.compile,
    sh.report,
    sh.quant.prepare_qat,
    function(model, options)
      options.data = options.example
      sh.recalibrate(model, options)
    end,
  } do
    for text, batch_dims in pairs {
      ['did you mean "input1"?'] = { inptu1 = 1 },
      ["input1 has 2 dimensions, so it has no dimension 5"] = 5,
      ["has no dimension -3"] = { input1 = -3 },
      ['got "first"'] = { input1 = "first" },
      ["got true"] = true,
    } do
      support.assert_fails(
        text,
        action,
        nn.Linear(3, 2),
        { example = sh.ones(4, 3), batch_dims = batch_dims }
      )
    end
  end
end

function tests.test_report_accepts_unbatched_example()
  local layer = nn.Linear(3, 2)
  for _, options in ipairs { { example = sh.ones(3) }, { example = sh.ones(4, 3), batch_dims = false } } do
    lu.assertEquals(sh.report(layer, options).bytes.after, sh.compile(layer, options).size)
  end
end

function tests.test_recalibrate_batches_data_along_batch_dims()
  local norm = nn.BatchNorm1d(2)
  local model = shrink_helpers.create_model({ norm = norm }, function(self, x)
    return self.norm(x:t()):t()
  end)
  sh.recalibrate(model, { data = sh.tensor { { 1, 10 }, { 3, 30 } }, batch_dims = -1 })
  support.assert_close(norm.running_mean, { 2, 20 })
end

function tests.test_ineffective_options_are_rejected()
  local x = sh.randn(20, 3)
  local function assert_distill_fails(text, options)
    options.data, options.sparsity = x, 0.5
    support.assert_fails(text, sh.distill, nn.Linear(3, 2), options)
  end
  assert_distill_fails("window is for a model with state", { window = 4 })
  assert_distill_fails("lr is a training option", { steps = 0, lr = 0.1 })
  assert_distill_fails("expected a table from inputs to outputs, or false", { state = true })
  assert_distill_fails("one name per input (1), got 2", { input_names = { "a", "b" } })
  assert_distill_fails(
    "to give 2 values for output1, as the dense one does, got 4",
    { teacher = nn.Linear(3, 1) }
  )
  support.assert_fails("state needs data or an example", sh.report, nn.Linear(3, 2), { state = {} })
  support.assert_fails("data needs modules", sh.report, { weight = sh.ones(2, 2) }, { data = x })
end

function tests.test_cyclic_example_is_rejected()
  local example = { sh.ones(1, 2) }
  example[2] = example
  for _, action in ipairs { sh.trace, sh.compile, sh.report, sh.shrink } do
    support.assert_fails("contains itself", action, nn.Identity(), { example = example })
  end
end

return tests
