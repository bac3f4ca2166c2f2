-- The progress of a long computation, for resuming it. The computation runs again from its start, but each
-- stage that had finished returns its saved result. So a resumed run makes the same decisions, timed ones too.
local arguments = require "shears.base.arguments"
local core = require "shears.core"
local errors = require "shears.base.errors"
local files = require "shears.files"
local maps = require "shears.base.maps"
local run = require "shears.graph.run"
local scope_guard = require "shears.base.scope_guard"

---@class shears.distill.Stage
---@field stages shears.distill.Stage[]? those that it started, until it finishes
---@field progress any its own state, until it finishes
---@field result any
---@field random_state shears.Tensor? when it finished

---@class shears.distill.Journal
---@field is_resumed boolean?
---@field private path string? without one, nothing is saved
---@field private identity table<string, string>
---@field private root shears.distill.Stage
---@field private cursor {stage: shears.distill.Stage, position: integer}
---@field private next_save_time number
---@field private has_warned boolean?
local Journal = {}
Journal.__index = Journal

local MIN_INTERVAL = 1 -- seconds between saves
local INTERVAL_RATIO = 30 -- of the interval to the duration of a save

---@param path string
---@param identity table<string, string>
---@param allows_code boolean?
---@return shears.distill.Stage
local function load_root(path, identity, allows_code)
  local saved = files.load(path, { code = allows_code })
  if not (arguments.is_plain_table(saved) and type(saved.identity) == "table" and saved.journal) then
    errors.fail("%s: expected the checkpoint of an earlier `shears prune`, got another file", path)
  end
  for _, name in ipairs(maps.sorted_keys(maps.union { identity, saved.identity })) do
    if identity[name] ~= saved.identity[name] then
      errors.fail("%s: this checkpoint is of a run with a different %s; delete it to start again", path, name)
    end
  end
  return saved.journal
end

---@param path string? of the file to resume from, if it exists, and to save to
---@param identity table<string, string>? everything that the result depends on, by its name in messages
---@param allows_code boolean? as the option `code` of `sh.load`
---@return shears.distill.Journal
function Journal.open(path, identity, allows_code)
  local self = setmetatable({ path = path, identity = identity, next_save_time = 0 }, Journal)
  self.is_resumed = path and core.probe_path(path)
  self.root = path and identity and self.is_resumed and load_root(path, identity, allows_code)
    or { stages = {} }
  self.cursor = { stage = self.root, position = 0 }
  return self
end

---Writes the file. A failure, as on a full disk, leaves the previous file and does not end the run.
function Journal:save()
  if not self.path then
    return
  end
  local start = core.read_clock()
  local is_saved, message =
    run.try_call(files.save, { identity = self.identity, journal = self.root }, self.path)
  if not (is_saved or self.has_warned) then
    self.has_warned = true
    warn("the checkpoint was not saved: " .. run.strip_location(message))
  end
  local now = core.read_clock()
  self.next_save_time = now + math.max(MIN_INTERVAL, INTERVAL_RATIO * (now - start))
end

---@return boolean
---@private
function Journal:is_save_due()
  return self.path ~= nil and core.read_clock() >= self.next_save_time
end

---Returns the result of `compute`, from the file if it is there. The result must not be modified.
---@generic T
---@param compute fun(progress: any): T receives what it last gave to `save_progress`
---@return T
function Journal:run_stage(compute)
  if not self.path then
    return compute(nil)
  end
  local cursor = self.cursor
  cursor.position = cursor.position + 1
  local stages = cursor.stage.stages --[[@as shears.distill.Stage[] ]]
  local stage = stages[cursor.position] or { stages = {} }
  stages[cursor.position] = stage
  if stage.random_state then
    core.set_rng_state(stage.random_state)
    return stage.result
  end
  local restore <close> = scope_guard.new()
  restore:set(self, "cursor", { stage = stage, position = 0 })
  stage = { result = compute(stage.progress), random_state = core.get_rng_state() }
  stages[cursor.position] = stage
  if self:is_save_due() then
    self:save()
  end
  return stage.result
end

---Saves the state of the running stage, if a save is due.
---@param get_progress fun(): any returns a copy of the state
function Journal:save_progress(get_progress)
  if self:is_save_due() then
    self.cursor.stage.progress = get_progress()
    self:save()
  end
end

return Journal
