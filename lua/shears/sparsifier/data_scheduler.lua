-- `BaseDataScheduler`.
local BaseDataSparsifier = require "shears.sparsifier.data"
local Scheduler = require "shears.sparsifier.scheduler"
local arguments = require "shears.base.arguments"
local class = require "shears.base.class"
local configs = require "shears.sparsifier.configs"
local copy_data = require "shears.base.copy_data"
local errors = require "shears.base.errors"
local maps = require "shears.base.maps"

---Varies any one option of a data sparsifier's items.
---@class shears.BaseDataScheduler: shears.SparsityScheduler
---@field data_sparsifier shears.BaseDataSparsifier the same as `sparsifier`
---@field base_param table<string, any> the option of each item at the start
local BaseDataScheduler = Scheduler:extend "BaseDataScheduler"

local parse = arguments.create_parser("BaseDataScheduler", {
  { "data_sparsifier", "any?" },
  { "schedule_param", "string" },
  { "last_epoch", "integer", -1 },
  { "verbose", "boolean", false },
})

---Sets the initial values, so a subclass calls it last.
---@param ... any data_sparsifier, schedule_param, last_epoch, verbose
function BaseDataScheduler:init(...)
  local args = parse(...)
  local sparsifier, key = args.data_sparsifier, args.schedule_param
  if not class.is_instance(sparsifier, BaseDataSparsifier) then
    errors.raise_expected(self.class_name, "a data sparsifier", sparsifier)
  end
  self.data_sparsifier, self.base_param = sparsifier, Scheduler._get_values(sparsifier, key)
  if not next(self.base_param) and sparsifier._order[1] then
    local option_names = maps.sorted_keys(sparsifier:_lookup_config(sparsifier._order[1]))
    local suggestion = errors.find_nearest(key, option_names)
    if suggestion then
      errors.warn('%s: no item has the option "%s"; did you mean "%s"?', self.class_name, key, suggestion)
    end
  end
  self:_start(sparsifier, key, args)
end

---Returns the values for `self.last_epoch` by item name; omitted items are unchanged. A subclass defines it.
---@return table<string, any>
function BaseDataScheduler:get_schedule_param()
  return errors.fail("%s has no get_schedule_param: extend the class, and define it", self.class_name) --[[@as any]]
end

---@return table<string, any>
function BaseDataScheduler:_compute_values()
  local values = self:get_schedule_param()
  return configs.check_string_keys(self.class_name .. ": the result of get_schedule_param", values)
end

---Returns each item's option after the last step.
---@return table<string, any>
function BaseDataScheduler:get_last_param()
  return copy_data(self.last_values)
end

return BaseDataScheduler
