-- ONNX, PyTorch, zip and CSV files that exceed a limit are rejected with its name, using little memory.
local core = require "shears.core"
local lu = require "luaunit"
local onnx_files = require "onnx_files"
local pickles = require "pickles"
local sh = require "shears"
local support = require "support"
local temp_directory = require "temp_directory"

local integers = onnx_files.make_int64
local tests = {}

local X = { { "x", { 1, 2 } } }

local function load(bytes)
  local directory <close> = temp_directory.create()
  return sh.load(directory:write("file", bytes))
end

local function encode_field(number, content)
  return core.encode_protobuf_varint(number << 3 | 2) .. core.encode_protobuf_varint(#content) .. content
end

-- A second `graph` field is merged into the first.
local function append_to_graph(content)
  return onnx_files.make_file(X, { { "Neg", "x", "y" } }) .. encode_field(7, content)
end

local function encode_nested_ifs(depth)
  local node = { "Neg", "x", "y0" }
  for level = 1, depth do
    local then_graph, else_graph =
      onnx_files.make_graph({}, { node }, {}, node[3]), onnx_files.make_graph({}, {}, {}, "x")
    node = { "If", "flag", "y" .. level, then_branch = then_graph, else_branch = else_graph }
  end
  return onnx_files.make_file({ X[1], { "flag", {}, "bool" } }, { node }, {}, node[3])
end

local function encode_constant_model(shape)
  return onnx_files.make_file(
    X,
    { { "ConstantOfShape", "shape", "c" }, { "Add", "x c", "y" } },
    { shape = integers(shape) }
  )
end

-- A zip archive with one member, whose central directory declares `count` members.
local function encode_zip(count)
  local entry = "PK\1\2" .. ("\0"):rep(42)
  local zip64_end = ("<c4I8c12I8I8I8I8"):pack("PK\6\6", 44, "", count, count, #entry, 30)
  local locator = ("<c4I4I8I4"):pack("PK\6\7", 0, 30 + #entry, 1)
  return ("c30"):pack "PK\3\4" .. entry .. zip64_end .. locator .. ("c22"):pack "PK\5\6"
end

local OVER_LIMIT_CASES = {
  { "the limit of 200000 nodes", append_to_graph(encode_field(1, ""):rep(200000)) },
  { "the limit of 100 levels of nesting", encode_nested_ifs(33) },
  {
    "the limit of 5000000 protobuf fields",
    append_to_graph(encode_field(5, encode_field(1, ("\1"):rep(5000000)))),
  },
  {
    "the limit on a node's inputs and outputs is 100000, got 100001",
    onnx_files.make_file(X, { { "Sum", ("x "):rep(100000), "y" } }),
  },
  {
    "the limit on dimensions is 8, got 9",
    onnx_files.make_file({ { "x", { 1, 1, 1, 1, 1, 1, 1, 1, 1 } } }, {}, {}, "x"),
  },
  { "would exceed the limit for loading this file", encode_constant_model { 1 << 28, 2 } },
  { "the limit of 1000000 members", encode_zip(1000001) },
  { "the limit of 1024 name bytes", pickles.encode_legacy_file("c" .. ("m"):rep(1025) .. "\nC\n") },
  { "the limit of 100 levels", pickles.encode_legacy_file(pickles.encode_sparse(3) .. ("\x85"):rep(101)) },
  {
    "the limit on decompressed size, 1073741824 bytes",
    pickles.encode_legacy_file(pickles.encode_sparse(1 << 40)),
  },
  { "the limit of 1000000 columns", ("1,"):rep(1000000) .. "1\n" },
}

function tests.test_exceeded_limit_is_named_in_small_address_space()
  local directory <close> = temp_directory.create {
    ["load.lua"] = [[
    for index = 1, ]]
      .. #OVER_LIMIT_CASES
      .. [[ do print((select(2, pcall(require("shears").load, tostring(index))):gsub("\n", " "))) end
  ]],
  }
  for index, case in ipairs(OVER_LIMIT_CASES) do
    directory:write(tostring(index), case[2])
  end
  -- A sanitizer cannot start within such a limit.
  local limited = "export OPENBLAS_NUM_THREADS=1; ulimit -v 400000; "
  limited = directory:shell(limited .. temp_directory.shears .. " --version").status == 0 and limited or ""
  local next_line =
    directory:shell(limited .. temp_directory.shears .. " run load.lua").output:gmatch "[^\n]+"
  for _, case in ipairs(OVER_LIMIT_CASES) do
    lu.assertStrContains(next_line() or "", case[1])
  end
end

function tests.test_max_branch_depth_runs_compiles_and_exports()
  local model, x = load(encode_nested_ifs(32)), sh.tensor { { 1, -2 } }
  local directory <close> = temp_directory.create()
  sh.save(model, directory:path "m.onnx")
  for _, run in ipairs { model, sh.compile(model) } do
    support.assert_same(run(x, sh.tensor(true)), { { -1, 2 } })
  end
end

function tests.test_protobuf_message_count_is_limited()
  support.assert_fails(
    "the limit of 2000000 protobuf messages",
    load,
    append_to_graph(encode_field(5, ""):rep(2000000))
  )
end

function tests.test_memory_limit_is_restored_after_load()
  support.assert_fails("the limit for loading this file", load, encode_constant_model { 1 << 28, 2 })
  lu.assertEquals(core.set_loading_limit(0), 0)
end

function tests.test_model_too_large_to_sample_still_loads()
  for _, op_type in ipairs { "Pad", "Expand" } do
    local nodes = { { op_type, "x shape", "a" }, { "ReduceSum", "a", "y" } }
    local model = load(onnx_files.make_file(X, nodes, { shape = integers { 1 << 40, 1, 1, 1 } }))
    lu.assertNil(model.onnx_interface.outputs[1].shape)
  end
end

function tests.test_long_reversed_chain_is_sorted()
  local nodes = {}
  for index = 1, 2001 do
    nodes[index] = { "Neg", index == 2001 and "x" or "v" .. index + 1, "v" .. index }
  end
  support.assert_same(load(onnx_files.make_file({ { "x", { 2 } } }, nodes, {}, "v1"))(sh.ones(2)), { -1, -1 })
end

-- The limits are lowered, since reaching the defaults takes seconds.
function tests.test_pickle_instruction_and_container_counts_are_limited()
  local Unpickler = require "shears.files.pickle.unpickler"
  for key, unit in pairs { MAX_STEPS = "instructions", MAX_CONTAINERS = "containers" } do
    local default = Unpickler[key]
    Unpickler[key] = 100
    local _, message = pcall(load, pickles.encode_legacy_file(("]"):rep(101)))
    Unpickler[key] = default
    lu.assertStrContains(message, "the limit of 100 " .. unit)
  end
end

function tests.test_pickles_share_decompression_limit_of_file()
  local file <close> =
    core.open_bytes(pickles.encode_legacy_file(("]0"):rep(100) .. pickles.encode_sparse(3)), "m.pt")
  core.consume_decompression_limit(file, (1 << 30) - 10000)
  support.assert_fails(
    "the limit on decompressed size",
    require("shears.files.torch.legacy").load,
    file,
    "m.pt"
  )
end

function tests.test_empty_sparse_values_are_charged_per_row()
  local indices = pickles.encode_tensor(pickles.INDICES, 0, { 0, 1 }, { 1, 1 })
  local values = pickles.encode_tensor(pickles.FLOATS, 0, { 1 << 40, 0 }, { 1, 1 })
  local parts = pickles.encode_tuple(indices, values, pickles.encode_integers { 0 })
  local body = pickles.encode_call(
    "torch._utils",
    "_rebuild_sparse_tensor",
    pickles.encode_text "torch.sparse_coo",
    parts
  )
  support.assert_fails("the limit on decompressed size", load, pickles.encode_legacy_file(body))
end

return tests
