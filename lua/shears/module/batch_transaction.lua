-- Reverts what a forward pass has added to statistics, if training then rejects the batch.
local autograd = require "shears.tensor.autograd"
local buffer_copies = require "shears.module.buffer_copies"
local core = require "shears.core"

local batch_transaction = {}

---@type {locals: {batch_transaction: shears.BatchTransaction?}}
local job = core.job

---Covers one batch at a time: from `begin`, whose result is for a `<close>` variable, to `commit`.
---@class shears.BatchTransaction
---@field package buffers shears.Tensor[]
---@field package copies shears.BufferCopies
---@field package changes {owner: table, key: any, value: any}[]? the previous values; nil after `commit`
---@field package outer shears.BatchTransaction?
local Transaction = {}
Transaction.__index = Transaction

---@return shears.BatchTransaction
function Transaction:begin()
  for _, buffer in ipairs(self.buffers) do
    buffer_copies.save(self.copies, buffer)
  end
  self.changes, self.outer = {}, job.locals.batch_transaction
  job.locals.batch_transaction = self
  return self
end

function Transaction:commit()
  self.changes = nil
end

function Transaction:__close()
  job.locals.batch_transaction = self.outer
  local changes = self.changes
  if changes then
    for index = #changes, 1, -1 do
      changes[index].owner[changes[index].key] = changes[index].value
    end
    autograd.no_grad(buffer_copies.restore, self.copies)
  end
end

---@param model shears.Module its current buffers are covered
---@return shears.BatchTransaction
function batch_transaction.new(model)
  return setmetatable({ buffers = model:buffers(), copies = {} }, Transaction)
end

---Sets `owner[key]`, a statistic that is not a buffer, as a part of the current transaction if there is one.
---@param owner table
---@param key any
---@param value any
function batch_transaction.set(owner, key, value)
  local changes = job.locals.batch_transaction and job.locals.batch_transaction.changes
  if changes then
    changes[#changes + 1] = { owner = owner, key = key, value = owner[key] }
  end
  owner[key] = value
end

return batch_transaction
