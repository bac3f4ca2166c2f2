-- Prepared and converted models in copies and checkpoints, and the quantize recipe.
local lu = require "luaunit"
local models = require "quant_models"
local sh = require "shears"
local support = require "support"
local temp_directory = require "temp_directory"

local nn, quant, assert_same = sh.nn, sh.quant, support.assert_same

local function assert_same_state(actual, expected)
  local state = actual:state_dict()
  for name, tensor in pairs(expected:state_dict()) do
    lu.assertTrue(state[name]:equal(tensor), name)
  end
end

local function save_and_load(value, options)
  local directory <close> = temp_directory.create()
  sh.save(value, directory:path "value.shears")
  return sh.load(directory:path "value.shears", options)
end

local tests = {}

function tests.test_prepared_model_continues_in_new_process()
  local model, x = models.Clamped(), sh.randn(9, 4)
  models.train(models.prepare(model, x), x, 3)
  local directory <close> = temp_directory.create {
    ["next.lua"] = [[
      local sh = require "shears"
      local saved = sh.load "model.shears"
      sh.save({ model = saved.model, y = saved.model(saved.x * 2) }, "next.shears")]],
  }
  sh.save({ model = model, x = x }, directory:path "model.shears")
  assert_same_state(sh.load(directory:path "model.shears").model, model)
  local result = directory:shears "run next.lua"
  lu.assertEquals({ result.status, result.errors }, { 0, "" })
  local loaded = sh.load(directory:path "next.shears")
  assert_same(loaded.y, model(x * 2))
  assert_same_state(loaded.model, model)
end

function tests.test_fused_model_copies_are_independent_and_contain_no_code()
  for _, copy_model in ipairs { sh.deepcopy, save_and_load } do
    local model, x = models.create_conv_net(), sh.randn(5, 2, 6, 6)
    sh.prune.l1_unstructured(model[1], "weight", 0.5)
    models.train(models.prepare(model, x, nil, "x86"), x, 2)
    local copy =
      copy_model(quant.freeze_bn_stats(model), copy_model == save_and_load and { code = false } or nil)
    models.train(copy:train(), x, 2)
    models.train(model, x, 2)
    assert_same_state(copy, model)
    quant.convert(copy)
    lu.assertEquals(model[2].class_name, "BatchNorm2d")
    assert_same(copy_model(copy)(x), quant.convert(model)(x))
  end
end

function tests.test_function_keyed_patterns_survive_save()
  local function swish(x)
    return x * x:sigmoid()
  end
  local qconfig = quant.qconfig("x86", { patterns = { [swish] = {}, [nn.functional.max_pool3d] = {} } })
  local model = models.create_module({ fc = nn.Linear(4, 4) }, function(self, x)
    return swish(self.training and self.fc(x) or x)
  end)
  local saved, x = save_and_load { model = model, qconfig = qconfig }, sh.randn(9, 4)
  quant.prepare_qat(saved.model, saved.qconfig, { example = x })(x)
  lu.assertStrContains(models.list_quantizers(saved.model), "call_output")
  assert_same(save_and_load(saved.model)(x), saved.model(x))
end

function tests.test_qat_resumes_bit_for_bit()
  local directory <close> = temp_directory.create()
  local data = { sh.randn(16, 2, 6, 6), sh.randint(0, 3, { 16 }) }
  local function train(epochs, checkpoint)
    sh.manual_seed(2)
    local model = models.prepare(models.create_conv_net(), data[1], nil, "x86")
    sh.train { model = model, data = data, batch_size = 8, epochs = epochs, checkpoint = checkpoint }
    return model
  end
  train(1, directory:path "run.shears")
  assert_same_state(train(2, directory:path "run.shears"), train(2))
end

function tests.test_quantize_recipe_saves_sparse_model_with_one_byte_per_weight()
  local directory <close> = temp_directory.create()
  local result =
    directory:shears "run quantize --limit 512 --epochs 4 --qat_epochs 1 --sparsity 0.6 --output m.shears"
  lu.assertEquals(result.status, 0, result.errors)
  local float, int8 = result.output:match "float.-accuracy ([%d.]+)%%\nint8.-accuracy ([%d.]+)%%"
  lu.assertTrue(tonumber(float) > 25 and tonumber(int8) > float - 3, result.output)
  lu.assertAlmostEquals(sh.sparsity(sh.load(directory:path "m.shears")), 0.6, 0.01)
  local weight_count = 784 * 300 + 300 * 100 + 100 * 10
  lu.assertTrue(#directory:read "m.shears" < weight_count * (1 + 1 / 8) + 40000)
end

return models.seed_tests(tests)
