-- Binds each input of a signature to an array of a log, or to an output of the previous step.
local arguments = require "shears.base.arguments"
local arrays = require "shears.base.arrays"
local errors = require "shears.base.errors"
local maps = require "shears.base.maps"
local ports = require "shears.graph.signature.ports"

local binding = {}

local DIRECTIONS =
  maps.word_set "in ins input out outs output new next prev previous old init initial final 0"

---The common part of "h_in" and "h_out", "h0" and "hn", or "state" and "stateN".
---@param name string
---@return string?
local function get_stem(name)
  local tokens = {}
  for word in name:gsub("(%l)N$", "%1"):gsub("^([hc])[0n]$", "%1"):lower():gmatch "%w+" do
    tokens[#tokens + 1] = not DIRECTIONS[word] and word or nil
  end
  return table.concat(tokens, " "):match "^.*%a.*$"
end

---Returns the state pairs that the names suggest. The first input is never state.
---@param inputs {name: string}[]
---@param output_names string[]
---@return table<string, string> by the name of the input, that of the output
function binding.pair_by_name(inputs, output_names)
  local guesses, is_paired = {}, {}
  for index = 2, #inputs do
    local name, stem = inputs[index].name, get_stem(inputs[index].name)
    for _, output_name in ipairs(output_names) do
      if stem and stem == get_stem(output_name) and not (guesses[name] or is_paired[output_name]) then
        guesses[name], is_paired[output_name] = output_name, true
      end
    end
  end
  return guesses
end

---Returns the pairs that the names suggest, before or after the outputs are known.
---@param signature shears.Signature
---@return table<string, string>
local function guess_pairs(signature)
  local options, names = signature.options, {}
  local declared_names = arrays.pluck(signature.interface and signature.interface.outputs or {}, "name")
  for index, name in ipairs(options.output_names or declared_names) do
    names[index] = arguments.check(signature.error_prefix .. ": output_names", name, "string")
  end
  return options.state ~= false and binding.pair_by_name(signature.inputs, names) or {}
end

---Assigns the arrays of `log` to inputs by name, or in order to the inputs that are not state.
---@param signature shears.Signature
---@param log table<integer|string, shears.Tensor>
function binding.assign_arrays(signature, log)
  local state = maps.merge(guess_pairs(signature), signature.options.state or {})
  local count, names = 0, arrays.pluck(signature.inputs, "name")
  for _, input in ipairs(signature.inputs) do
    if not state[input.name] then
      input.array_key = log[input.name] and input.name or log[count + 1] and count + 1 or nil
      count = count + (input.array_key and 1 or 0)
    end
  end
  if count == 0 or count < #log then
    local actual = log[1] and #log .. " arrays" or table.concat(maps.sorted_keys(log), ", ")
    local message = "%s: expected data for the model's inputs (%s), excluding state; got %s"
    errors.fail(message, signature.error_prefix, table.concat(names, ", "), actual)
  end
end

---@param output shears.Port
---@param input shears.Port
---@return boolean
local function can_feed(output, input)
  return input.tensor.shape == output.tensor.shape and input.dtype == output.dtype
end

---Makes `input` state. A port of the pair whose batch dimension is not given takes that of the other.
---@param signature shears.Signature
---@param input shears.Port
---@param output_index integer
local function connect(signature, input, output_index)
  local output = signature.outputs[output_index]
  input.source, output.is_state, signature.is_recurrent = output_index, true, true
  if input.batch_dim and (output.is_default or output.declaration) then
    output.batch_dim, output.is_default = input.batch_dim, false
  elseif input.declaration and not input.batch_dim and signature.options.batch_dims == nil then
    input.batch_dim = output.batch_dim
  end
  ports.set_tensor(input, input.tensor)
  ports.set_tensor(output, output.tensor)
end

---Connects the pairs of the option `state`.
---@param signature shears.Signature
function binding.connect_state(signature)
  local option = signature.error_prefix .. ": state"
  local inputs, outputs = ports.index_by_name(signature.inputs), ports.index_by_name(signature.outputs)
  for input_name, output_name in pairs(signature.options.state or {}) do
    local input = signature.inputs[inputs[input_name]]
      or errors.raise_unknown(option, "input", input_name, maps.sorted_keys(inputs))
    local output = signature.outputs[outputs[output_name]]
      or errors.raise_unknown(option, "output", output_name, maps.sorted_keys(outputs))
    if not can_feed(output, input) then
      local actual, expected = errors.describe(output.tensor), errors.describe(input.tensor)
      local message = "%s: %s is %s, so it cannot feed %s, which is %s"
      errors.fail(message, option, output_name, actual, input_name, expected)
    end
    connect(signature, input, outputs[output_name])
  end
end

---Connects the pairs that the names suggest. Then each input that `log` lacks takes the first free output of its
---shape, other than the first output.
---@param signature shears.Signature
---@param log table<integer|string, shears.Tensor>?
function binding.guess_state(signature, log)
  local function connect_first(input, first_index, last_index)
    for index = first_index, last_index do
      local output = signature.outputs[index]
      if not (input.source or input.array_key or output.is_state) and can_feed(output, input) then
        connect(signature, input, index)
        table.insert(
          signature.notes,
          ("the output %s feeds the input %s as state"):format(output.name, input.name)
        )
        return output
      end
    end
  end
  local outputs, guesses = ports.index_by_name(signature.outputs), guess_pairs(signature)
  for _, input in ipairs(signature.inputs) do
    local index = outputs[guesses[input.name]]
    if index and not connect_first(input, index, index) and not input.source and log and log[input.name] then
      input.array_key = input.name
    end
  end
  for _, input in ipairs(signature.inputs) do
    local output = log and signature.options.state ~= false and connect_first(input, 2, #signature.outputs)
    if output then
      local message = "the data has no array for the input %s, which is taken as state only because the output %s "
        .. "has its shape; give the array, or confirm the pair with `state`"
      table.insert(signature.warnings, message:format(input.name, output.name))
    end
  end
end

---Marks the inputs that all rows share: they have no batch dimension while another has, and do not vary in `log`.
---@param signature shears.Signature
---@param log table<integer|string, shears.Tensor>?
function binding.mark_settings(signature, log)
  for _, input in ipairs(signature.inputs) do
    local array, size = (log or {})[input.array_key], input.tensor:numel()
    input.is_setting = signature.batch_size and not (input.batch_dim or input.source) or nil
    if input.is_setting and array and size > 0 and array:numel() % size == 0 then
      local rows = array:detach():reshape(-1, size)
      input.is_setting = rows:eq(rows[1]):all():item() or nil
      input.tensor = rows[1]:reshape(input.tensor.shape):to(input.dtype)
    end
  end
end

---Raises for an input that nothing feeds, and warns of the named arrays that feed no input.
---@param signature shears.Signature
---@param log table<integer|string, shears.Tensor>
function binding.check_coverage(signature, log)
  local inputs, unused_names, suffix = ports.index_by_name(signature.inputs), {}, ""
  for _, name in ipairs(maps.sorted_keys(log)) do
    unused_names[#unused_names + 1] = not inputs[name] and name ~= "episode" and name or nil
  end
  if unused_names[1] then
    local message = ("no input has the name of the data's %s"):format(table.concat(unused_names, ", "))
    table.insert(signature.warnings, message)
    suffix = "; " .. message
  end
  for _, input in ipairs(signature.inputs) do
    local message = ("the data has no array for the input %s, "):format(input.name)
    if input.is_setting and not input.array_key and signature.options.example then
      table.insert(signature.notes, message .. "which keeps the example's value")
    elseif not (input.array_key or input.source) then
      errors.fail("%s: %sand no output feeds it%s", signature.error_prefix, message, suffix)
    end
  end
end

return binding
