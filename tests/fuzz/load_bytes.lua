-- Loads `bytes` from a temporary file next to `input_path`, leaving the original input intact.
local fuzz_helpers = require "fuzz_helpers"
local sh = require "shears"

return function(input_path, bytes, options)
  local path = fuzz_helpers.write_file(bytes, input_path .. ".derived")
  local ok, result = pcall(sh.load, path, options)
  os.remove(path)
  if not ok then
    error(result, 0)
  end
  return result
end
