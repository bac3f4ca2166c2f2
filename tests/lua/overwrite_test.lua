-- No command writes over a file that it reads.
local lu = require "luaunit"
local outputs = require "shears.files.outputs"
local sh = require "shears"
local temp_directory = require "temp_directory"

local tests = {}

local function encode_field(number, bytes)
  assert(#bytes < 128)
  return string.char(number << 3 | 2, #bytes) .. bytes
end

-- y = x * w, where the one float32 of w is in the file `location`.
local function encode_external_model(location)
  local value_type = encode_field(2, encode_field(1, "\8\1" .. encode_field(2, encode_field(1, "\8\1"))))
  local node = encode_field(1, "x") .. encode_field(1, "w") .. encode_field(2, "y") .. encode_field(4, "Mul")
  local entry = encode_field(13, encode_field(1, "location") .. encode_field(2, location))
  local graph = encode_field(1, node)
    .. encode_field(5, "\8\1\16\1" .. encode_field(8, "w") .. entry .. "\112\1")
    .. encode_field(11, encode_field(1, "x") .. value_type)
    .. encode_field(12, encode_field(1, "y") .. value_type)
  return "\8\8" .. encode_field(7, graph) .. encode_field(8, "\16\17")
end

local function assert_refused(directory, command_line, name)
  local content = directory:read(name)
  local result = directory:shears(command_line)
  lu.assertEquals(result.status, 2, command_line .. ": " .. result.errors)
  lu.assertStrContains(result.errors, "refusing to overwrite an input")
  lu.assertEquals(directory:read(name), content)
end

function tests.test_output_on_external_weights_is_refused()
  for name, command_line in pairs {
    ["w.npz"] = "convert m.onnx w.npz",
    ["w.plan"] = "compile m.onnx -o ./w.plan",
    ["w.onnx"] = "prune m.onnx --sparsity 0.5 -o w.onnx",
    ["w.txt"] = "prune m.onnx --sparsity 0.5 -o out.onnx --report w.txt",
  } do
    local directory <close> =
      temp_directory.create { ["m.onnx"] = encode_external_model(name), [name] = string.pack("<f", 3) }
    lu.assertEquals(sh.load(directory:path "m.onnx")(sh.tensor { 2 }):item(), 6)
    assert_refused(directory, command_line, name)
  end
end

function tests.test_output_linked_to_input_or_example_is_refused()
  local directory <close> = temp_directory.create()
  sh.save(sh.nn.Linear(2, 2), directory:path "m.shears")
  sh.save(sh.ones(1, 2), directory:path "x.npy")
  directory:shell "ln -s x.npy x.plan && ln m.shears m.plan"
  assert_refused(directory, "convert m.shears m.plan --example x.npy", "m.shears")
  assert_refused(directory, "convert m.shears x.plan --example x.npy", "x.npy")
  assert_refused(directory, "compile m.shears -o x.plan --example x.npy", "x.npy")
end

function tests.test_two_spellings_of_one_output_are_refused()
  local directory <close> = temp_directory.create { ["sub/other"] = "" }
  local _, exit = pcall(outputs.reserve, { directory:path "a.txt", directory:path "sub/../a.txt" })
  lu.assertStrContains(exit.text, "refusing to overwrite the output")
end

return tests
