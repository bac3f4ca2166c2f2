-- Interrupting training runs and resuming them from checkpoints.
local lu = require "luaunit"
local round_trip = require "round_trip"
local sh = require "shears"
local support = require "support"
local temp_directory = require "temp_directory"

local tests = {}

-- A run with every kind of state: 7 batches an epoch, dropout, running statistics, randomly updated masks, and
-- a link whose field is annealed.
local SETUP = [[
  sh.manual_seed(1)
  local nn, x = sh.nn, sh.randn(50, 6)
  local y = x:sum(2):gt(0):long()
  local generator = arg[2] == "generator" and sh.Generator(3) or nil
  local data = sh.data.Loader({ x, y }, { batch_size = 8, shuffle = true, generator = generator })
  local Scale = nn.Module:extend "Scale"
  function Scale:init() self.factor = 1 end
  function Scale:forward(w) return w * self.factor end
  local model = nn.Sequential { nn.Linear(6, 9), nn.BatchNorm1d(9), nn.Dropout(0.3), nn.Linear(9, 2) }
  local link = Scale()
  sh.parametrize.register_parametrization(model[4], "weight", link)
  local optimizer = sh.optim.AdamW(model:parameters(), 0.05)
  local run = {
    model = model,
    optimizer = optimizer,
    scheduler = sh.optim.lr_scheduler.LambdaLR(optimizer, function(step) return 0.95 ^ step end),
    pruner = sh.Pruner(model, {
      sparsity = sh.schedule.cubic { to = 0.6, start = 2, finish = 18, every = 4 },
      criterion = "random",
      regrow = true,
    }),
  }
  local function save_state(r)
    local state = r.model:state_dict()
    for index, entry in pairs(r.optimizer:state_dict().state) do
      state["first" .. index], state["second" .. index] = entry.exp_avg, entry.exp_avg_sq
    end
    state.rng, state.lr = sh.get_rng_state(), sh.tensor(r.optimizer.param_groups[1].lr, "float64")
    sh.save(state, "state.safetensors")
  end
  warn "@off"
]]

local TRAIN = SETUP
  .. [[
  run.data, run.epochs, run.checkpoint, run.checkpoint_every = data, 3, "run.shears", tonumber(arg[3])
  local action, stop_step = arg[1]:match "(%a*)(%d*)"
  function run.on_step(metrics)
    link.factor = link.factor * (0.98 + 0.01 * math.random())
    if metrics.step == tonumber(stop_step) and action == "crash" then
      os.exit(0)
    elseif metrics.step == tonumber(stop_step) and action == "interrupt" then
      io.popen("kill -INT $PPID"):close()
    end
    return metrics.step == tonumber(stop_step) and action == "stop" and "stop"
  end
  for _, metrics in ipairs(sh.train(run)) do print(metrics.step, ("%a"):format(metrics.loss)) end
  save_state(run)
]]

local function run_stages(...)
  local directory <close> = temp_directory.create()
  local output
  for _, argv in ipairs { ... } do
    output = round_trip.run_script(directory, TRAIN, argv)
  end
  return { output, directory:read "state.safetensors" }
end

function tests.test_train_resumes_bit_for_bit()
  local expected = run_stages "full"
  lu.assertStrMatches(expected[1], "7\t.*\n14\t.*\n21\t.*\n")
  lu.assertTrue(expected[2] ~= run_stages("stop10")[2])
  for _, stages in ipairs {
    { "stop10", "full" },
    { "stop1", "stop7", "stop8", "stop21", "full" },
    { "crash10", "full" },
    { "crash12 - 5", "full" },
    { "full", "full" },
  } do
    local resumed = run_stages(table.unpack(stages))
    lu.assertEquals(resumed[1], expected[1], stages[1])
    lu.assertTrue(resumed[2] == expected[2], stages[1])
  end
  lu.assertTrue(run_stages("stop10 generator", "full generator")[2] == run_stages("full generator")[2])
end

