-- sh.shrink on a Lua forward that computes with sizes: no output changes, on inputs other than the example too.
local helpers = require "shrink_helpers"
local lu = require "luaunit"
local sh = require "shears"
local support = require "support"
local temp_directory = require "temp_directory"

local nn = sh.nn

local tests = {}

---Shrinks a model whose channels 1 to 8 of 16 are dead, and returns the width that remains.
local function check_forward(forward)
  sh.manual_seed(1)
  local model = helpers.create_model({ a = nn.Linear(4, 16), b = nn.Linear(16, 3) }, forward):eval()
  helpers.zero_channels(model.a, { 1, 2, 3, 4, 5, 6, 7, 8 })
  local x = sh.randn(500, 3, 4) * 30
  local expected = model(x):detach()
  sh.shrink(model, { example = sh.zeros(1, 5, 4), quiet = true })
  support.assert_close(model(x), expected, 1e-4)
  return model.a.out_features
end

function tests.test_width_in_arithmetic_keeps_channels_behind_any_output()
  for _, finish in ipairs {
    function(y)
      return y:argmax(-1)
    end,
    function(y)
      return y:gt(3)
    end,
    function(y)
      return (y - 3):relu()
    end,
  } do
    lu.assertEquals(
      check_forward(function(self, x)
        local h = self.a(x):relu()
        return finish(self.b(h / math.sqrt(h.shape[3])))
      end),
      16
    )
    lu.assertEquals(
      check_forward(function(self, x)
        local h = self.a(x):relu()
        return finish(self.b(h * sh.tensor(h.shape[3]):float():rsqrt()))
      end),
      16
    )
    lu.assertEquals(
      check_forward(function(self, x)
        return finish(self.b(self.a(x):relu() / 4))
      end),
      8
    )
  end
end

function tests.test_fixed_channel_index_keeps_channels_behind_a_threshold()
  lu.assertEquals(
    check_forward(function(self, x)
      local h = self.a(x)
      return (self.b(h) + h:narrow(3, 2, 1)):gt(20)
    end),
    16
  )
end

function tests.test_constant_that_depends_on_sequence_length_is_not_folded()
  lu.assertEquals(
    check_forward(function(self, x)
      return self.b(self.a(x):sigmoid() / x.shape[2])
    end),
    16
  )
end

function tests.test_report_names_unreached_layers()
  local layers = { a = nn.Linear(4, 16), b = nn.Linear(16, 3), critic = nn.Linear(16, 1) }
  local model = helpers.create_model(layers, function(self, x)
    return self.b(self.a(x))
  end)
  helpers.zero_channels(model.a, { 1 })
  lu.assertEquals(sh.shrink(model, { example = sh.zeros(1, 4), quiet = true }).unreached, { "critic.weight" })
end

function tests.test_prune_command_issues_each_channel_warning_once()
  local directory <close> = temp_directory.create()
  local model = helpers.create_model({ up = nn.Linear(8, 16), down = nn.Linear(16, 8) }, function(self, x)
    return x + self.down(self.up(x):relu())
  end)
  sh.save(model, directory:path "m.onnx", { example = sh.zeros(1, 8) })
  sh.save(sh.randn(100, 8), directory:path "log.npy")
  local result =
    directory:shears "prune m.onnx --calibration log.npy --sparsity 0.5 --steps 20 --pattern channel -o out.onnx"
  lu.assertEquals(
    { result.status, (select(2, result.errors:gsub("cannot prune the channels", ""))) },
    { 0, 1 }
  )
end

return tests
