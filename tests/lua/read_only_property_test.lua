-- For seeded random models with observers, pruners and sparsifiers attached, no read-only operation changes the
-- serialized bytes of any of them, or the random state.
local lu = require "luaunit"
local round_trip = require "round_trip"
local sh = require "shears"
local summary = require "shears.report.summary"
local temp_directory = require "temp_directory"

local nn = sh.nn

local tests = {}

local MODEL_COUNT = tonumber(os.getenv "SHEARS_RANDOM_NETWORKS") or 6
local WIDTH = 8

local function draw_element(list)
  return list[sh.randint(#list, { 1 }):item() + 1]
end

local function draw_boolean()
  return draw_element { true, false }
end

local Noisy = nn.Module:extend "Noisy"
function Noisy:forward(weight)
  return self.training and weight + 0.1 * sh.randn_like(weight) or weight
end

-- Writes a buffer and a field in either mode.
local Counter = nn.Module:extend "Counter"
function Counter:init()
  self:register_buffer("call_count", sh.zeros(1))
end
function Counter:forward(x)
  self.call_count:add_(1)
  self.was_training = self.training
  return x
end

local Recurrent = nn.Module:extend "Recurrent"
function Recurrent:init()
  self.gru = nn.GRU(WIDTH, WIDTH, { num_layers = 2, dropout = 0.5 })
end
function Recurrent:forward(x)
  return self.gru(x:unsqueeze(1))[1]
end

local LAYER_FACTORIES = {
  nn.ReLU,
  nn.Dropout,
  Counter,
  Recurrent,
  function()
    return nn.BatchNorm1d(WIDTH)
  end,
}

local WEIGHT_CHANGES = {
  function() end,
  sh.weight_norm,
  sh.parametrizations.spectral_norm,
  function(layer)
    sh.parametrize.register_parametrization(layer, "weight", Noisy())
  end,
  function(layer)
    sh.prune.ln_structured(layer, "weight", 0.5, 2, 1)
  end,
}

local function create_model()
  local model = nn.Sequential {}
  for _ = 1, 3 do
    local layer = nn.Linear(WIDTH, WIDTH)
    draw_element(WEIGHT_CHANGES)(layer)
    model:append(layer)
    model:append(draw_element(LAYER_FACTORIES)())
  end
  return model
end

local ACTIVATION_OPTIONS = {
  aggregate_fn = function(total, input)
    return total + input:abs():mean(1)
  end,
  reduce_fn = function(total)
    return total:mean(1)
  end,
  mask_fn = function(activity)
    return activity:gt(activity:mean())
  end,
}

-- Returns a model and the objects that collect from it, after one call.
local function create_objects()
  local model, input = create_model(), sh.randn(16, WIDTH)
  local prepare = draw_element { false, sh.quant.prepare, sh.quant.prepare_qat }
  if prepare then
    prepare(model, "qnnpack", { example = input })
  end
  local objects = {
    model = model,
    pruner = sh.Pruner(model, { sparsity = 0.5, criterion = draw_element { "wanda", "taylor" } }),
    activation_sparsifier = sh.sparsifier.ActivationSparsifier(model, ACTIVATION_OPTIONS),
    weight_sparsifier = sh.sparsifier.WeightNormSparsifier(),
  }
  objects.activation_sparsifier:register_layer(model[3])
  objects.weight_sparsifier:prepare(model)
  model(input):sum():backward()
  for _, child in ipairs(model:train(draw_boolean()):children()) do
    child:train(draw_boolean())
  end
  return objects
end

local OPERATIONS = {
  evaluate = function(model, input)
    sh.evaluate { model = model, data = { input, sh.zeros(#input):long() } }
  end,
  trace = function(model, input)
    sh.trace(model, { example = input })
  end,
  compile = function(model, input)
    sh.compile(model, { example = input })
  end,
  export = function(model, input, directory)
    sh.save(model, directory:path "model.onnx", { example = input })
  end,
  shrink_copy = function(model, input)
    sh.shrink(sh.deepcopy(model), { example = input })
  end,
  report = function(model, input)
    sh.report(model, { data = input })
  end,
  inspect = function(model, input)
    summary.describe(model, "inspect", { input })
  end,
  sensitivity = function(model, input)
    sh.sensitivity(
      model,
      { example = input, sparsities = { 0.5 }, criterion = "wanda", include = "0.weight" }
    )
  end,
  sparsity = function(model)
    sh.sparsity(model)
  end,
  plain_state_dict = function(model)
    model:state_dict { plain = true }
  end,
}

local function serialize(objects, directory)
  sh.save({ objects, sh.get_rng_state() }, directory:path "objects.shears")
  local file <close> = assert(io.open(directory:path "objects.shears", "rb"))
  return file:read "a"
end

function tests.test_read_only_operations_keep_serialized_bytes()
  local directory <close> = temp_directory.create()
  local failures = {}
  for seed = 1, MODEL_COUNT do
    sh.manual_seed(seed)
    local objects, input = create_objects(), sh.randn(16, WIDTH) * 10
    local expected = serialize(objects, directory)
    for name, operation in pairs(OPERATIONS) do
      local ok, message = pcall(round_trip.capture_warnings, operation, objects.model, input, directory)
      local actual = serialize(objects, directory)
      ok = ok or message:find "outlives the call" -- a Counter cannot be compiled or exported
      if not ok or actual ~= expected then
        failures[#failures + 1] = ("seed %d, %s: %s"):format(
          seed,
          name,
          ok and "changed the bytes" or message
        )
      end
      expected = actual
    end
  end
  lu.assertEquals(table.concat(failures, "\n"), "")
end

return tests
