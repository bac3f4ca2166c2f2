local lu = require "luaunit"
local sh = require "shears"
local temp_directory = require "temp_directory"

local tests = {}

local IDX = "\0\0\x08\2" .. string.pack(">I4I4", 2, 3) .. "\1\2\3\4\5\255"

local function encode_npy(header, data)
  return "\x93NUMPY\1\0" .. string.pack("<s2", header) .. data
end

local function encode_safetensors(header, data)
  return string.pack("<s8", header) .. data
end

local function load_bytes(bytes, options)
  local directory <close> = temp_directory.create()
  return sh.load(directory:write("model.onnx", bytes), options)
end

local function assert_tensor(t, dtype, values)
  lu.assertEquals({ t.dtype, t:tolist() }, { dtype, values })
end

local function assert_rejected(expected, action, ...)
  local ok, message = pcall(action, ...)
  lu.assertFalse(ok, expected)
  lu.assertStrContains(message, expected)
  lu.assertStrMatches(message, "[^:]*files_test%.lua:%d+: .*")
end

function tests.test_load_detects_format_from_content()
  assert_tensor(load_bytes(IDX), "uint8", { { 1, 2, 3 }, { 4, 5, 255 } })
  local header = [[{"shape": (2L,), "fortran_order": False, "descr": ">f4"}]]
  assert_tensor(load_bytes(encode_npy(header, string.pack(">ff", 1.5, -2))), "float32", { 1.5, -2 })
  local tensors =
    load_bytes(encode_safetensors('{"a.b":{"dtype":"BF16","shape":[1],"data_offsets":[0,2]}}', "\xC0\x3F"))
  assert_tensor(tensors["a.b"], "bfloat16", { 1.5 })
end

function tests.test_load_decompresses_gzip()
  local directory <close> = temp_directory.create { full = IDX, front = IDX:sub(1, 7), back = IDX:sub(8) }
  local command = "gzip -k full && gzip <full.gz >twice && gzip -c front back >joined"
  lu.assertEquals(directory:shell(command).status, 0)
  directory:write("padded", directory:read "full.gz" .. ("\0"):rep(99))
  for _, name in ipairs { "full.gz", "twice", "joined", "padded" } do
    assert_tensor(sh.load(directory:path(name)), "uint8", { { 1, 2, 3 }, { 4, 5, 255 } })
  end
  local bytes = directory:read "full.gz"
  assert_rejected("truncated", load_bytes, bytes:sub(1, -6))
  assert_rejected("damaged", load_bytes, bytes:sub(1, -9) .. "????" .. bytes:sub(-4))
end

function tests.test_load_reads_pipe()
  local directory <close> =
    temp_directory.create { data = IDX, ["r.lua"] = 'print(require("shears").load("/dev/stdin").shape[2])' }
  lu.assertEquals(directory:shell(("cat data | %s run r.lua"):format(temp_directory.shears)).output, "3\n")
end

function tests.test_load_identifies_unsupported_formats()
  for bytes, expected in pairs {
    [""] = "got an empty file",
    ["version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n"] = "got a Git LFS pointer",
    ["\xEF\xBB\xBF\n\n<!DOCTYPE html>\n<html>"] = "got an HTML page",
    ["\xFF\xFE<\0h\0t\0m\0l\0>\0"] = "got an HTML page",
    ["Entry not found\n"] = "got text that starts with 'Entry not found'",
    ["\1\2\255"] = "starts with the bytes 01 02 ff",
  } do
    assert_rejected(expected, load_bytes, bytes)
  end
  assert_rejected(".: expected a file, got a directory", sh.load, ".")
  assert_rejected("missing.npy: cannot open: No such file", sh.load, "missing.npy")
end

function tests.test_load_reports_cause_of_corruption()
  local function encode_array(descr, shape, data)
    return encode_npy(("{'descr': %s, 'fortran_order': False, 'shape': %s, }"):format(descr, shape), data)
  end
  local function format_entry(name, dtype, size, first, last)
    return ('"%s":{"dtype":"%s","shape":[%d],"data_offsets":[%d,%d]}'):format(name, dtype, size, first, last)
  end
  local function encode_entries(data, ...)
    return encode_safetensors("{" .. table.concat({ ... }, ",") .. "}", data)
  end
  for bytes, expected in pairs {
    [IDX:sub(1, -2)] = "model.onnx: the file is truncated: an array of shape [2, 3] needs 6 bytes, and 5 remain",
    [IDX .. "x"] = "got 1 more bytes",
    ["\0\0\x08\3" .. ("\255"):rep(12)] = "the header is damaged",
    [encode_array("'<f4'", "(1000000000000,)", "")] = "needs 4000000000000 bytes",
    [encode_array("'<f4'", "(1,1,1,1,1,1,1,1,1)", "1234")] = "at most 8 dimensions",
    [(encode_array("'<f4'", "(1,)", "1234"):gsub("\1\0", "\1\1", 1))] = "version 1.0, 2.0 or 3.0, got 1.1",
    [encode_entries("1", format_entry("a\\u0000", "U8", 1, 0, 1))] = "a string with a zero byte",
    [encode_array("'><f4'", "(1,)", "1234")] = "values of another type ('><f4')",
    [encode_array("'<f4'", "(1,)}", "1234")] = "expected nothing after the dictionary",
    [encode_array("'|O'", "(1,)", "")] = "pickled Python objects",
    [encode_array("[('x', '<f4')]", "(1,)", "1234")] = "named fields",
    [encode_array("'<u8'", "()", ("\255"):rep(8))] = "18446744073709551615 does not fit int64",
    [encode_entries("12", format_entry("a", "U8", 2, 0, 2), format_entry("b", "U8", 2, 0, 2))] = "overlaps",
    [encode_entries("12", format_entry("a", "U8", 1, 0, 1), format_entry("a", "U8", 1, 1, 2))] = "duplicate",
    [encode_entries("12", format_entry("a", "U8", 1, 1, 2))] = "a: its data comes after a gap",
    [encode_entries("12", format_entry("a", "F32", 1, 0, 2))] = "a: F32 [1] takes 4 bytes",
    [encode_entries("1", format_entry("a", "F8_E4M3", 1, 0, 1))] = "a: the dtype F8_E4M3 is not supported",
    [encode_entries("1", format_entry("a", "U8", 2, 0, 2))] = "truncated: a needs 2 bytes",
  } do
    assert_rejected(expected, load_bytes, bytes)
  end
