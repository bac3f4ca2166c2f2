-- Checkpoints and plans that release 0.1.0 wrote still load, and give the results that it gave.
--
-- A failure here means that users' files break. Restore the name or migrate it on loading; never rewrite the files.
local common = require "samples.release.common"
local format = require "samples.release.checkpoint_format"
local lu = require "luaunit"
local release = require "samples.release.groups"
local sh = require "shears"
local support = require "support"

local TOLERANCE = 1e-4 -- instruction sets round differently

-- Names that the release's files contain, and that are no longer written. The batching strategies are ignored.
local function is_read_only_name(name)
  return name:find "onnx.Operator.quantized"
    or name:find "onnx.Operator.name=w_node"
    or name:find "onnx.Graph.nodes%[%].batching"
    or name:find "onnx.Graph.result_dims"
    or name == "node module.hooks" -- hooks that collect statistics are now saved with their owner
    or name:find "class:AggregateHook.group."
end

-- Results that were wrong in the release. It divided an assigned weight by the previous one's singular value.
local CORRECTED_RESULTS = { ["spectral_norm: assign"] = true }

local tests = {}

local function assert_no_failures(failures, description)
  lu.assertTrue(#failures == 0, ("%s:\n  %s"):format(description, table.concat(failures, "\n  ")))
end

for _, group in ipairs(release.GROUPS) do
  local path = release.DIRECTORY .. group .. ".shears"

  tests[("test_%s_loaded_from_release_give_same_results"):format(group)] = function()
    local stored, failures = sh.load(path), {}
    local numbers, remaining = stored.numbers:tolist(), stored.expected
    local function compare_results(expected, compute)
      local actual_text, actual_numbers = common.flatten_results(compute())
      lu.assertEquals(actual_text, expected.text)
      support.assert_close(
        actual_numbers,
        table.move(numbers, expected.first, expected.last, 1, {}),
        TOLERANCE
      )
    end
    release.use_group(group, stored.values, function(label, compute)
      if label == "branches: compile" then -- the condition is a maximum over the batch, which a plan cannot follow
        support.assert_fails("depends on the rest of the batch", compute)
        remaining[label] = nil
      elseif remaining[label] then
        local ok, message = pcall(compare_results, remaining[label], compute)
        failures[#failures + 1] = not (ok or CORRECTED_RESULTS[label]) and ("%s: %s"):format(label, message)
          or nil
        remaining[label] = nil
      end
    end)
    assert_no_failures(failures, "results differ from the release's")
    assert_no_failures(common.get_sorted_keys(remaining), "stored results were not compared")
  end

  tests[("test_%s_built_now_store_release_names"):format(group)] = function()
    local file <close> = common.create_temporary_path ".shears"
    sh.save({ values = release.build_group(group) }, file.path)
    local current_names, missing = format.collect_names(file.path, "values"), {}
    for _, name in ipairs(common.get_sorted_keys(format.collect_names(path, "values"))) do
      missing[#missing + 1] = not (current_names[name] or is_read_only_name(name)) and name or nil
    end
    assert_no_failures(missing, "the release stored these names, and the current code does not")
  end
end

function tests.test_symbols_of_release_all_resolve()
  local file <close> = common.create_temporary_path ".shears"
  local symbol_count, missing = 0, {}
  for line in io.lines(release.DIRECTORY .. "symbols.txt") do
    for symbol in line:gsub("^#.*", ""):gmatch "%S+" do
      format.write_symbol(file.path, symbol)
      missing[#missing + 1] = not pcall(sh.load, file.path) and symbol or nil
      symbol_count = symbol_count + 1
    end
  end
  lu.assertTrue(symbol_count > 1000)
  assert_no_failures(missing, "a checkpoint may refer to these symbols, which no longer resolve")
end

return tests