function tests.test_train_sigint_saves_current_step()
  local directory <close> = temp_directory.create { ["r.lua"] = 'local sh = require "shears"; ' .. TRAIN }
  local result =
    directory:shell(("exec env --default-signal=INT %s run r.lua interrupt10"):format(temp_directory.shears))
  lu.assertEquals(result.status, 130)
  lu.assertStrContains(result.errors, "interrupted; saved run.shears after step 10")
  lu.assertEquals(sh.load(directory:path "run.shears").progress.step, 10)
  round_trip.run_script(directory, TRAIN, "full")
  lu.assertTrue(directory:read "state.safetensors" == run_stages("full")[2])
end

function tests.test_train_sigterm_saves_current_step()
  local source = 'local sh = require "shears"; ' .. TRAIN:gsub("kill %-INT", "kill -TERM")
  local directory <close> = temp_directory.create { ["r.lua"] = source }
  lu.assertEquals(
    directory:shell(("exec %s run r.lua interrupt10"):format(temp_directory.shears)).status,
    143
  )
  lu.assertEquals(sh.load(directory:path "run.shears").progress.step, 10)
end

function tests.test_custom_loop_resumes_in_process_without_recipe()
  local loop_source = [[
    local function run_steps(r, count)
      for _ = 1, count do
        if r.pass.position == #r.data then r.pass = r.data:batches() end
        local input, target = r.pass()
        r.optimizer:zero_grad()
        sh.nn.functional.cross_entropy(r.model(input), target):backward()
        r.optimizer:step(); r.scheduler:step(); r.pruner:step()
      end
    end
  ]]
  local start = SETUP .. loop_source .. "run.data, run.pass = data, data:batches();"
  local directory <close> = temp_directory.create()
  round_trip.run_script(directory, start .. "run_steps(run, 20); save_state(run)")
  local expected = directory:read "state.safetensors"
  round_trip.run_script(
    directory,
    start .. "run_steps(run, 10); run.rng = sh.get_rng_state(); sh.save(run, 'r.shears')"
  )
  local save_source = SETUP:match "local function save_state.*"
  round_trip.run_script(
    directory,
    save_source
      .. loop_source
      .. "local r = sh.load 'r.shears'; sh.set_rng_state(r.rng); run_steps(r, 10); save_state(r)"
  )
  lu.assertTrue(directory:read "state.safetensors" == expected)
end

local function create_small_run(path, changes)
  local run = { model = sh.nn.Linear(2, 2), data = { sh.ones(4, 2), sh.zeros(4):long() }, checkpoint = path }
  for key, value in pairs(changes or {}) do
    run[key] = value
  end
  return run
end

