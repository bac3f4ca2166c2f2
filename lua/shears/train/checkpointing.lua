-- Saves and resumes a training run, and defers interrupts (Ctrl-C, SIGTERM, SIGHUP) to the end of a step.
local checkpoint = require "shears.files.checkpoint"
local class = require "shears.base.class"
local core = require "shears.core"
local edited_options = require "shears.train.edited_options"
local errors = require "shears.base.errors"
local flatten = require "shears.serialize.flatten"
local generator = require "shears.tensor.generator"
local rebuild = require "shears.serialize.rebuild"
local restore_in_place = require "shears.serialize.restore_in_place"

local checkpointing = {}

local COMPONENTS = { "model", "optimizer", "scheduler", "pruner" }
local MISMATCH <const> = "checkpoint does not match this run"

---@param run shears.TrainRun
---@return shears.Generator?
local function get_generator(run)
  return class.is_instance(run.data.generator, generator.Generator) and run.data.generator or nil
end

---The states of the global RNG, of the loader's generator, and of `math.random`. The last is absent from the
---checkpoints of release 0.1.
---@alias shears.RandomStates {[1]: shears.Tensor, [2]: shears.Tensor?, math: string?}

---Returns the states that determine the data order.
---@param run shears.TrainRun
---@return shears.RandomStates
function checkpointing.get_rng_states(run)
  local loader_generator = get_generator(run)
  return {
    core.get_rng_state(),
    loader_generator and loader_generator:get_state(),
    math = core.get_math_random_state(),
  }
end

---@param run shears.TrainRun
---@param states shears.RandomStates
function checkpointing.set_rng_states(run, states)
  local loader_generator = get_generator(run)
  core.set_rng_state(states[1])
  core.set_math_random_state(states.math or core.get_math_random_state())
  if loader_generator and states[2] then
    loader_generator:set_state(states[2])
  end
end

---Returns the value to save. It excludes the training data.
---@param run shears.TrainRun
---@return table
local function collect_contents(run)
  local contents = { rng = core.get_rng_state(), generator = get_generator(run), progress = run.progress }
  for _, component in ipairs(COMPONENTS) do
    contents[component] = run[component]
  end
  return contents
end

---@param run shears.TrainRun
function checkpointing.save(run)
  local path = assert(run.checkpoint)
  run.progress.math_random_state = core.get_math_random_state()
  run.progress.saved_options = edited_options.collect(run)
  checkpoint.write(flatten(collect_contents(run), path), path)
end

---@param path string
---@return shears.ObjectGraph
local function read_graph(path)
  local file <close> = core.open_file(path)
  if require("shears.files.safetensors").matches(core.read_bytes(file, 0, 512)) then
    local arrays, metadata = core.read_safetensors(file)
    if checkpoint.is_checkpoint(metadata) then
      return checkpoint.read(file, path, arrays, metadata)
    end
  end
  return errors.fail("%s: expected a checkpoint to resume from, got another file format", path)
end

---Returns the value of `key` in a serialized table node.
---@param node any
---@param key string
---@return any
local function get_field(node, key)
  if type(node) ~= "table" then
    return nil
  end
  for index, candidate in ipairs(node.keys or {}) do
    if candidate == key then
      return (node.values or {})[index]
    end
  end
  return nil
end

---@param run shears.TrainRun
---@param saved shears.ObjectGraph
local function check_components(run, saved)
  for _, component in ipairs(COMPONENTS) do
    local is_saved = type(get_field(saved.root, component)) == "table"
    if is_saved ~= (run[component] ~= nil) then
      errors.fail("%s: the %s has no %s", MISMATCH, is_saved and "run" or "file", component)
    end
  end
  local progress = get_field(saved.root, "progress")
  local saved_count, count = get_field(progress, "batches_per_epoch"), run.progress.batches_per_epoch
  if get_field(progress, "epoch") and saved_count ~= count then
    errors.fail("%s: saved in an epoch of %s batches, and the data has %s", MISMATCH, saved_count, count)
  end
