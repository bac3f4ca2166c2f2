-- The limits on a checkpoint's functions in the commands that take a file. They grow with the files that the command
-- has read, since a large model or log needs more of both.
local code_guard = require "shears.serialize.code_guard"
local early_exit = require "shears.base.early_exit"
local files = require "shears.files"
local format_size = require("shears.compile.explain").format_size
local native = require "shears.cli.native"
local restricted_globals = require "shears.serialize.restricted_globals"
local sanitize = require "shears.base.sanitize"

local code_limits = {}

local BASE_SECONDS, SECONDS_PER_BYTE = 10, 1e-6
local BASE_BYTES, BYTES_PER_BYTE = 1e9, 64
local SCALE_VARIABLE = "SHEARS_CODE_LIMIT_SCALE"
local MAX_SCALE = 1e5
local HINT = ("if you trust the file, %s=10 multiplies the limits"):format(SCALE_VARIABLE)

---@param ... any
local function print_to_stderr(...)
  local texts = table.pack(...)
  for index = 1, texts.n do
    texts[index] = sanitize(tostring(texts[index]))
  end
  io.stderr:write(table.concat(texts, "\t"), "\n")
end

---@return number
local function read_scale()
  local text = os.getenv(SCALE_VARIABLE) or "1"
  local scale = tonumber(text) or 0
  if scale <= 0 or scale > MAX_SCALE then
    local message = "%s: expected a number above 0 and up to %g, got '%s'"
    early_exit.fail_usage(message:format(SCALE_VARIABLE, MAX_SCALE, text))
  end
  return scale
end

--- Applies the limits to each outermost call of a function that is loaded from now on.
function code_limits.install()
  local scale, original_print = read_scale(), print
  local max_bytes, timeout_message -- nil between calls; the watchdog needs the message alive
  local scope = setmetatable({}, {
    __close = function(_, error_value)
      local has_hit_limit, limit = native.clear_limits(), max_bytes
      _G.print, max_bytes, timeout_message = original_print, nil, nil
      if has_hit_limit and type(error_value) == "string" then
        local message = "out of memory: the file's code exceeded the limit of %s; %s"
        error(message:format(format_size(limit), HINT), 0)
      end
    end,
  })
  restricted_globals.print = print_to_stderr
  function code_guard.enter()
    if max_bytes then
      return nil
    end
    local seconds = scale * (BASE_SECONDS + SECONDS_PER_BYTE * files.bytes_read)
    timeout_message = ("shears: one call of the file's code exceeded the time limit of %.1f s; %s\n"):format(
      seconds,
      HINT
    )
    max_bytes = math.ceil(math.min(scale * (BASE_BYTES + BYTES_PER_BYTE * files.bytes_read), 2 ^ 62))
    _G.print = print_to_stderr -- for the library's verbose schedulers
    native.set_limits(seconds, max_bytes, timeout_message)
    return scope
  end
end

return code_limits
