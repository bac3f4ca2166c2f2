-- `shears convert`: reads one file and writes another, keeping as much as the second format can hold.
local arguments = require "shears.base.arguments"
local arrays = require "shears.base.arrays"
local command_line = require "shears.cli.command_line"
local compile = require "shears.cli.compile"
local container_metadata = require "shears.base.container_metadata"
local core = require "shears.core"
local csv = require "shears.files.csv"
local early_exit = require "shears.base.early_exit"
local errors = require "shears.base.errors"
local files = require "shears.files"
local flags = require "shears.base.flags"
local input_file = require "shears.search.input_file"
local json = require "shears.base.json"
local maps = require "shears.base.maps"
local outputs = require "shears.files.outputs"
local plan = require "shears.compile.plan"
local signature_flags = require "shears.search.signature_flags"
local size_text = require("shears.compile.explain").format_size
local summary = require "shears.report.summary"
local tensors = require "shears.files.tensors"

local convert = { synopsis = "IN OUT", summary = "write a file in the format that OUT's extension names" }

local FLAGS = {
  { "json", "give the result as JSON" },
  { "masks", "write a model's originals and masks, instead of its effective weights" },
  { "compress", "npz: deflate the arrays" },
}

---@class shears.cli.Conversion
---@field path string of the input
---@field file_info shears.FileInfo
---@field args table<string, any> the flags' values
---@field options table for `sh.save`
---@field left_out {name: string}[]

---@param value any
---@return boolean
local function is_plain_data(value)
  return core.is_tensor(value)
    or type(value) == "number"
    or type(value) == "string"
    or type(value) == "boolean"
end

