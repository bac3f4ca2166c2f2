-- A Pruner is plain data: a run that is saved or copied halfway continues identically.
local lu = require "luaunit"
local sh = require "shears"
local temp_directory = require "temp_directory"

local nn, schedule = sh.nn, sh.schedule

local METHODS = {
  { sparsity = schedule.cubic { to = 0.8, finish = 9, every = 3 }, criterion = "taylor", scope = "erk" },
  { sparsity = schedule.cyclical { to = 0.8, finish = 10 }, criterion = "movement", regrow = true },
  { sparsity = schedule.linear { to = 0.5, finish = 8, every = 4 }, criterion = "wanda", pattern = "2:4" },
  { sparsity = schedule.geometric { to = 0.7, finish = 9 }, criterion = sh.Pruner.criteria.synflow },
  { sparsity = 0.6, pattern = "2x1", every = 2, regrow = { fraction = 0.3, criterion = "random" } },
  { sparsity = 0.6, regrow = { fraction = schedule.cosine { from = 0.5, to = 0, finish = 11 } } },
}

local function create_run(options)
  sh.manual_seed(1)
  local model = nn.Sequential { nn.Linear(8, 12), nn.Tanh(), nn.Linear(12, 4) }
  return {
    model = model,
    optimizer = sh.optim.Adam(model:parameters(), 0.05),
    pruner = sh.Pruner(model, options),
  }
end

local function train(run, steps)
  for _ = 1, steps do
    run.optimizer:zero_grad()
    nn.functional.mse_loss(run.model(sh.randn(4, 8)), sh.randn(4, 4)):backward()
    run.optimizer:step()
    run.pruner:step()
  end
  return run
end

local function get_final_state(run)
  local values = { tostring(run.pruner) }
  for name, tensor in pairs(run.model:state_dict()) do
    values[name] = tensor:tolist()
  end
  return values
end

local tests = {}

function tests.test_run_resumes_bit_for_bit()
  local directory <close> = temp_directory.create()
  local function resume_from_file(run)
    sh.save(run, directory:path "run.shears")
    return sh.load(directory:path "run.shears", { code = false })
  end
  local function resume_from_state_dicts(run, options)
    local new_run = create_run(options)
    for name, part in pairs(run) do
      new_run[name]:load_state_dict(part:state_dict())
    end
    return new_run
  end
  local function resume_from_copy(run)
    return sh.deepcopy(run)
  end
  for _, options in ipairs(METHODS) do
    local expected = get_final_state(train(create_run(options), 12))
    for _, resume in ipairs { resume_from_file, resume_from_state_dicts, resume_from_copy } do
      local first_half = train(create_run(options), 6)
      local rng_state = sh.get_rng_state()
      local resumed = resume(first_half, options)
      sh.set_rng_state(rng_state)
      lu.assertEquals(get_final_state(train(resumed, 6)), expected)
    end
  end
end

function tests.test_train_resumes_into_new_pruner()
  local function fit(options, checkpoint, last_step)
    local run = create_run(options)
    run.data, run.batch_size, run.epochs = { sh.randn(16, 8), sh.randn(16, 4) }, 4, 3
    run.loss, run.checkpoint = nn.functional.mse_loss, checkpoint
    function run.on_epoch(metrics)
      assert(metrics.step <= last_step, "simulated interruption")
    end
    return pcall(sh.train, run) and get_final_state(run)
  end
  for _, options in ipairs(METHODS) do
    local directory <close> = temp_directory.create()
    local expected, path = fit(options, nil, 12), directory:path "run.shears"
    lu.assertFalse(fit(options, path, 4))
    lu.assertTrue(sh.load(path).pruner.steps >= 4)
    lu.assertEquals(fit(options, path, 12), assert(expected))
    lu.assertEquals(fit(options, path, 12), expected)
  end
end

return tests
