-- Reads the inputs of `shears prune`, and decides whether the model can be run and compiled.
local LatencyBenchmark = require "shears.distill.latency"
local Signature = require "shears.graph.signature"
local Teacher = require "shears.distill.teacher"
local arguments = require "shears.base.arguments"
local arrays = require "shears.base.arrays"
local early_exit = require "shears.base.early_exit"
local errors = require "shears.base.errors"
local export_onnx = require "shears.onnx.export"
local input_file = require "shears.search.input_file"
local logs = require "shears.search.logs"
local maps = require "shears.base.maps"
local output_file = require "shears.search.output_file"
local resolve_selection = require "shears.distill.selection"
local run = require "shears.graph.run"
local state_dict_output = require "shears.mask.state_dict_output"
local target_selection = require "shears.mask.target_selection"

local is_module = arguments.is_module

local model_file = {}

local OPTIONS_NEEDING_RUN = {
  "calibration",
  "speedup",
  "check",
  "state",
  "shape",
  "example",
  "metric",
  "input_names",
  "output_names",
  "batch_dims",
}

---The first option that requires running the model.
---@param search shears.Search
---@return string?
local function find_option_needing_run(search)
  local options, format = search.options, search.format.name
  for _, name in ipairs(OPTIONS_NEEDING_RUN) do
    if options[name] then
      return "--" .. name:gsub("_", "-")
    end
  end
  return options.pattern == "channel" and "--pattern channel"
    or (format == "plan" or format == "ONNX" and not (search.dense or {}).onnx_interface) and options.output
    or nil
end

---@param search shears.Search
local function select_tensors(search)
  local options, path = search.options, search.options.model
  local all = target_selection.list_candidates(search.dense, path)
  for _, flag in ipairs { "include", "exclude" } do
    for _, glob in ipairs(options[flag] or {}) do -- a misspelled --exclude would let its tensors change
      local has_match, message = run.try_call(target_selection.apply_include, all, glob, "")
      if not has_match then
        early_exit.fail_usage(("--%s:%s"):format(flag, message:match ": include:(.*)"))
      end
    end
  end
  search.selection = resolve_selection(search.dense, options, path)
  if not search.selection.include[1] then
    errors.fail(
      "%s: found no weight matrices to prune%s",
      path,
      options.exclude and " outside --exclude" or ""
    )
  elseif search.selection.fixed[1] then
    local names = table.concat(search.selection.fixed, ", ")
    table.insert(search.notes, "left unchanged, as fixed bases or decoders: " .. names)
  end
end

---@param search shears.Search
local function read_model(search)
  local options, path = search.options, search.options.model
  local value, file_info = input_file.open(path, {
    key = options.key,
    code = options.code,
    outputs = options.outputs,
    module = find_option_needing_run(search) ~= nil,
  })
  search.dense = arguments.is_plain_table(value) and is_module(value.model) and value.model or value
  search.input_paths, search.save_options = file_info.paths, {}
  if arguments.is_plain_table(search.dense) then
    local output = state_dict_output.prepare(value, file_info, options --[[@as shears.StateDictOptions]])
    search.save_options, search.unchanged = output.save_options, output.unchanged
    arrays.extend(search.notes, output.notes)
  elseif not is_module(search.dense) then
    errors.raise_expected(path, "a model or a table of tensors", value)
  end
  select_tensors(search)
end

---@param search shears.Search
local function create_teacher(search)
  local options, model, inputs = search.options, search.dense, search.input_options
  local option = find_option_needing_run(search)
  if not is_module(model) then
    local message =
      "%s needs a model, but %s holds only tensors: use --sparsity, or export it as ONNX or .pt2"
    return option and early_exit.fail_usage(message:format(option, options.model))
  elseif search.shape or options.example then
    local example, missing =
      input_file.build_example(model, { shape = search.shape, example = options.example }, inputs.input_names)
    inputs.example = example or early_exit.fail_usage("expected " .. missing)
  elseif not (options.calibration or Signature.is_declared(model)) then
    local message = "%s needs the shape of the model's input: give --calibration or --shape"
    return option and early_exit.fail_usage(message:format(option))
  end
  local sources
  if options.calibration then
    inputs.data, sources, search.warnings = logs.read(options.calibration, options)
  end
  search.teacher = Teacher.new(model, maps.union { inputs, { sources = sources } }, "prune", true)
  arrays.extend(search.notes, search.teacher.signature.notes)
  arrays.extend(search.warnings, search.teacher:list_warnings())
  if inputs.data or inputs.metric then
    search.teacher:get_held_out_set() -- raises for invalid data or an invalid metric
  end
end

---Sets `dense`, `selection`, `teacher`, `notes` and `warnings` of `search`.
---@param search shears.Search
function model_file.read(search)
  search.notes, search.warnings = {}, {}
  read_model(search)
  create_teacher(search)
end

---Channels under a normalization may go if training follows, and those of the state if a plan keeps it inside.
---@param search shears.Search
---@return shears.shrink.AnalysisOptions
local function select_channel_options(search)
  local options, state = search.options, {}
  if options.pattern ~= "channel" and (options.pattern or not options.speedup) then
    return {}
  end
  for index, input in ipairs(search.teacher.signature.inputs) do
    state[index] = input.source
  end
  return {
    approximate = options.calibration ~= nil and options.steps ~= 0,
    state = search.format.name == "plan" and next(state) and state or nil,
  }
end

---Compiles the dense model. Fails if the goal needs a plan that it cannot have, or if it cannot be written in the
---output's format, so that no distillation is lost.
---@param search shears.Search
---@return shears.distill.LatencyBenchmark
function model_file.create_benchmark(search)
  local options, bench = search.options, LatencyBenchmark.new(search.teacher, search.journal)
  bench.channel_options = select_channel_options(search)
  if bench.dense and options.max_batch then
    bench:compile(search.dense, { max_batch = options.max_batch })
  elseif bench.compile_error and (options.speedup or search.format.name == "plan") then
    early_exit.fail(("%s does not compile to a plan: %s"):format(options.model, bench.compile_error))
  end
  if search.format.name == "plan" and search.teacher.logs then
    output_file.verify_plan(assert(bench.dense), search.dense, search.teacher)
  elseif search.format.name == "ONNX" and not search.dense.onnx_interface then
    export_onnx(search.dense, options.output, search.teacher.signature:get_export_options(search.dense))
  end
  return bench
end

return model_file