function tests.test_resume_with_more_epochs_restores_objects_inplace()
  local directory <close> = temp_directory.create()
  local first = create_small_run(directory:path "run.shears")
  sh.train(first)
  local second = create_small_run(directory:path "run.shears", { epochs = 0 })
  local weight = second.model.weight
  lu.assertEquals(#sh.train(second), 1)
  lu.assertIs(second.model.weight, weight)
  support.assert_same(weight, first.model.weight)
  second.epochs = 3
  lu.assertEquals(sh.train(second)[3].step, 3)
end

function tests.test_resume_restores_state_but_not_code()
  local directory <close> = temp_directory.create()
  local function train_version(version)
    local Counter = { version = version }
    Counter.__index = Counter
    function Counter:step()
      self.count = self.count + 1
    end
    local run = create_small_run(directory:path "run.shears", { epochs = version })
    run.pruner, run.model.report =
      setmetatable({ count = 0 }, Counter), function()
        return version
      end
    sh.train(run)
    return { run.pruner.count, run.pruner.version, run.model.report() }
  end
  lu.assertEquals(train_version(2), { 2, 2, 2 })
  lu.assertEquals(train_version(5), { 5, 5, 5 })
end

function tests.test_resume_mismatched_checkpoint_raises_and_changes_nothing()
  local directory <close> = temp_directory.create()
  local path = directory:path "run.shears"
  sh.train(create_small_run(path, {
    batch_size = 2,
    on_step = function()
      return "stop"
    end,
  }))
  local bytes = directory:read "run.shears"
  local function assert_rejected(message, changes)
    local run = create_small_run(path, changes)
    run.batch_size = run.batch_size or 2
    local before = sh.deepcopy(run.model:parameters())
    support.assert_fails(message, sh.train, run)
    for index, parameter in ipairs(run.model:parameters()) do
      support.assert_same(parameter, before[index])
    end
    lu.assertTrue(directory:read "run.shears" == bytes)
  end
  assert_rejected("model.weight is a float32 tensor of shape [2, 3], but was", { model = sh.nn.Linear(3, 2) })
  assert_rejected(
    "model is a Linear with weight, but was a Linear with weight, bias",
    { model = sh.nn.Linear(2, 2, false) }
  )
  assert_rejected("1 link(s)", { model = sh.weight_norm(sh.nn.Linear(2, 2)) })
  assert_rejected("an epoch of 2 batches, and the data has 4", { batch_size = 1 })
  local model = sh.nn.Linear(2, 2)
  assert_rejected("optim.SGD, but was", { model = model, optimizer = sh.optim.SGD(model:parameters()) })
  assert_rejected("the file has no pruner", { model = model, pruner = sh.Pruner(model, { sparsity = 0.5 }) })
  assert_rejected("another file format", { checkpoint = directory:write("notes.txt", "mine") })
end

function tests.test_train_unserializable_run_fails_before_first_step()
  local directory <close> = temp_directory.create()
  local run = create_small_run(directory:path "missing/run.shears", { on_step = error })
  support.assert_fails("its directory does not exist", sh.train, run)
  run.checkpoint, run.model.log = directory:path "run.shears", io.stdout
  support.assert_fails("value.model.log: it is an open file", sh.train, run)
  support.assert_fails(
    "requires the option checkpoint",
    sh.train,
    create_small_run(nil, { checkpoint_every = 2 })
  )
end

function tests.test_keep_best_recipe_saves_copy_while_pruning_continues()
  local directory <close> = temp_directory.create()
  local result = directory:shears "run keep_best --limit 700 --epochs 8 --sparsity 0.9999"
  lu.assertEquals(result.status, 0, result.errors)
  local last, best = result.output:match "last +sparsity +([%d.]+).*best +sparsity +([%d.]+)"
  lu.assertTrue(tonumber(best) < tonumber(last), result.output)
  lu.assertAlmostEquals(100 * sh.sparsity(sh.load(directory:path "best.shears")), tonumber(best), 0.051)
end

function tests.test_resume_restores_model_modified_during_run()
  local changes = {
    function(model, optimizer)
      sh.weight_norm(model[1])
      sh.parametrize.register_parametrization(model[4], "weight", sh.tanh)
      optimizer:refresh(model)
    end,
    function(model, _, x)
      sh.quant.prepare_qat(model, sh.quant.qconfig "x86", { example = x })
    end,
    function(model, optimizer, x)
      sh.prune.ln_structured(model[4], "weight", 0.5, 2, 2)
      sh.shrink(model, { example = x, optimizer = optimizer })
    end,
  }
  local function train_with_change(change, epochs, path)
    sh.manual_seed(1)
    local nn, x = sh.nn, sh.randn(8, 3)
    local model = nn.Sequential { nn.Linear(3, 6), nn.BatchNorm1d(6), nn.ReLU(), nn.Linear(6, 2) }
    local first, optimizer = model[1], sh.optim.Adam(model:parameters(), 0.1)
    local function on_step(metrics)
      if metrics.step == 2 then
        change(model, optimizer, x)
      end
    end
    local data = { x, x:sum(2):gt(0):long() }
    sh.train {
      model = model,
      data = data,
      optimizer = optimizer,
      epochs = epochs,
      on_step = on_step,
      checkpoint = path,
    }
    lu.assertIs(model[1], first)
    return { tostring(model), model(x):tolist() }
  end
  for _, change in ipairs(changes) do
    local directory <close> = temp_directory.create()
    train_with_change(change, 3, directory:path "run.shears")
    train_with_change(change, 4, directory:path "run.shears")
    lu.assertEquals(train_with_change(change, 6, directory:path "run.shears"), train_with_change(change, 6))
  end
end

return tests
