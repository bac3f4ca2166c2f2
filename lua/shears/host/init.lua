-- The Lua half of an engine (src/engine/): sets up its state, and runs the host's requests.
local core = require "shears.core"
local coroutine_scopes = require "shears.base.coroutine_scopes" -- before any copy of `coroutine`, which it patches
local early_exit = require "shears.base.early_exit"
local progress = require "shears.base.progress"
local script = require "shears.host.script"
local traceback = require "shears.host.traceback"

local host = { suspend_job = coroutine_scopes.suspend_job, resume_job = coroutine_scopes.resume_job }

--- The numbers of `shears_status`.
local STATUS = { argument = 1, file = 3, script = 6 }

---@class shears.Request
---@field file string?
---@field source string?
---@field call string?
---@field name string?
---@field argv string[]

---@type table, shears.Output
local globals, output

--- The host's own recipe needs no grant, so this is saved before the sandbox replaces it.
local open_file = io and io.open

--- Raised where the host's request, and not its script, is at fault.
local RequestError = {}

---@param status integer
---@param text string
local function raise_request_error(status, text)
  error(setmetatable({ status = status, text = text }, RequestError))
end

---@param natives table<string, function> the functions that src/engine/ passes only to this module
---@param sandboxed boolean
---@return table globals of the scripts
function host.open(natives, sandboxed)
  output = require "shears.host.output"(natives.log)
  _G.print = output.print
  progress.set_sink(function(task)
    natives.report(task.label, task.note, task.done, task.total, task.finished)
  end)
  if sandboxed then
    require "shears.host.interruptible_stdlib"(natives)
    globals = require "shears.host.sandbox"(natives, output)
  else
    require("shears.serialize.function_source.chunks").install()
    rawset(os, "exit", function()
      error("os.exit: a script cannot end its host", 2)
    end)
    globals = _G
  end
  script.reject_python_constants(globals)
  return globals
end

---@param name string
---@return any
local function find_function(name)
  ---@type any
  local value = globals
  for key in name:gmatch "[^.]+" do
    value = type(value) == "table" and value[key] or nil
  end
  if value == nil then
    raise_request_error(STATUS.argument, ("%s: expected a function of that name, got nil"):format(name))
  end
  return value
end

---@param request shears.Request
---@return function
local function compile(request)
  local source, path = request.source, request.name or "script"
  if request.file then
    local is_file
    source, path, is_file = script.find(request.file, open_file)
    if not source then
      raise_request_error(STATUS.file, path)
    elseif is_file and globals == _G then
      script.search_beside(path)
    end
  end
  request.argv[0] = request.file or path
  rawset(globals, "arg", request.argv)
  return script.compile(source --[[@as string]], path, globals, request.file ~= nil and globals == _G)
end

--- `--help` among a recipe's options prints to the log, and is not a failure.
---@param recipe function
---@param ... any
---@return any ...
local function run_with_help(recipe, ...)
  local results = table.pack(pcall(recipe, ...))
  if results[1] then
    return table.unpack(results, 2, results.n)
  elseif early_exit.is_early_exit(results[2]) and results[2].status == early_exit.SUCCESS then
    return output.print(results[2].text)
  end
  error(results[2], 0)
end

---@param request shears.Request
---@param ... any the host's arguments
---@return any ...
function host.run(request, ...)
  local _ <close> = output
  local body = request.call and find_function(request.call) or compile(request)
  core.job.locals.argv = request.argv
  for _, argument in ipairs(request.argv) do
    if argument == "--help" or argument == "-h" then
      return run_with_help(body, ...)
    end
  end
  if select("#", ...) == 0 and not request.call then
    return body(table.unpack(request.argv))
  end
  return body(...)
end

--- Called by the message handler.
---@param error_value any
---@return string message
---@return string frames
---@return integer status
function host.explain(error_value)
  if rawequal(debug.getmetatable(error_value), RequestError) then
    return error_value.text, "", error_value.status
  end
  local _, message, frames = traceback(error_value)
  return message, frames, early_exit.is_early_exit(error_value) and STATUS.argument or STATUS.script
end

return host
