-- Shows progress on standard error: a bar on a terminal, and elsewhere a periodic plain line.
local core = require "shears.core"
local progress = require "shears.base.progress"

local progress_bar = {}

local BAR_WIDTH = 20
local BAR_DELAY = 0.25 -- seconds; a task that ends sooner is never shown
local LINE_INTERVAL = 10
local ERASE_LINE = "\r\27[K"

local is_bar_visible = false

--- When each task was last shown, in seconds from its start.
---@type table<shears.Progress, number>
local last_printed_at = setmetatable({}, { __mode = "k" })

---@param seconds number
---@return string
local function format_duration(seconds)
  local rounded = math.floor(math.min(seconds, 1e9) + 0.5)
  if rounded >= 3600 then
    return ("%d:%02d:%02d"):format(rounded // 3600, rounded // 60 % 60, rounded % 60)
  end
  return ("%d:%02d"):format(rounded // 60, rounded % 60)
end

--- As in "training [#####---------------]  25%  0:09 left  loss 0.31".
---@param task shears.Progress
---@param with_bar boolean
---@return string
function progress_bar.describe(task, with_bar)
  local amount = tostring(task.done)
  if task.total and task.total > 0 then
    local fraction = math.max(0, math.min(task.done / task.total, 1))
    local filled = math.floor(fraction * BAR_WIDTH)
    local bar = with_bar and ("[%s%s] "):format(("#"):rep(filled), ("-"):rep(BAR_WIDTH - filled)) or ""
    amount = ("%s%3d%%"):format(bar, math.floor(fraction * 100))
  end
  local remaining = not task.finished and task:estimate_remaining_seconds()
  local time = remaining and format_duration(remaining) .. " left" or "in " .. format_duration(task.elapsed)
  return ("%s %s  %s%s"):format(task.label, amount, time, task.note and "  " .. task.note or "")
end

--- Erases the bar until the next report.
function progress_bar.erase()
  if is_bar_visible then
    is_bar_visible = false
    io.stderr:write(ERASE_LINE)
  end
end

---@param task shears.Progress
local function draw_bar(task)
  if task.elapsed < BAR_DELAY then
    return
  end
  -- A line that wrapped could not be erased, and the terminal may add "^C".
  local line = progress_bar.describe(task, true)
  local end_offset = utf8.offset(line, math.max((core.get_terminal_width() or 0) - 2, 1)) or #line + 1
  io.stderr:write(ERASE_LINE .. line:sub(1, end_offset - 1) .. (task.finished and "\n" or ""))
  is_bar_visible = not task.finished
end

---@param task shears.Progress
local function write_line(task)
  local printed_at = last_printed_at[task]
  if task.elapsed - (printed_at or 0) >= LINE_INTERVAL or (task.finished and printed_at) then
    last_printed_at[task] = task.elapsed
    io.stderr:write(progress_bar.describe(task, false) .. "\n")
  end
end

--- Installs the bar as the sink of progress reports.
function progress_bar.install()
  if not core.get_terminal_width() or os.getenv "TERM" == "dumb" then
    progress.set_sink(write_line)
    return
  end
  progress.set_sink(draw_bar)
  local original_print = print
  _G.print = function(...)
    progress_bar.erase()
    return original_print(...)
  end
end

return progress_bar
