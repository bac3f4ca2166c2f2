-- The file that a command reads: the flags that control reading it, and the example that a model in it runs on.
local arrays = require "shears.base.arrays"
local container_metadata = require "shears.base.container_metadata"
local core = require "shears.core"
local csv = require "shears.files.csv"
local early_exit = require "shears.base.early_exit"
local errors = require "shears.base.errors"
local files = require "shears.files"
local flags = require "shears.base.flags"
local graphs = require "shears.graph"
local number_format = require "shears.report.number_format"
local plan = require "shears.compile.plan"
local ports = require "shears.graph.signature.ports"
local summary = require "shears.report.summary"
local tensors = require "shears.files.tensors"

local input_file = {}

local MAX_PRINTED_NAMES = 8

---@param text string
---@return integer?
local function parse_integer(text)
  return text:find "^%-?%d+$" and math.tointeger(tonumber(text)) or nil
end

---@param parse fun(text: string): any
---@return fun(text: string): any[]?
local function create_list_parser(parse)
  return function(text)
    return flags.parse_list(text, function(item)
      return item ~= "" and parse(item) or nil
    end)
  end
end

---@param text string
---@return integer?
local function parse_count(text)
  return text:find "^%d+$" and parse_integer(text) or nil
end

---@param text string
---@return {name: string?, sizes: integer[]}?
local function parse_shape(text)
  local sizes = create_list_parser(parse_count)((text:match("[^=]*$"):gsub("x", ",")))
  return sizes and { name = text:match "^(.*)=", sizes = sizes }
end

---@type shears.Flag[]
input_file.MODEL_FLAGS = {
  { "key", "only this part of the file, as in model or model.actor", value = "NAME" },
  {
    "shape",
    "the shape of a model's input, once for each",
    value = "[NAME=]N,N,...",
    parse = parse_shape,
    repeats = true,
  },
  { "example", "a file with a model's input, or with all of them by name", value = "FILE" },
  { "code", "whether a checkpoint may hold Lua functions; yes by default", negates = true },
  { "outputs", "ONNX: keep only these values", value = "NAME,...", parse = create_list_parser(tostring) },
}

local CSV_FLAGS = {
  {
    "columns",
    "CSV: read only these, by name or from 1",
    value = "COLUMN,...",
    parse = create_list_parser(function(text)
      return parse_integer(text) or text
    end),
  },
  { "header", "CSV: whether the first row holds names; guessed by default", negates = true },
  { "skip", "CSV: skip this many lines", value = "N", parse = parse_count },
  {
    "separator",
    "CSV: the character between cells, or 'tab'",
    value = "CHARACTER",
    parse = function(text)
      return (text == "tab" or text == "\\t") and "\t" or text
    end,
  },
  { "decimal", "CSV: the decimal mark, '.' or ','", value = "MARK" },
  { "dtype", "CSV: float32, float64 or int64", value = "TYPE" },
}