---Replaces, in place, each module by its state dict, and removes what only a checkpoint can hold.
---@param root any
---@param conversion shears.cli.Conversion
---@return any
local function reduce_to_data(root, conversion)
  for _, leaf in ipairs(select(3, summary.partition_leaves(root, conversion.path))) do
    conversion.left_out[#conversion.left_out + 1] = not is_plain_data(leaf.value) and leaf or nil
  end
  local reduced = {}
  local function reduce(value)
    if is_plain_data(value) or reduced[value] then
      return reduced[value] or value
    elseif arguments.is_module(value) then
      reduced[value] = tensors.get_state_dict(value, not conversion.args.masks)
    elseif arguments.is_tensor_subclass(value) then
      reduced[value] = arguments.to_dense(value)
    elseif arguments.is_plain_table(value) then
      reduced[value] = value
      for _, key in ipairs(container_metadata.get_keys(value)) do
        if value[key] ~= nil then
          value[key] = reduce(value[key])
        end
      end
    end
    return reduced[value]
  end
  local data = reduce(root)
  if data == nil then
    errors.raise_expected(conversion.path, "a model or tensors", root)
  end
  return data
end

---@param value any
---@param conversion shears.cli.Conversion
---@return shears.Leaf[]
local function list_tensors(value, conversion)
  local leaves, others = tensors.flatten(reduce_to_data(value, conversion), conversion.path)
  arrays.extend(conversion.left_out, others)
  if not leaves[1] then
    errors.fail("%s: expected tensors, got none", conversion.path)
  end
  leaves[1].name = core.is_tensor(value) and "tensor" or leaves[1].name
  return leaves
end

---@param value any
---@param conversion shears.cli.Conversion
---@return table
local function extract_named_tensors(value, conversion)
  return tensors.to_dict(list_tensors(value, conversion), conversion.path)
end

---@param value any
---@param conversion shears.cli.Conversion
---@return shears.Tensor
local function extract_single_tensor(value, conversion)
  local leaves = list_tensors(value, conversion)
  if leaves[2] then
    errors.fail(
      "%s: expected one tensor, got %s; --key chooses one",
      conversion.path,
      input_file.list_names(leaves)
    )
  end
  return leaves[1].value
end

---@param value any
---@param conversion shears.cli.Conversion
---@return shears.Module
local function extract_model(value, conversion)
  local model, left_out = input_file.find_model(value, conversion.path)
  conversion.left_out = left_out
  return model
end

---The flags that only an output which is traced takes.
local TRACING_FLAGS = { "shape", "example", table.unpack(arrays.pluck(signature_flags.FLAGS, 1)) }

---@param args table<string, any> the flags' values
---@return string? name
local function find_tracing_flag(args)
  for _, name in ipairs(TRACING_FLAGS) do
    if args[name] then
      return name
    end
  end
end

---For each output format, converts the loaded value to the argument of `sh.save`.
---@type table<string, fun(value: any, conversion: shears.cli.Conversion): any>
local PREPARE = {
  checkpoint = function(value)
    return value
  end,
  PyTorch = reduce_to_data,
  safetensors = extract_named_tensors,
  npz = extract_named_tensors,
  npy = extract_single_tensor,
  CSV = function(value, conversion)
    conversion.options.header = conversion.file_info.metadata[1] and conversion.file_info.metadata
    return extract_single_tensor(value, conversion)
  end,
  ONNX = function(value, conversion)
    local model, args = extract_model(value, conversion), conversion.args
    local options = maps.merge(conversion.options, signature_flags.to_options(args))
    if args.shape or args.example or not model.onnx_interface then
      local example, missing = input_file.build_example(model, args, options.input_names)
      options.example = example or errors.fail("%s: converting this model needs %s", conversion.path, missing)
    end
    return model
  end,
  plan = function(value, conversion)
    if plan.is_plan(value) and not find_tracing_flag(conversion.args) then
      return value
    end
    return compile.compile_model(extract_model(value, conversion), conversion.path, conversion.args)
  end,
}

---@param args table<string, any> the flags' values
---@param format string the name of the output's
local function check_flags(args, format)
  local is_traced = format == "ONNX" or format == "plan"
  if args.compress and format ~= "npz" then
    early_exit.fail_usage "--compress is for .npz"
  elseif args.masks and (is_traced or format == "checkpoint") then
    early_exit.fail_usage "--masks is for the formats that hold only tensors"
  elseif args.state and format ~= "plan" then
    early_exit.fail_usage "--state is for .plan"
  elseif find_tracing_flag(args) and not is_traced then
    early_exit.fail_usage(flags.format_name(assert(find_tracing_flag(args))) .. " is for .onnx and .plan")
  end
end

---Reads `input`, and writes it to `output`.
---@param input string
---@param output string
---@param format shears.Format of `output`
---@param args table<string, any> the flags' values
---@return shears.cli.Conversion
local function convert_file(input, output, format, args)
  local _ <close> = outputs.reserve { output }
  local copy_path = format == csv and not (args.dtype or args.key) and output or nil
  args.module = format.name == "ONNX" or format.name == "plan"
  local value, file_info = input_file.open(input, args, copy_path)
  local conversion = {
    path = input,
    file_info = file_info,
    args = args,
    options = { compress = args.compress or nil },
    left_out = {},
  }
  if (format.name == "safetensors" or format.name == "checkpoint") and not file_info.metadata[1] then
    conversion.options.metadata = file_info.metadata
  end
  if not (copy_path and file_info.format == csv) then
    files.save(PREPARE[format.name](value, conversion), output, conversion.options)
  end
  return conversion
end

---@param argv string[]
function convert.main(argv)
  local paths, args =
    command_line.parse("convert", convert, argv, FLAGS, signature_flags.FLAGS, input_file.FLAGS)
  local input, output = paths[1], paths[2]
  local format, extensions = files.find_save_format(output)
  if not format then
    local message = "%s: expected a path that ends in one of %s"
    early_exit.fail_usage(message:format(output, table.concat(extensions or {}, ", ")))
  end
  ---@cast format shears.Format
  check_flags(args, format.name)
  local conversion = convert_file(input, output, format, args)
  local output_file <close> = core.open_file(output)
  local result =
    { input = input, input_format = conversion.file_info.format.name, output = output, format = format.name }
  result.file_bytes, result.left_out =
    core.get_file_size(output_file), arrays.pluck(conversion.left_out, "name")
  if conversion.left_out[1] then
    errors.warn("%s cannot store %s", output, input_file.list_names(conversion.left_out))
  end
  early_exit.succeed(
    args.json and json.encode(result)
      or ("%s: %s, %s"):format(output, format.name, size_text(result.file_bytes))
  )
end

return convert
