-- `shears compile`: from a file with a model to a plan file.
local arrays = require "shears.base.arrays"
local binding = require "shears.graph.signature.binding"
local command_line = require "shears.cli.command_line"
local compile_model = require "shears.compile"
local early_exit = require "shears.base.early_exit"
local errors = require "shears.base.errors"
local files = require "shears.files"
local input_file = require "shears.search.input_file"
local json = require "shears.base.json"
local number_format = require "shears.report.number_format"
local outputs = require "shears.files.outputs"
local precision = require "shears.compile.precision"
local signature_flags = require "shears.search.signature_flags"

local compile = { synopsis = "MODEL -o OUT.plan", summary = "compile a model to a plan file" }

---The flags that control compilation.
---@type shears.Flag[]
compile.FLAGS = {
  {
    "max-batch",
    "the maximum batch size; by default the example's",
    value = "N",
    parse = command_line.parse_positive_integer,
  },
  {
    "precision",
    "of the layers with weights; by default the model's own",
    value = table.concat(precision.NAMES, "|"),
    parse = function(text)
      return arrays.contains(precision.NAMES, text) and text or nil
    end,
  },
  table.unpack(signature_flags.FLAGS),
}

local OUTPUT_FLAGS = {
  { "output", "the plan file to write", value = "OUT.plan", letter = "o" },
  { "json", "give the result as JSON" },
}

---Warns of inputs whose names and shapes suggest that an output should feed them.
---@param plan shears.Plan
local function suggest_state(plan)
  local names, shape_by_name, suggestions = {}, {}, {}
  for i, output in ipairs(plan.outputs) do
    names[i], shape_by_name[output.name] = output.name, table.concat(output.shape, ",")
  end
  local guesses = binding.pair_by_name(plan.inputs, names)
  for _, input in ipairs(plan.inputs) do
    if shape_by_name[guesses[input.name]] == table.concat(input.shape, ",") then
      suggestions[#suggestions + 1] = ("--state %s=%s"):format(input.name, guesses[input.name])
    end
  end
  if suggestions[1] then
    local message = "some inputs look like recurrent state; to keep it in the session, add %s"
    errors.warn(message, number_format.sanitize(table.concat(suggestions, " ")))
  end
end

---@param model shears.Module
---@param path string of its file
---@param args table<string, any> the flags' values
---@return shears.Plan
function compile.compile_model(model, path, args)
  local options = signature_flags.to_options(args)
  local example, missing = input_file.build_example(model, args, options.input_names)
  options.example = example or errors.fail("%s: compiling this model needs %s", path, missing)
  options.max_batch, options.precision = args["max-batch"], args.precision
  local plan = compile_model(model, options)
  if options.state ~= false then
    suggest_state(plan)
  end
  return plan
end

---@param argv string[]
function compile.main(argv)
  local paths, args =
    command_line.parse("compile", compile, argv, OUTPUT_FLAGS, compile.FLAGS, input_file.MODEL_FLAGS)
  local input, output = paths[1], args.output
  local format = output and files.find_save_format(output)
  if not format or format.name ~= "plan" then
    early_exit.fail_usage(("expected -o OUT.plan, got %s"):format(output and "'" .. output .. "'" or "no -o"))
  end
  local _ <close> = outputs.reserve { output }
  args.module = true
  local plan = compile.compile_model(input_file.find_model(input_file.open(input, args), input), input, args)
  files.save(plan, output)
  local result = {
    input = input,
    output = output,
    file_bytes = plan.size,
    session_bytes = plan.session_size,
    max_batch = plan.max_batch,
    inputs = plan.inputs,
    outputs = plan.outputs,
    states = plan.states,
  }
  early_exit.succeed(args.json and json.encode(result) or output .. ": " .. plan:explain())
end

return compile