end

function tests.test_save_writes_view_in_logical_order()
  local directory <close> = temp_directory.create()
  sh.save(sh.tensor({ { 1, 2, 3 }, { 4, 5, 6 } }):t():narrow(1, 2, 2), directory:path "t.NPY")
  local bytes = directory:read "t.NPY"
  lu.assertStrContains(bytes, "{'descr': '<f4', 'fortran_order': False, 'shape': (2, 2), }")
  lu.assertEquals(bytes:sub(129), string.pack("<ffff", 2, 5, 3, 6))
end

function tests.test_load_returns_metadata_only_if_requested()
  local directory <close> = temp_directory.create()
  local path = directory:path "t.safetensors"
  sh.save({ w = sh.tensor { 1, 2 } }, path, { metadata = { note = 'é "quoted"\n' } })
  lu.assertEquals(select("#", sh.load(path)), 1)
  local tensors, metadata = sh.load(path, { metadata = true })
  assert_tensor(tensors.w, "float32", { 1, 2 })
  lu.assertEquals(metadata, { note = 'é "quoted"\n' })
end

local function create_layer()
  local layer = sh.nn.Linear(2, 1)
  layer:load_state_dict { weight = sh.tensor { { 2, 3 } }, bias = sh.tensor { 1 } }
  return layer
end

function tests.test_save_writes_module_as_state_dict()
  local directory <close> = temp_directory.create()
  sh.save(create_layer(), directory:path "m.safetensors")
  local tensors = sh.load(directory:path "m.safetensors")
  assert_tensor(tensors.weight, "float32", { { 2, 3 } })
  assert_tensor(tensors.bias, "float32", { 1 })
end

function tests.test_loaded_plan_runs()
  local directory <close> = temp_directory.create()
  local x = sh.tensor { { 10, 100 } }
  sh.save(sh.compile(create_layer(), { example = x }), directory:path "m.plan")
  local bytes = directory:read "m.plan"
  assert_tensor(load_bytes(bytes)(x), "float32", { { 321 } })
  assert_rejected("model.onnx: ", load_bytes, bytes:sub(1, -2))
  assert_rejected("m.plan: expected a plan", sh.save, create_layer(), directory:path "m.plan")
end

function tests.test_rejected_save_keeps_existing_files()
  local directory <close> = temp_directory.create { ["a.safetensors"] = "old", ["a.npy"] = "old" }
  local t, safetensors_path, npy_path = sh.zeros(1), directory:path "a.safetensors", directory:path "a.npy"
  assert_rejected("a table from name to tensor", sh.save, t, safetensors_path)
  assert_rejected("a.safetensors: step: expected a tensor", sh.save, { w = t, step = 3 }, safetensors_path)
  assert_rejected("a tensor's name: expected a string", sh.save, { t }, safetensors_path)
  assert_rejected("zero byte", sh.save, { ["a\0b"] = t }, safetensors_path)
  assert_rejected("UTF-8", sh.save, { ["\255"] = t }, safetensors_path)
  assert_rejected("reserved", sh.save, { __metadata__ = t }, safetensors_path)
  assert_rejected(
    "metadata: expected a string",
    sh.save,
    { w = t },
    safetensors_path,
    { metadata = { epoch = 3 } }
  )
  assert_rejected('did you mean "metadata"', sh.save, { w = t }, safetensors_path, { metadat = {} })
  assert_rejected("expected a tensor", sh.save, { w = t }, npy_path)
  assert_rejected("npy has no bfloat16", sh.save, sh.zeros(1, { dtype = "bfloat16" }), npy_path)
  assert_rejected("a.npy: unknown option", sh.save, t, npy_path, { metadata = {} })
  assert_rejected("ends in one of .shears, .npy", sh.save, t, directory:path "a.bin")
  assert_rejected("path: expected a string", sh.save, npy_path, t)
  lu.assertEquals(directory:shell("ls; cat a.*").output, "a.npy\na.safetensors\noldold")
end

return tests
