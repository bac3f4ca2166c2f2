-- Traces and replays every operator, on the calls in tests/lua/cases/.
local core = require "shears.core"
local lu = require "luaunit"
local sh = require "shears"
local support = dofile "tests/lua/support.lua"

local cases = dofile "tests/lua/operator_cases.lua"

-- Returns the tensor arguments of `case`, and a function that calls the operator with replacements for them.
local function case_to_model(name, case)
  local tensors, indices = {}, {}
  local function replace_tensors(value, replacements)
    if sh.is_tensor(value) then
      if not indices[value] then
        table.insert(tensors, value)
        indices[value] = #tensors
      end
      return replacements[indices[value]]
    elseif type(value) ~= "table" or getmetatable(value) then
      return value
    end
    local result = {}
    for key, item in pairs(value) do
      result[key] = replace_tensors(item, replacements)
    end
    return result
  end
  replace_tensors(case, {})
  return tensors,
    function(...)
      return core.ops[name](table.unpack(replace_tensors(case, { ... }), 1, 16))
    end
end

local function run_model(model, tensors)
  local inputs = {}
  for index, tensor in ipairs(tensors) do
    inputs[index] = tensor:detach():clone()
  end
  sh.manual_seed(3)
  local results = { model(table.unpack(inputs)) }
  return table.move(inputs, 1, #inputs, #results + 1, results)
end

local function check_case(name, case)
  local tensors, model = case_to_model(name, case)
  local ok, expected = pcall(run_model, model, tensors)
  if not ok then
    lu.assertEquals(name:sub(-1), "_", expected) -- the result of this case cannot be written in place
    return
  end
  -- Trace with different values, so that a value captured as a constant is detected.
  local example = {}
  for index, tensor in ipairs(tensors) do
    example[index] = tensor:is_floating_point() and (tensor * 0.9):to(tensor.dtype) or tensor
  end
  local traced = sh.trace(model, { example = example })
  local nodes = traced.forward.nodes
  lu.assertEquals({ #nodes, nodes[1].name }, { 1, name })
  local actual = run_model(traced, tensors)
  lu.assertEquals(#actual, #expected)
  for index, tensor in ipairs(expected) do
    lu.assertEquals(actual[index].dtype, tensor.dtype)
    support.assert_same(actual[index], tensor)
  end
end

local tests = {}
for name, operator in pairs(core.operators) do
  tests["test_" .. name] = function()
    for _, case in ipairs(cases[name]) do
      check_case(name, case)
      if operator.in_place then
        check_case(name .. "_", case)
      end
    end
  end
end
return tests
