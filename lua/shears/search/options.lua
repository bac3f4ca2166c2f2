-- Validates the options of `shears prune`, before any work is done. Messages name the flags.
local arguments = require "shears.base.arguments"
local check_command = require "shears.search.check_command"
local early_exit = require "shears.base.early_exit"
local files = require "shears.files"
local flags = require "shears.base.flags"
local input_file = require "shears.search.input_file"
local metrics = require "shears.distill.metrics"
local precision = require "shears.compile.precision"
local resolve_options = require "shears.pruner.resolve_options"
local run = require "shears.graph.run"
local signature_flags = require "shears.search.signature_flags"

local search_options = {}

---The flags of `shears prune`, as `sh.recipe` gives them. One of the three goals is required.
---@class shears.SearchOptions
---@field model string the path of an ONNX file, a checkpoint or a file of tensors
---@field output string the path to write, whose extension selects the format
---@field sparsity number? goal: this fraction of the weights is zero
---@field speedup number? goal: this many times as fast as the dense plan
---@field max_error number? goal: as fast as possible within this error of each output; with another goal, a bound
---@field pattern string? as for a Pruner; by default "unstructured" for a sparsity, and otherwise the best one
---@field precision shears.Precision? of a plan's layers; by default the model's own for a sparsity, else selected
---@field calibration string[]? the paths of logs of the model's inputs
---@field columns string[]? of the logs, by name or position
---@field header boolean? whether the first row of a CSV log names the columns; detected by default
---@field include string[]? globs of the tensors that may be pruned
---@field exclude string[]? globs of the tensors that are neither pruned nor trained
---@field metric string[]? each "METRIC" or "OUTPUT=METRIC"; inferred by default
---@field input_names string[]? as for `sh.compile`
---@field output_names string[]? as for `sh.compile`
---@field batch_dims string[]? each "DIM" or "NAME=DIM", where "none" is no batch dimension
---@field state string[]? each "IN=OUT", or the one word "none"; inferred by default
---@field outputs string[]? of an ONNX file, to keep
---@field key string? the part of the file that holds the model, as in "model.actor"
---@field code boolean? false rejects a checkpoint that holds Lua functions
---@field max_batch integer? the maximum batch size of the written plan; 1 by default
---@field shape string[]? of each input, as in "1,784" or "h=1,64", if no file declares it
---@field example string? the path of a file with the model's inputs, instead of `shape`
---@field check string? a command that tests the ONNX file `{}` or the plan `{plan}`, and exits with 0 if it is good
---@field command_timeout number? in seconds, for each run of `check`
---@field checkpoint string? the path of a .shears file to save the progress to, and to resume from
---@field report string? the path of an .html, .json or .txt file to write the report to
---@field steps integer? as for `sh.distill`
---@field noise number? as for `sh.distill`
---@field lr number? as for `sh.distill`

local OPTIONS = {
  { "model", "string" },
  { "output", "string?" },
  { "sparsity", "number?" },
  { "speedup", "number?" },
  { "max_error", "number?" },
  { "pattern", "string?" },
  { "precision", "any?" },
  { "calibration", "array?" },
  { "columns", "array?" },
  { "header", "boolean?" },
  { "include", "array?" },
  { "exclude", "array?" },
  { "metric", "array?" },
  { "input_names", "array?" },
  { "output_names", "array?" },
  { "batch_dims", "array?" },
  { "state", "array?" },
  { "outputs", "array?" },
  { "key", "string?" },
  { "code", "boolean?" },
  { "max_batch", "integer?" },
  { "shape", "array?" },
  { "example", "string?" },
  { "check", "string?" },
  { "command_timeout", "number?" },
  { "checkpoint", "string?" },
  { "report", "string?" },
  { "steps", "integer?" },
  { "noise", "number?" },
  { "lr", "number?" },
}
local OUTPUT_FORMATS =
  { ONNX = true, plan = true, checkpoint = true, safetensors = true, PyTorch = true, npz = true }
local REPORT_METHODS = { html = "html", htm = "html", json = "json", txt = "__tostring" }

---@param condition any
---@param message string
---@param ... any
local function check_usage(condition, message, ...)
  if not condition then
    early_exit.fail_usage(message:format(...))
  end
end