---@type shears.Flag[]
input_file.FLAGS =
  table.move(CSV_FLAGS, 1, #CSV_FLAGS, #input_file.MODEL_FLAGS + 1, { table.unpack(input_file.MODEL_FLAGS) })

local LOAD_OPTIONS =
  { "module", "code", "outputs", "columns", "header", "skip", "separator", "decimal", "dtype" }

---@param leaves {name: string}[]
---@return string
function input_file.list_names(leaves)
  local names = {}
  for i = 1, math.min(#leaves, MAX_PRINTED_NAMES) do
    names[i] = number_format.sanitize(leaves[i].name)
  end
  return table.concat(names, ", ") .. (#leaves > #names and (" and %d more"):format(#leaves - #names) or "")
end

---The part of a value at a dotted name. Keys may contain dots, as those of a state dict do,
---and then the part is all entries that start with the name.
---@param value any
---@param name string
---@return any
local function find_part(value, name)
  if getmetatable(value) == "shears.Module" then
    for path, module in value:named_modules() do
      if path == name then
        return module
      end
    end
    value = tensors.get_state_dict(value, true)
  end
  local entries = container_metadata.new("dict", "collections.OrderedDict")
  for _, key in ipairs(type(value) == "table" and container_metadata.get_keys(value) or {}) do
    local key_text = tostring(key)
    local inner = name:sub(1, #key_text + 1) == key_text .. "."
        and find_part(value[key], name:sub(#key_text + 2))
      or nil
    if key_text == name or inner ~= nil then
      return inner or value[key]
    elseif key_text:sub(1, #name + 1) == name .. "." then
      container_metadata.set(entries, key_text:sub(#name + 2), value[key])
    end
  end
  return next(entries) and entries or nil
end

---@param path string
---@param args table<string, any> the flags' values, and `module` if the command runs the model
---@param csv_copy_path string? if the file is a CSV file, it is also written there with all its digits
---@param allows_rounding boolean? of the integers of a CSV file that float64 cannot hold
---@return any value
---@return shears.FileInfo
function input_file.open(path, args, csv_copy_path, allows_rounding)
  local options = {}
  for _, name in ipairs(LOAD_OPTIONS) do
    options[name] = args[name]
  end
  local value, file_info = files.read(path, options, {
    CSV = function(file, _, csv_options)
      return csv.load_for_command(file, path, csv_options, csv_copy_path, allows_rounding)
    end,
  })
  if not args.key then
    return value, file_info
  end
  local part = find_part(value, args.key)
  if part == nil then
    local keys = type(value) == "table" and container_metadata.get_keys(value) or {}
    errors.raise_unknown(path, "key", args.key, arrays.map(keys, tostring))
  end
  return part, file_info
end

---The one model in a file.
---@param value any
---@param path string
---@return shears.Module
---@return {name: string}[] others what else the file holds
function input_file.find_model(value, path)
  local modules, tensor_leaves, others = summary.partition_leaves(value, path)
  if modules[2] then
    errors.fail("%s: expected one model, got %s; --key chooses one", path, input_file.list_names(modules))
  elseif not modules[1] then
    local reason = plan.is_plan(value) and "a plan cannot be converted back to a model"
      or "this file has no forward; export the model as ONNX or .pt2, or load its weights into a module in a recipe"
    errors.fail("%s: expected a model, but %s", path, reason)
  end
  return modules[1].value, arrays.extend(tensor_leaves, others)
end

---The flags' value for each input, by position or by name: a tensor or a shape.
---@param args table<string, any>
---@return {name: string?, tensor: shears.Tensor?, sizes: integer[]?}[]
local function list_flag_inputs(args)
  local flag_inputs = {}
  if args.example then
    local _, tensor_leaves = summary.partition_leaves(files.load(args.example), args.example)
    for i, leaf in ipairs(tensor_leaves) do
      flag_inputs[i] = { name = #tensor_leaves > 1 and leaf.name or nil, tensor = leaf.value }
    end
  end
  return table.move(args.shape or {}, 1, #(args.shape or {}), #flag_inputs + 1, flag_inputs)
end

---@param inputs {name: string}[]
---@param flag_inputs table[]
---@return table<integer, table> by the position of the input
local function match_inputs(inputs, flag_inputs)
  local position_by_name, matched = ports.index_by_name(inputs), {}
  for index, flag_input in ipairs(flag_inputs) do
    local position = position_by_name[flag_input.name]
      or (not flag_input.name or flag_input.name:find "^arr_%d+$") and index
    if not inputs[position] then
      local actual = flag_input.name and "'" .. flag_input.name .. "'" or #flag_inputs .. " inputs"
      local message = "expected the model's inputs (%s), got %s"
      early_exit.fail_usage(message:format(input_file.list_names(inputs), actual))
    end
    matched[position] = flag_input
  end
  return matched
end

---The arguments to run a model on: the flags' values, and zeros of the declared shapes with a batch of one.
---@param model shears.Module
---@param args table<string, any>
---@param input_names string[]? replace the declared names
---@return shears.Tensor[]? example
---@return string? missing the required information, if there is no example
function input_file.build_example(model, args, input_names)
  local graph, flag_inputs, inputs, example = graphs.get_graph(model), list_flag_inputs(args), {}, {}
  local interface = model.onnx_interface or model.default_ports
  local declared = interface and interface.inputs or graph and graph:get_inputs()
  if not declared and not flag_inputs[1] then
    return nil, "the shapes of the inputs, which --shape or --example gives"
  end
  for index, input in ipairs(declared or flag_inputs) do
    inputs[index] = { name = input_names and input_names[index] or input.name or "input" .. index }
  end
  local matched = match_inputs(inputs, flag_inputs)
  for index, input in ipairs(inputs) do
    local declaration, flag_input = declared and declared[index] or {}, matched[index] or {}
    local sizes = flag_input.sizes or ports.get_declared_shape(declaration)
    if not (flag_input.tensor or sizes) then
      return nil,
        ("the shape of %s, which --shape %s=N,N,... or --example gives"):format(input.name, input.name)
    end
    example[index] = flag_input.tensor or core.ops.full(sizes, 0, declaration.dtype or "float32")
  end
  return example
end

return input_file
