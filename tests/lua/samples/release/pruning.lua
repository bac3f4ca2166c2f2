-- Pruners in mid-run, with every criterion, pattern, scope and schedule, and the reports on pruned models.
local common = require "samples.release.common"
local sh = require "shears"

local nn, schedule, samples = sh.nn, sh.schedule, {}

local function take_steps(run, step_count)
  for _ = 1, step_count do
    common.run_backward(run.model, run.input)
    run.pruner:step()
  end
  common.run_backward(run.model, run.input)
  return run.model:state_dict { plain = true }
end

local function create_layer()
  return nn.Linear(4, 4, false), sh.randn(6, 4)
end

local function create_network()
  local first, last = nn.Linear(4, 4, false), nn.Linear(4, 2, false)
  return nn.Sequential { first, nn.BatchNorm1d(4), nn.Tanh(), last }, sh.randn(6, 4)
end

-- Stores the Pruner after steps 0 to 2. Its default schedule has updates at steps 1, 3 and 5.
local function add_pruner(name, options, create_model)
  samples[name] = {
    build = function()
      local model, input = (create_model or create_layer)()
      for _, parameter in ipairs(model:parameters()) do
        nn.init.normal_(parameter)
      end
      local all_options = {
        example = input:narrow(1, 1, 1),
        sparsity = schedule.linear { from = 0.25, to = 0.75, start = 1, finish = 5, every = 2 },
      }
      for key, value in pairs(options) do
        all_options[key] = value
      end
      local run = { model = model, input = input, pruner = sh.Pruner(model, all_options) }
      take_steps(run, 3)
      run.state_dict = run.pruner:state_dict()
      return run
    end,
    use = function(run, record)
      record("step", function()
        return run.pruner:pending() ~= nil, take_steps(run, 1)
      end)
      record("finish", function()
        run.pruner:load_state_dict(run.state_dict)
        take_steps(run, 1)
        run.pruner:finish()
        return run.pruner.steps, run.pruner.finished, run.model:state_dict { plain = true }
      end)
    end,
  }
end

for name in ("fpgm gradient lamp magnitude movement obs random snip synflow taylor wanda"):gmatch "%S+" do
  add_pruner("criterion_" .. name, { criterion = name, pattern = name == "fpgm" and "rows" or nil })
end
add_pruner(
  "criterion_bn_scale",
  { criterion = "bn_scale", pattern = "rows", include = "0.*" },
  create_network
)
for _, name in ipairs { "2x2", "columns" } do
  add_pruner("pattern_" .. name, { pattern = name })
end
add_pruner("pattern_2:4", { pattern = "2:4", sparsity = schedule.linear { to = 0.5, finish = 5 } })
add_pruner("pattern_channel", { pattern = "channel", multiple = 1, criterion = "taylor" }, create_network)
add_pruner("pattern_kernels", { pattern = "kernels", criterion = "wanda" }, function()
  return nn.Conv1d(2, 2, 2), sh.randn(2, 2, 4)
end)
for _, name in ipairs { "erk", "global", "row" } do
  add_pruner("scope_" .. name, { scope = name }, create_network)
end
add_pruner(
  "scope_gate",
  { scope = "gate", sparsity = schedule.cubic { to = { 0.25, 0.5, 0.75 }, finish = 5 } },
  function()
    return nn.GRU(2, 2), sh.randn(3, 2, 2)
  end
)
for _, name in ipairs { "cosine", "cubic", "geometric" } do
  add_pruner("schedule_" .. name, { sparsity = schedule[name] { from = 0.1, to = 0.8, finish = 6 } })
