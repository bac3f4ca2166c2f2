-- Compiles the variants of a model, and times them against its dense plan.
local Journal = require "shears.distill.journal"
local compile = require "shears.compile"
local deepcopy = require("shears.serialize").deepcopy
local maps = require "shears.base.maps"
local plan_objects = require "shears.compile.plan"
local run = require "shears.graph.run"
local shrink = require "shears.shrink"
local static_scales = require "shears.distill.static_scales"

---@class shears.distill.LatencyBenchmark
---@field teacher shears.distill.Teacher
---@field journal shears.distill.Journal
---@field dense shears.Plan? nil if the model does not compile
---@field dense_seconds number? its latency in the last measurement
---@field selected_precision table<string, shears.PrecisionName>? if the search selected it, and not the user
---@field static_layers table<string, boolean>? the convolutions that get static scales, by the name of the weight
---@field channel_options shears.shrink.AnalysisOptions which further channels a search removes
---@field compile_error string? if it does not
local LatencyBenchmark = {}
LatencyBenchmark.__index = LatencyBenchmark

LatencyBenchmark.FINAL_ROUNDS = 25 -- for a reported measurement

local ROUNDS, LAYER_ROUNDS, ROUND_SECONDS = 5, 9, 0.004

---One round on the thread's CPU clock. Searches and reports time plans only here and in `profile_layers`, so tests
---replace the two with a cost model.
---@param plan shears.Plan
---@return number
function LatencyBenchmark.measure_latency(plan)
  return math.max(plan_objects.measure_cpu_latency(plan, ROUND_SECONDS), 1e-9)
end

---One round. The time of a layer includes the steps since the previous one, since its precision determines which
---of those are fused into it.
---@param plan shears.Plan
---@return table<string, number> seconds by the name of the weight
function LatencyBenchmark.profile_layers(plan)
  local steps, seconds, pending_seconds = plan_objects.describe(plan).steps, {}, 0
  for index, entry in ipairs(plan:profile { seconds = ROUND_SECONDS }) do
    local matrix = steps[index].matrix
    pending_seconds = pending_seconds + entry.seconds
    if matrix then
      seconds[matrix.name], pending_seconds = (seconds[matrix.name] or 0) + pending_seconds, 0
    end
  end
  return seconds
end

---@param teacher shears.distill.Teacher
---@param journal shears.distill.Journal? records the timings
---@return shears.distill.LatencyBenchmark
function LatencyBenchmark.new(teacher, journal)
  local self = setmetatable({ teacher = teacher, journal = journal or Journal.open() }, LatencyBenchmark)
  self.channel_options = {}
  local compiles, result = run.try_call(self.compile, self, teacher.model)
  self.dense, self.compile_error =
    compiles and result or nil, not compiles and run.strip_location(result) or nil
  return self
end

---Returns `model` as a plan runs it: a copy without the dead channels of its state, if it has any.
---@param model shears.Module
---@return shears.Module
---@return any[] example
function LatencyBenchmark:narrow_state(model)
  local example, state = self.teacher.signature:get_example(), self.channel_options.state
  if state and model ~= self.teacher.model then
    local copy = deepcopy(model)
    local report = shrink(copy, { example = example, state = state, quiet = true })
    if report.removed[1] then
      return copy, assert(report.example)
    end
  end
  return model, example
end

---@param model shears.Module
---@param overrides shears.CompileOptions?
---@return shears.Plan
function LatencyBenchmark:compile(model, overrides)
  local options = self.teacher.signature:get_compile_options()
  options.precision = self.teacher:get_precision(model)
  model, options.example = self:narrow_state(model)
  return compile(model, maps.merge(options, overrides or {}))
end

---Returns a plan that is as fast as the one that a search would write for `model`, but is not calibrated.
---@param model shears.Module
---@return shears.Plan
function LatencyBenchmark:compile_for_timing(model)
  local names = self.static_layers
  return self:compile(names and static_scales.quantize(self.teacher, model, names, true) or model)
end

---@param model shears.Module
---@return shears.Module model the same, without its dead channels
function LatencyBenchmark:shrink(model)
  local example = self.teacher.signature:get_example()
  shrink(model, { example = example, approximate = self.channel_options.approximate, quiet = true })
  return model
end

---Interleaves the plans, and uses the best round of each, since other load can only slow a round down.
---@param plans shears.Plan[]
---@param rounds integer?
---@return number[] speedups
function LatencyBenchmark:measure_speedups(plans, rounds)
  local seconds = self.journal:run_stage(function()
    local best = {}
    for _ = 1, rounds or ROUNDS do
      for i, plan in ipairs { self.dense, table.unpack(plans) } do
        best[i] = math.min(best[i] or math.huge, LatencyBenchmark.measure_latency(plan))
      end
    end
    return best
  end)
  local speedups = {}
  for i = 1, #plans do
    speedups[i] = seconds[1] / seconds[i + 1]
  end
  self.dense_seconds = seconds[1]
  return speedups
end

---Like `measure_speedups`, for each layer.
---@param plans shears.Plan[]
---@return table<string, number>[] seconds for each plan, by the name of the weight
function LatencyBenchmark:measure_layers(plans)
  return self.journal:run_stage(function()
    local best = {}
    for _ = 1, LAYER_ROUNDS do
      for i, plan in ipairs(plans) do
        best[i] = best[i] or {}
        for name, seconds in pairs(LatencyBenchmark.profile_layers(plan)) do
          best[i][name] = math.min(best[i][name] or math.huge, seconds)
        end
      end
    end
    return best
  end)
end

return LatencyBenchmark
