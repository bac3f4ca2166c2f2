-- Progress reports of long tasks. The caller of a recipe installs a sink that displays them.
local core = require "shears.core"

local progress = {}

---A running task. A sink reads its fields.
---@class shears.Progress
---@field label string
---@field total number? the amount of work, if known
---@field done number
---@field note string? the latest metrics, as in "loss 0.31"
---@field elapsed number seconds since the start
---@field finished boolean
---@field package initial_done number
---@field package start_time number
---@field package report_time number
local Progress = {}
Progress.__index = Progress

local REPORT_INTERVAL = 0.1

---@type fun(task: shears.Progress)?
local sink

---Sends every report to `new_sink`: when a task starts and ends, and at most ten times a second in between.
---@param new_sink fun(task: shears.Progress)? nil, the default, disables reports
---@return fun(task: shears.Progress)? previous
function progress.set_sink(new_sink)
  local previous = sink
  sink = new_sink
  return previous
end

---@param task shears.Progress
---@param now number
local function send_report(task, now)
  task.report_time, task.elapsed = now, now - task.start_time
  if sink then
    sink(task)
  end
end

---Starts a task. In a `<close>` variable it finishes when the block exits, even on an error.
---@param label string
---@param total number?
---@param done number? the work of an earlier run, which is excluded from the rate
---@return shears.Progress
function progress.start(label, total, done)
  local now = core.read_clock()
  local task = setmetatable({ label = label, total = total, finished = false, start_time = now }, Progress)
  task.done, task.initial_done = done or 0, done or 0
  send_report(task, now)
  return task
end

---@param done number the cumulative amount of work
---@param note string? replaces the previous note
function Progress:update(done, note)
  self.done, self.note = done, note or self.note
  local now = core.read_clock()
  if not self.finished and now - self.report_time >= REPORT_INTERVAL then
    send_report(self, now)
  end
end

---Estimates the remaining seconds from the average rate so far; nil if the rate or `total` is unknown.
---@return number?
function Progress:estimate_remaining_seconds()
  if self.total and self.done > self.initial_done then
    return self.elapsed * math.max(self.total - self.done, 0) / (self.done - self.initial_done)
  end
end

function Progress:finish()
  if not self.finished then
    self.finished = true
    send_report(self, core.read_clock())
  end
end

Progress.__close = Progress.finish

return progress
