-- Binds a scope, such as `no_grad`, to the coroutine or the job that entered it. The scope also applies to the
-- coroutines that this one resumes, and is inactive while it is suspended.
local core = require "shears.core"

local coroutine_scopes = {}

---@class shears.CoroutineScope
---@field swap fun(self: any) exchanges the state inside the scope with the state outside it

---The open scopes of each coroutine, outermost first. The thread of a script or of a job has no entry, since
---it is never resumed from Lua.
---@type table<thread, shears.CoroutineScope[]>
local scopes_by_thread = setmetatable({}, { __mode = "k" })

---@class shears.JobScopes
---@field [integer] shears.CoroutineScope[] the scopes of the job's own thread, then of each coroutine that it is in
---@field lock_count integer

---@type {locals: {scopes: shears.JobScopes?}}
local job = core.job

---@return shears.JobScopes
local function get_job_scopes()
  local locals = job.locals
  locals.scopes = locals.scopes or { {}, lock_count = 0 }
  return locals.scopes
end

local lock = setmetatable({}, {
  __close = function()
    local job_scopes = get_job_scopes()
    job_scopes.lock_count = job_scopes.lock_count - 1
  end,
})

---Keeps other scripts from running until the result is closed. A job can pause at any instruction, so code needs
---this where a scope could not be swapped.
---@return table
function coroutine_scopes.lock()
  local job_scopes = get_job_scopes()
  job_scopes.lock_count = job_scopes.lock_count + 1
  return lock
end

local get_running, get_status = coroutine.running, coroutine.status

---@return shears.CoroutineScope[]? scopes nil outside a coroutine
function coroutine_scopes.get_open()
  return scopes_by_thread[get_running()]
end

---Calls `scope:swap()` each time the running coroutine or job is suspended or resumed, until `remove`.
---@param scope shears.CoroutineScope
function coroutine_scopes.add(scope)
  table.insert(scopes_by_thread[get_running()] or get_job_scopes()[1], scope)
end

---@param scope shears.CoroutineScope
function coroutine_scopes.remove(scope)
  local scopes = scopes_by_thread[get_running()] or get_job_scopes()[1]
  for index = #scopes, 1, -1 do
    if scopes[index] == scope then
      table.remove(scopes, index)
    end
  end
end

---@param scopes shears.CoroutineScope[]
local function activate(scopes)
  for index = 1, #scopes do
    scopes[index]:swap()
  end
end

---@param scopes shears.CoroutineScope[]
local function deactivate(scopes)
  for index = #scopes, 1, -1 do
    scopes[index]:swap()
  end
end

---Deactivates the scopes of the running job, before another script runs.
---@return boolean is_suspended false if the job holds the lock, and must first continue
function coroutine_scopes.suspend_job()
  local job_scopes = get_job_scopes()
  if job_scopes.lock_count > 0 then
    return false
  end
  for depth = #job_scopes, 1, -1 do
    deactivate(job_scopes[depth])
  end
  return true
end

---Reverts `suspend_job`.
function coroutine_scopes.resume_job()
  for _, scopes in ipairs(get_job_scopes()) do
    activate(scopes)
  end
end

---@param scopes shears.CoroutineScope[]
local function enter_coroutine(scopes)
  local _ <close> = scopes[1] and coroutine_scopes.lock()
  activate(scopes)
  table.insert(get_job_scopes(), scopes)
end

---@param scopes shears.CoroutineScope[]
---@param ... any
---@return any ...
local function leave_coroutine(scopes, ...)
  local _ <close> = scopes[1] and coroutine_scopes.lock()
  table.remove(get_job_scopes())
  deactivate(scopes)
  return ...
end

---Returns a version of `coroutine.resume` or `coroutine.close` that activates the coroutine's scopes.
---@param run fun(thread: thread, ...: any): ...
---@return fun(thread: thread, ...: any): ...
local function wrap_with_scopes(run)
  return function(thread, ...)
    local status = type(thread) == "thread" and get_status(thread)
    if status ~= "suspended" and status ~= "dead" then
      local is_ok, result, message = pcall(run, thread, ...) -- rejects `thread`
      if not is_ok then
        error(result, 2)
      end
      return result, message
    end
    local scopes = scopes_by_thread[thread] or {}
    scopes_by_thread[thread] = scopes
    enter_coroutine(scopes)
    return leave_coroutine(scopes, run(thread, ...))
  end
end

local create, resume, close =
  coroutine.create, wrap_with_scopes(coroutine.resume), wrap_with_scopes(coroutine.close)

---Returns the results of a wrapped coroutine, or closes it and raises its error, as `coroutine.wrap` does.
---@param thread thread
---@param is_ok boolean
---@param ... any
---@return any ...
local function unwrap_results(thread, is_ok, ...)
  if is_ok then
    return ...
  end
  local close_error = get_status(thread) == "dead" and select(2, close(thread)) or nil
  error(close_error or ..., 2)
end

rawset(coroutine, "resume", resume)
rawset(coroutine, "close", close)
rawset(coroutine, "wrap", function(body)
  if type(body) ~= "function" then
    error(("bad argument #1 to 'wrap' (function expected, got %s)"):format(type(body)), 2)
  end
  local thread = create(body)
  return function(...)
    local wrapped_thread = thread -- the serializer recognizes this function by its first upvalue
    return unwrap_results(wrapped_thread, resume(wrapped_thread, ...))
  end
end)

return coroutine_scopes
