-- ONNX files that fix a batch size above 1 compute one sample for each row of a plan.
local lu = require "luaunit"
local onnx_files = require "onnx_files"
local sh = require "shears"
local temp_directory = require "temp_directory"

local tests = {}

local integers = onnx_files.make_int64

local function load_model(...)
  local directory <close> = temp_directory.create { ["m.onnx"] = onnx_files.make_file(...) }
  return sh.load(directory:path "m.onnx")
end

local function assert_close(actual, expected)
  lu.assertEquals(actual.shape, expected.shape)
  lu.assertAlmostEquals((actual - expected):abs():max():item(), 0, 1e-4)
end

local function describe_plan(model)
  return sh.compile(model, { max_batch = 5 }):explain()
end

function tests.test_plan_equals_that_of_dynamic_batch()
  local nodes, weights = { { "MatMul", "x w", "a" }, { "Relu", "a", "y" } }, { w = sh.randn(48, 12) }
  local expected = describe_plan(load_model({ { "x", { "batch", 48 } } }, nodes, weights))
  lu.assertEquals(describe_plan(load_model({ { "x", { 64, 48 } } }, nodes, weights)), expected)
end

function tests.test_batch_size_in_constants_is_resized()
  local token = sh.randn(1, 1, 4)
  local function create_model(size)
    return load_model({ { "x", { size, 3, 4 } } }, {
      { "Concat", "token x", "a", axis = 1 },
      { "Transpose", "a", "b", perm = { 1, 0, 2 } },
      { "Reshape", "b merged", "c" },
      { "Softmax", "c", "d" },
      { "Reshape", "d split", "e" },
      { "Transpose", "e", "f", perm = { 1, 0, 2 } },
      { "Reshape", "f flat", "y" },
    }, {
      token = token:expand { size, 1, 4 }:contiguous(),
      merged = integers { 4 * size, 4 },
      split = integers { 4, size, 4 },
      flat = integers { size, -1 },
    })
  end
  for _, size in ipairs { 2, 4, 8 } do -- each also divides a size that is not the batch
    local model = create_model(size)
    lu.assertEquals(describe_plan(model), describe_plan(create_model(1)))
    local plan = sh.compile(model, { max_batch = 16 })
    for _, row_count in ipairs { 1, 3, 8, 16 } do
      local x = sh.randn(row_count, 3, 4)
      local expected = sh.cat({ token:expand { row_count, 1, 4 }, x }, 2):softmax(3):flatten(2)
      assert_close(model(x), expected)
      assert_close(plan(x), expected)
    end
  end
end

function tests.test_graph_that_differs_for_one_sample_is_padded()
  local model = load_model({ { "x", { 4, 1, 2 } } }, { { "Squeeze", "x", "y" } })
  for _, row_count in ipairs { 1, 3 } do
    local x = sh.randn(row_count, 1, 2)
    assert_close(model(x), x:squeeze(2))
  end
end

return tests
