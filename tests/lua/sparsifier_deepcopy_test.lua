-- Sparsifiers and their schedulers through copies, checkpoints and plans, and the recipe that uses one.
local lu = require "luaunit"
local round_trip = require "round_trip"
local sh = require "shears"
local support = require "support"
local temp_directory = require "temp_directory"

local S, nn = sh.sparsifier, sh.nn
local assert_same = support.assert_same

local tests = {}

local function create_ramp()
  local layer = nn.Linear(4, 1, false)
  layer.weight = sh.tensor { { 1, 2, 3, 4 } }
  return layer
end

local function get_masked_data(sparsifier, name)
  return sparsifier:get_data(name, { return_original = false })
end

function tests.test_copy_of_scheduled_sparsifier_is_independent()
  for _, create_copy in pairs(round_trip.copy_functions) do
    local model, sparsifier = create_ramp(), S.WeightNormSparsifier(1, { 1, 1 })
    sparsifier:prepare(model)
    local per_epoch = 0.25
    local scheduler = S.LambdaSL(sparsifier, function(epoch)
      return (epoch + 1) * per_epoch
    end)
    sparsifier:step()
    local copy = create_copy { model = model, sparsifier = sparsifier, scheduler = scheduler }
    copy.scheduler:step()
    copy.sparsifier:step()
    assert_same(copy.sparsifier.state.weight.mask, { { 0, 0, 1, 1 } })
    copy.sparsifier:squash_mask()
    assert_same(copy.model.weight, { { 0, 0, 3, 4 } })
    assert_same(model.weight, { { 0, 2, 3, 4 } })
  end
end

function tests.test_copy_of_data_sparsifier_keeps_parametrizations_and_squashed_items()
  for _, create_copy in pairs(round_trip.copy_functions) do
    local fill_value = -1
    local function fill(data, mask)
      return data:masked_fill(mask:eq(0), fill_value)
    end
    local source = S.DataNormSparsifier({
      { "a", sh.tensor { 1, 2, 3, 4 }, { parametrization = fill } },
      { "b", sh.tensor { 2, 1 } },
    }, { sparse_block_shape = { 1, 1 } })
    source:step()
    source:squash_mask { names = { "b" } }
    local loaded = S.DataNormSparsifier()
    loaded:load_state_dict(create_copy(source:state_dict()))
    for _, copy in ipairs { create_copy(source), loaded } do
      lu.assertEquals(tostring(copy), tostring(source))
      copy:get_data("a")[1]:fill_(100)
      copy:step()
      assert_same(get_masked_data(copy, "a"), { 100, -1, -1, 4 })
      assert_same(get_masked_data(copy, "b"), { 2, 0 })
      support.assert_fails("squashed", copy.get_data, copy, "b")
      assert_same(copy:add_data("b", sh.ones(3)), sh.ones(3))
    end
    assert_same(get_masked_data(source, "a"), { -1, -1, 3, 4 })
  end
end

function tests.test_items_share_storage_with_layers_copied_with_them()
  for _, create_copy in pairs(round_trip.copy_functions) do
    local embedding, layer = nn.Embedding(1, 4), create_ramp()
    embedding.weight = layer.weight:detach()
    local items = { { "table", embedding }, { "weight", layer.weight } }
    local sparsifier = S.DataNormSparsifier(items, { sparse_block_shape = { 1, 2 } })
    sparsifier:step()
    create_copy(sparsifier):squash_mask()
    local copy = create_copy { embedding, layer, sparsifier }
    copy[3]:squash_mask()
    for i, source in ipairs { embedding, layer } do
      assert_same(copy[i].weight, { { 0, 0, 3, 4 } })
      assert_same(source.weight, { { 1, 2, 3, 4 } })
    end
  end
end

