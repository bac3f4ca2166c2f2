-- Invalid ONNX nodes. Loading or running them raises an error that names the cause.
local onnx_files = require "onnx_files"
local sh = require "shears"
local support = require "support"
local temp_directory = require "temp_directory"

local integers = onnx_files.make_int64
local tests = {}

local WEIGHTS = {
  yes = sh.tensor(true),
  half = sh.tensor { 0.5 },
  one = integers { 1 },
  pair = integers { 1, 1 },
  many = integers { 100001 },
  vector = sh.ones(2),
  cube = sh.ones(1, 1, 1),
  filter = sh.ones(1, 2, 1, 1),
  gates = sh.ones(1, 8, 2),
  region = sh.tensor { 0 / 0, 1 },
  wide = sh.tensor { 1, 1e7 },
}

local function load_and_run(shape, nodes)
  local bytes = onnx_files.encode_model(onnx_files.make_graph({ { "x", shape } }, nodes, WEIGHTS), 23)
  local directory <close> = temp_directory.create()
  return sh.load(directory:write("m.onnx", bytes))(sh.ones(shape))
end

-- Each case is a substring of the expected message, the shape of x, and the nodes.
local function assert_cases_fail(cases)
  for _, case in ipairs(cases) do
    support.assert_fails(case[1], load_and_run, case[2], { table.unpack(case, 3) })
  end
end

local ROW, STEPS, IMAGE = { 1, 2 }, { 3, 1, 2 }, { 1, 2, 3, 3 }

function tests.test_attribute_of_wrong_type_is_rejected()
  assert_cases_fail {
    { 'kernel_shape: expected the field "ints"', IMAGE, { "MaxPool", "x", "y", kernel_shape = 2 } },
    { 'value_float: expected the field "f"', ROW, { "Constant", "", "y", value_float = "1" } },
    {
      'activation_alpha: expected the field "floats"',
      STEPS,
      { "LSTM", "x gates gates", "y", activation_alpha = { "a" } },
    },
    {
      'then_branch: expected the field "g"',
      ROW,
      { "If", "yes", "y", then_branch = { 1 }, else_branch = { 1 } },
    },
  }
end

function tests.test_argument_tensor_of_wrong_type_or_size_is_rejected()
  assert_cases_fail {
    { "argument tensor: expected integers, got a bool", ROW, { "Gather", "x yes", "y" } },
    { "argument tensor: expected integers, got a float32", ROW, { "Slice", "x half half", "y" } },
    { "argument tensor: expected numbers, got a bool", ROW, { "Range", "yes yes yes", "y" } },
    { "argument tensor: expected one element", ROW, { "CumSum", "x pair", "y" } },
    {
      "argument tensor is 100000, got 100001",
      ROW,
      { "Expand", "one many", "a" },
      { "Reshape", "x a", "y" },
    },
    { "a size for each of its 1 outputs, got 2", ROW, { "Split", "x pair", "y", axis = 1 } },
    { "expected k", ROW, { "TopK", "x", "y" } },
    { "as many starts and ends as axes", ROW, { "Slice", "x one", "y" } },
    { "the zero point: expected int8 or uint8", ROW, { "QuantizeLinear", "x half one", "y" } },
    { "the limit on a size is 4194304", ROW, { "Resize", "x _ wide", "y" } },
    {
      "a region of interest",
      { 2 },
      { "Resize", "x region _ one", "y", coordinate_transformation_mode = "tf_crop_and_resize" },
    },
  }
end

function tests.test_input_of_wrong_shape_is_rejected()
  assert_cases_fail {
    { "input 1: expected 3 to 4 dimensions", ROW, { "Attention", "x x x", "y" } },
    { "need q_num_heads", STEPS, { "Attention", "x x x", "y" } },
    { "of one rank", IMAGE, { "Attention", "x cube cube", "y" } },
    { "input 1: expected 2 to 8 dimensions", { 2 }, { "InstanceNormalization", "x vector vector", "y" } },
    { "input 1: expected 3 dimensions", ROW, { "LSTM", "x gates gates", "y" } },
    { "W, R and B for 3 gates in 1 directions", STEPS, { "GRU", "x gates gates", "y" } },
    { "at least one step and one sample", { 1 << 40, 0, 2 }, { "LSTM", "x gates gates", "y", clip = 1.0 } },
    { "pads: expected 4 entries", IMAGE, { "Conv", "x filter", "y", pads = { 1, 1 } } },
    { "kernel_shape: expected 2 entries", IMAGE, { "MaxPool", "x", "y", kernel_shape = { 2 } } },
    {
      "an output_shape that match",
      { 1, 1, 2, 2 },
      { "ConvTranspose", "x filter", "y", output_shape = { 2 } },
    },
    { "a frame_length of 1 to 1 samples, got 2", STEPS, { "STFT", "x one vector", "y" } },
  }
end

function tests.test_duplicate_input_name_is_rejected()
  local directory <close> = temp_directory.create()
  local bytes = onnx_files.make_file({ { "x", ROW }, { "x", ROW } }, { { "Neg", "x", "y" } })
  support.assert_fails('duplicate input name "x"', sh.load, directory:write("m.onnx", bytes))
end

return tests