end

---@param node any a serialized `shears.OptionValues`
---@return shears.OptionValues
local function read_option_values(node)
  local function read_table(table_node, convert)
    local entries = {}
    table_node = type(table_node) == "table" and table_node or {}
    for index, item in ipairs(table_node.items or {}) do
      entries[index] = convert(item)
    end
    for index, key in ipairs(table_node.keys or {}) do
      entries[key] = convert((table_node.values or {})[index])
    end
    return entries
  end
  return read_table(node, function(fields)
    return read_table(fields, function(value)
      return value
    end)
  end)
end

---Returns the options that the recipe has edited, and raises unless they can take effect.
---@param run shears.TrainRun
---@param progress any the serialized progress
---@return shears.OptionEdits
local function find_edits(run, progress)
  local first = read_option_values(get_field(progress, "first_options"))
  local edits = edited_options.find(run, first, read_option_values(get_field(progress, "saved_options")))
  local hint = "revert the edit to resume, or delete the file to start again"
  local history = get_field(progress, "history")
  local epoch_count = #(type(history) == "table" and history.items or {})
  if edits.rejected[1] then
    errors.fail("%s: it cannot continue with %s; %s", MISMATCH, edited_options.format(edits.rejected), hint)
  elseif edits.accepted[1] and epoch_count >= run.epochs then
    local message = "%s: no epoch is left to run with %s; raise epochs, %s"
    errors.fail(message, MISMATCH, edited_options.format(edits.accepted), hint)
  end
  return edits
end

---@param run shears.TrainRun
---@param edits shears.OptionEdits
local function report_resume(run, edits)
  local message = ("train: resumed from %s after step %d"):format(run.checkpoint, run.progress.step)
  if edits.accepted[1] then
    message = ("%s, with %s"):format(message, edited_options.format(edits.accepted))
  end
  if edits.overridden[1] then
    message = ("%s; the file overrode %s"):format(message, edited_options.format(edits.overridden))
  end
  errors.warn("%s", message)
end

---Restores the run's objects in place if its checkpoint exists. Raises early if the run cannot be saved.
---@param run shears.TrainRun
function checkpointing.resume(run)
  local path = assert(run.checkpoint)
  local contents = collect_contents(run)
  local live = flatten(contents, path)
  checkpoint.issue_warnings(live)
  run.progress.first_structure = restore_in_place.hash_structure(live)
  if not core.probe_path(path) then
    run.progress.first_options = edited_options.collect(run)
    return
  end
  local saved, batches_per_epoch = read_graph(path), run.progress.batches_per_epoch
  checkpoint.call_with_path(path, function()
    check_components(run, saved)
    -- If the saved run started with the same structure, any difference arose during training.
    local same_origin = get_field(get_field(saved.root, "progress"), "first_structure")
      == run.progress.first_structure
    local matches = restore_in_place.match_objects(saved, live, same_origin)
    local edits = find_edits(run, get_field(saved.root, "progress"))
    rebuild(saved, matches)
    edited_options.apply(run, edits.accepted, run.progress.first_options or {})
    core.set_rng_state(contents.rng or core.get_rng_state())
    core.set_math_random_state(run.progress.math_random_state or core.get_math_random_state())
    report_resume(run, edits)
  end)
  run.progress.batches_per_epoch = batches_per_epoch
end

local InterruptGuard = {}

-- An interrupt that arrived after the loop's last check still terminates the script.
function InterruptGuard:__close(error_value)
  if not self.was_deferred then
    core.defer_interrupts(false)
    if core.consume_interrupt() and error_value == nil then
      error("interrupted", 0)
    end
  end
end

---Returns a guard for a `<close>` variable. Until it is closed, an interrupt only sets a flag.
---@return table
function checkpointing.defer_interrupts()
  return setmetatable({ was_deferred = core.defer_interrupts(true) }, InterruptGuard)
end

return checkpointing
