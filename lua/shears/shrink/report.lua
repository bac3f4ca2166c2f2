-- The result of `sh.shrink`.
local DependencyGraph = require "shears.shrink.dependency_graph"
local class = require "shears.base.class"
local errors = require "shears.base.errors"
local format_columns = require "shears.base.format_columns"
local maps = require "shears.base.maps"

---The channels that `sh.shrink` removed, and the dead ones that it kept, counted from 1. Prints as a table.
---@class shears.ShrinkReport: shears.Object
---@field parameters_before integer the element count of all parameters
---@field parameters_after integer the same count after shrinking
---@field removed {name: string, before: integer, after: integer, channels: integer[]}[] per weight that lost outputs
---@field kept {name: string, channels: integer[], reason: string, undone: boolean}[] dead channels that were kept
---@field unreached string[] the weights of the layers that `forward` does not call, and that keep their inputs
---@field example any[]? with the option `state`: the example, with its state narrowed
---@overload fun(): shears.ShrinkReport
local Report = class.Object:extend "ShrinkReport"

local reports = { Report = Report }

---Finds the units that are constant at their producer or reader, or that no weight reads.
---@param deps shears.shrink.DependencyGraph
---@return table<integer, boolean> by root
local function find_dead_units(deps)
  local units, is_dead, is_read = deps.units, {}, {}
  for _, usage in ipairs(deps.usages) do
    local axis = usage.info.axes[usage.output_dim]
    if axis and axis == usage.axes[usage.output_dim] and not usage.gates then
      for position, unit in ipairs(axis) do
        local root = units:find_root(unit)
        is_dead[root] = is_dead[root] or axis.constants[position] == 0
      end
    end
  end
  for _, reader in ipairs(deps.readers) do
    local use_counts = reader.connectivity:sum(2):flatten():tolist()
    for position, unit in ipairs(reader.axis) do
      local root = units:find_root(unit)
      is_dead[root] = is_dead[root] or reader.axis.constants[position] ~= nil
      is_read[root] = is_read[root] or use_counts[position] > 0
    end
  end
  for root, has_reader in pairs(is_read) do
    is_dead[root] = is_dead[root] or not has_reader
  end
  return is_dead
end

---@param dead_channels shears.shrink.DeadChannels
---@param failures table<integer, string> by root, for the channels whose removal was undone
---@return table<integer, string> by root
local function find_keep_reasons(dead_channels, failures)
  local deps, reasons, losses = dead_channels.deps, {}, {}
  for _, note in ipairs(deps.constant_losses) do
    local root = deps.units:find_root(note.unit)
    losses[root] = losses[root] or note.reason
  end
  for root, is_unit_dead in pairs(find_dead_units(deps)) do
    if is_unit_dead then
      reasons[root] = deps.units.reasons[root]
        or dead_channels.is_needed[root] and losses[root]
        or dead_channels.reasons[root]
    end
  end
  return maps.merge(reasons, failures)
end

---@param report shears.ShrinkReport
---@param dead_channels shears.shrink.DeadChannels
---@param groups shears.shrink.Group[]
---@param failures table<integer, string>
function reports.set_entries(report, dead_channels, groups, failures)
  local units, reasons = dead_channels.deps.units, find_keep_reasons(dead_channels, failures)
  report.removed, report.kept = {}, {}
  for _, group in ipairs(groups) do
    for _, usage in ipairs(group.producers) do
      local axis, removed, by_reason = usage.axes[usage.output_dim], {}, {}
      local width, is_listed = #axis // (usage.gates or 1), {}
      for position = 1, width do
        local root = units:find_root(axis[position])
        local reason = reasons[root]
        if dead_channels:is_removed(root) then
          removed[#removed + 1] = position
        elseif reason then
          if not by_reason[reason] then
            by_reason[reason] =
              { name = usage.name, channels = {}, reason = reason, undone = failures[root] ~= nil }
            table.insert(report.kept, by_reason[reason])
          end
          table.insert(by_reason[reason].channels, position)
          is_listed[root] = true
        end
      end
      for root in pairs(is_listed) do
        reasons[root] = nil -- report a unit only under its first producer
      end
      if removed[1] then
        local entry = { name = usage.name, before = width, after = width - #removed, channels = removed }
        table.insert(report.removed, entry)
      end
    end
  end
end

---@param entry {name: string, channels: integer[], reason: string}
---@return string
local function format_kept(entry)
  local count = #entry.channels
  local channels = table.concat(entry.channels, ", ", 1, math.min(count, 6)) .. (count > 6 and ", ..." or "")
  local count_text = count == 1 and "1 channel stays" or count .. " channels stay"
  return ("%s: %s (%s): %s"):format(entry.name, count_text, channels, entry.reason)
end

---Warns of the unreached layers, and of the dead channels that were kept.
---@param report shears.ShrinkReport
function reports.warn(report)
  local names = report.unreached
  if report.removed[1] and names[1] then
    local message =
      "shrink: forward does not reach %s%s on the example; such a layer keeps its size, and may no longer fit"
    errors.warn(message, table.concat(names, ", ", 1, math.min(#names, 6)), #names > 6 and ", ..." or "")
  end
  for _, entry in ipairs(report.kept) do
    if entry.reason ~= DependencyGraph.OUTPUT_REASON then
      errors.warn("shrink: %s", format_kept(entry))
    end
  end
end

---@return string
function Report:__tostring()
  local lines = { ("%d parameters, from %d"):format(self.parameters_after, self.parameters_before) }
  local cells = {}
  for index, entry in ipairs(self.removed) do
    cells[index] = { "  " .. entry.name, tostring(entry.before), "->", tostring(entry.after) }
  end
  lines[2] = cells[1] and format_columns(cells, 1) or "  no channel could be removed"
  for _, entry in ipairs(self.kept) do
    lines[#lines + 1] = "  " .. format_kept(entry)
  end
  return table.concat(lines, "\n")
end

return reports
