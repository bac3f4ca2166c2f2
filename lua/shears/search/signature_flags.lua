-- The flags that describe a model's inputs and outputs, which `compile`, `convert`, `bench` and `prune` share.
local early_exit = require "shears.base.early_exit"
local flags = require "shears.base.flags"

local signature_flags = {}

---In the order of the help. Each may be repeated, and takes comma-separated items.
---@type shears.Flag[]
signature_flags.FLAGS = {
  { "state", "a recurrent input and the output that feeds it; or none", value = "IN=OUT", repeats = true },
  { "input_names", "one for each input", value = "NAME,...", repeats = true },
  { "output_names", "one for each output", value = "NAME,...", repeats = true },
  { "batch_dims", "the batch dimension, from 1; or none", value = "[NAME=]DIM,...", repeats = true },
}

---@param values string[]?
---@return string[]?
local function split_items(values)
  return values and flags.parse_list(table.concat(values, ","), tostring)
end

---@param items string[]?
---@return (table<string, string>|false)?
local function parse_state(items)
  if items and items[1] == "none" and #items == 1 then
    return false
  end
  local state = {}
  for _, item in ipairs(items or {}) do
    local input, output = item:match "^([^=]+)=([^=]+)$"
    if not input then
      early_exit.fail_usage(("--state: expected IN=OUT or none, got '%s'"):format(item))
    elseif state[input] then
      early_exit.fail_usage(("--state: %s is given twice"):format(input))
    end
    state[input] = output
  end
  return items and state
end

---@param items string[]?
---@return shears.BatchDims?
local function parse_batch_dims(items)
  if not items then
    return nil
  end
  local dims = {}
  for _, item in ipairs(items) do
    local name, text = item:match "^(.+)=", item:match "[^=]*$"
    local dim = text:find "^%-?%d+$" and math.tointeger(tonumber(text)) or false
    if not (dim or text == "none" or text == "false") or not name and items[2] then
      local message =
        "--batch-dims: expected one DIM, or NAME=DIM for each port, where DIM may be none; got '%s'"
      early_exit.fail_usage(message:format(item))
    elseif not name then
      return dim
    end
    dims[name] = dim
  end
  return dims
end

---Converts the flags' values to the options of the same names of `sh.compile`.
---@param args table<string, any>
---@return table<string, any>
function signature_flags.to_options(args)
  return {
    state = parse_state(split_items(args.state)),
    input_names = split_items(args.input_names),
    output_names = split_items(args.output_names),
    batch_dims = parse_batch_dims(split_items(args.batch_dims)),
  }
end

return signature_flags
