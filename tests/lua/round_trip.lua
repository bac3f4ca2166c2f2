-- Test helpers that round-trip values through deepcopy, a checkpoint file, or a subprocess.
local errors = require "shears.base.errors"
local lu = require "luaunit"
local sh = require "shears"
local temp_directory = require "temp_directory"

local round_trip = {}

function round_trip.save_and_load(value, options)
  local directory <close> = temp_directory.create()
  sh.save(value, directory:path "a.shears")
  return sh.load(directory:path "a.shears", options)
end

-- Functions that return a copy of a value, by method name.
round_trip.copy_functions = { deepcopy = sh.deepcopy, file = round_trip.save_and_load }

-- Calls `body(...)` and returns its warnings, joined by newlines.
function round_trip.capture_warnings(body, ...)
  local warn, warnings = errors.warn, {}
  errors.warn = function(format, ...)
    warnings[#warnings + 1] = format:format(...)
  end
  local ok, message = pcall(body, ...)
  errors.warn = warn
  assert(ok, message)
  return table.concat(warnings, "\n")
end

-- Runs `source` in a subprocess with `sh` defined, and returns its standard output.
function round_trip.run_script(directory, source, command_arguments)
  directory:write("script.lua", 'local sh = require "shears"; ' .. source)
  local result = directory:shears("run script.lua " .. (command_arguments or ""))
  lu.assertEquals({ result.status, result.errors }, { 0, "" })
  return result.output
end

return round_trip
