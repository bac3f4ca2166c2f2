-- Properties of every operator in the operator table, checked on the calls in tests/lua/cases/.
local core = require "shears.core"
local lu = require "luaunit"
local sh = require "shears"

local cases = dofile "tests/lua/operator_cases.lua"

local STEP = 4e-3

local function is_tensor(value)
  return type(value) == "userdata"
end

-- Returns the arguments of `case`, with each tensor replaced by `change(tensor, position)`.
local function map_arguments(case, transform)
  local function visit(value, position)
    if is_tensor(value) then
      return transform(value, position)
    elseif type(value) ~= "table" then
      return value
    end
    local keys, copy = {}, {}
    for key in pairs(value) do
      table.insert(keys, key)
    end
    table.sort(keys, function(a, b)
      return tostring(a) < tostring(b)
    end)
    for _, key in ipairs(keys) do
      copy[key] = visit(value[key], position)
    end
    return copy
  end
  local arguments = { n = 0 }
  for position = 1, 16 do
    if case[position] ~= nil then
      arguments[position], arguments.n = visit(case[position], position), position
    end
  end
  return arguments
end

local function copy_tensor(tensor)
  return tensor:detach():clone()
end

-- The same values with gaps between them, an offset, and the dimensions in reverse order in memory.
local function make_strided(tensor)
  local reversed = {}
  for dim = 1, tensor:dim() do
    reversed[dim] = tensor:dim() + 1 - dim
  end
  local permuted = tensor:permute(reversed)
  return sh.stack({ permuted, permuted }, -1):select(-1, 2):permute(reversed)
end

local function call_seeded(operator, arguments)
  sh.manual_seed(2)
  return { operator(table.unpack(arguments, 1, arguments.n)) }
end

local function assert_same(actual, expected, label)
  lu.assertEquals(#actual, #expected, label)
  for i, tensor in ipairs(expected) do
    lu.assertEquals(
      { actual[i].dtype, table.unpack(actual[i].shape) },
      { tensor.dtype, table.unpack(tensor.shape) },
      label
    )
    if not actual[i]:allclose(tensor, 1e-4, 1e-5, true) then
      lu.fail(("%s: expected %s, got %s"):format(label, tensor, actual[i]))
    end
  end
end

-- Fixed weights of both signs, so that errors in different elements cannot cancel.
local function create_weights(output)
  return (sh.arange(output:numel()):float() * 2.4 + 1):cos():reshape(output.shape)
end

local function is_differentiated(case, tensor, position)
  for _, constant in ipairs(case.constant or {}) do
    if constant == position then
      return false
    end
  end
  return tensor.dtype == "float32"
end

-- The gradient of each differentiated tensor, for the weighted sum of the outputs. Nil if no output has one.
local function compute_gradients(operator, case, layout)
  local leaves = {}
  local outputs = call_seeded(
    operator,
    map_arguments(case, function(tensor, position)
      local input = layout(tensor):detach()
      if is_differentiated(case, tensor, position) then
        input.requires_grad = true
        table.insert(leaves, input)
      end
      return input
    end)
  )
  local loss
  for _, output in ipairs(outputs) do
    if output.requires_grad then
      loss = (output * create_weights(output)):sum() + (loss or 0)
    end
  end
  if not loss then
    return nil
  end
  loss:backward()
  for i, leaf in ipairs(leaves) do
    leaves[i] = leaf.grad or sh.zeros_like(leaf)
  end
  return leaves
end

-- Returns the outputs after adding `step` to one element of the differentiated tensor `tensor_index`.
local function call_perturbed(operator, case, tensor_index, element, step)
  local tensor_count = 0
  return call_seeded(
    operator,
    map_arguments(case, function(tensor, position)
      local copy = copy_tensor(tensor)
      if is_differentiated(case, tensor, position) then
        tensor_count = tensor_count + 1
        if tensor_count == tensor_index then
          copy:view(-1):narrow(1, element, 1):add_(step)
        end
      end
      return copy
    end)
  )
end

local function estimate_derivative(operator, case, tensor_index, element)
  local below = call_perturbed(operator, case, tensor_index, element, -STEP)
  local derivative = 0
  for i, above in ipairs(call_perturbed(operator, case, tensor_index, element, STEP)) do
    if above.dtype == "float32" then
      derivative = derivative + ((above - below[i]) * create_weights(above)):sum():item() / (2 * STEP)
    end
  end
  return derivative
end

local function check_gradient(operator, case, label)
  local gradients = compute_gradients(operator, case, copy_tensor)
  if not gradients then
    -- A missing gradient is correct only if the outputs are locally constant.
    gradients = {}
    map_arguments(case, function(tensor, position)
      if is_differentiated(case, tensor, position) then
        table.insert(gradients, sh.zeros_like(tensor))
      end
    end)
  else
    assert_same(
      compute_gradients(operator, case, make_strided),
      gradients,
      label .. ", gradients of strided inputs"
    )
  end
  for tensor_index, gradient in ipairs(gradients) do
    for element, derivative in ipairs(gradient:flatten():tolist()) do
      local expected = estimate_derivative(operator, case, tensor_index, element)
      local is_close = math.abs(derivative - expected) <= (case.tolerance or 0.01) * (1 + math.abs(expected))
      if not is_close then
        lu.fail(
          ("%s, tensor %d, element %d: expected the derivative %g, got %g"):format(
            label,
            tensor_index,
            element,
            expected,
            derivative
          )
        )
      end
    end
  end
end

local function check_in_place(in_place, case, expected, label)
  local target = case[1]
  if
    target.dtype ~= expected.dtype or table.concat(target.shape, " ") ~= table.concat(expected.shape, " ")
  then
    return
  end
  for _, layout in ipairs { copy_tensor, make_strided } do
    local arguments = map_arguments(case, layout)
    lu.assertIs(call_seeded(in_place, arguments)[1], arguments[1], label)
    assert_same({ arguments[1] }, { expected }, label .. ", in place")
  end
end

local tests = {}

for _, def in pairs(core.operators) do
  tests["test_" .. def.name .. "_is_consistent"] = function()
    local operator, in_place = core.ops[def.name], core.ops[def.name .. "_"]
    lu.assertTrue(#(cases[def.name] or {}) > 0, "tests/lua/cases/ has no case for " .. def.name)
    for index, case in ipairs(cases[def.name]) do
      local label = ("%s, case %d"):format(def.name, index)
      local expected = call_seeded(operator, map_arguments(case, copy_tensor))
      assert_same(call_seeded(operator, map_arguments(case, make_strided)), expected, label .. ", strided")
      if case.gradient ~= false then
        check_gradient(operator, case, label)
      end
      if in_place then
        check_in_place(in_place, case, expected[1], label)
      end
    end
  end
end

function tests.test_cases_name_existing_operators()
  for name in pairs(cases) do
    lu.assertNotNil(core.ops[name], name)
  end
end

return tests
