-- Finds the options that a recipe has edited since its run was saved, by a three-way comparison: the values with
-- which the saved run began, those that it had when it was saved, and those of the live objects.
local arguments = require "shears.base.arguments"
local class = require "shears.base.class"
local core = require "shears.core"
local errors = require "shears.base.errors"
local maps = require "shears.base.maps"
local tree = require "shears.module.tree"

local edited_options = {}

local MAX_ENTRIES = 64 -- a larger table is data
local MAX_PRINTED_EDITS = 8
local OBJECT = "<object>"
local IS_SCALAR = maps.word_set "number string boolean"
local IS_RAISABLE = maps.word_set "sparsity to finish"

---The fields of each owner, by a path such as "optimizer.param_groups[1]". A value that is not a scalar is OBJECT.
---@alias shears.OptionValues table<string, table<string|integer, number|string|boolean>>

---A table or a module whose fields are compared.
---@class shears.OptionOwner
---@field component string
---@field path string
---@field object table|shears.Module
---@field is_state boolean? it belongs to a link or a user's module, whose trained weights may depend on it

---@class shears.OptionEdit
---@field owner shears.OptionOwner
---@field key string|integer
---@field value any
---@field previous any

---For each component of a run that has ended in this process: its checkpoint and the final values. If the same
---object is passed again, it was edited where it differs from those.
---@type table<any, {path: string, values: shears.OptionValues}>
local ended_runs = setmetatable({}, { __mode = "k" })

---@param run shears.TrainRun
---@param owner shears.OptionOwner
---@return shears.OptionValues? values nil unless the owner's component has run with this checkpoint before
local function get_ended_values(run, owner)
  local ended_run = ended_runs[run[owner.component]]
  return ended_run and ended_run.path == run.checkpoint and ended_run.values or nil
end

