-- How the files in this directory were written, by the command of release 0.1.0, from the project's root:
--
--     LUA_PATH='tests/lua/?.lua' shears run tests/lua/samples/release/write.lua
--
-- They are frozen: never write them with a later release. Each holds `values`, by sample, and what the release
-- computed from them after loading, by label. A use that the release does not support is listed and left out.
local common = require "samples.release.common"
local release = require "samples.release.groups"
local sh = require "shears"

for _, group in ipairs(arg[1] and arg or release.GROUPS) do
  local path, values = release.DIRECTORY .. group .. ".shears", release.build_group(group)
  sh.save(values, path)

  local is_supported = {}
  release.use_group(group, sh.load(path), function(label, compute)
    local ok, message = pcall(compute)
    is_supported[label] = ok
    if not ok then
      print(("%s: %s: %s"):format(group, label, message))
    end
  end)

  -- All numbers share one tensor, which keeps the file small. A label's are those from `first` to `last`.
  local expected, all_numbers = {}, {}
  release.use_group(group, sh.load(path), function(label, compute)
    if is_supported[label] then
      local text, numbers = common.flatten_results(compute())
      expected[label] = { text = text, first = #all_numbers + 1, last = #all_numbers + #numbers }
      table.move(numbers, 1, #numbers, #all_numbers + 1, all_numbers)
    end
  end)
  sh.save({ values = values, expected = expected, numbers = sh.tensor(all_numbers, "float32") }, path)
end
