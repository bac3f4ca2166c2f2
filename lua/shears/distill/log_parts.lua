-- Converts the option `data` to logs: validates its arrays, finds the episodes, and groups the rows by shape.
local CalibrationData = require "shears.distill.calibration_data"
local arguments = require "shears.base.arguments"
local arrays = require "shears.base.arrays"
local core = require "shears.core"
local errors = require "shears.base.errors"

local T = require("shears.tensor").functions

local log_parts = {}

---Where a part was read from.
---@class shears.distill.PartSource
---@field path string
---@field column_names string[]?
---@field locate fun(row: integer, column: integer): string the position in the file

---@class shears.distill.Part
---@field label string its name in messages
---@field arrays table<integer|string, shears.Tensor>
---@field episode_ids shears.Tensor? one per row
---@field source shears.distill.PartSource?

local RANDOM_EPISODE_LENGTH = 32

---@param value any a tensor, or a table of them
---@param label string
---@return shears.distill.Part
local function create_part(value, label)
  if not (core.is_tensor(value) or arguments.is_plain_table(value) and next(value)) then
    errors.raise_expected(label, "a tensor of inputs, or a table of one for each input", value)
  end
  local part, count, last_tensor = { label = label, arrays = {} }, 0, nil
  for key, tensor in pairs(core.is_tensor(value) and { value } or value) do
    arguments.check(label .. ": " .. tostring(key), tensor, "tensor")
    local number = type(key) == "string" and key:match "^arr_(%d+)$" -- as numpy.savez names its arrays
    if key == "episode" and not tensor:is_floating_point() then
      part.episode_ids = tensor:flatten()
    else
      part.arrays[number and tonumber(number) + 1 or key] = tensor
      count, last_tensor = count + 1, tensor
    end
  end
  if count == 1 then
    part.arrays = { last_tensor } -- a single array needs no matching name
  end
  return part
end

---`data` is a tensor, a table of one tensor per input, or an array of such tables.
---@param data any
---@param error_prefix string
---@param sources shears.distill.PartSource[]?
---@return shears.distill.Part[]
function log_parts.list(data, error_prefix, sources)
  local has_parts = type(data) == "table" and type(data[1]) == "table"
  local parts = {}
  for i, item in ipairs(has_parts and data or { data }) do
    local label = has_parts and ("%s: data[%d]"):format(error_prefix, i) or error_prefix .. ": data"
    parts[i] = create_part(item, sources and sources[i].path or label)
    parts[i].source = sources and sources[i]
  end
  return parts
end

