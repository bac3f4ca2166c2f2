-- Imports the forwards of PyTorch's formats. Each becomes a TorchScript program, which `interpreter` runs with shears'
-- own operators; nothing in a file is executed as Python or as Lua.
local core = require "shears.core"
local errors = require "shears.base.errors"
local evaluation = require "shears.module.evaluation"
local failures = require "shears.torch.failures"
local limits = require "shears.torch.limits"
local run = require "shears.graph.run"
local tracer = require "shears.tensor.tracer"

---Calls `import`, without side effects, within the memory limit, and with the file's path in any error.
---@param path string
---@param size integer of the file, in bytes
---@param import fun(): any
---@return any
return function(path, size, import)
  local _ <close> = tracer.pause()
  local _ <close> = evaluation.enter()
  local saved_limit =
    core.set_loading_limit(core.get_memory_usage() + limits.MAX_MEMORY + limits.MEMORY_PER_BYTE * size)
  local _ <close> = setmetatable({}, {
    __close = function()
      core.set_loading_limit(saved_limit)
    end,
  })
  local ok, result = run.try_call(import)
  if not ok then
    local message =
      failures.describe(result, "the file is damaged: a value is missing, or has the wrong type")
    errors.fail("%s", message:sub(1, #path) == path and message or path .. ": " .. message)
  end
  return result
end
