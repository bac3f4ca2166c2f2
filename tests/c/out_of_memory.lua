-- The stages in which out_of_memory_test.c injects allocation failures. Each setup function returns an action
-- and the state that it may modify. A failed action must leave that state unchanged, and a completed one must
-- produce the same state as a run without failures.
local sh = require "shears"
local nn = sh.nn

local directory = ...
local stages, names = {}, {}

local function add_stage(name, set_up)
  stages[name], names[#names + 1] = set_up, name
end

local function read_file(path)
  local file <close> = assert(io.open(path, "rb"))
  return file:read "a"
end

local function format_state(value)
  if type(value) == "function" then
    return format_state(value())
  elseif sh.is_tensor(value) then
    return table.concat(value.shape, "x")
      .. ":"
      .. table.concat(value:detach():float():flatten():tolist(), " ")
  elseif type(value) == "userdata" then
    local modes = {}
    for i, module in ipairs(value:modules()) do
      modes[i] = module.training
    end
    return format_state { tostring(value), value:state_dict(), modes }
  elseif type(value) ~= "table" then
    return tostring(value)
  elseif getmetatable(value) and value.state_dict then
    return format_state(value:state_dict())
  end
  local lines = {}
  for key, item in pairs(value) do
    lines[#lines + 1] = key .. "=" .. format_state(item)
  end
  table.sort(lines)
  return "{" .. table.concat(lines, "\n") .. "}"
end

local x = sh.linspace(-1, 1, 6):reshape(2, 3)

local function new_model()
  return nn.Sequential { nn.Linear(3, 4), nn.ReLU(), nn.Linear(4, 2) }
end

local function run_backward(model)
  model(x):pow(2):sum():backward()
  return model
end

local function new_pruned_model()
  local model = new_model()
  sh.prune.l1_unstructured(model[1], "weight", 0.5)
  sh.weight_norm(model[3], "weight")
  return model
end

-- Adds a stage whose action computes a result, and must not modify the model.
local function add_result_stage(name, create_model, create)
  add_stage(name, function()
    local model, state = create_model(), { result = false }
    state.model = model
    return function()
      state.result = create(model)
    end, state
  end)
end

-- Adds a stage whose action modifies the model.
local function add_update_stage(name, create_model, update)
  add_stage(name, function()
    local model = create_model()
    return function()
      update(model)
    end, model
  end)
end

add_result_stage("build", function() end, new_model)

add_result_stage("forward", new_pruned_model, function(model)
  return model(x)
end)

add_result_stage("backward", new_pruned_model, function(model)
  return run_backward(model)[1].weight_orig.grad
end)

add_result_stage("recurrent", function()
  return nn.LSTM(3, 2)
end, function(model)
  model(x):sum():backward()
  return model.weight_hh_l0.grad
end)

add_result_stage("train", function() end, function()
  local model = nn.Linear(3, 3)
  sh.train {
    model = model,
    data = sh.data.Loader({ x, x }, { batch_size = 2, shuffle = true }),
    loss = nn.functional.mse_loss,
    optimizer = sh.optim.SGD(model:parameters(), 0.1),
    epochs = 1,
  }
  return model
end)

for _, name in ipairs { "SGD", "Adam" } do
  add_stage(name, function()
    local model = run_backward(new_pruned_model())
    local optimizer =
      sh.optim[name](model:parameters(), { lr = 0.1, momentum = name == "SGD" and 0.9 or nil })
    return function()
      optimizer:step()
    end, { model, optimizer }
  end)
end

add_update_stage("prune", new_model, function(model)
  sh.prune.l1_unstructured(model[1], "weight", 0.5)
end)

add_update_stage("prune_globally", new_model, function(model)
  sh.prune.global_unstructured({ { model[1], "weight" }, { model[3], "weight" } }, 0.5)
end)

add_update_stage("remove_mask", new_pruned_model, function(model)
  sh.prune.remove(model[1], "weight")
end)

local function add_pruner_stage(name, options, step_count)
  add_stage(name, function()
    local model = new_model()
    local pruner = sh.Pruner(model, options)
    for _ = 1, step_count do
      pruner:step()
    end
    run_backward(model)
    return function()
      pruner:step()
    end, { model, pruner }
  end)
end

add_pruner_stage("pruner", { sparsity = 0.5, scope = "global" }, 0)
add_pruner_stage("regrow", { sparsity = 0.5, regrow = { fraction = 0.5 } }, 1)
add_pruner_stage("channels", { sparsity = 0.5, pattern = "channel", example = x }, 0)

add_update_stage("parametrize", new_pruned_model, function(model)
  sh.parametrize.register_parametrization(model[1], "weight", function(weight)
    return weight * 2
  end)
end)

add_update_stage("weight_norm", new_model, function(model)
  sh.weight_norm(model[1], "weight")
end)

add_update_stage("unparametrize", new_pruned_model, function(model)
  sh.parametrize.remove_parametrizations(model[3], "weight")
end)

add_stage("load_state_dict", function()
  local model, dict = new_model(), new_pruned_model():state_dict()
  return function()
    model:load_state_dict(dict)
  end, model
end)

add_stage("shrink", function()
  local model = new_model()
  sh.Pruner(model, { sparsity = 0.5, pattern = "channel", example = x }):step()
  local optimizer = sh.optim.Adam(run_backward(model):parameters())
  optimizer:step()
  return function()
    sh.shrink(model, { example = x, optimizer = optimizer })
  end, { model, optimizer }
end)

add_result_stage("deepcopy", new_pruned_model, sh.deepcopy)

local function new_small_model()
  local model = nn.Linear(3, 2)
  sh.prune.l1_unstructured(model, "weight", 0.5)
  return model
end

local function new_small_dict()
  return new_small_model():state_dict()
end

local function new_small_plan()
  return sh.compile(new_small_model(), { example = x })
end

for _, format in ipairs {
  { "shears", new_small_model },
  { "safetensors", new_small_dict },
  { "npz", new_small_dict, { compress = true } },
  { "pt", new_small_dict },
  { "onnx", new_small_model, { example = x } },
  { "plan", new_small_plan },
} do
  local extension, create, options = table.unpack(format)
  local path, value = ("%s/saved.%s"):format(directory, extension), create()
  local loaded_path = ("%s/loaded.%s"):format(directory, extension)
  sh.save(value, loaded_path, options)

  add_stage("save_" .. extension, function()
    local file <close> = assert(io.open(path, "wb"))
    file:write "the old file"
    return function()
      sh.save(value, path, options)
    end, function()
      return read_file(path)
    end
  end)

  add_result_stage("load_" .. extension, function() end, function()
    local loaded = sh.load(loaded_path)
    return extension == "plan" and loaded(x) or loaded
  end)
end

add_result_stage("compile", new_pruned_model, function(model)
  return sh.compile(model, { example = x })(x)
end)

local current, is_finished
local expected = {}

function _G.get_stage_name(index)
  return names[index]
end

function _G.prepare_stage(name)
  sh.manual_seed(1)
  local action, state = stages[name]()
  expected[name] = expected[name] or { before = format_state(state) }
  current, is_finished = { action = action, state = state, expected = expected[name] }, false
end

function _G.run_action()
  current.action()
  is_finished = true
end

function _G.verify_state(had_failure)
  local actual = format_state(current.state)
  if not had_failure and not current.expected.after then
    assert(actual ~= current.expected.before, "the stage does nothing")
    current.expected.after = actual
  elseif actual ~= current.expected[is_finished and "after" or "before"] then
    return is_finished and "the action completed with a different result"
      or actual == current.expected.after and "the action failed after its update"
      or "the action failed after a partial update"
  elseif not (sh.ones(1):requires_grad_() * 2).requires_grad then
    return "gradients are left disabled"
  end
end

return directory .. "/loaded.plan"
