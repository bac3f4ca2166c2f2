-- The passes that change where values are stored: bytes between integer convolutions, and fused attention.
local lu = require "luaunit"
local plans = require "shears.compile.plan"
local sh = require "shears"
local support = require "support"

local nn, F = sh.nn, sh.nn.functional

local function list_opcodes(plan)
  local names = {}
  for index, step in ipairs(plans.describe(plan).steps) do
    names[index] = step.opcode
  end
  return table.concat(names, " ")
end

local function create_module(forward, members)
  local Network = nn.Module:extend "Network"
  Network.forward = forward
  local module = Network()
  for name, member in pairs(members or {}) do
    module[name] = member
  end
  return module:eval()
end

local tests = {}

function tests.test_static_convolutions_exchange_bytes()
  sh.manual_seed(1)
  local model = create_module(function(self, x)
    local pooled = F.max_pool2d(self.first(x):relu(), 2)
    return (self.second(pooled) + pooled):relu():mean { 3, 4 }
  end, { first = nn.Conv2d(3, 8, 3, { padding = 1 }), second = nn.Conv2d(8, 8, 3, { padding = 1 }) })
  local x = sh.randn(2, 3, 20, 20)
  sh.quant.prepare(model, "qnnpack", { example = x })
  sh.quant.convert(sh.quant.calibrate(model, x)):eval()
  local listing
  local plan = sh.compile(model, {
    example = x,
    dump = function(_, text)
      listing = text
    end,
  })
  lu.assertEquals(list_opcodes(plan), "copy convolution pool convolution binary copy reduce binary")
  for line in listing:gmatch "[^\n]+ = convolution[^\n]+" do
    lu.assertEquals(select(2, line:gsub(":bytes", "")), 2, line)
  end
  support.assert_close(plan(x), model(x), 2e-3)
end

-- `finish` maps the scores to the weights of the values.
local function check_attention(finish, expected_count, query_count)
  sh.manual_seed(2)
  local model = create_module(function(_, x, mask)
    local heads = x:reshape(-1, x.shape[2], 3, 2, 5):permute(3, 1, 4, 2, 5)
    local scores = heads[1]:narrow(3, 1, query_count or 11):matmul(heads[2]:transpose(3, 4)) / 3
    return finish(scores, mask:reshape(-1, 1, 1, 11)):matmul(heads[3])
  end)
  local x, mask = sh.randn(2, 11, 30), sh.randn(2, 11)
  local plan = sh.compile(model, { example = { x, mask } })
  lu.assertEquals(select(2, list_opcodes(plan):gsub("attention", "")), expected_count)
  support.assert_close(plan(x, mask), model(x, mask), 1e-5)
end

function tests.test_attention_is_one_instruction()
  local causal_mask = sh.full({ 11, 11 }, -math.huge):triu(1)
  check_attention(function(scores, mask)
    return (mask + scores):softmax(-1)
  end, 1)
  check_attention(function(scores, mask)
    return (scores + (causal_mask + mask)):softmax(-1)
  end, 1)
end

function tests.test_attention_zeroes_the_weights_of_a_fully_masked_query()
  local strict_mask = sh.full({ 11, 11 }, -math.huge):triu(0)
  check_attention(function(scores, mask)
    local weights = (scores + (strict_mask + mask)):softmax(-1)
    return sh.where(weights:isnan(), 0, weights)
  end, 1)
end

function tests.test_attention_is_not_fused_in_other_forms()
  check_attention(function(scores, mask)
    return (scores + mask):softmax(-2)
  end, 0)
  check_attention(function(scores, mask)
    return (scores + mask):softmax(-1) + scores
  end, 0)
  check_attention(function(scores, mask)
    return (scores + mask):softmax(-1)
  end, 0, 3)
end

return tests
