-- Optimizers, learning rate schedulers, data loaders, and the checkpoint of an unfinished `sh.train`.
local common = require "samples.release.common"
local sh = require "shears"

local optim, schedulers, samples = sh.optim, sh.optim.lr_scheduler, {}

local function take_steps(run, step_count)
  local rates = {}
  for step = 1, step_count do
    run.optimizer:zero_grad()
    run.weight:pow(2):sum():backward()
    run.optimizer:step()
    if run.scheduler then
      run.scheduler:step(run.scheduler:is_a(schedulers.ReduceLROnPlateau) and 1 or nil)
    end
    rates[step] = run.optimizer.param_groups[1].lr
  end
  return rates, run.weight
end

local function add_run(name, create_optimizer, create_scheduler)
  samples[name] = {
    build = function()
      local run = { weight = sh.nn.Parameter(sh.randn(2)) }
      run.optimizer = create_optimizer { { params = { run.weight }, name = "all" } }
      run.scheduler = create_scheduler and create_scheduler(run.optimizer)
      take_steps(run, 3)
      run.state_dict = (run.scheduler or run.optimizer):state_dict()
      return run
    end,
    use = function(run, record)
      record("step", function()
        return take_steps(run, 4)
      end)
      record("load_state_dict", function()
        (run.scheduler or run.optimizer):load_state_dict(run.state_dict)
        return take_steps(run, 2)
      end)
    end,
  }
end

local function create_sgd(groups)
  return optim.SGD(groups, { lr = 0.1, momentum = 0.5, weight_decay = 0.1, nesterov = true })
end

add_run("SGD", create_sgd)
for _, name in ipairs { "Adam", "AdamW" } do
  add_run(name, function(groups)
    return optim[name](groups, { lr = 0.1, weight_decay = 0.1, amsgrad = true, maximize = true })
  end)
end
add_run("custom_optimizer", function(groups)
  local Decaying = optim.Optimizer:extend "Decaying"
  function Decaying:update(parameter, group, state)
    state.count = (state.count or 0) + 1
    parameter:sub_(parameter.grad * group.lr / state.count)
  end
  return Decaying(groups, { lr = 0.1 })
end)

for name, arguments in pairs {
  ConstantLR = { 0.5, 5 },
  CosineAnnealingLR = { 8, 0.01 },
  CosineAnnealingWarmRestarts = { 2, 2, 0.01 },
  ExponentialLR = { 0.8 },
  LambdaLR = { math.atan },
  LinearLR = { 0.2, 0.9, 6 },
  MultiStepLR = { { 2, 5 }, 0.5 },
  OneCycleLR = { 0.2, { epochs = 3, steps_per_epoch = 4, three_phase = true } },
  ReduceLROnPlateau = { { factor = 0.5, patience = 1, cooldown = 1, min_lr = 0.01 } },
  StepLR = { 2, 0.5 },
} do
  add_run(name, create_sgd, function(optimizer)
    return schedulers[name](optimizer, table.unpack(arguments))
  end)
end
add_run("SequentialLR", create_sgd, function(optimizer)
  local phases = { schedulers.ConstantLR(optimizer, 0.5), schedulers.ExponentialLR(optimizer, 0.8) }
  return schedulers.SequentialLR(optimizer, phases, { 5 })
end)
add_run("custom_scheduler", create_sgd, function(optimizer)
  local Harmonic = schedulers.LRScheduler:extend "Harmonic"
  function Harmonic:get_lr()
    return { self.base_lrs[1] / (self.last_epoch + 1) }
  end
  return Harmonic(optimizer)
end)

samples.refreshed_optimizer = {
  build = function()
    local layer = sh.nn.Linear(2, 2)
    local optimizer = create_sgd(layer:parameters())
    sh.weight_norm(layer)
    return { layer = layer, optimizer = optimizer }
  end,
  use = function(run, record)
    record("refresh", function()
      run.optimizer:refresh(run.layer)
      common.run_backward(run.layer, sh.ones(1, 2))
      run.optimizer:step()
      return run.layer.weight
    end)
  end,
}

samples.loader = {
  build = function()
    local loader = sh.data.Loader({ sh.randn(7, 1), sh.arange(0, 7) }, 2, true, true, sh.Generator(3))
    local pass = loader:batches()
    pass()
    return { loader = loader, pass = pass }
  end,
  use = function(value, record)
    record("batches", function()
      return { value.pass() }, { value.pass() }, { value.pass() }, { value.loader:batches()() }
    end)
  end,
}

-- Trains with a checkpoint at `path`, up to `last_step` or else to the end.
local function train(path, data, last_step)
  local model = common.create_mlp()
  local optimizer = create_sgd(model:parameters())
  local history = sh.train {
    model = model,
    data = sh.data.Loader(data, 2, true, false, sh.Generator(3)),
    epochs = 3,
    scheduler = schedulers.ExponentialLR(optimizer, 0.9),
    pruner = sh.Pruner(model, { criterion = "wanda", sparsity = sh.schedule.cubic { to = 0.5, finish = 6 } }),
    checkpoint = path,
    checkpoint_every = 1,
    on_step = function(progress)
      assert(progress.step ~= last_step, "simulated crash")
    end,
  }
  return history, model:state_dict()
end

-- `checkpoint` holds the bytes of the file, and `contents` its value, so that its fields are checked too.
samples.unfinished_run = {
  build = function()
    local file <close> = common.create_temporary_path ".shears"
    local data = { sh.randn(6, 4), sh.tensor({ 0, 1, 1, 0, 1, 0 }, "int64") }
    assert(not pcall(train, file.path, data, 5))
    return { data = data, checkpoint = common.read_file(file.path), contents = sh.load(file.path) }
  end,
  use = function(value, record)
    record("resume", function()
      local file <close> = common.create_temporary_path ".shears"
      common.write_file(file.path, value.checkpoint)
      return train(file.path, value.data)
    end)
  end,
}

return samples
