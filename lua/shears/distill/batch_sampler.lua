-- The batches of a distillation: noisy rows of the log, labelled by the dense model. A recurrent model gets
-- windows of steps, from sequences that advance through the log and keep their state.
local Scorer = require "shears.distill.scorer"
local autograd = require "shears.tensor.autograd"
local core = require "shears.core"

local T = require("shears.tensor").functions

---The sequences in one log of a recurrent model.
---@class shears.distill.Sequences
---@field offsets shears.Tensor of each sequence, within the training rows
---@field teacher table<integer, shears.Tensor> its state
---@field student table<integer, shears.Tensor>

---@class shears.distill.BatchSampler
---@field sequences shears.distill.Sequences[] by log; all the state of the sampler
---@field private teacher shears.distill.Teacher
---@field private settings {noise: number, batch_size: integer, window: integer}
---@field private row_counts shears.Tensor by log
---@field private is_start shears.Tensor[] by log: bool, for each training row
local BatchSampler = {}
BatchSampler.__index = BatchSampler

---@param teacher shears.distill.Teacher
---@param settings {noise: number, batch_size: integer, window: integer}
---@return shears.distill.BatchSampler
function BatchSampler.new(teacher, settings)
  local self =
    setmetatable({ teacher = teacher, settings = settings, sequences = {}, is_start = {} }, BatchSampler)
  local row_counts = {}
  for index, log in ipairs(teacher.training) do
    row_counts[index] = #log.rows
    if teacher.signature.is_recurrent then
      local starts, row_count = {}, 0
      for i, episode in ipairs(log.episodes) do
        starts[i], row_count = row_count, row_count + episode.length
      end
      self.is_start[index] = T.zeros(row_count, { dtype = "bool" })
        :index_fill(1, T.tensor(starts, "int64"), 1)
      local offsets = T.randint(row_count, { settings.batch_size })
      self.sequences[index] = { offsets = offsets, teacher = {}, student = {} }
    end
  end
  self.row_counts = T.tensor(row_counts, "float32")
  return self
end

---Runs the teacher and the student for one step, from the same random state.
---@param student shears.Module
---@param batch table<integer, shears.Tensor>
---@param states {teacher: table, student: table}
---@return shears.distill.Prediction actual
---@return shears.distill.Prediction expected
---@private
function BatchSampler:run_pair(student, batch, states)
  local scorer, random_state = self.teacher:get_scorer(), core.get_rng_state()
  local expected
  do
    local _ <close> = autograd.no_grad()
    expected = scorer:predict(self.teacher.model, batch, states.teacher)
  end
  core.set_rng_state(random_state)
  return scorer:predict(student, batch, states.student), expected
end

---@param state table<integer, shears.Tensor>
---@param rows integer[] from 0
local function reset_rows(state, rows)
  for i, values in pairs(state) do
    state[i] = values:index_fill(1, T.tensor(rows, "int64"), 0)
  end
end

---@param student shears.Module
---@param index integer of the log
---@return shears.distill.Prediction actual
---@return shears.distill.Prediction expected
---@private
function BatchSampler:sample_window(student, index)
  local log, sequences, settings = self.teacher.training[index], self.sequences[index], self.settings
  local offsets = (T.arange(settings.window):unsqueeze(2) + sequences.offsets) % #log.rows
  sequences.offsets = sequences.offsets + settings.window
  local window, restarts = log:fetch(log.rows:take(offsets):flatten(), settings.noise), {}
  for _, position in ipairs(self.is_start[index]:take(offsets):nonzero():tolist()) do
    restarts[position[1] + 1] = restarts[position[1] + 1] or {}
    table.insert(restarts[position[1] + 1], position[2])
  end

  local actual, expected = {}, {}
  for step = 1, settings.window do
    if restarts[step] then
      reset_rows(sequences.teacher, restarts[step])
      reset_rows(sequences.student, restarts[step])
    end
    local batch = {}
    for i, rows in pairs(window) do
      batch[i] = rows:narrow(1, (step - 1) * settings.batch_size + 1, settings.batch_size)
    end
    actual[step], expected[step] = self:run_pair(student, batch, sequences)
  end
  for i, state in pairs(sequences.student) do
    sequences.student[i] = state:detach()
  end
  return Scorer.concatenate(actual), Scorer.concatenate(expected)
end

---The student's prediction for the next batch, and the dense model's.
---@param student shears.Module
---@return shears.distill.Prediction actual
---@return shears.distill.Prediction expected
function BatchSampler:sample(student)
  local index = #self.row_counts > 1 and self.row_counts:multinomial(1):item() + 1 or 1
  if self.teacher.signature.is_recurrent then
    return self:sample_window(student, index)
  end
  local log = self.teacher.training[index]
  local rows = log.rows:take(T.randint(#log.rows, { self.settings.batch_size }))
  return self:run_pair(student, log:fetch(rows, self.settings.noise), { teacher = {}, student = {} })
end

return BatchSampler
