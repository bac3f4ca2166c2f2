-- Decides, before a file of tensors is pruned, how the result is written, so that all else stays as it was read.
local arguments = require "shears.base.arguments"
local arrays = require "shears.base.arrays"
local container_metadata = require "shears.base.container_metadata"
local core = require "shears.core"
local errors = require "shears.base.errors"
local files = require "shears.files"
local key_classification = require "shears.mask.key_classification"
local target_selection = require "shears.mask.target_selection"
local tensor_sources = require "shears.files.torch.tensor_sources"
local tensors = require "shears.files.tensors"

local state_dict_output = {}

local MAX_PRINTED_NAMES <const> = 4

---@class shears.StateDictOutput
---@field save_options shears.SaveOptions
---@field unchanged {name: string, reason: string}[] the tensors that are not pruned
---@field notes string[] lines for the user

---@class shears.StateDictOptions
---@field model string the input's path
---@field output string
---@field key string?
---@field include shears.Selectors?
---@field exclude shears.Selectors?

---@param names string[]
---@return string
local function format_names(names)
  local text = table.concat(names, ", ", 1, math.min(#names, MAX_PRINTED_NAMES))
  return #names > MAX_PRINTED_NAMES and ("%s and %d more"):format(text, #names - MAX_PRINTED_NAMES) or text
end

---Returns the tensors that pruning modifies, as a set.
---@param value table
---@param options shears.StateDictOptions
---@return table<shears.Tensor, boolean>
local function find_pruned_tensors(value, options)
  local is_pruned = {}
  for _, candidate in ipairs(target_selection.select_candidates(value, options, options.model)) do
    local target = candidate.target
    if candidate.unsupported == key_classification.QUANTIZED then
      local message = "%s: cannot prune the quantized tensor %s, which is not symmetric int8 with a known scale; "
        .. "prune the model before quantizing it, or --exclude the tensor"
      errors.fail(message, options.model, target.name)
    elseif not candidate.unsupported then
      arrays.to_set(target:list_tensors(), is_pruned)
    end
  end
  return is_pruned
end

---@param leaves shears.Leaf[]
---@param is_pruned table<shears.Tensor, boolean>
---@return {name: string, reason: string}[] unchanged
---@return string[] notes one for each reason
local function list_unchanged(leaves, is_pruned)
  local unchanged, reasons, names_by_reason = {}, {}, {}
  for _, key in ipairs(key_classification.classify(leaves)) do
    if not is_pruned[key.value] then
      local reason = key.reason or "weights that were not selected"
      unchanged[#unchanged + 1] = { name = key.name, reason = reason }
      if not names_by_reason[reason] then
        reasons[#reasons + 1], names_by_reason[reason] = reason, {}
      end
      table.insert(names_by_reason[reason], key.name)
    end
  end
  return unchanged,
    arrays.map(reasons, function(reason)
      return ("unchanged, as %s: %s"):format(reason, format_names(names_by_reason[reason]))
    end)
end

---Whether the input can be copied, with only the storages of the pruned tensors replaced.
---@param file_info shears.FileInfo
---@param options shears.StateDictOptions
---@param is_pruned table<shears.Tensor, boolean>
---@return boolean
local function can_use_template(file_info, options, is_pruned)
  for tensor in pairs(is_pruned) do
    if not tensor_sources.get(tensor) then
      return false
    end
  end
  local file <close> = core.open_file(options.model)
  return core.get_file_size(file) == file_info.size -- a pipe cannot be read again
end

---Rejects a value that `format` would store as something else.
---@param value table
---@param format shears.Format
---@param options shears.StateDictOptions
local function check_storable(value, format, options)
  local function reject(name, description)
    local hint =
      "--key selects a part of the file, and a whole PyTorch file with dense weights is written back as .pt"
    errors.fail(
      "%s: %s is %s, which cannot be written to %s as it was read; %s",
      options.model,
      name,
      description,
      options.output,
      hint
    )
  end
  local is_flat = format.name == "safetensors" or format.name == "npz"
  for _, key in ipairs(is_flat and container_metadata.get_keys(value) or {}) do
    if not core.is_tensor(value[key]) then
      reject(tostring(key), value[key] == nil and "None" or errors.describe(value[key]))
    end
  end
  local leaves, others = tensors.create_flattener(options.model, function(item)
    return arguments.is_plain_table(item) and not container_metadata.is_opaque(item) and item or nil
  end)(value)
  for _, leaf in ipairs(leaves) do
    if (tensor_sources.get(leaf.value) or {}).levels then
      reject(leaf.name, "a quantized tensor")
    elseif core.is_widened(leaf.value) then
      reject(leaf.name, "an int16, uint16, uint32 or uint64 tensor")
    end
  end
  for _, leaf in ipairs(others) do
    if container_metadata.is_opaque(leaf.value) then
      reject(leaf.name, ("a Python object (%s)"):format(container_metadata.get(leaf.value).class))
    end
  end
end

---Returns how to save the pruned copy of `value`, and what stays unchanged. Raises an error if there is nothing to
---prune, or if the output could not hold the rest.
---@param value table as it was read: not a copy
---@param file_info shears.FileInfo
---@param options shears.StateDictOptions
---@return shears.StateDictOutput
function state_dict_output.prepare(value, file_info, options)
  local is_pruned = find_pruned_tensors(value, options)
  local unchanged, notes = list_unchanged((tensors.flatten(value, options.model)), is_pruned)
  if not next(is_pruned) then
    local message = "%s: found no weight matrices to prune; --include selects other tensors%s"
    errors.fail(message, options.model, table.concat({ "", table.unpack(notes) }, "\n  "))
  end
  local format, save_options = assert((files.find_save_format(options.output))), {}
  local is_torch = format.name == "PyTorch" and file_info.format.name:find "^PyTorch" and not options.key
  if is_torch and can_use_template(file_info, options, is_pruned) then
    save_options.template = options.model
  else
    check_storable(value, format, options)
    if is_torch then
      notes[#notes + 1] = "written as dense tensors and plain containers, since a weight is sparse or a NumPy "
        .. "array, or the input is a pipe"
    elseif format.name == "safetensors" or format.name == "checkpoint" then
      save_options.metadata = file_info.metadata
    end
  end
  return { save_options = save_options, unchanged = unchanged, notes = notes }
end

return state_dict_output
