local lu = require "luaunit"
local sh = require "shears"
local support = require "support"
local temp_directory = require "temp_directory"

local tests = {}

local function encode_images(count, pixels)
  return string.pack(">I4I4I4I4", 0x803, count, 1, 2) .. string.char(table.unpack(pixels))
end

local function encode_labels(values)
  return string.pack(">I4I4", 0x801, #values) .. string.char(table.unpack(values))
end

function tests.test_fashion_mnist_returns_rows_scaled_to_unit_range()
  local directory <close> = temp_directory.create {
    ["train-images-idx3-ubyte.gz"] = encode_images(3, { 0, 255, 51, 102, 9, 9 }),
    ["train-labels-idx1-ubyte.gz"] = encode_labels { 7, 2, 4 },
    ["t10k-images-idx3-ubyte"] = encode_images(1, { 255, 0 }),
    ["t10k-labels-idx1-ubyte"] = encode_labels { 5 },
  }
  local train, test = sh.datasets.fashion_mnist(directory.root, { limit = 2 })
  support.assert_close(train[1], { { 0, 1 }, { 0.2, 0.4 } })
  lu.assertEquals({ train[2].dtype, train[2]:tolist() }, { "int64", { 7, 2 } })
  lu.assertEquals({ test[1]:tolist(), test[2]:tolist() }, { { { 1, 0 } }, { 5 } })

  directory:write("t10k-labels-idx1-ubyte", encode_labels { 5, 6 })
  support.assert_fails(
    "expected 1 t10k labels, one per image, got 2",
    sh.datasets.fashion_mnist,
    directory.root
  )
  directory:write("t10k-images-idx3-ubyte", encode_labels { 5 })
  support.assert_fails("expected a stack of images", sh.datasets.fashion_mnist, directory.root)
end

function tests.test_characters_returns_windows_with_next_tokens()
  local directory <close> = temp_directory.create { text = "a banana bun" }
  local train, test, alphabet = sh.datasets.characters(directory:path "text", { length = 3, limit = 11 })
  lu.assertEquals(alphabet, " abnu")
  lu.assertEquals(train[1]:tolist(), { { 1, 0, 2 }, { 1, 3, 1 } })
  lu.assertEquals(train[2]:tolist(), { { 0, 2, 1 }, { 3, 1, 3 } })
  lu.assertEquals({ test[1]:tolist(), test[2]:tolist() }, { { { 3, 1, 0 } }, { { 1, 0, 2 } } })
  support.assert_fails(
    "two windows of 6 characters, got 12",
    sh.datasets.characters,
    directory:path "text",
    6
  )
end

function tests.test_missing_dataset_error_names_package()
  local directory <close> = temp_directory.create()
  support.assert_fails("dataset-fashion-mnist", sh.datasets.fashion_mnist, directory.root)
  support.assert_fails("package fortunes", sh.datasets.characters, directory:path "absent")
end

return tests