end
add_pruner(
  "schedule_constant",
  { sparsity = schedule.constant { to = 0.5, start = 1, finish = 5, every = 2 } }
)
add_pruner("schedule_one_shot", { sparsity = schedule.one_shot { to = 0.5, start = 3 } })
add_pruner("schedule_cyclical", {
  sparsity = schedule.cyclical { to = 0.75, finish = 8, cycles = 2, hold = 0.25, restart = 0.4 },
  regrow = true,
})
add_pruner("regrow_swap", {
  sparsity = 0.5,
  finish = 6,
  regrow = { fraction = schedule.cosine { from = 0.5, to = 0.1, finish = 6 }, criterion = "gradient" },
})
add_pruner("groups", {
  groups = { { include = "3.*", sparsity = 0.5, start = 3, criterion = sh.Pruner.criteria.wanda } },
  exclude = "1.*",
}, create_network)
add_pruner("custom_functions", {
  start = 1,
  finish = 5,
  sparsity = function(step)
    return step / 8
  end,
  include = function(name)
    return name == "weight"
  end,
  criterion = {
    inputs = true,
    observe = function(target)
      target.state.count = (target.state.count or 0) + 1
    end,
    score = function(target)
      return target.weight:abs() * target.input_norm * target.state.count
    end,
  },
  pattern = sh.Pruner.patterns.unstructured,
  scope = sh.Pruner.scopes.layer,
})

samples.tensor_table = {
  build = function()
    local tensors = { weight = sh.randn(4, 4) }
    local pruner = sh.Pruner(tensors, { sparsity = schedule.linear { from = 0.25, to = 0.75, finish = 2 } })
    pruner:step()
    return { tensors = tensors, pruner = pruner, state_dict = pruner:state_dict() }
  end,
  use = function(value, record)
    record("step", function()
      value.pruner:load_state_dict(value.state_dict)
      value.pruner:step()
      return value.tensors, value.pruner:targets()[1].mask
    end)
  end,
}

-- Stored right after an update, when its input statistics are marked for replacement.
samples.after_update = {
  build = function()
    local model, input = create_layer()
    local pruner = sh.Pruner(
      model,
      { criterion = "obs", sparsity = schedule.linear { from = 0.25, to = 0.75, finish = 2 } }
    )
    model(input)
    pruner:step()
    return { model = model, input = sh.randn(6, 4), pruner = pruner, state_dict = pruner:state_dict() }
  end,
  use = function(run, record)
    record("step", function()
      return take_steps(run, 1)
    end)
  end,
}

local function add_report(name, build)
  samples[name] = {
    build = build,
    use = function(report, record)
      record("print", function()
        return tostring(report)
      end)
    end,
  }
end

add_report("shrink_report", function()
  local model = common.create_mlp()
  for _, index in ipairs { 1, 3 } do
    sh.prune.ln_structured(model[index], "weight", 0.5, 2, 1)
  end
  return sh.shrink(model, { quiet = true })
end)
add_report("shrink_report_kept", function()
  local model = nn.Sequential { nn.Linear(4, 4), nn.Softmax(2), nn.Linear(4, 2) }
  sh.prune.ln_structured(model[1], "weight", 0.5, 2, 1)
  return sh.shrink(model, { quiet = true })
end)
add_report("sparsity_table", function()
  return select(2, sh.sparsity(sh.prune.l1_unstructured(create_layer(), "weight", 0.5)))
end)
add_report("sensitivity_table", function()
  return sh.sensitivity(common.create_mlp(), { example = sh.randn(2, 4), sparsities = { 0.5, 0.75 } })
end)
add_report("evaluation", function()
  return sh.evaluate { model = common.create_mlp(), data = { sh.randn(2, 4), sh.tensor({ 0, 1 }, "int64") } }
end)

samples.report = {
  build = function()
    local baseline = common.create_mlp()
    local model = sh.deepcopy(baseline)
    sh.Pruner(model, { sparsity = 0.5 }):step()
    local report = sh.report(model, { baseline = baseline, data = sh.randn(16, 4) })
    for _, layer in ipairs(report.layers) do
      layer.kernel = layer.kernel and "dense" -- the choice depends on the instruction set
    end
    return report
  end,
  use = function(report, record)
    record("print", function()
      return tostring(report), report:json(), report:html():find "<svg" ~= nil
    end)
  end,
}

return samples
