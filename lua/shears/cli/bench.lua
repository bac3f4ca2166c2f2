-- `shears bench`: the latency of a plan, or of a model once it is compiled, and its profile by step.
local arrays = require "shears.base.arrays"
local command_line = require "shears.cli.command_line"
local compile = require "shears.cli.compile"
local early_exit = require "shears.base.early_exit"
local format_columns = require "shears.base.format_columns"
local flags = require "shears.base.flags"
local input_file = require "shears.search.input_file"
local json = require "shears.base.json"
local number_format = require "shears.report.number_format"
local plans = require "shears.compile.plan"

local format_duration = number_format.format_duration

local bench = { synopsis = "FILE", summary = "time a plan or a model, as a whole and layer by layer" }

local MAX_THREADS = 256
local MAX_SECONDS = 3600

local FLAGS = {
  { "batch", "the rows of each run; 1 by default", value = "N", parse = command_line.parse_positive_integer },
  {
    "threads",
    "the threads that share each large layer; 1 by default",
    value = "N",
    parse = command_line.parse_positive_integer,
  },
  {
    "seconds",
    "how long to time whole runs; 1 by default",
    value = "SECONDS",
    parse = function(text)
      local seconds = command_line.parse_seconds(text)
      return seconds and seconds <= MAX_SECONDS and seconds or nil
    end,
  },
  { "json", "give the result as JSON, with times in seconds" },
}

---@param result table
---@return string
local function format_result(result)
  local total, lines = 0, { { "step", "kernel", "median", "share" } }
  for _, step in ipairs(result.profile) do
    total = total + step.seconds
  end
  for index, step in ipairs(result.profile) do
    local fraction = total > 0 and number_format.format_percent(step.seconds / total) or ""
    lines[index + 1] = {
      number_format.sanitize(step.step),
      (step.kernel or ""):match "^[^(]*":match "^(.-) *$",
      format_duration(step.seconds),
      fraction,
    }
  end
  return table.concat({
    ("%s: batch %d, %d thread%s, %d runs with warm caches"):format(
      result.file,
      result.batch,
      result.threads,
      result.threads == 1 and "" or "s",
      result.runs
    ),
    format_columns({
      { "best", format_duration(result.best) },
      { "median", format_duration(result.median) },
      { "99th percentile", format_duration(result.p99) },
      { "worst", format_duration(result.worst) },
    }, 1),
    "",
    format_columns(lines, 2),
  }, "\n")
end

---@param path string
---@param args table<string, any>
---@return shears.Plan
local function open_plan(path, args)
  args.module = true
  local value = input_file.open(path, args)
  if not plans.is_plan(value) then
    args["max-batch"] = args["max-batch"] or args.batch
    return compile.compile_model(input_file.find_model(value, path), path, args)
  end
  for _, name in ipairs { "shape", "example", table.unpack(arrays.pluck(compile.FLAGS, 1)) } do
    if args[name] then
      early_exit.fail_usage(
        ("%s requires a model, but %s is a compiled plan"):format(flags.format_name(name), path)
      )
    end
  end
  return value
end

---@param argv string[]
function bench.main(argv)
  local paths, args = command_line.parse("bench", bench, argv, FLAGS, compile.FLAGS, input_file.MODEL_FLAGS)
  local path, batch, threads, seconds = paths[1], args.batch or 1, args.threads or 1, args.seconds or 1
  if threads > MAX_THREADS then
    early_exit.fail_usage(("--threads: expected at most %d, got %d"):format(MAX_THREADS, threads))
  end
  local plan = open_plan(path, args)
  if batch > plan.max_batch then
    local message = "--batch: expected at most the plan's max_batch, %d, got %d"
    early_exit.fail_usage(message:format(plan.max_batch, batch))
  end
  plan = threads > 1 and plans.from_bytes(plans.to_bytes(plan), path, threads) or plan
  local result = select(2, plan:latency { seconds = seconds, batch = batch }) --[[@as table]]
  result.file, result.batch, result.threads = path, batch, threads
  result.profile = plan:profile { seconds = seconds / 2, batch = batch }
  early_exit.succeed(args.json and json.encode(result) or format_result(result))
end

return bench
