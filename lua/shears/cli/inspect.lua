-- `shears inspect`: describes the contents of a file.
local command_line = require "shears.cli.command_line"
local early_exit = require "shears.base.early_exit"
local errors = require "shears.base.errors"
local format_summary = require "shears.report.summary.text"
local get_cause = require("shears.graph.run").strip_location
local input_file = require "shears.search.input_file"
local json = require "shears.base.json"
local summary = require "shears.report.summary"
local try = require "shears.base.try"

local inspect = { synopsis = "FILE", summary = "show the layers, tensors, sparsity and cost of a file" }

local FLAGS = {
  { "json", "give the result as JSON" },
  { "tensors", "list a model's tensors as well as its layers" },
}

---A model that cannot run on inputs of zeros is still described.
---@param value any
---@param path string
---@param args table<string, any>
---@return table result
---@return string? note
local function describe(value, path, args)
  local modules, has_input_flags = summary.partition_leaves(value, path), args.shape or args.example
  if #modules ~= 1 then
    if has_input_flags then
      errors.fail("%s: --shape and --example are for a file with one model, and this has %d", path, #modules)
    end
    return summary.describe(value, path), modules[1] and "multiply-adds need one model, which --key chooses"
  end
  local example, missing = input_file.build_example(modules[1].value, args)
  if has_input_flags or not example then
    return summary.describe(value, path, example), missing and "multiply-adds need " .. missing
  end
  local is_ok, result = try(summary.describe, value, path, example)
  if is_ok then
    return result
  end
  return summary.describe(value, path),
    "multiply-adds need --example, since inputs of zeros fail: " .. get_cause(result)
end

---@param argv string[]
function inspect.main(argv)
  local paths, args = command_line.parse("inspect", inspect, argv, FLAGS, input_file.FLAGS)
  args.module = (args.shape or args.example) ~= nil
  local value, file_info = input_file.open(paths[1], args, nil, true)
  local result, note = describe(value, paths[1], args)
  result.path, result.format, result.file_bytes, result.notes =
    paths[1], file_info.format.name, file_info.size, { note }
  result.captures = file_info.captures and file_info.captures[1] and file_info.captures
  if next(file_info.metadata) then
    result[file_info.metadata[1] and "columns" or "metadata"] = file_info.metadata
  end
  early_exit.succeed(args.json and json.encode(result) or format_summary(result, args.tensors))
end

return inspect
