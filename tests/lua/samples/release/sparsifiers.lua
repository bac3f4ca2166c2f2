-- The classes of `sh.sparsifier`, after a step.
local common = require "samples.release.common"
local sh = require "shears"

local sparsifier, samples = sh.sparsifier, {}

local function take_step(run)
  run.sparsifier:step()
  if run.scheduler then
    run.scheduler:step()
  end
end

-- `create()` returns a table with `sparsifier`, and perhaps `scheduler`. `get_result(run)` returns what is masked.
local function add_sample(name, create, get_result)
  samples[name] = {
    build = function()
      local run = create()
      take_step(run)
      get_result(run)
      run.state_dict = run.sparsifier:state_dict()
      run.scheduler_state_dict = run.scheduler and run.scheduler:state_dict()
      return run
    end,
    use = function(run, record)
      record("step", function()
        take_step(run)
        return get_result(run)
      end)
      record("state_mask", function()
        local state = run.sparsifier.state
        return state[common.get_sorted_keys(state)[1]].mask
      end)
      record("load_state_dict", function()
        run.sparsifier:load_state_dict(run.state_dict)
        if run.scheduler then
          run.scheduler:load_state_dict(run.scheduler_state_dict)
        end
        take_step(run)
        return get_result(run)
      end)
      record("squash_mask", function()
        run.sparsifier:squash_mask()
        return get_result(run)
      end)
    end,
  }
end

local function run_model(run)
  return run.model(run.input)
end

local function prepare_model(instance)
  local model = common.create_mlp()
  instance:prepare(model, { { tensor_fqn = "0.weight" }, { tensor_fqn = "2.weight" } })
  return { model = model, input = sh.randn(2, 4), sparsifier = instance }
end

add_sample("weight_norm_cubic", function()
  local run = prepare_model(sparsifier.WeightNormSparsifier(0.75, { 1, 2 }, 1, 1))
  run.scheduler = sparsifier.CubicSL(run.sparsifier, 0.1, 0, 1, 3, true)
  return run
end, run_model)
add_sample("weight_norm_lambda", function()
  local run = prepare_model(sparsifier.WeightNormSparsifier { norm = sh.abs })
  run.scheduler = sparsifier.LambdaSL(run.sparsifier, function(epoch)
    return epoch / 2
  end)
  return run
end, run_model)
add_sample("nearly_diagonal", function()
  return prepare_model(sparsifier.NearlyDiagonalSparsifier(3))
end, run_model)
add_sample("custom_classes", function()
  local Threshold, Rising =
    sparsifier.BaseSparsifier:extend "Threshold", sparsifier.BaseScheduler:extend "Rising"
  function Threshold:update_mask(module, tensor_name, config)
    self:set_mask(config.tensor_fqn, module[tensor_name]:abs():gt(config.sparsity_level / 2):float())
  end
  function Rising:get_sl()
    return { 0.2 * self.last_epoch, 0.1 * self.last_epoch }
  end
  local run = prepare_model(Threshold { sparsity_level = 0.5 })
  run.scheduler = Rising(run.sparsifier)
  return run
end, run_model)

add_sample("data_norm", function()
  local instance =
    sparsifier.DataNormSparsifier { sparse_block_shape = { 1, 2 }, zeros_per_block = 1, norm = "L2" }
  instance:add_data("tensor", sh.randn(2, 4))
  instance:add_data("parameter", sh.nn.Parameter(sh.randn(2, 4)), { sparsity_level = 0.25 })
  instance:add_data("embedding", sh.nn.Embedding(2, 4))
  instance:add_data("squashed", sh.randn(2, 4))
  instance:squash_mask { names = "squashed" }
  local Rising = sparsifier.BaseDataScheduler:extend "Rising"
  function Rising:get_schedule_param()
    return { tensor = 0.25 * self.last_epoch }
  end
  return { sparsifier = instance, scheduler = Rising(instance, "sparsity_level") }
end, function(run)
  local results = {}
  for name in pairs(run.sparsifier.data_groups) do
    results[name] = run.sparsifier:get_data(name, false)
  end
  return results
end)

local function create_activation_run()
  local run = { model = common.create_mlp(), input = sh.randn(3, 4) }
  run.sparsifier = sparsifier.ActivationSparsifier(run.model, {
    aggregate_fn = sh.add,
    reduce_fn = function(total)
      return total:mean(1)
    end,
    mask_fn = function(reduced, options)
      return reduced:gt(options.threshold):float()
    end,
    threshold = 0,
  })
  run.sparsifier:register_layer(run.model[1])
  run.sparsifier:register_layer(run.model[3], { features = { 1, 3 }, feature_dim = 2 })
  run_model(run)
  return run
end

add_sample("activation", create_activation_run, run_model)
add_sample("activation_squashed", function()
  local run = create_activation_run()
  run.sparsifier:step()
  run.sparsifier:squash_mask()
  return run
end, run_model)

samples.squashed_model = common.create_model_sample(function()
  local run = prepare_model(sparsifier.WeightNormSparsifier())
  run.sparsifier:step()
  run.sparsifier:squash_mask { params_to_keep = { "sparsity_level" } }
  return run.model, run.input
end)

return samples
