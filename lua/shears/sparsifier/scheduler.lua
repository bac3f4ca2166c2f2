-- The base class of sparsifier schedulers: each step sets one option of the sparsifier's tensors.
local Sparsifier = require "shears.sparsifier.sparsifier"
local arguments = require "shears.base.arguments"
local class = require "shears.base.class"
local configs = require "shears.sparsifier.configs"
local copy_data = require "shears.base.copy_data"
local errors = require "shears.base.errors"
local maps = require "shears.base.maps"
local scope_guard = require "shears.base.scope_guard"

---The base class of sparsifier schedulers.
---@class shears.SparsityScheduler: shears.Object
---@field _compute_values fun(self: any): table<string, any> abstract: the values at `last_epoch`, by name
---@field sparsifier shears.Sparsifier whose options it sets
---@field schedule_param string the option that it sets
---@field last_epoch integer the number of steps taken
---@field last_values table<string, any> Internal
---@field verbose boolean whether it prints each new value
---@field [string] any
local Scheduler = class.Object:extend "SparsityScheduler"

---@param sparsifier any
function Scheduler:_check_sparsifier(sparsifier)
  if not class.is_instance(sparsifier, Sparsifier) then
    errors.raise_expected(self.class_name, "a sparsifier of weights or of data", sparsifier)
  end
end

---Sets the initial values.
---@param sparsifier shears.Sparsifier
---@param schedule_param string
---@param args {last_epoch: integer, verbose: boolean}
function Scheduler:_start(sparsifier, schedule_param, args)
  if args.last_epoch < -1 then
    errors.raise_expected(self.class_name .. ": last_epoch", "-1 or more", args.last_epoch)
  end
  self.sparsifier, self.schedule_param = sparsifier, schedule_param
  self.last_epoch, self.verbose = args.last_epoch, args.verbose
  self:_advance()
  sparsifier._awaits_step = true
end

---Returns the current option `key` of each tensor.
---@param sparsifier shears.Sparsifier
---@param key string
---@return table<string, any>
function Scheduler._get_values(sparsifier, key)
  local values = {}
  for _, name in ipairs(sparsifier._order) do
    values[name] = copy_data(sparsifier:_lookup_config(name)[key])
  end
  return values
end

---Validates all values before it sets any.
---@param values table<string, any>
---@private
function Scheduler:_apply(values)
  local sparsifier, key = self.sparsifier, self.schedule_param
  for _, name in ipairs(maps.sorted_keys(values)) do
    sparsifier:_find_owner(self.class_name, name)
    sparsifier:_check_config(("%s: %s"):format(self.class_name, name), { [key] = values[name] })
  end
  for name, value in pairs(values) do
    sparsifier:_lookup_config(name)[key] = copy_data(value)
  end
end

---@private
function Scheduler:_advance()
  local undo <close> = scope_guard.new()
  undo:set(self, "last_epoch", self.last_epoch + 1)
  local values = self:_compute_values()
  self:_apply(values)
  undo:cancel()
  self.last_values = Scheduler._get_values(self.sparsifier, self.schedule_param)
  self.sparsifier.enable_mask_update = true
  if self.verbose then
    for _, name in ipairs(maps.sorted_keys(values)) do
      print(("epoch %d: %s of %s is %s"):format(self.last_epoch, self.schedule_param, name, values[name]))
    end
  end
end

---Advances one epoch, and sets the sparsifier's `enable_mask_update`. Call it after the sparsifier's `step`.
function Scheduler:step()
  if self.sparsifier._awaits_step then
    self.sparsifier._awaits_step = nil
    local message = "%s: scheduler:step() was called before sparsifier:step(), so the first value was skipped"
    errors.warn(message, self.class_name)
  end
  self:_advance()
end

---Returns a copy of its fields, without the sparsifier and without the functions of a LambdaSL.
---@return table<string, any>
function Scheduler:state_dict()
  return copy_data(configs.copy_without(self, "sparsifier", "data_sparsifier", "sl_lambdas"))
end

---Resumes from a saved state, and restores the sparsifier's scheduled values.
---@param state_dict table<string, any>
function Scheduler:load_state_dict(state_dict)
  configs.check_string_keys("load_state_dict", state_dict)
  for _, key in ipairs(maps.sorted_keys(self:state_dict())) do
    if state_dict[key] == nil then
      errors.fail("load_state_dict: expected the state of a %s, but it lacks %s", self.class_name, key)
    end
  end
  arguments.check("load_state_dict: last_epoch", state_dict.last_epoch, "count")
  arguments.check("load_state_dict: schedule_param", state_dict.schedule_param, { self.schedule_param })
  self:_apply(configs.check_string_keys("load_state_dict: last_values", state_dict.last_values))
  for key, value in pairs(configs.copy_without(state_dict, "sparsifier", "data_sparsifier")) do
    self[key] = copy_data(value)
  end
  self.sparsifier._awaits_step = nil
end

---@return string
function Scheduler:__tostring()
  local heading = ("%s at epoch %d"):format(self.schedule_param, self.last_epoch)
  return configs.format(self.class_name, { { heading = heading, config = self.last_values } })
end

return Scheduler