---@param args shears.SearchOptions
---@return string goal the name of its option
local function check_goal(args)
  local goals = {}
  for _, name in ipairs { "sparsity", "speedup", "max_error" } do
    goals[#goals + 1] = args[name] and name or nil
  end
  local is_bounded = #goals == 2 and args.max_error
  check_usage(
    #goals == 1 or is_bounded,
    "expected one goal of --sparsity, --speedup and --max-error, got %d",
    #goals
  )
  local sparsity, speedup, max_error = args.sparsity or 0, args.speedup or 2, args.max_error or 1
  check_usage(
    sparsity >= 0 and sparsity < 1,
    "--sparsity: expected a fraction from 0 to below 1, got %g",
    sparsity
  )
  check_usage(speedup > 1, "--speedup: expected a factor above 1, got %g", speedup)
  check_usage(max_error > 0, "--max-error: expected a number above 0, got %g", max_error)
  check_usage(
    args.calibration or not args.max_error,
    "--max-error needs --calibration, to measure the error on"
  )
  if args.pattern then
    local is_known, message = run.try_call(resolve_options.check_pattern, args.pattern, "prune")
    check_usage(is_known, "%s", not is_known and run.strip_location(message))
    local limit = resolve_options.get_nm_sparsity(args.pattern) or 1
    check_usage(
      sparsity <= limit + 1e-9,
      "--sparsity: the pattern %s removes at most %g",
      args.pattern,
      limit
    )
  end
  return goals[1]
end

---@param args shears.SearchOptions
local function check_training(args)
  for _, name in ipairs { "columns", "header" } do
    check_usage(
      args[name] == nil or args.calibration,
      "--%s needs --calibration, the logs that it applies to",
      name
    )
  end
  for _, name in ipairs { "steps", "noise", "lr" } do
    local value = args[name]
    if value then
      check_usage(args.calibration, "--%s needs --calibration, the distillation data", name)
      check_usage(
        name == "steps" or args.steps ~= 0,
        "--%s is a training option, but --steps 0 disables training",
        name
      )
      check_usage(value >= 0 and value < math.huge, "--%s: expected 0 or more, got %s", name, value)
    end
  end
  check_usage(args.lr ~= 0, "--lr: expected a learning rate above 0, got 0")
end

---@param args shears.SearchOptions
---@return shears.Format
local function check_paths(args)
  local extensions = ".onnx, .plan, .shears, .safetensors, .pt or .npz"
  check_usage(args.output, "expected -o OUT, a path that ends in %s", extensions)
  local format = files.find_save_format(args.output)
  check_usage(
    format and OUTPUT_FORMATS[format.name],
    "%s: expected a path that ends in %s",
    args.output,
    extensions
  )
  local checkpoint_format = files.find_save_format(args.checkpoint or ".shears")
  check_usage(
    checkpoint_format and checkpoint_format.name == "checkpoint",
    "--checkpoint: expected a path that ends in .shears, got %s",
    args.checkpoint
  )
  return format --[[@as shears.Format]]
end

---@param path string
---@return string method of a report, which gives the file's text
local function get_report_method(path)
  local method = REPORT_METHODS[path:lower():match "%.(%a+)$"]
  check_usage(method, "--report: expected a path that ends in .html, .json or .txt, got %s", path)
  return method
end

---@param values string[]?
---@return table<string|integer, string>?
local function parse_metrics(values)
  local by_name = values and {}
  for _, value in ipairs(values or {}) do
    local metric = value:match "[^=]*$"
    check_usage(
      metrics.BY_NAME[metric],
      "--metric: expected [OUTPUT=]l2, kl, top1 or cosine, got '%s'",
      value
    )
    by_name[value:match "^(.*)=" or 1] = metric
  end
  return by_name
end

---Uses the same parser as the other commands.
---@param values string[]
---@return table[]
local function parse_shapes(values)
  local flag, args = assert(flags.find(input_file.MODEL_FLAGS, "--shape")), {}
  for _, value in ipairs(values) do
    flags.store_value(args, flag, value)
  end
  return args.shape
end

---Ignores the options that belong to the recipe.
---@param options table
---@return shears.SearchOptions args
---@return table settings the fields `goal`, `format`, `check`, `input_options`, `shape` and `render` of a Search
function search_options.read(options)
  arguments.check("Search: options", options, "table")
  local search_args = {}
  for _, parameter in ipairs(OPTIONS) do
    search_args[parameter[1]] = options[parameter[1]]
  end
  local args = arguments.parse_options("Search", search_args, OPTIONS)
  for _, parameter in ipairs(OPTIONS) do
    local name = parameter[1]
    if parameter[2] == "array?" and args[name] then
      for _, value in ipairs(args[name]) do
        arguments.check("Search: " .. name, value, "string")
      end
      args[name] = args[name][1] and args[name]
    end
  end
  local settings = { goal = check_goal(args), format = check_paths(args) }
  settings.input_options = signature_flags.to_options(args)
  settings.input_options.metric = parse_metrics(args.metric)
  check_usage(
    not args.command_timeout or args.check,
    "--command-timeout needs --check, the command that it limits"
  )
  check_usage(
    (args.command_timeout or 1) > 0,
    "--command-timeout: expected seconds above 0, got %s",
    args.command_timeout
  )
  check_training(args)
  check_usage(
    not args.max_batch or settings.format.name == "plan",
    "--max-batch is for an output that is a .plan"
  )
  precision.check(args.precision, "Search")
  check_usage(
    not args.precision or settings.format.name == "plan",
    "--precision is for an output that is a .plan"
  )
  check_usage((args.max_batch or 1) >= 1, "--max-batch: expected 1 or more, got %s", args.max_batch)
  settings.render = args.report and get_report_method(args.report)
  settings.shape = args.shape and parse_shapes(args.shape)
  settings.check = args.check and check_command.parse(args.check)
  return args, settings
end

return search_options