---The shape of a row of `array`, if its dimensions after the first `leading` hold one row of `input`.
---@param input shears.Port
---@param array shears.Tensor
---@param leading integer
---@return integer[]?
local function match_row_shape(input, array, leading)
  local expected, actual = input.row_shape, { table.unpack(array.shape, leading + 1) }
  local has_rank = #actual == #expected
  local matches = has_rank
  for dim, size in ipairs(expected) do
    matches = matches and (actual[dim] == size or input.open_dims[dim])
  end
  local is_flat = (not has_rank or #actual == 1) and arrays.product(actual) == arrays.product(expected)
  return array:dim() >= leading and (matches and actual or is_flat and expected) or nil
end

---@param input shears.Port
---@param part shears.distill.Part
---@param position integer of `input` among those that the data feeds
---@return shears.Tensor rows
---@return integer length of each episode
local function extract_rows(input, part, position)
  local array = part.arrays[input.name] or part.arrays[position]
  if not array then
    errors.fail("%s: expected an array for the input %s, as the first part has", part.label, input.name)
  end
  local row_shape, length = match_row_shape(input, array, 1), array.shape[1]
  if not row_shape and array:dim() >= 3 then
    row_shape, length = match_row_shape(input, array, 2), array.shape[2]
  end
  if not row_shape or array:numel() == 0 then
    local sizes = table.concat(input.row_shape, ", ")
    local expected = ("[rows, %s] or [episodes, steps, %s] for the input %s"):format(sizes, sizes, input.name)
    local has_extra_columns = part.source and array:dim() == 2 and array.shape[2] > input.tensor:numel()
    errors.raise_expected(
      part.label,
      expected .. (has_extra_columns and " (--columns selects them)" or ""),
      array
    )
  end
  local values = array:detach():reshape { -1, table.unpack(assert(row_shape)) }
  local rows = values:to(input.tensor.dtype)
  local is_float = rows:is_floating_point()
  local is_valid = is_float and rows:isfinite() or rows:double():eq(values:double())
  local invalid = is_valid:reshape(#rows, -1):logical_not():nonzero()
  if #invalid > 0 then
    local row, column = table.unpack((invalid[1] + 1):tolist())
    local location = part.source and part.source.locate(row, column)
      or ("row %d, column %d"):format(row, column)
    local expected = is_float and "finite numbers" or rows.dtype .. " values"
    local actual = is_float and "NaN or infinity"
      or ("%g"):format(values[row]:flatten()[column]:double():item())
    errors.fail(
      "%s: expected %s for the input %s, got %s in %s",
      part.label,
      expected,
      input.name,
      actual,
      location
    )
  end
  return rows, length
end

---The value of a setting, such as a sample rate, comes from the first part. The others must agree.
---@param input shears.Port
---@param part shears.distill.Part
---@param position integer of `input` among those that the data feeds
local function check_setting(input, part, position)
  local array, size =
    input.array_key and (part.arrays[input.name] or part.arrays[position]), input.tensor:numel()
  if array and size > 0 then
    local values = array:numel() % size == 0 and array:reshape(-1, size):to(input.dtype)
    if not (values and values:eq(input.tensor:flatten()):all():item()) then
      errors.fail(
        "%s: expected the same value of %s as in the first part of the data",
        part.label,
        input.name
      )
    end
  end
end

---@param part shears.distill.Part
---@param row_count integer
---@param length integer of an episode, if the part has no episode ids
---@return integer[] starts from 0, followed by `row_count`
local function find_episode_starts(part, row_count, length)
  local ids, starts = part.episode_ids, {}
  if ids and #ids ~= row_count then
    errors.fail("%s: episode: expected one value for each of %d rows, got %d", part.label, row_count, #ids)
  end
  ids = ids and ids:tolist()
  for row = 0, row_count - 1, ids and 1 or length do
    if row % length == 0 or ids[row + 1] ~= ids[row] then
      starts[#starts + 1] = row
    end
  end
  starts[#starts + 1] = row_count
  return starts
end

---The scale of a feature is that of the model's own normalizer, or else its deviation in the log, or for a
---constant feature the mean deviation. Integers and masks get no noise.
---@param signature shears.Signature
---@param columns table<integer, shears.Tensor>
---@param normalizers table<integer, shears.distill.Normalizer>
---@return table<integer, shears.Tensor>
local function compute_noise_scales(signature, columns, normalizers)
  local scales = {}
  for i, column in pairs(columns) do
    local rows = column:reshape(#column, -1)
    if rows:is_floating_point() and not signature.inputs[i].name:lower():find "mask" then
      local normalizer, deviation = normalizers[i], (rows - rows[1]):std(1, { correction = 0 })
      scales[i] = normalizer and #normalizer.deviation == #deviation and normalizer.deviation
        or T.where(deviation:gt(0), deviation, deviation:mean())
    end
  end
  return scales
end

---Returns one log for each shape of rows, in the order of the parts.
---@param parts shears.distill.Part[]
---@param signature shears.Signature
---@param normalizers table<integer, shears.distill.Normalizer>
---@return shears.distill.CalibrationData[]
function log_parts.create_logs(parts, signature, normalizers)
  local groups, by_shapes = {}, {}
  for number, part in ipairs(parts) do
    local columns, shapes, row_count, length, position = {}, {}, nil, nil, 0
    for i, input in ipairs(signature.inputs) do
      position = position + (input.array_key and 1 or 0)
      if input.is_setting then
        check_setting(input, part, position)
      elseif input.array_key then
        local rows, steps = extract_rows(input, part, position)
        if #rows ~= (row_count or #rows) then
          local message = "%s: expected %d rows for each input, got %d for %s"
          errors.fail(message, part.label, row_count, #rows, input.name)
        end
        columns[i], row_count, length = rows, #rows, length or steps
        shapes[#shapes + 1] = table.concat(rows.shape, ",", 2)
      end
    end
    if not row_count then
      errors.fail("%s: expected an array with one row for each call of the model", part.label)
    end
    local key = table.concat(shapes, " ")
    if not by_shapes[key] then
      by_shapes[key] = { parts = {}, episodes = {}, row_count = 0 }
      groups[#groups + 1] = by_shapes[key]
    end
    local group, starts = by_shapes[key], find_episode_starts(part, assert(row_count), assert(length))
    for i = 1, #starts - 1 do
      local episode =
        { first = group.row_count + starts[i], length = starts[i + 1] - starts[i], part = number }
      table.insert(group.episodes, episode)
    end
    table.insert(group.parts, columns)
    group.row_count = group.row_count + row_count
  end
  return arrays.map(groups, function(group)
    local columns = {}
    for i, first in pairs(group.parts[1]) do
      columns[i] = group.parts[2] and T.cat(arrays.pluck(group.parts, i)) or first
    end
    return CalibrationData.new(columns, group.episodes, compute_noise_scales(signature, columns, normalizers))
  end)
end

---A log of normal noise, with the means and deviations that the model's normalizer expects. Integers may be
---indices, so they are 0 or 1.
---@param signature shears.Signature
---@param normalizers table<integer, shears.distill.Normalizer>
---@param row_count integer
---@return shears.distill.CalibrationData
function log_parts.create_random_log(signature, normalizers, row_count)
  local columns = {}
  for i, input in ipairs(signature.inputs) do
    if not (input.is_setting or input.source) then
      local values, normalizer = T.randn(row_count, arrays.product(input.row_shape)), normalizers[i]
      if not input.tensor:is_floating_point() then
        values = values:gt(0)
      elseif normalizer then
        values = values * normalizer.deviation + (normalizer.mean or 0)
      end
      columns[i] = values:to(input.tensor.dtype):reshape { row_count, table.unpack(input.row_shape) }
    end
  end
  local episodes = { { first = 0, length = row_count } }
  return CalibrationData.new(columns, episodes, compute_noise_scales(signature, columns, normalizers))
    :split_episodes(RANDOM_EPISODE_LENGTH)
end

return log_parts
