-- Edits of a model after it was traced or prepared either take effect or raise an error.
local lu = require "luaunit"
local round_trip = require "round_trip"
local sh = require "shears"
local support = require "support"

local nn = sh.nn
local tests = {}

local MISMATCH = "no longer matches the graph that prepare traced"

local Scaled = nn.Module:extend "EditedScaled"
function Scaled:init()
  self.block, self.settings = nn.Sequential { nn.Linear(4, 2), nn.ReLU() }, { temperature = 1 }
  self:register_buffer("gain", sh.ones(1))
end
function Scaled:forward(x)
  return self.block(x) / self.settings.temperature * self.gain + (self.offset or 0)
end

local function prepare(model)
  local input = sh.randn(8, 4)
  sh.quant.prepare_qat(model, "x86", { example = input })(input)
  return model:eval(), input
end

function tests.test_edit_that_the_graph_cannot_follow_raises()
  local edits = {
    function(model)
      model.settings.temperature = 10
    end,
    function(model)
      model.offset = 1
    end,
    function(model)
      model.block:append(nn.Softmax(-1))
    end,
  }
  for _, edit in ipairs(edits) do
    local model, input = prepare(Scaled())
    edit(model)
    lu.assertErrorMsgContains(MISMATCH, model, input)
    lu.assertErrorMsgContains(MISMATCH, sh.deepcopy(model), input)
    lu.assertErrorMsgContains(MISMATCH, sh.compile, model, { example = input })
  end
end

function tests.test_layer_appended_to_prepared_sequential_raises()
  local model, input = prepare(nn.Sequential { nn.Linear(4, 2) })
  model:append(nn.Softmax(-1))
  lu.assertErrorMsgContains(MISMATCH, model, input)
end

function tests.test_changed_upvalue_raises()
  local source, factor = nn.Module(), 2
  source.linear = nn.Linear(4, 2)
  function source:forward(x)
    return self.linear(x) * factor
  end
  local model, input = prepare(source)
  factor = 3
  lu.assertErrorMsgContains(MISMATCH, model, input)
end

function tests.test_hook_on_inlined_module_raises_until_removed()
  local model, input = prepare(Scaled())
  local expected = model(input)
  local handle = model.block:register_forward_hook(function() end)
  lu.assertErrorMsgContains('does not call "block"', model, input)
  handle:remove()
  lu.assertTrue(model(input):equal(expected))
end

function tests.test_buffers_and_unused_fields_can_change()
  local model, input = prepare(Scaled())
  local expected = model(input) * 3
  model.best_loss, model.settings.note = 0.5, "text"
  model.gain:fill_(3)
  support.assert_close(model(input), expected)
end

function tests.test_math_random_in_forward_is_rejected()
  local model = nn.Module()
  model.linear = nn.Linear(4, 4)
  function model:forward(x)
    return self.training and math.random() < 0.5 and x or x + self.linear(x)
  end
  local options = { example = sh.randn(8, 4) }
  lu.assertErrorMsgContains("freeze the result of math.random", sh.quant.prepare_qat, model, "x86", options)
end

function tests.test_prepared_attention_gives_its_inputs_to_pruner()
  local Attend = nn.Module:extend "EditedAttend"
  function Attend:init(is_self_attention)
    self.attention, self.is_self_attention =
      nn.MultiheadAttention(4, 2, { batch_first = true }), is_self_attention
  end
  function Attend:forward(x)
    local memory = self.is_self_attention and x or x:flip(3)
    return (self.attention(x, memory, memory))
  end
  local x = sh.ones(2, 3, 4) * sh.tensor { 8, 8, 1, 1 }
  for is_self_attention, expected in pairs { [true] = { 12, 12, 0, 0 }, [false] = { 4, 4, 8, 8 } } do
    local model = Attend(is_self_attention)
    model.attention.in_proj_weight = sh.ones(12, 4)
    sh.quant.prepare_qat(model, "x86", { example = x })
    local pruner = sh.Pruner(model, { sparsity = 0.5, criterion = "wanda", include = "*.in_proj_weight" })
    model(x)
    pruner:step()
    lu.assertEquals(model.attention.in_proj_weight:ne(0):sum(1):tolist(), expected)
  end
end

function tests.test_trace_follows_removed_tie()
  local model, input = nn.Sequential { nn.RNN(4, 4) }, sh.randn(3, 2, 4)
  model[1].weight_hh_l0 = model[1].weight_ih_l0
  local traced = sh.trace(model, { example = input, inline = true })
  model[1].weight_hh_l0 = nn.Parameter(sh.randn(4, 4))
  support.assert_close(traced(input), (model(input)))
end

function tests.test_trace_rejects_value_other_than_the_one_that_lua_read()
  local function model(x)
    return x:sum():item() > 0 and x or -x
  end
  local traced
  round_trip.capture_warnings(function()
    traced = sh.trace(model, { example = sh.ones(1, 2) })
  end)
  lu.assertEquals(traced(sh.tensor { { 3, -1 } }):tolist(), { { 3, -1 } })
  lu.assertErrorMsgContains("differ from the traced ones", traced, -sh.ones(1, 2))
end

return tests
