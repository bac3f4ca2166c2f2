-- The environment in which the source of a call is evaluated.
local core = require "shears.core"
local sh = require "shears"

local fixtures = setmetatable({ sh = sh, core = core }, { __index = _G })

function fixtures.mlp()
  return sh.nn.Sequential { sh.nn.Linear(4, 4), sh.nn.ReLU(), sh.nn.Linear(4, 3) }
end

function fixtures.cnn()
  return sh.nn.Sequential { sh.nn.Conv2d(2, 2, 1), sh.nn.BatchNorm2d(2), sh.nn.Flatten(), sh.nn.Linear(18, 3) }
end

function fixtures.pruned_linear()
  local layer = sh.nn.Linear(4, 3)
  sh.weight_norm(layer, "weight")
  sh.prune.l1_unstructured(layer, "weight", 0.5)
  return layer
end

function fixtures.sgd()
  return sh.optim.SGD(fixtures.mlp():parameters(), { lr = 0.1, momentum = 0.9 })
end

function fixtures.sequential_lr_args()
  local optimizer, schedulers = fixtures.sgd(), sh.optim.lr_scheduler
  return optimizer, { schedulers.ConstantLR(optimizer), schedulers.StepLR(optimizer, 2) }, { 2 }
end

function fixtures.prepared_sparsifier()
  local sparsifier = sh.sparsifier.WeightNormSparsifier { sparsity_level = 0.5 }
  sparsifier:prepare(fixtures.mlp())
  return sparsifier
end

local cache = {}

--- Evaluates `source` once and caches the result, for objects that are slow to create.
function fixtures.get_cached(source)
  cache[source] = cache[source] or load("return " .. source, "=call", "t", fixtures)()
  return cache[source]
end

function fixtures.noop() end

function fixtures.identity(...)
  return ...
end

function fixtures.constant(value)
  return function()
    return value
  end
end

function fixtures.cyclic_table()
  local cycle = {}
  cycle[1] = cycle
  return cycle
end

function fixtures.closed_file()
  local file <close> = io.tmpfile()
  return file
end

--- Saves `value` in the working directory, and returns `name`.
function fixtures.save_file(value, name, options)
  sh.save(value, name, options)
  return name
end

function fixtures.open_archive()
  local file = core.open_file(fixtures.save_file({ text = sh.zeros(3, 4) }, "b.npz"))
  core.list_members(file)
  return file
end

function fixtures.with_gradient(tensor)
  tensor:requires_grad_():sum():backward()
  return tensor
end

function fixtures.get_metamethod(value, name)
  return debug.getmetatable(value)[name]
end

--- Runs the finalizer of the userdata `value` and returns it, in the state that another finalizer may
--- observe.
function fixtures.finalize(value)
  fixtures.get_metamethod(value, "__gc")(value)
  return value
end

local plan_bytes

function fixtures.plan_handle()
  plan_bytes = plan_bytes or sh.compile(fixtures.mlp(), { example = sh.zeros(3, 4) }).bytes
  return core.open_plan(plan_bytes)
end

return fixtures
