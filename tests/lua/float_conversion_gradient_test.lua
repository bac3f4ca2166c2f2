-- Gradients flow through float64 and 16-bit floats, and equal those of float32.
local core = require "shears.core"
local lu = require "luaunit"
local sh = require "shears"
local support = require "support"

local tests = {}

-- Returns the gradients of the call's float32 arguments, which are converted to `dtype` on the way.
local function differentiate(name, case, dtype)
  local leaves = {}
  local function convert(value)
    if type(value) == "table" and sh.is_tensor(value[1]) then
      local list = {}
      for index, item in ipairs(value) do
        list[index] = convert(item)
      end
      return list
    elseif not (sh.is_tensor(value) and value.dtype == "float32") then
      return value
    end
    table.insert(leaves, value:detach():half():float():requires_grad_())
    return leaves[#leaves]:to(dtype)
  end
  local args = {}
  for position = 1, 12 do
    args[position] = convert(case[position])
  end
  sh.manual_seed(0)
  local result = core.ops[name](table.unpack(args, 1, 12)):float()
  local weights = sh.arange(result:numel()):reshape(result.shape) % 3 + 1
  return sh.autograd.grad((result * weights):sum(), leaves, { allow_unused = true })
end

function tests.test_operators_match_float32()
  local count = 0
  for name, cases in pairs(dofile "tests/lua/operator_cases.lua") do
    for _, case in ipairs(cases) do
      local is_differentiable, expected = pcall(differentiate, name, case, "float32")
      for _, dtype in ipairs(is_differentiable and { "float64", "float16" } or {}) do
        local ok, actual = pcall(differentiate, name, case, dtype)
        lu.assertTrue(ok or actual:find "float32" ~= nil, actual) -- the operator may require float32
        for index, gradient in ipairs(ok and actual or {}) do
          lu.assertTrue(gradient:allclose(expected[index], 2e-3, 2e-3, true), name .. " in " .. dtype)
          count = count + 1
        end
      end
    end
  end
  lu.assertTrue(count > 500)
end

function tests.test_loss_term_is_not_dropped()
  for _, dtype in ipairs { "float64", "float16", "bfloat16" } do
    local weight = sh.tensor({ 1, 2 }, { requires_grad = true })
    local converted, buffer = weight:to(dtype), sh.zeros(3, { dtype = dtype })
    buffer:narrow(1, 2, 2):copy_(weight)
    lu.assertEquals(converted.dtype, dtype)
    local loss = weight:sum() + converted:square():sum() + buffer[3] * 10
    loss:backward()
    support.assert_same(weight.grad, { 3, 15 })
    lu.assertEquals({ sh.deepcopy(converted).dtype, sh.deepcopy(converted):tolist() }, { dtype, { 1, 2 } })
  end
end

function tests.test_float64_link_trains()
  local model = sh.nn.LSTM(2, 2)
  sh.parametrize.register_parametrization(model, "weight_hh_l0", function(weight)
    return weight * sh.full({ 2 }, 2, "float64")
  end)
  model(sh.ones(3, 1, 2)):sum():backward()
  for _, parameter in model:named_parameters() do
    lu.assertTrue(parameter.grad:ne(0):any():item())
  end
end

return tests
