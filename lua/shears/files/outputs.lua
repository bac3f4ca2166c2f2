-- Keeps a command from overwriting a file that it reads. The check runs in `core.open_file`, so it covers every
-- format, and the files that one refers to, such as an ONNX model's external data.
local core = require "shears.core"
local early_exit = require "shears.base.early_exit"
local scope_guard = require "shears.base.scope_guard"

local outputs = {}

---@param path string
---@return string directory
---@return string name
local function split_path(path)
  return path:match "^.*/" or ".", path:match "[^/]*$"
end

---Whether writing either path replaces the other's file. Neither needs to exist.
---@param first string
---@param second string
---@return boolean
local function is_same_destination(first, second)
  local first_directory, first_name = split_path(first)
  local second_directory, second_name = split_path(second)
  return core.is_same_file(first, second)
    or first_name == second_name and core.is_same_file(first_directory, second_directory)
end

---Checks that `paths` are writable and distinct. Until the result is closed, opening one of them for reading
---ends the command with a usage error.
---@param paths string[]
---@return shears.ScopeGuard
function outputs.reserve(paths)
  for index, path in ipairs(paths) do
    for other = 1, index - 1 do
      if is_same_destination(path, paths[other]) then
        early_exit.fail_usage(("%s: refusing to overwrite the output"):format(path))
      end
    end
    core.probe_path(path)
  end
  local guard = scope_guard.new()
  guard:set(core.job.locals, "check_input", function(input)
    for _, path in ipairs(paths) do
      if core.is_same_file(input, path) then
        early_exit.fail_usage(("%s: refusing to overwrite an input"):format(path))
      end
    end
  end)
  return guard
end

return outputs