---@param entries table
---@return (string|integer)[]
local function list_keys(entries)
  local keys = {}
  for key in next, entries do
    if type(key) == "string" and key ~= "training" or math.type(key) == "integer" then
      keys[#keys + 1] = key
    end
  end
  table.sort(keys, function(a, b)
    return tostring(a) < tostring(b)
  end)
  return keys
end

---@param path string
---@param key string|integer
---@return string
local function join_path(path, key)
  return path .. (type(key) == "string" and "." .. key or "[" .. key .. "]")
end

---@param run shears.TrainRun
---@return shears.OptionValues
---@return shears.OptionOwner[]
function edited_options.collect(run)
  local values, owners, is_listed = {}, {}, {}
  local function enqueue(component, path, object, is_state)
    if object and not is_listed[object] then
      is_listed[object] = true
      owners[#owners + 1] = { component = component, path = path, object = object, is_state = is_state }
    end
  end
  for _, component in ipairs { "optimizer", "scheduler", "pruner" } do
    enqueue(component, component, run[component])
  end
  for name, module in run.model:named_modules() do
    enqueue("model", name == "" and "model" or "model." .. name, module, not rawget(module.class, "is_layer"))
  end
  for index, module in ipairs(tree.list_modules_and_links(run.model)) do
    enqueue("model", ("model<%s %d>"):format(module.class_name, index), module, true) -- the rest are links
  end
  for _, owner in ipairs(owners) do
    local entries = arguments.is_module(owner.object) and core.get_record(owner.object).fields or owner.object
    local keys, fields = list_keys(entries), {}
    for _, key in ipairs(#keys <= MAX_ENTRIES and keys or {}) do
      local value = rawget(entries, key)
      fields[key] = OBJECT
      if IS_SCALAR[type(value)] then
        fields[key] = value
      elseif type(value) == "table" and not class.is_class(value) then
        enqueue(owner.component, join_path(owner.path, key), value, owner.is_state)
      end
    end
    values[owner.path] = fields
  end
  return values, owners
end

---Call this when a run with a checkpoint ends, also by an error.
---@param run shears.TrainRun
function edited_options.record_end(run)
  local ended_run = { path = run.checkpoint, values = edited_options.collect(run) }
  for _, component in ipairs { "model", "optimizer", "scheduler", "pruner" } do
    if run[component] then
      ended_runs[run[component]] = ended_run
    end
  end
end

---@param a any
---@param b any
---@return boolean
local function is_different(a, b)
  return a ~= b and (a == a or b == b)
end

---Whether a Pruner can still reach its final sparsity after the edit.
---@param edit shears.OptionEdit
---@param values shears.OptionValues of the live objects
---@param saved shears.OptionValues
---@return boolean
local function is_reachable(edit, values, saved)
  local group = values[edit.owner.path:match "^pruner%.groups%[%d+%]"]
  local is_raised = type(edit.value) == "number" and edit.value > (tonumber(edit.previous) or math.huge)
  if not (group and IS_RAISABLE[edit.key] and is_raised) or saved.pruner.finished then
    return false
  end
  return group.finish and group.finish >= saved.pruner.steps or not group.finish and group.every == 1
end

---@param edits shears.OptionEdit[]
---@return string
function edited_options.format(edits)
  local function describe(value)
    return value == OBJECT and "an object" or errors.describe(value)
  end
  local parts = {}
  for index = 1, math.min(#edits, MAX_PRINTED_EDITS) do
    local edit = edits[index]
    local path = join_path(edit.owner.path, edit.key)
    parts[index] = ("%s = %s (was %s)"):format(path, describe(edit.value), describe(edit.previous))
  end
  parts[#parts + 1] = #edits > #parts and ("and %d more"):format(#edits - #parts) or nil
  return table.concat(parts, ", ")
end

---@class shears.OptionEdits
---@field accepted shears.OptionEdit[] they take effect from the next step
---@field rejected shears.OptionEdit[] the saved run cannot continue with them
---@field overridden shears.OptionEdit[] the state of a user's module, which the file replaces

---@param run shears.TrainRun before it is restored
---@param first shears.OptionValues when the saved run began
---@param saved shears.OptionValues when it was saved
---@return shears.OptionEdits
function edited_options.find(run, first, saved)
  local values, owners = edited_options.collect(run)
  local edits = { accepted = {}, rejected = {}, overridden = {} }
  for _, owner in ipairs(owners) do
    local ended_values = get_ended_values(run, owner)
    local fields, base = values[owner.path], (ended_values or first)[owner.path]
    local saved_fields = saved[owner.path] or {}
    for _, key in ipairs(base and list_keys(maps.union { fields, base }) or {}) do
      local edit = { owner = owner, key = key, value = fields[key], previous = base[key] }
      local is_scalar = edit.value ~= OBJECT and edit.previous ~= OBJECT
      local is_pruner = owner.component == "pruner" and run.pruner.is_pruner
      local outcome
      if not (is_different(edit.value, edit.previous) and is_different(edit.value, saved_fields[key])) then
        outcome = nil
      elseif ended_values then -- a Pruner's options are fixed, so what differs there is state
        outcome = is_scalar and not is_pruner and edits.accepted or edits.overridden
      elseif owner.is_state then
        outcome = edits.overridden
      else
        local is_sound = is_scalar
          and not is_different(edit.previous, saved_fields[key])
          and (not is_pruner or is_reachable(edit, values, saved))
        outcome = is_sound and edits.accepted or edits.rejected
      end
      if outcome then
        table.insert(outcome, edit)
      end
    end
  end
  return edits
end

---Applies `edits` to the restored objects, and records them in `first`, as if the run had begun with them.
---@param run shears.TrainRun
---@param edits shears.OptionEdit[]
---@param first shears.OptionValues
function edited_options.apply(run, edits, first)
  for _, edit in ipairs(edits) do
    edit.owner.object[edit.key] = edit.value
    if not get_ended_values(run, edit.owner) then
      first[edit.owner.path][edit.key] = edit.value
    end
  end
end

return edited_options
