-- Every example call of every operator compiles and matches eager mode, unless it is listed as unsupported
-- here.
local cases = require "operator_cases"
local core = require "shears.core"
local lu = require "luaunit"
local sh = require "shears"
local support = require "support"

local LAPACK, OBSERVER, MASKS = "it needs LAPACK", "it belongs to an observer", "masks are fixed"

-- Operators without a lowering.
local UNSUPPORTED = {
  nonzero = "the size of its result depends on the values",
  cholesky = LAPACK,
  eigh = LAPACK,
  geqrf = LAPACK,
  matrix_exp = LAPACK,
  qr = LAPACK,
  solve = LAPACK,
  solve_triangular = LAPACK,
  svd = LAPACK,
  finite_range = OBSERVER,
  histc = OBSERVER,
  least_error_bins = OBSERVER,
  apply_mask = MASKS,
  pack_mask = MASKS,
  unpack_mask = MASKS,
}

-- Operators with a lowering for only some calls.
local PARTLY_SUPPORTED = {
  batch_norm = "in training it changes its running statistics",
  one_hot = "without num_classes",
}

local function map_tensors(value, replace)
  if sh.is_tensor(value) then
    return replace(value)
  elseif type(value) ~= "table" or getmetatable(value) then
    return value
  end
  local keys, copy = {}, {}
  for key in pairs(value) do
    keys[#keys + 1] = key
  end
  table.sort(keys, function(a, b)
    return tostring(a) < tostring(b)
  end)
  for _, key in ipairs(keys) do
    copy[key] = map_tensors(value[key], replace)
  end
  return copy
end

local function collect_tensors(case)
  local tensors = {}
  map_tensors(case, function(tensor)
    tensors[#tensors + 1] = tensor
  end)
  return tensors
end

-- Compiles the call, with `inputs` as the plan's inputs and its other tensors as constants.
local function check_case(name, case, inputs)
  local count = 0
  for key in pairs(case) do
    count = math.type(key) and math.max(count, key) or count
  end
  local function model(...)
    local replacements = {}
    for index, input in ipairs(inputs) do
      replacements[input] = select(index, ...)
    end
    local arguments = map_tensors(case, function(tensor)
      return (replacements[tensor] or tensor):clone()
    end)
    return core.ops[name](table.unpack(arguments, 1, count))
  end
  local is_compiled, plan = pcall(sh.compile, model, { example = inputs, batch_dims = false })
  if not is_compiled then
    local reason = UNSUPPORTED[name] or PARTLY_SUPPORTED[name]
    local is_listed = reason and plan:find("cannot compile " .. name, 1, true) and plan:find(reason, 1, true)
    lu.assertNotNil(is_listed or plan:find "not empty" or plan:find "is empty" or plan:find "float16", plan)
    return false
  end
  local actual, expected = { plan(table.unpack(inputs)) }, { model(table.unpack(inputs)) }
  lu.assertEquals(#actual, #expected)
  for index, tensor in ipairs(expected) do
    lu.assertEquals(
      { actual[index].dtype, tostring(actual[index].shape) },
      { tensor.dtype, tostring(tensor.shape) }
    )
    if not core.operators[name].random then
      support.assert_close(actual[index], tensor, 1e-4)
    end
  end
  return true
end

local tests = {}

for name, list in pairs(cases) do
  if #collect_tensors(list) > 0 then
    tests["test_" .. name] = function()
      local is_compiled = false
      for _, case in ipairs(list) do
        local tensors = collect_tensors(case)
        for _, tensor in ipairs(tensors) do
          is_compiled = check_case(name, case, { tensor }) or is_compiled
        end
        is_compiled = (#tensors > 1 and check_case(name, case, tensors)) or is_compiled
      end
      lu.assertEquals(is_compiled, not UNSUPPORTED[name])
    end
  end
end

return tests
