local sh = require "shears"
local nn = sh.nn

local options = sh.recipe {
  "Show how processor time and memory grow when a job is ten times as large. Linux only.",
  { "only", "", "run the jobs whose names contain this" },
  { "job", 0, "run this one job, and print its seconds and bytes" },
  { "size", 0, "the size of that job" },
}

local function create_stack(layer_count)
  local model = nn.Sequential {}
  for _ = 1, layer_count do
    model:append(nn.Linear(32, 32))
    model:append(nn.Tanh())
  end
  return model
end

local function create_pruned_stack(layer_count)
  local model = create_stack(layer_count)
  sh.Pruner(model, { sparsity = 0.5, scope = "global" }):step()
  return model
end

local example = sh.zeros(1, 32)

local function round_trip(value, extension, save_options)
  local base = os.tmpname()
  sh.save(value, base .. extension, save_options)
  sh.load(base .. extension)
  os.remove(base .. extension)
  os.remove(base)
end

local function create_tensor_file_job(extension)
  return function(count)
    local tensors = {}
    for i = 1, count do
      tensors["tensor" .. i] = sh.zeros(16, 16)
    end
    round_trip(tensors, extension)
  end
end

local function train_step(layer_count)
  local model = create_pruned_stack(layer_count)
  local optimizer = sh.optim.Adam(model:parameters())
  model(sh.randn(64, 32)):sum():backward()
  optimizer:step()
end

local function copy(layer_count)
  round_trip(sh.deepcopy(create_pruned_stack(layer_count)), ".shears")
end

local function compile(layer_count)
  sh.compile(create_pruned_stack(layer_count), { example = example })(example)
end

local function shrink(layer_count)
  local model = create_stack(layer_count)
  sh.Pruner(model, { pattern = "channel", sparsity = 0.5, example = example }):step()
  sh.shrink(model, { example = example })
end

local function round_trip_onnx(layer_count)
  round_trip(create_stack(layer_count), ".onnx", { example = example })
end

local function run_lstm(step_count)
  nn.LSTM(32, 64)(sh.randn(step_count, 8, 32)):sum():backward()
end

local function run_cell(step_count)
  local layer, x, h = nn.GRUCell(32, 64), sh.randn(8, 32), sh.zeros(8, 64)
  for _ = 1, step_count do
    h = layer(x, h)
  end
  h:sum():backward()
end

local function run_prune_calls(round_count)
  local layer = nn.Linear(256, 256)
  for _ = 1, round_count do
    sh.prune.l1_unstructured(layer, "weight", { count = 5 })
    layer(sh.randn(1, 256)):sum():backward()
  end
end

local function run_pruner_steps(round_count)
  local model = create_stack(8)
  local pruner =
    sh.Pruner(model, { sparsity = sh.schedule.cubic { to = 0.9, start = 0, finish = round_count } })
  for _ = 1, round_count do
    model(example):sum():backward()
    pruner:step()
  end
end

local function round_trip_csv(row_count)
  round_trip(sh.randn(row_count, 16), ".csv")
end

-- Each is a name, the smaller size, and the job.
local jobs = {
  { "Layers: build, prune and train a step", 500, train_step },
  { "Layers: copy, save and load", 500, copy },
  { "Layers: compile and run", 200, compile },
  { "Layers: prune channels and shrink", 100, shrink },
  { "Layers: ONNX out and in", 200, round_trip_onnx },
  { "Tensors: safetensors out and in", 5000, create_tensor_file_job ".safetensors" },
  { "Tensors: checkpoint out and in", 5000, create_tensor_file_job ".shears" },
  { "Tensors: npz out and in", 5000, create_tensor_file_job ".npz" },
  { "Tensors: PyTorch file out and in", 5000, create_tensor_file_job ".pt" },
  { "Sequence steps: LSTM, forward and backward", 2000, run_lstm },
  { "Sequence steps: a cell in a Lua loop, and backward", 2000, run_cell },
  { "Pruning rounds: `sh.prune`", 500, run_prune_calls },
  { "Pruning rounds: a `Pruner`", 500, run_pruner_steps },
  { "CSV rows: out and in", 50000, round_trip_csv },
}

local function get_peak_bytes()
  local status <close> = assert(io.open "/proc/self/status")
  return status:read("a"):match "VmHWM:%s*(%d+)" * 1024
end

if options.job > 0 then
  local job = jobs[options.job][3]
  job(2) -- loads the library's modules
  local start, bytes = os.clock(), get_peak_bytes()
  job(options.size)
  print(os.clock() - start, get_peak_bytes() - bytes)
  return
end

-- Each measurement runs in a new process, because peak memory cannot be reset.
local function measure(index, size)
  local child <close> =
    assert(io.popen(("%q run %q --job %d --size %d"):format(arg[-2], arg[0], index, size)))
  local seconds, bytes = child:read("n", "n")
  return assert(seconds, "the job failed"), bytes / 1e6
end

print "| Job | Sizes | Seconds | Growth | Added MB |\n|---|--:|--:|--:|--:|"
for index, job in ipairs(jobs) do
  local name, size = job[1], job[2]
  if name:find(options.only, 1, true) then
    local small_time, small_memory = measure(index, size)
    local large_time, large_memory = measure(index, size * 10)
    local row = "| %s | %d, %d | %.2f, %.2f | %.0fx | %.0f, %.0f |"
    print(
      row:format(
        name,
        size,
        size * 10,
        small_time,
        large_time,
        large_time / small_time,
        small_memory,
        large_memory
      )
    )
  end
end
