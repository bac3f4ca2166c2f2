-- A plan: the bytes of a plan file opened by the runtime, with one session for calls from Lua.
local arguments = require "shears.base.arguments"
local arrays = require "shears.base.arrays"
local class = require "shears.base.class"
local core = require "shears.core"
local errors = require "shears.base.errors"
local explain = require "shears.compile.explain"
local tracer = require "shears.tensor.tracer"

---An input, an output or a state of a plan.
---@class shears.PlanPort
---@field name string
---@field dtype string the type of its elements
---@field shape integer[] at a batch of 1
---@field batch_dim integer? the batch dimension; nil if all samples share the port

---One step of a plan, with its time.
---@class shears.PlanStep
---@field step string a description of the step
---@field seconds number the median
---@field kernel string? for a layer: the selected kernel, and the reason
---@field products integer? for a layer: its multiplications by nonzero weights, per sample
---@field weight_bytes integer? for a layer: the size of its nonzero weights

---A compiled model. Call it as the model was called, without the inputs that are `state`.
---@class shears.Plan: shears.Object
---@field inputs shears.PlanPort[] the arguments of a call, in order
---@field outputs shears.PlanPort[] its results
---@field states shears.PlanPort[] the inputs that persist between calls, per sample
---@field max_batch integer the maximum batch size
---@field size integer the file size in bytes
---@field session_size integer the bytes that a host needs for each session
---@field package bytes string
---@field package handle userdata
---@overload fun(...: shears.Tensor): shears.Tensor, ...
local Plan = class.Object:extend "Plan"

local plan = { MAGIC = core.PLAN_MAGIC }

---@param value any
---@return boolean
function plan.is_plan(value)
  return class.is_instance(value, Plan)
end

---@param bytes string the contents of a plan file
---@param path string? prefix of error messages
---@param threads integer? thread count for large layers, including the calling thread
---@return shears.Plan
function plan.from_bytes(bytes, path, threads)
  local self = Plan:allocate()
  self.bytes, self.size, self.handle = bytes, #bytes, core.open_plan(bytes, path, threads)
  local description = core.describe_plan(self.handle)
  self.inputs, self.outputs, self.states = description.inputs, description.outputs, description.states
  self.max_batch, self.session_size = description.max_batch, description.session_size
  return self
end

---@param value shears.Plan
---@return string
function plan.to_bytes(value)
  return value.bytes
end

---@param value shears.Plan
---@return table description from `core.describe_plan`
function plan.describe(value)
  return core.describe_plan(value.handle)
end

---@param value any
---@param method string
---@return userdata
local function get_handle(value, method)
  if not plan.is_plan(value) then
    errors.raise_expected(method, ("to be called on a plan, as in plan:%s()"):format(method), value)
  end
  return value.handle
end

---@param ports shears.PlanPort[]
---@return string
local function format_ports(ports)
  return table.concat(arrays.map(ports, explain.format_port), ", ")
end

---@param ... shears.Tensor
---@return shears.Tensor ...
function Plan:__call(...)
  if tracer.get_recorder() then
    errors.fail "plan: a plan cannot be traced or compiled again; use the model that it came from"
  elseif select("#", ...) ~= #self.inputs then
    local expected = ("%d input%s"):format(#self.inputs, #self.inputs == 1 and "" or "s")
    errors.fail("plan: expected %s (%s), got %d", expected, format_ports(self.inputs), select("#", ...))
  end
  local batch
  for index, port in ipairs(self.inputs) do
    local input = select(index, ...)
    local has_rank = core.is_tensor(input) and input:dim() == #port.shape
    if not has_rank or (input:is_floating_point() and not port.dtype:find "float") then
      errors.raise_expected("plan", explain.format_port(port), input)
    end
    batch = batch or port.batch_dim and input.shape[port.batch_dim]
  end
  return core.run_plan(self.handle, batch or 1, ...)
end

---Resets the state of every sample to zero.
function Plan:reset()
  core.reset_plan(get_handle(self, "reset"))
end

---Seeds the generator of the plan's random operators.
---@param seed integer
function Plan:seed(seed)
  core.seed_plan(get_handle(self, "seed"), seed)
end

---Describes the ports, the sizes, and each step with its kernel and the reason for selecting it.
---@return string
function Plan:explain()
  return explain.format_plan(core.describe_plan(get_handle(self, "explain")), self.size)
end

---@class shears.TimingOptions
---@field seconds number? the duration of the measurement; 0.2 by default
---@field batch integer? the batch size; 1 by default

local ROUND_SECONDS = 0.002 -- target duration of one call into C
local MAX_SAMPLES = 200000
local TIMING_OPTIONS = { { "seconds", "nonnegative", 0.2 }, { "batch", "size", 1 } }

---@param measure fun(handle: userdata, batch: integer, runs: integer, samples: number[])
---@param value any
---@param method string
---@param options any
---@return number[] samples
local function collect_samples(measure, value, method, options)
  local handle = get_handle(value, method)
  options = arguments.parse_options(method, options, TIMING_OPTIONS)
  local samples, runs, total_runs, start = {}, 1, 0, core.read_clock()
  repeat
    measure(handle, options.batch, runs, samples)
    total_runs = total_runs + runs
    local elapsed = core.read_clock() - start
    runs = math.ceil(ROUND_SECONDS / math.max(elapsed / total_runs, 1e-6))
  until elapsed >= options.seconds or #samples >= MAX_SAMPLES
  return samples
end

---Measures the latency that a C host would see with warm caches. The plan's state is unchanged.
---@param options shears.TimingOptions?
---@return number median in seconds
---@return {best: number, median: number, p99: number, worst: number, runs: integer}
function Plan:latency(options)
  local samples = collect_samples(core.time_plan, self, "latency", options)
  table.sort(samples)
  local count = #samples
  local median, p99 = samples[(count + 1) // 2], samples[math.ceil(count * 0.99)]
  return median, { best = samples[1], median = median, p99 = p99, worst = samples[count], runs = count }
end

---Internal: the latency of one row on the thread's CPU clock, which other processes do not advance.
---@param value shears.Plan
---@param seconds number the duration of the measurement
---@return number
function plan.measure_cpu_latency(value, seconds)
  return math.min(
    table.unpack(collect_samples(core.time_plan_on_cpu, value, "latency", { seconds = seconds }))
  )
end

---Measures the time of each step within complete runs.
---@param options shears.TimingOptions?
---@return shears.PlanStep[]
function Plan:profile(options)
  local samples = collect_samples(core.profile_plan, self, "profile", options)
  local steps, profile = core.describe_plan(self.handle).steps, {}
  for index, step in ipairs(steps) do
    local step_samples = {}
    for sample_index = index, #samples, #steps do
      step_samples[#step_samples + 1] = samples[sample_index]
    end
    table.sort(step_samples)
    local entry = { step = explain.format_title(step), seconds = step_samples[(#step_samples + 1) // 2] }
    local matrix = step.matrix
    if matrix then
      entry.kernel = matrix.kernel
      entry.products = matrix.nonzeros * arrays.product(step.shapes[1]) // matrix.rows
      entry.weight_bytes = matrix.nonzeros * (matrix.dtype == "int8" and 1 or 4)
    end
    profile[index] = entry
  end
  return profile
end

---@return string
function Plan:__tostring()
  local inputs, outputs = format_ports(self.inputs), format_ports(self.outputs)
  return ("Plan(%s -> %s; %s)"):format(inputs, outputs, explain.format_size(self.size))
end

return plan
