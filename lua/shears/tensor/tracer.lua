-- The interface between running code and the recorder of a trace. C reports operators; slot reads, custom
-- functions and element reads are reported here. Without a recorder, these functions have no effect.
local core = require "shears.core"

local tracer = {}

---@type {locals: {recorder: shears.Recorder?}}
local job = core.job

local Restorer = {}

function Restorer:__close()
  job.locals.recorder = self.recorder
  core.set_tracing(self.recorder ~= nil)
end

---Sends all events to `recorder` until the returned value is closed.
---@param recorder shears.Recorder?
---@return table
function tracer.start(recorder)
  local restorer = setmetatable({ recorder = job.locals.recorder }, Restorer)
  job.locals.recorder = recorder
  core.set_tracing(recorder ~= nil)
  return restorer
end

---Records nothing until the returned value is closed.
---@return table?
function tracer.pause()
  return job.locals.recorder and tracer.start(nil)
end

---@return shears.Recorder?
function tracer.get_recorder()
  return job.locals.recorder
end

---Records that Lua reads the elements of `t`, so that control flow may depend on them.
---@param t shears.Tensor
function tracer.record_read(t)
  if job.locals.recorder then
    job.locals.recorder:record_read(t)
  end
end

---Records a tensor that was created from Lua values. A graph copies it on each run, since it may be modified.
---@param t shears.Tensor
---@return shears.Tensor
function tracer.record_literal(t)
  return job.locals.recorder and core.ops.clone(t) or t
end

---Runs `body` for a callable that is a single graph node, since its operators do not determine its gradient.
---@param callee any called by the graph with the same arguments
---@param body function
---@param ... any
---@return any ...
function tracer.call(callee, body, ...)
  if job.locals.recorder then
    return job.locals.recorder:record_call(callee, body, ...)
  end
  return body(...)
end

core.set_hook("trace", function(name, args, ...)
  assert(job.locals.recorder):record_operator(name, args, { ... })
end)

core.set_hook("size_read", function()
  if job.locals.recorder then
    job.locals.recorder.graph.reads_sizes = true
  end
end)

return tracer
