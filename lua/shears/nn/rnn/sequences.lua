-- `sh.nn.utils.rnn`: batches of sequences of unequal length, padded or packed.
local arguments = require "shears.base.arguments"
local class = require "shears.base.class"
local composite_helpers = require "shears.tensor.composite_helpers"
local core = require "shears.core"
local errors = require "shears.base.errors"
local functions = require("shears.tensor").functions

local define, range, ops = composite_helpers.define, composite_helpers.arange, core.ops

local BATCH_FIRST, LENGTHS = { "batch_first", "boolean", false }, { "lengths", "tensor|integers" }
local ENFORCE_SORTED, PADDING = { "enforce_sorted", "boolean", true }, { "padding_value", "number", 0 }

local sequences, public = {}, {}
sequences.public = public

---The elements of all sequences, step by step, and within a step from the longest sequence to the shortest.
---@class shears.PackedSequence: shears.Object
---@field data shears.Tensor one row for each element
---@field batch_sizes shears.Tensor the number of sequences at each step
---@field sorted_indices shears.Tensor? the original index of each sorted sequence, from 0
---@field unsorted_indices shears.Tensor? the inverse permutation
---@overload fun(...: any): shears.PackedSequence
local PackedSequence = class.Object:extend "PackedSequence"
sequences.PackedSequence, public.PackedSequence = PackedSequence, PackedSequence

local parse_packed = arguments.create_parser("PackedSequence", {
  { "data", "tensor" },
  { "batch_sizes", "tensor" },
  { "sorted_indices", "tensor?" },
  { "unsorted_indices", "tensor?" },
})

---@param ... any data, batch_sizes, sorted_indices, unsorted_indices
function PackedSequence:init(...)
  local args = parse_packed(...)
  composite_helpers.check_rank("PackedSequence", "batch_sizes", args.batch_sizes, 1, 1)
  composite_helpers.check_counts("PackedSequence", "batch_sizes", args.batch_sizes)
  local sizes, total = args.batch_sizes:tolist(), 0
  for step, size in ipairs(sizes) do
    if size > (sizes[step - 1] or size) then
      errors.fail("PackedSequence: batch_sizes must not increase, got %d after %d", size, sizes[step - 1])
    end
    total = total + size
  end
  if total == 0 or args.data.shape[1] ~= total then
    local expected = ("a row count equal to the sum of batch_sizes, %d, and above 0"):format(total)
    errors.raise_expected("PackedSequence: data", expected, args.data)
  end
  for _, name in ipairs { "sorted_indices", "unsorted_indices" } do
    if args[name] and not args[name]:sort():equal(range(sizes[1])) then
      local expected = ("a permutation of 0 to %d"):format(sizes[1] - 1)
      errors.raise_expected("PackedSequence: " .. name, expected, args[name])
    end
  end
  self.data, self.batch_sizes, self.sorted_indices = args.data, args.batch_sizes, args.sorted_indices
  self.unsorted_indices = args.unsorted_indices or args.sorted_indices and args.sorted_indices:argsort()
end

---Returns `lengths` as a tensor. Raises unless it has `batch_size` integers.
---@param name string
---@param lengths shears.Tensor|integer|integer[]
---@param batch_size integer
---@return shears.Tensor
function sequences.parse_lengths(name, lengths, batch_size)
  local tensor = core.is_tensor(lengths) and lengths
    or functions.tensor(composite_helpers.to_array(lengths --[[@as any]]), "int64")
  ---@cast tensor shears.Tensor
  if tensor:is_floating_point() or tensor:dim() ~= 1 or tensor:size(1) ~= batch_size then
    errors.raise_expected(
      name .. ": lengths",
      ("%d integers, one for each sequence"):format(batch_size),
      tensor
    )
  end
  return tensor
end

---Returns the flat indices, from 0, of the true elements of a [steps, batch] mask.
---@param is_valid shears.Tensor
---@return shears.Tensor
local function find_flat_indices(is_valid)
  return is_valid:flatten():nonzero():squeeze(2)
end

---Pads a packed batch, and leaves it sorted.
---@param packed shears.PackedSequence
---@param padding number
---@param step_count integer? the length of the longest sequence by default
---@return shears.Tensor padded [steps, batch, ...]
---@return shears.Tensor lengths
---@return shears.Tensor indices of the packed elements in `padded`, with steps and batch flattened
function sequences.pad_sorted(packed, padding, step_count)
  local data, sizes = packed.data, packed.batch_sizes
  local batch_size = sizes[1]:item()
  local is_valid = range(batch_size):lt(sizes:unsqueeze(2))
  local indices = find_flat_indices(is_valid)
  step_count = step_count or sizes:size(1)
  local padded = ops.full({ step_count * batch_size, table.unpack(data.shape, 2) }, padding, data.dtype)
  return padded:index_copy(1, indices, data):unflatten(1, { step_count, batch_size }),
    is_valid:sum(1),
    indices
end

---@param name string
---@param parameter string
---@param padded shears.Tensor
---@param lengths shears.Tensor|integer[]
---@param batch_first boolean
---@param min_length integer
---@return shears.Tensor padded with the steps first
---@return shears.Tensor lengths
local function check_padded(name, parameter, padded, lengths, batch_first, min_length)
  if padded:dim() < 2 then
    errors.raise_expected(name .. ": " .. parameter, "at least two dimensions, steps and batch", padded)
  end
  padded = batch_first and padded:transpose(1, 2) or padded
  local length_tensor, step_count = sequences.parse_lengths(name, lengths, padded:size(2)), padded:size(1)
  for i, length in ipairs(length_tensor:long():tolist()) do
    if length < min_length or length > step_count then
      local message = "%s: lengths: expected %d to %d steps, got %d for sequence %d"
      errors.fail(message, name, min_length, step_count, length, i)
    end
  end
  return padded, length_tensor
