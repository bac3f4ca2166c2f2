-- RNN, GRU and LSTM: stacks of recurrent layers over whole sequences, in one direction or both.
local arguments = require "shears.base.arguments"
local class = require "shears.base.class"
local errors = require "shears.base.errors"
local ops = require("shears.core").ops
local rnn_base = require "shears.nn.rnn.base"
local sequences = require "shears.nn.rnn.sequences"
local stack = require("shears.tensor").functions.stack

local map_tensors, settings = rnn_base.map_tensors, rnn_base.SETTINGS

---Internal.
---@param fields {num_layers: integer, bidirectional: boolean} a module, or its arguments
---@return string[]
local function list_suffixes(fields)
  local suffixes = {}
  for depth = 0, fields.num_layers - 1 do
    suffixes[#suffixes + 1] = "_l" .. depth
    if fields.bidirectional then
      suffixes[#suffixes + 1] = "_l" .. depth .. "_reverse"
    end
  end
  return suffixes
end

---@param self shears.Recurrent
---@param args table<string, any>
local function setup(self, args)
  local name, proj_size = self.class_name, args.proj_size or 0
  if proj_size >= args.hidden_size then
    local message = "%s: proj_size: expected less than the hidden_size of %d, got %d"
    errors.fail(message, name, args.hidden_size, proj_size)
  elseif args.reverse and args.bidirectional then
    errors.fail("%s: reverse cannot be combined with bidirectional", name)
  elseif args.dropout > 0 and args.num_layers == 1 then
    errors.warn("%s: dropout is applied between layers, so it has no effect if num_layers is 1", name)
  end
  local direction_count = args.bidirectional and 2 or 1
  local output_size = direction_count * (proj_size > 0 and proj_size or args.hidden_size)
  for index, suffix in ipairs(list_suffixes(args)) do
    rnn_base.add_unit(self, suffix, index <= direction_count and args.input_size or output_size, args)
  end
end

---@param self shears.Recurrent
---@param units shears.RecurrentUnit[]
---@param input shears.Tensor [steps, batch, features]
---@param initial shears.Tensor[] the initial states, each of [units, batch, size]
---@param lengths shears.Tensor?
---@return shears.Tensor output
---@return shears.Tensor[] final the final states
local function run_stack(self, units, input, initial, lengths)
  local direction_count, hiddens, cells = self.bidirectional and 2 or 1, {}, {}
  for depth = 1, self.num_layers do
    if depth > 1 and self.dropout > 0 then
      input = ops.dropout(input, self.dropout, self.training)
    end
    local outputs = {}
    for direction = 1, direction_count do
      local index = (depth - 1) * direction_count + direction
      local unit = units[index]
      unit.hidden, unit.cell = table.unpack(map_tensors(initial, "select", 1, index))
      unit.lengths, unit.reverse = lengths, direction == 2 or self.reverse
      outputs[direction], hiddens[index], cells[index] = rnn_base.run_unit(self, unit, input)
    end
    input = direction_count == 1 and outputs[1] or ops.cat(outputs, 3)
  end
  return input, { stack(hiddens), cells[1] and stack(cells) }
end

---@param self shears.Recurrent
---@param units shears.RecurrentUnit[]
---@param args table<string, any>
---@return shears.Tensor output, shears.Tensor[] final
local function run_padded(self, units, args)
  local input, name = args.input, self.class_name
  rnn_base.check_input(self, input, units[1], 3)
  local is_batched = input:dim() == 3
  if not is_batched then
    input = input:unsqueeze(2)
  elseif self.batch_first then
    input = input:transpose(1, 2)
  end
  local initial =
    rnn_base.check_states(self, args.hx, units[1], { #units, is_batched and input:size(2) or nil })
  local lengths = args.lengths and sequences.parse_lengths(name, args.lengths, input:size(2))
  local output, final =
    run_stack(self, units, input, is_batched and initial or map_tensors(initial, "unsqueeze", 2), lengths)
  if not is_batched then
    return output:squeeze(2), map_tensors(final, "squeeze", 2)
  end
  return self.batch_first and output:transpose(1, 2) or output, final
end

---The states are in the original order of the sequences; the computation uses them sorted by length.
---@param self shears.Recurrent
---@param units shears.RecurrentUnit[]
---@param args table<string, any>
---@return shears.PackedSequence output, shears.Tensor[] final
local function run_packed(self, units, args)
  local packed = args.input
  if args.lengths then
    errors.fail("%s: lengths cannot be combined with a PackedSequence", self.class_name)
  elseif packed.data:dim() ~= 2 then
    errors.raise_expected(self.class_name, "packed data of shape [elements, features]", packed.data)
  end
  rnn_base.check_input(self, packed.data, units[1], 2)
  local input, lengths, indices = sequences.pad_sorted(packed, 0)
  local initial = rnn_base.check_states(self, args.hx, units[1], { #units, input:size(2) })
  local sorted, unsorted = packed.sorted_indices, packed.unsorted_indices
  initial = sorted and map_tensors(initial, "index_select", 2, sorted) or initial
  local output, final = run_stack(self, units, input, initial, lengths)
  final = unsorted and map_tensors(final, "index_select", 2, unsorted) or final
  local data = output:flatten(1, 2):index_select(1, indices)
  return sequences.PackedSequence(data, packed.batch_sizes, sorted, unsorted), final
end

---@param name string
---@param operator "rnn"|"gru"|"lstm"
---@param extra_setting shears.Parameter
---@param extra_index integer? by default, directly before `reverse`
---@return any
local function define_rnn(name, operator, extra_setting, extra_index)
  local parameters = {
    settings.input_size,
    settings.hidden_size,
    { "num_layers", "size", 1 },
    settings.bias,
    { "batch_first", "boolean", false },
    { "dropout", "fraction", 0 },
    { "bidirectional", "boolean", false },
    { "reverse", "boolean", false },
  }
  table.insert(parameters, extra_index or #parameters, extra_setting)
  local Layer = rnn_base.define(name, operator, parameters, setup)
  local parse = arguments.create_parser(
    name,
    { { "input", "any" }, { "hx", "tensor|array?" }, { "lengths", "tensor|integers?" } }
  )
  Layer.list_suffixes = list_suffixes

  ---@param ... any input, a tensor or a PackedSequence; hx, the initial state; lengths, one per sequence
  ---@return shears.Tensor|shears.PackedSequence output of the top layer at every step
  ---@return shears.Tensor|shears.Tensor[] state the final state, which is `{h, c}` for an LSTM
  function Layer:forward(...)
    local args = parse(...)
    local is_packed = class.is_instance(args.input, sequences.PackedSequence)
    if not is_packed then
      args.input = arguments.check(name .. ": input", args.input, "tensor")
    end
    local output, final = (is_packed and run_packed or run_padded)(self, rnn_base.read_units(self), args)
    return output, operator == "lstm" and final or final[1]
  end

  return Layer
end

return {
  ---A stack of simple recurrent layers over a whole sequence, in one direction or both.
  RNN = define_rnn("RNN", "rnn", settings.nonlinearity, 4),
  ---A stack of gated recurrent units over a whole sequence. The gates are reset, update and new.
  GRU = define_rnn("GRU", "gru", settings.linear_before_reset),
  ---A stack of LSTM layers over a whole sequence. The gates are input, forget, cell and output.
  LSTM = define_rnn("LSTM", "lstm", { "proj_size", "count", 0 }),
}
