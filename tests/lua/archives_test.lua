-- PyTorch files and other zip archives that are damaged, unsupported or over a limit. tests/parity reads
-- valid ones.
local core = require "shears.core"
local lu = require "luaunit"
local pickles = require "pickles"
local sh = require "shears"
local support = require "support"
local temp_directory = require "temp_directory"

local tests = {}

local call, integer, text, storage =
  pickles.encode_call, pickles.encode_integer, pickles.encode_text, pickles.encode_storage
local tensor, sparse, encode_legacy_file, FLOATS =
  pickles.encode_tensor, pickles.encode_sparse, pickles.encode_legacy_file, pickles.FLOATS

local function load_zip(members)
  local directory <close> = temp_directory.create()
  core.write_zip(directory:path "m.zip", members, true)
  return sh.load(directory:path "m.zip")
end

local function load_pickle(body)
  return load_zip {
    { "m/data.pkl", "\x80\2" .. body .. "." },
    { "m/data/0", pickles.FLOAT_BYTES },
    { "m/data/1", pickles.INDEX_BYTES },
  }
end

local function load_bytes(bytes, options)
  local directory <close> = temp_directory.create()
  return sh.load(directory:write("m.pt", bytes), options)
end

function tests.test_load_builds_views_on_storage()
  lu.assertEquals(load_pickle(tensor(FLOATS, 0, { 2, 2 }, { 1, 2 })):tolist(), { { 1, 3 }, { 2, 4 } })
  lu.assertEquals(load_pickle(tensor(FLOATS, 3, { 1, 2 }, { 1 << 62, 0 })):tolist(), { { 4, 4 } })
  lu.assertEquals(load_pickle(tensor(FLOATS, 99, { 0 }, { 1 })):tolist(), {})
  lu.assertEquals(load_bytes(encode_legacy_file(sparse(3))):tolist(), { 1, 0, 2 })
  local slice = FLOATS:sub(1, -3) .. "(" .. text "view" .. integer(1) .. integer(2) .. "ttQ"
  lu.assertEquals(load_pickle(tensor(slice, 1, { 1 }, { 1 })):tolist(), { 3 })
end

function tests.test_empty_sparse_tensor_loads_as_writable_zeros()
  local indices, values = tensor(pickles.INDICES, 0, { 1, 0 }, { 1, 1 }), tensor(FLOATS, 0, { 0 }, { 1 })
  local parts = pickles.encode_tuple(indices, values, pickles.encode_integers { 2 })
  local zeros = load_pickle(call("torch._utils", "_rebuild_sparse_tensor", text "torch.sparse_coo", parts))
  zeros[1] = 5
  lu.assertEquals(zeros:tolist(), { 5, 0 })
end

function tests.test_load_accepts_python_2_opcodes()
  local item_pairs = "]](U\1aI-5000000000\nea"
  lu.assertEquals(load_pickle(call("collections", "OrderedDict", item_pairs)), { a = -5000000000 })
  lu.assertEquals(load_pickle(call("__builtin__", "set", "]K\7a")), { 7 })
end

function tests.test_load_reports_cause_of_corruption()
  for body, expected in pairs {
    [tensor(FLOATS, 1, { 4 }, { 1 })] = "does not fit its storage of 4 elements",
    [tensor(FLOATS, -1, { 1 }, { 1 })] = "does not fit",
    [tensor(FLOATS, 3, { 2 }, { -1 })] = "does not fit",
    [tensor(FLOATS, 0, { 5, 5 }, { 1 << 62, 1 << 62 })] = "does not fit",
    [tensor(FLOATS, 0, { 2, 2 }, { 1 })] = "does not fit",
    [tensor(FLOATS, 0, { 1, 1, 1, 1, 1, 1, 1, 1, 1 }, {})] = "at most 8 dimensions",
    [tensor("N", 0, {}, {})] = "expected a storage",
    [storage("FloatStorage", "0", 1 << 40)] = "m.zip: data/0: the file is truncated",
    [storage("FloatStorage", "7", 1)] = "member data/7 is missing",
    [sparse(2)] = "an index within the shape",
    ["X\xFF\xFF\xFF\x7Fabc"] = "expected 2147483647 more bytes, got 4",
    ["h\5"] = "memo index 5 is undefined",
    ["K\1(0"] = "expected a value on the stack",
    ["t"] = "expected a mark",
    ["K\1)R"] = "expected a callable",
    ["}K\1a"] = "expected a list",
    ["}(K\1u"] = "in pairs",
    ["\x80\6N"] = "protocol of at most 5, got 6",
    ["\xFF"] = "got the byte ff",
  } do
    support.assert_fails(expected, load_pickle, body)
  end
  local bytes = encode_legacy_file(sparse(3))
  support.assert_fails("truncated", load_bytes, bytes:sub(1, -2))
  support.assert_fails("truncated", load_bytes, bytes:sub(1, 100))
  support.assert_fails("may be truncated", load_bytes, "PK\3\4" .. ("\0"):rep(99))
