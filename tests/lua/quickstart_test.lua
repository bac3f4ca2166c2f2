local lu = require "luaunit"
local sh = require "shears"
local temp_directory = require "temp_directory"

local tests = {}

-- Writes images whose label selects a bright band of rows. The reader detects gzip by content, so none is
-- needed.
local function write_split(directory, split, count)
  local images, labels = {}, {}
  for i = 1, count do
    local label = i % 10
    labels[i] = string.char(label)
    images[i] = ("\0"):rep(label * 56) .. string.char(128 + i % 128):rep(56) .. ("\0"):rep(728 - label * 56)
  end
  local header = string.pack(">I4I4I4I4", 0x803, count, 28, 28)
  directory:write(split .. "-images-idx3-ubyte.gz", header .. table.concat(images))
  directory:write(
    split .. "-labels-idx1-ubyte.gz",
    string.pack(">I4I4", 0x801, count) .. table.concat(labels)
  )
end

function tests.test_quickstart_trains_prunes_and_saves_plan()
  local directory <close> = temp_directory.create()
  write_split(directory, "train", 1500)
  write_split(directory, "t10k", 50)
  local result =
    directory:shears "run quickstart --data . --limit 1280 --epochs 8 --sparsity 0.75 --output small.plan"
  lu.assertEquals(result.status, 0, result.errors)
  lu.assertTrue(tonumber(result.output:match "accuracy +([%d.]+)%%") >= 90, result.output)
  -- 784 * 300 + 300 * 100 + 100 * 10 weights, and a quarter of them.
  lu.assertEquals({ result.output:match "weights +(%d+) +(%d+)" }, { "266200", "66550" })
  lu.assertEquals(tonumber(result.output:match "bytes +%d+ +(%d+)"), #directory:read "small.plan")
  lu.assertEquals(sh.load(directory:path "small.plan")(sh.zeros(1, 784)):numel(), 10)
end

function tests.test_missing_dataset_error_names_package()
  local directory <close> = temp_directory.create()
  local result = directory:shears "run quickstart --data nowhere"
  lu.assertEquals(result.status, 1)
  lu.assertStrContains(result.errors, "nowhere/train-images-idx3-ubyte.gz")
  lu.assertStrContains(result.errors, "dataset-fashion-mnist")
end

return tests
