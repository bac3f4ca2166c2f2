-- A log of a model's inputs: rows of one shape, in episodes. Subsets of a log share its arrays.
local T = require("shears.tensor").functions

---@alias shears.distill.Episode {first: integer, length: integer, part: integer?} rows count from 0

---@class shears.distill.CalibrationData
---@field columns table<integer, shears.Tensor> by the input's position: [all rows, ...]
---@field episodes shears.distill.Episode[]
---@field rows shears.Tensor int64: those of the episodes, in order
---@field noise_scales table<integer, shears.Tensor> by the input's position: the scale of each feature
local CalibrationData = {}
CalibrationData.__index = CalibrationData

local HOLDOUT_FRACTION = 0.1
local MIN_EPISODES = 4 -- with at least this many, whole episodes are held out
local GOLDEN_RATIO = (math.sqrt(5) - 1) / 2

---@param columns table<integer, shears.Tensor>
---@param episodes shears.distill.Episode[] at least one
---@param noise_scales table<integer, shears.Tensor>
---@return shears.distill.CalibrationData
function CalibrationData.new(columns, episodes, noise_scales)
  local rows = {}
  for _, episode in ipairs(episodes) do
    for row = episode.first, episode.first + episode.length - 1 do
      rows[#rows + 1] = row
    end
  end
  local self = { columns = columns, episodes = episodes, noise_scales = noise_scales }
  self.rows = T.tensor(rows, "int64")
  return setmetatable(self, CalibrationData)
end

---@param episodes shears.distill.Episode[]
---@return shears.distill.CalibrationData? subset nil if it is empty
---@private
function CalibrationData:create_subset(episodes)
  return episodes[1] and CalibrationData.new(self.columns, episodes, self.noise_scales)
end

---Holds out each part's last episodes, until they have a tenth of its rows, or where there are few, the last tenth
---of each episode.
---Adjacent rows are correlated, so a random sample of rows would not be independent of the training rows.
---@return shears.distill.CalibrationData training
---@return shears.distill.CalibrationData? held_out
function CalibrationData:split()
  local parts, training, held_out = {}, {}, {}
  for _, episode in ipairs(self.episodes) do
    local part = parts[episode.part] or { episode_count = 0, row_count = 0, visited_rows = 0 }
    part.episode_count, part.row_count = part.episode_count + 1, part.row_count + episode.length
    parts[episode.part] = part
  end
  for _, episode in ipairs(self.episodes) do
    local first, length, part = episode.first, episode.length, parts[episode.part]
    local holdout_length = length > 1 and math.ceil(length * HOLDOUT_FRACTION) or 0
    if part.episode_count >= MIN_EPISODES then
      local remaining_rows = part.row_count - part.visited_rows
      local missing_rows = math.ceil(part.row_count * HOLDOUT_FRACTION) - (remaining_rows - length)
      local is_whole = missing_rows > 0 and remaining_rows <= part.row_count / 2 -- training keeps at least half
      holdout_length = is_whole and length or math.max(missing_rows, 0)
    end
    part.visited_rows = part.visited_rows + length
    if holdout_length < length then
      training[#training + 1] = { first = first, length = length - holdout_length }
    end
    if holdout_length > 0 then
      held_out[#held_out + 1] = { first = first + length - holdout_length, length = holdout_length }
    end
  end
  return assert(self:create_subset(training)), self:create_subset(held_out)
end

---The same rows in episodes of at most `length`, or a sample of those with about `max_rows` rows in all. The
---sample takes one piece from each of equal ranges, at offsets that follow no period of the log.
---@param length integer
---@param max_rows number?
---@return shears.distill.CalibrationData
function CalibrationData:split_episodes(length, max_rows)
  local stride = math.max(#self.rows / math.max(max_rows or math.huge, length), 1)
  local pieces, index, next_index = {}, 0, 0
  for _, episode in ipairs(self.episodes) do
    local count = math.ceil(episode.length / length)
    while next_index < index + count do
      local offset = (next_index - index) * length
      pieces[#pieces + 1] =
        { first = episode.first + offset, length = math.min(length, episode.length - offset) }
      next_index = math.max(math.floor((#pieces + #pieces * GOLDEN_RATIO % 1) * stride), next_index + 1)
    end
    index = index + count
  end
  return assert(self:create_subset(pieces))
end

---Noise for a row is normal, times `noise`, times its feature's scale, times a number from 0 to 2 that is drawn
---for the row.
---@param rows shears.Tensor int64
---@param noise number?
---@return table<integer, shears.Tensor>
function CalibrationData:fetch(rows, noise)
  local batch, input_count = {}, 0
  for i, column in pairs(self.columns) do
    batch[i], input_count = column:index_select(1, rows), math.max(input_count, i)
  end
  if (noise or 0) == 0 then
    return batch
  end
  local row_scales = T.rand(#rows, 1) * (2 * noise)
  for i = 1, input_count do
    if self.noise_scales[i] then
      local scales = row_scales * self.noise_scales[i]:reshape(1, -1)
      batch[i]:add_((T.randn(scales.shape) * scales):reshape(batch[i].shape))
    end
  end
  return batch
end

---A copy with noise on its rows.
---@param noise number
---@return shears.distill.CalibrationData
function CalibrationData:add_noise(noise)
  local episodes, first = {}, 0
  for i, episode in ipairs(self.episodes) do
    episodes[i], first = { first = first, length = episode.length }, first + episode.length
  end
  return CalibrationData.new(self:fetch(self.rows, noise), episodes, self.noise_scales)
end

return CalibrationData