end

function tests.test_exceeded_limit_is_named_in_error()
  local function encode_nested(depth)
    return "]" .. ("\x85"):rep(depth - 1)
  end
  lu.assertIsTable(load_pickle(encode_nested(100)))
  support.assert_fails("the limit of 100 levels", load_pickle, encode_nested(101))
  support.assert_fails("the limit of 100 levels", load_pickle, encode_nested(20000))
  support.assert_fails("the limit on decompressed size", load_pickle, sparse(1 << 40))
  support.assert_fails("the limit on decompressed size", load_pickle, tensor(FLOATS, 0, { 1 << 40 }, { 0 }))
  support.assert_fails("the limit on a name", load_zip, { { ("n"):rep(5000), "" } })
  support.assert_fails(
    "the limit on an npy header",
    load_bytes,
    "\x93NUMPY\2\0" .. string.pack("<s4", (" "):rep(2 << 20))
  )

  -- Each module contains the previous one twice, under long names.
  local function encode_module(children)
    return pickles.encode_module("}", children) .. "q\0"
  end
  local twice = "}(" .. text(("a"):rep(200)) .. "h\0" .. text(("b"):rep(200)) .. "h\0u"
  support.assert_fails(
    "the limit of 100000000 bytes",
    load_pickle,
    encode_module "}" .. encode_module(twice):rep(60)
  )
end

function tests.test_gzip_counts_against_decompression_limit()
  local directory <close> = temp_directory.create { rows = ("1,2\n"):rep(1000) }
  lu.assertEquals(directory:shell("gzip -k rows && gzip <rows.gz | gzip >thrice").status, 0)
  lu.assertEquals(sh.load(directory:path "rows.gz"):sum():item(), 3000)
  support.assert_fails("the limit of 2 layers", sh.load, directory:path "thrice")
  local file <close> = core.open_file(directory:path "rows.gz")
  core.consume_decompression_limit(file, (1 << 30) - 3999)
  support.assert_fails("the limit on decompressed size, 1073741824 bytes", core.gunzip, file)
end

function tests.test_load_identifies_unsupported_archives()
  for name, expected in pairs {
    ["xl/workbook.xml"] = "got an Excel workbook; save the sheet as CSV",
    ["model.weights.h5"] = "got a Keras model",
    ["model.onnx"] = "got a zip archive of README, model.onnx; unpack it first",
    ["policy.pth"] = "m.zip: policy.pth: expected a PyTorch file, got a Git LFS pointer",
  } do
    support.assert_fails(
      expected,
      load_zip,
      { { "README", "" }, { name, "version https://git-lfs.github.com" } }
    )
  end
  local objects = "\x93NUMPY\1\0"
    .. string.pack("<s2", "{'descr': '|O', 'fortran_order': False, 'shape': ()}")
  support.assert_fails("m.zip: info.npy: expected an array of floats", load_zip, { { "info.npy", objects } })
  support.assert_fails(
    "the option columns is for CSV",
    load_bytes,
    encode_legacy_file "N",
    { columns = { 1 } }
  )
end

function tests.test_rejected_save_keeps_existing_files()
  local directory <close> = temp_directory.create { ["a.pt"] = "old", ["a.npz"] = "old" }
  local t, pt, npz = sh.zeros(1), directory:path "a.pt", directory:path "a.npz"
  local deep = {}
  for _ = 1, 100 do
    deep = { deep }
  end
  support.assert_fails(
    "a.pt: run.hooks.1: expected tensors, modules",
    sh.save,
    { run = { hooks = { print } } },
    pt
  )
  support.assert_fails("as keys", sh.save, { [{}] = t }, pt)
  support.assert_fails("as keys", sh.save, { [t] = t }, pt)
  support.assert_fails("the limit of 100 levels", sh.save, deep, pt)
  support.assert_fails("a.npz: step: expected a tensor", sh.save, { w = t, step = 3 }, npz)
  support.assert_fails("a.npz: w: npy has no bfloat16", sh.save, { w = t:to "bfloat16" }, npz)
  support.assert_fails("a tensor's name", sh.save, { t }, npz)
  support.assert_fails("the limit on a name", sh.save, { a = t, [("n"):rep(5000)] = t }, npz)
  local many = {}
  for i = 1, 65001 do
    many[i] = { tostring(i), "" }
  end
  support.assert_fails("that is written is 65000, got 65001", core.write_zip, npz, many)
  lu.assertEquals(directory:shell("ls; cat a.*").output, "a.npz\na.pt\noldold")
end

return tests