end

---Packs a padded batch. `lengths` must be in descending order, unless `enforce_sorted` is false.
---@type fun(input: shears.Tensor, lengths: shears.Tensor|integer[], ...: any): shears.PackedSequence
public.pack_padded_sequence = define(
  "pack_padded_sequence",
  { composite_helpers.INPUT, LENGTHS, BATCH_FIRST, ENFORCE_SORTED },
  function(input, lengths, batch_first, enforce_sorted)
    input, lengths = check_padded("pack_padded_sequence", "input", input, lengths, batch_first, 1)
    if lengths:numel() == 0 then
      errors.fail "pack_padded_sequence: expected at least one sequence"
    end
    local sorted_lengths, order = lengths:sort { descending = true }
    if enforce_sorted and not sorted_lengths:equal(lengths) then
      errors.fail "pack_padded_sequence: lengths: expected descending order, or {enforce_sorted = false}"
    end
    local is_valid = range(sorted_lengths[1]:item()):unsqueeze(2):lt(sorted_lengths)
    input = enforce_sorted and input or input:index_select(2, order)
    local data = input:flatten(1, 2):index_select(1, find_flat_indices(is_valid))
    return PackedSequence(data, is_valid:sum(2), not enforce_sorted and order or nil)
  end
)

---Returns the padded batch, in its order before packing, and the lengths.
---@type fun(sequence: shears.PackedSequence, ...: any): shears.Tensor, shears.Tensor
public.pad_packed_sequence = define(
  "pad_packed_sequence",
  { { "sequence", "any" }, BATCH_FIRST, PADDING, { "total_length", "size?" } },
  function(packed, batch_first, padding, total_length)
    if not class.is_instance(packed, PackedSequence) then
      errors.raise_expected("pad_packed_sequence: sequence", "a PackedSequence", packed)
    end
    local max_length = packed.batch_sizes:size(1)
    if total_length and total_length < max_length then
      errors.raise_expected(
        "pad_packed_sequence: total_length",
        ("at least %d"):format(max_length),
        total_length
      )
    end
    local padded, lengths = sequences.pad_sorted(packed, padding, total_length)
    local order = packed.unsorted_indices
    if order then
      padded, lengths = padded:index_select(2, order), lengths:index_select(1, order)
    end
    return batch_first and padded:transpose(1, 2) or padded, lengths
  end
)

---Formats the shape of a sequence, as in "[steps, 3]".
---@param sequence shears.Tensor
---@return string
local function format_sequence_shape(sequence)
  return "[" .. table.concat({ "steps", table.unpack(sequence.shape, 2) }, ", ") .. "]"
end

---@param name string
---@param list shears.Tensor[]
---@return integer[] lengths
---@return integer max_length
local function get_lengths(name, list)
  composite_helpers.check_tensors(name .. ": sequences", list)
  local lengths, max_length = {}, 0
  local expected = format_sequence_shape(list[1])
  for i, sequence in ipairs(list) do
    if sequence:dim() == 0 or format_sequence_shape(sequence) ~= expected then
      errors.raise_expected(("%s: sequences[%d]"):format(name, i), "the shape " .. expected, sequence)
    end
    lengths[i], max_length = sequence:size(1), math.max(max_length, sequence:size(1))
  end
  return lengths, max_length
end

---Stacks sequences, each padded to the length of the longest.
---@type fun(sequences: shears.Tensor[], batch_first?: boolean, padding_value?: number, ...: any): shears.Tensor
public.pad_sequence = define(
  "pad_sequence",
  { { "sequences", "array" }, BATCH_FIRST, PADDING, { "padding_side", { "right", "left" }, "right" } },
  function(list, batch_first, padding, side)
    local lengths, max_length = get_lengths("pad_sequence", list)
    local padded = {}
    for i, sequence in ipairs(list) do
      local filler =
        ops.full({ max_length - lengths[i], table.unpack(sequence.shape, 2) }, padding, sequence.dtype)
      padded[i] = ops.cat(side == "right" and { sequence, filler } or { filler, sequence })
    end
    return functions.stack(padded, batch_first and 1 or 2)
  end
)

---Returns the sequences of a padded batch, as views.
---@type fun(padded_sequences: shears.Tensor, lengths: shears.Tensor|integer[], ...: any): shears.Tensor[]
public.unpad_sequence = define(
  "unpad_sequence",
  { { "padded_sequences", "tensor" }, LENGTHS, BATCH_FIRST },
  function(padded, lengths, batch_first)
    padded, lengths = check_padded("unpad_sequence", "padded_sequences", padded, lengths, batch_first, 0)
    local list = {}
    for i, length in ipairs(lengths:long():tolist()) do
      list[i] = padded:select(2, i):narrow(1, 1, length)
    end
    return list
  end
)

---Packs an array of sequences.
---@type fun(sequences: shears.Tensor[], enforce_sorted?: boolean): shears.PackedSequence
public.pack_sequence = define(
  "pack_sequence",
  { { "sequences", "array" }, ENFORCE_SORTED },
  function(list, enforce_sorted)
    local lengths = get_lengths("pack_sequence", list)
    return public.pack_padded_sequence(public.pad_sequence(list), lengths, false, enforce_sorted)
  end
)

---Returns the sequences of a PackedSequence, as an array.
---@type fun(packed_sequences: shears.PackedSequence): shears.Tensor[]
public.unpack_sequence = define("unpack_sequence", { { "packed_sequences", "any" } }, function(packed)
  return public.unpad_sequence(public.pad_packed_sequence(packed))
end)

return sequences
