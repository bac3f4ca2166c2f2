-- Logs as users record them, through `shears prune`.
local core = require "shears.core"
local lu = require "luaunit"
local sh = require "shears"
local temp_directory = require "temp_directory"

local tests = {}

local NAMES = { "a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "k", "l" }
local ROW_COUNT = 60

local Policy = sh.nn.Module:extend "Policy"

function Policy:init(mean, deviation)
  self:register_buffer("mean", mean)
  self:register_buffer("deviation", deviation)
  self.body = sh.nn.Sequential { sh.nn.Linear(#NAMES, 16), sh.nn.Tanh(), sh.nn.Linear(16, 2) }
end

function Policy:forward(x)
  return self.body((x - self.mean) / self.deviation)
end

-- Returns a directory with a policy that normalizes its input, and a log that follows the normalizer.
local function create_directory()
  sh.manual_seed(1)
  local directory, deviation =
    temp_directory.create(), sh.tensor { 1, 8, 0.1, 3, 0.2, 20, 1, 0.05, 5, 0.5, 9, 2 }
  local mean = sh.randn(#NAMES) * deviation
  local log = sh.randn(ROW_COUNT, #NAMES) * deviation + mean
  sh.save(
    Policy(mean, deviation),
    directory:path "m.onnx",
    { example = log:narrow(1, 1, 1), input_names = { "obs" } }
  )
  sh.save(log, directory:path "log.csv", { header = NAMES })
  return directory, log
end

local function prune(directory, flags, status)
  local result =
    directory:shears("prune m.onnx -o out.onnx --json --sparsity 0.5 --steps 0 --calibration " .. flags)
  lu.assertEquals(result.status, status or 0, result.errors)
  return result.errors, result.output
end

-- The error on held-out rows differs if any column does.
local function measure_error(directory, flags)
  return core.parse_json(select(2, prune(directory, flags))).error.overall
end

-- Rewrites each line of log.csv. `edit` gets the line and its number, and returns the new line.
local function write_edited(directory, name, edit)
  local line_number = 0
  local text = directory:read("log.csv"):gsub("[^\n]+", function(line)
    line_number = line_number + 1
    return edit(line, line_number)
  end)
  directory:write(name, text)
end

function tests.test_reordered_columns_give_same_result()
  local directory <close> = create_directory()
  write_edited(directory, "reordered.csv", function(line)
    return (line:gsub("^(.-),(.*)", "%2,%1"))
  end)
  lu.assertEquals(
    measure_error(directory, "log.csv reordered.csv"),
    measure_error(directory, "log.csv log.csv")
  )
end

function tests.test_extra_columns_name_flag_that_removes_them()
  local directory <close>, log = create_directory()
  write_edited(directory, "stamped.csv", function(line, line_number)
    return line_number == 1 and "time," .. line .. ",mode"
      or ("%d,%s,walk"):format(1700000000 + line_number, line)
  end)
  sh.save(sh.cat({ sh.arange(ROW_COUNT):float():view(-1, 1), log }, 2), directory:path "counted.npy")
  local expected = measure_error(directory, "log.csv")
  for name, columns in pairs {
    ["stamped.csv"] = table.concat(NAMES, ","),
    ["counted.npy"] = "2,3,4,5,6,7,8,9,10,11,12,13",
  } do
    lu.assertStrContains(prune(directory, name, 1), "--columns")
    lu.assertEquals(measure_error(directory, name .. " --columns " .. columns), expected)
  end
end

function tests.test_header_flag_skips_numeric_names()
  local directory <close> = create_directory()
  write_edited(directory, "numbered.csv", function(line, line_number)
    return line_number == 1 and "0,1,2,3,4,5,6,7,8,9,10,11" or line
  end)
  lu.assertStrContains(prune(directory, "numbered.csv"), "set --header")
  lu.assertEquals(measure_error(directory, "numbered.csv --header"), measure_error(directory, "log.csv"))
end

function tests.test_wrong_units_shift_and_counter_are_named()
  local directory <close>, log = create_directory()
  lu.assertNotStrContains(prune(directory, "log.csv"), "obs:")
  local shifted = sh.cat({ sh.arange(ROW_COUNT):float():view(-1, 1), log:narrow(2, 1, #NAMES - 1) }, 2)
  sh.save(shifted, directory:path "shifted.csv", { header = { "step", table.unpack(NAMES, 1, #NAMES - 1) } })
  local warnings = prune(directory, "shifted.csv")
  lu.assertStrContains(warnings, "obs: column 1 (step) is counting")
  lu.assertStrContains(warnings, "shifted by 1 to the right")
  log:narrow(2, 4, 2):mul_(57.3)
  sh.save(log, directory:path "degrees.npy")
  lu.assertStrContains(prune(directory, "degrees.npy"), "obs: columns 4, 5 are wide")
end

function tests.test_damaged_line_is_named_by_position_in_file()
  local directory <close> = create_directory()
  write_edited(directory, "nan.csv", function(line, line_number)
    line = line_number == 9 and "nan" .. line:match ",.*" or line
    return (line_number == 3 and "\n# pause\n" or "") .. line:gsub("^(.-),(.*)", "%2,%1")
  end)
  lu.assertStrMatches(prune(directory, "log.csv nan.csv", 1), ".*nan%.csv: .* line 11, column 12 %(a%).*")
  write_edited(directory, "gap.csv", function(line, line_number)
    return line_number == 5 and line:gsub("[^,]", "") or line
  end)
  lu.assertStrContains(prune(directory, "gap.csv", 1), "gap.csv: line 5: expected numbers")
  directory:write("cut.csv", directory:read "log.csv" .. "1,1,1,1,1,1,1,1,1,1,1,-3")
  lu.assertStrContains(prune(directory, "cut.csv"), 'line 62, column 12 ("l"): the last line is unfinished')
end

function tests.test_npz_with_strings_gives_same_result()
  local directory <close>, log = create_directory()
  local text_header = string.pack("<s2", "{'descr': '<U1', 'fortran_order': False, 'shape': (1,), }\n")
  core.write_zip(directory:path "log.npz", {
    { "robot.npy", "\x93NUMPY\1\0" .. text_header, sh.tensor({ 97 }, "int32") },
    { "obs.npy", core.format_npy_header(log, "obs"), log },
  })
  lu.assertEquals(measure_error(directory, "log.npz"), measure_error(directory, "log.csv"))
end

function tests.test_episode_column_holds_out_last_episode()
  local directory <close> = create_directory()
  write_edited(directory, "episodes.csv", function(line, line_number)
    return (line_number == 1 and "episode" or math.min(line_number // 10, 4)) .. "," .. line
  end)
  -- The last of five episodes has the lines 40 to 61.
  lu.assertEquals(core.parse_json(select(2, prune(directory, "episodes.csv"))).error.rows, 22)
end

function tests.test_control_characters_in_names_stay_out_of_reports()
  local directory <close>, log = create_directory()
  local name = "x\u{202E}<b>"
  local model = sh.nn.Sequential { sh.nn.Linear(#NAMES, 4), sh.nn.Linear(4, 2) }
  sh.save(
    model,
    directory:path "m.onnx",
    { example = log, input_names = { name }, output_names = { name .. "y" } }
  )
  log:select(2, 1):fill_(0)
  sh.save(log, directory:path "log.csv", { header = { name, table.unpack(NAMES, 2) } })
  for _, report in ipairs { "r.txt", "r.html", "r.json" } do
    local messages, output = prune(directory, "log.csv --report " .. report)
    lu.assertStrContains(directory:read(report), "is constant")
    lu.assertNotStrContains(messages .. output .. directory:read(report), "\u{202E}")
  end
  lu.assertNotStrContains(directory:read "r.html", "?<b>")
  local result = directory:shears "prune m.onnx -o out.onnx --sparsity 0.5"
  lu.assertEquals(result.status, 0)
  lu.assertNotStrContains(
    result.output .. result.errors .. directory:shears("inspect m.onnx").output,
    "\u{202E}"
  )
end

function tests.test_value_that_integer_input_cannot_hold_is_named()
  local Pixels = sh.nn.Module:extend "Pixels"
  function Pixels:init()
    self.fc = sh.nn.Linear(2, 3)
  end
  function Pixels:forward(x)
    return self.fc(x:float())
  end
  local directory <close> = temp_directory.create()
  sh.save(
    Pixels(),
    directory:path "m.onnx",
    { example = sh.zeros(1, 2):to "uint8", input_names = { "image" } }
  )
  for _, value in ipairs { 0.25, 300, -1 } do
    sh.save(
      sh.tensor { { 1, 2 }, { 3, value }, { 5, 6.0 } },
      directory:path "log.csv",
      { header = { "a", "b" } }
    )
    local expected = ("expected uint8 values for the input image, got %g in line 3, column 2"):format(value)
    lu.assertStrContains(prune(directory, "log.csv", 1), expected)
  end
end

return tests