function tests.test_user_subclasses_resume_in_another_process()
  local directory <close> = temp_directory.create()
  round_trip.run_script(
    directory,
    [[
    local Threshold = sh.sparsifier.BaseDataSparsifier:extend "Threshold"
    function Threshold:update_mask(name, data, config)
      self:set_mask(name, data:gt(config.threshold))
      self.state[name].steps = (self.state[name].steps or 0) + 1
    end
    local Rising = sh.sparsifier.BaseDataScheduler:extend "Rising"
    function Rising:get_schedule_param() return {a = self.last_epoch + 1} end
    local sparsifier = Threshold({{"a", sh.tensor {1, 2, 3, 4}}}, {threshold = 0})
    local scheduler = Rising(sparsifier, "threshold")
    sparsifier:step()
    sh.save({sparsifier, scheduler}, "run.shears")]]
  )
  local output = round_trip.run_script(
    directory,
    [[
    local sparsifier, scheduler = table.unpack(sh.load "run.shears")
    scheduler:step()
    sparsifier:step()
    print(table.concat(sparsifier:get_mask("a"):long():tolist()), sparsifier.state.a.steps)]]
  )
  lu.assertEquals(output, "0011\t2\n")
end

local function create_activation_run(options)
  local model = nn.Sequential { create_ramp() }
  local sparsifier = S.ActivationSparsifier(model, sh.add, function(total)
    return total:mean(1)
  end, function(data)
    return data:gt(1.5)
  end)
  sparsifier:register_layer(model[1], options)
  model(sh.tensor { { 1, 1, 2, 2 } })
  return { model = model, sparsifier = sparsifier }
end

function tests.test_copy_of_activation_sparsifier_aggregates_independently()
  for _, create_copy in pairs(round_trip.copy_functions) do
    local source = create_activation_run()
    local copy = create_copy(source)
    copy.model(sh.tensor { { 1, 0, 0, 0 } })
    for run, expected in pairs { [source] = 3 + 4, [copy] = 1 + 3 + 4 } do
      run.sparsifier:step()
      run.sparsifier:squash_mask()
      assert_same(run.model(sh.ones(1, 4)), { { expected } })
    end
  end
end

function tests.test_model_with_masked_activations_saves_without_code_and_compiles()
  for expected, options in pairs { [3 + 4] = {}, [1 + 3 + 4] = { features = { 2, 3 }, feature_dim = 2 } } do
    local run = create_activation_run(options)
    run.sparsifier:step()
    run.sparsifier:squash_mask()
    local model = round_trip.save_and_load(run.model, { code = false })
    assert_same(model(sh.ones(1, 4)), { { expected } })
    local plan = sh.compile(model, { example = sh.zeros(1, 4), max_batch = 2 })
    assert_same(plan(sh.ones(2, 4)), { { expected }, { expected } })
  end
end

function tests.test_run_with_sparsifier_resumes_bit_for_bit()
  local directory <close> = temp_directory.create()
  local function run(epochs, checkpoint)
    sh.manual_seed(1)
    local model, sparsifier = nn.Linear(8, 4), S.WeightNormSparsifier(0.75, { 1, 1 })
    sparsifier:prepare(model)
    sh.train {
      model = model,
      data = { sh.randn(8, 8), sh.arange(8):remainder(4) },
      batch_size = 4,
      epochs = epochs,
      pruner = sparsifier,
      scheduler = S.CubicSL(sparsifier, { delta_t = 1, total_t = 6 }),
      checkpoint = checkpoint,
    }
    return model.weight
  end
  run(2, directory:path "run.shears")
  local resumed = run(4, directory:path "run.shears")
  assert_same(resumed, run(4))
  lu.assertEquals(resumed:count_nonzero():item(), 8)
end

function tests.test_embedding_recipe_prunes_blocks_and_keeps_low_loss()
  local directory <close> = temp_directory.create()
  local result =
    directory:shears "run embedding --limit 8000 --epochs 6 --width 8 --sparsity 0.5 --output m.shears"
  lu.assertEquals(result.status, 0, result.errors)
  local _, _, alphabet = sh.datasets.characters(nil, 64, 8000)
  local loss = tonumber(result.output:match "pruned: sparsity 50.0%%.*loss ([%d.]+)")
  lu.assertTrue(loss < 0.9 * math.log(#alphabet), result.output) -- a uniform prediction has the loss log(#alphabet)
  local weight = sh.load(directory:path "m.shears")[1].weight
  lu.assertEquals(weight:reshape(-1, 4):any(2):count_nonzero():item(), #alphabet * #alphabet)
end

return tests
