-- Seeded random networks are randomly masked and shrunk, as Lua modules, traces and ONNX files. Their outputs
-- must not change, for inputs, batch sizes and lengths that differ from the example's.
local helpers = require "shrink_helpers"
local lu = require "luaunit"
local sh = require "shears"
local support = require "support"
local temp_directory = require "temp_directory"

local nn, F = sh.nn, sh.nn.functional

local tests = {}

local NETWORK_COUNT = tonumber(os.getenv "SHEARS_RANDOM_NETWORKS") or 14

local function draw_index(count)
  return sh.randint(count, { 1 }):item() + 1
end

local function draw_element(list)
  return list[draw_index(#list)]
end

local function create_convolution(inputs, outputs, groups)
  local kernel = draw_element { 1, 3 }
  return nn.Conv1d(
    inputs,
    outputs,
    kernel,
    { padding = kernel // 2, bias = draw_index(4) > 1, groups = groups }
  )
end

-- Each takes the channel counts of two earlier [batch, channels, length] values, and returns the channel
-- count of its result, a key of FORWARDS, and the layer to pass to that function.
local BLOCKS = {
  function(width)
    local outputs = 2 * draw_index(4) + 2
    return outputs,
      "layer",
      create_convolution(width, outputs, draw_element { 1, 1, width % 2 == 0 and 2 or 1 })
  end,
  function(width)
    return width, "layer", create_convolution(width, width, width)
  end,
  function(width)
    local norm = nn.BatchNorm1d(width)
    norm.running_mean, norm.running_var, norm.bias = sh.randn(width), sh.rand(width) + 0.5, sh.randn(width)
    return width, "layer", norm
  end,
  function(width)
    return width,
      "layer",
      draw_element { nn.ReLU(), nn.Sigmoid(), nn.SiLU(), nn.AvgPool1d(3, 1, 1), nn.MaxPool1d(3, 1, 1) }
  end,
  function(width, other)
    return width, draw_element { "add", "gate", "excite" }, create_convolution(other, width)
  end,
  function(width, other)
    return width + other, "cat"
  end,
  function(width)
    return 4, draw_element { "glu", "half" }, create_convolution(width, 8)
  end,
  function(width)
    local is_bidirectional = draw_index(2) == 1
    return is_bidirectional and 8 or 4,
      "recur",
      draw_element({ nn.LSTM, nn.GRU, nn.RNN })(width, 4, { bidirectional = is_bidirectional })
  end,
  function(width)
    return 6, "linear", nn.Linear(width, 6)
  end,
  function(width)
    return width,
      width % 2 == 0 and "attend" or "softmax",
      width % 2 == 0 and nn.MultiheadAttention(width, width // 2) or nil
  end,
}

local FORWARDS = {
  layer = function(layer, x)
    return layer(x)
  end,
  add = function(layer, x, y)
    return x + layer(y)
  end,
  gate = function(layer, x, y)
    return x * layer(y):sigmoid()
  end,
  excite = function(layer, x, y)
    return x * layer(y):mean(3, true)
  end,
  cat = function(_, x, y)
    return sh.cat({ x, y }, 2)
  end,
  glu = function(layer, x)
    return F.glu(layer(x), 2)
  end,
  half = function(layer, x)
    return layer(x):chunk(2, 2)[2]
  end,
  recur = function(layer, x)
    return layer(x:permute(3, 1, 2)):permute(2, 3, 1)
  end,
  linear = function(layer, x)
    return layer(x:transpose(2, 3)):transpose(2, 3)
  end,
  attend = function(layer, x)
    x = x:permute(3, 1, 2)
    return layer(x, x, x):permute(2, 3, 1)
  end,
  softmax = function(_, x)
    return x:softmax(2)
  end,
}

local function create_random_network()
  local children, steps, widths = { first = create_convolution(3, 6) }, {}, { 6 }
  for index = 1, 3 + draw_index(6) do
    local other = draw_index(index)
    local width, kind, layer = draw_element(BLOCKS)(widths[index], widths[other])
    steps[index], widths[index + 1], children["layer" .. index] = { kind, other }, width, layer
  end
  children.last = nn.Linear(widths[#widths] * 2, 3)
  return helpers.create_model(children, function(self, x)
    local values = { self.first(x) }
    for index, step in ipairs(steps) do
      values[index + 1] = FORWARDS[step[1]](self["layer" .. index], values[index], values[step[2]])
    end
    x = values[#values]
    return self.last(sh.stack({ x:mean(3), x:amax(3) }, 3):flatten(2))
  end)
end

-- Masks whole rows and columns of each tensor, ignoring channel dependencies.
local function mask_at_random(model)
  for _, module in ipairs(model:modules()) do
    for _, key in ipairs { "bias", table.unpack(module:prunable_names()) } do
      local tensor = type(module[key]) == "userdata" and module[key]
      if tensor then
        for dim = 1, math.min(tensor:dim(), 2) do
          local positions = {}
          for position = 1, tensor.shape[dim] do
            if draw_index(key == "bias" and 2 or 4) == 1 then
              positions[#positions + 1] = position
            end
          end
          helpers.mask_positions(module, key, dim, positions)
        end
      end
    end
  end
end

local function mask_channels(model, example)
  local options =
    { pattern = "channel", sparsity = 0.5, scope = draw_element { "layer", "global" }, example = example }
  local ok, err = pcall(sh.Pruner.step, sh.Pruner(model, options))
  lu.assertTrue(ok or err:find "finds nothing to mask" ~= nil, err)
end

-- With `is_graph`, no removal may be undone, since all constants of a graph can be rewritten.
local function check_networks(convert, is_graph)
  local shrunk_count = 0
  for seed = 1, NETWORK_COUNT do
    sh.manual_seed(seed)
    local example = sh.zeros(2, 3, 5)
    local model = convert(create_random_network():eval(), example);
    (seed % 2 == 0 and mask_channels or mask_at_random)(model, example)
    local x = sh.randn(3, 3, model.onnx_interface and 5 or 7)
    local expected = model(x):detach()
    local report = sh.shrink(model, { example = example, quiet = true })
    local ok, err = pcall(support.assert_close, model(x), expected, 1e-4)
    lu.assertTrue(ok, ("seed %d: %s"):format(seed, err))
    for _, entry in ipairs(report.kept) do
      lu.assertFalse(is_graph == true and entry.undone, ("seed %d: %s"):format(seed, entry.reason))
    end
    shrunk_count = shrunk_count + (report.parameters_after < report.parameters_before and 1 or 0)
  end
  lu.assertTrue(shrunk_count >= 0.75 * NETWORK_COUNT, shrunk_count .. " networks shrank")
end

function tests.test_shrink_preserves_outputs_of_lua_modules()
  check_networks(function(model)
    return model
  end)
end

function tests.test_shrink_preserves_outputs_of_traces()
  check_networks(function(model, example)
    return sh.trace(model, { example = example, inline = true })
  end, true)
end

function tests.test_shrink_preserves_outputs_of_onnx_models()
  local directory <close> = temp_directory.create()
  check_networks(function(model, example)
    sh.save(model, directory:path "model.onnx", { example = example })
    return sh.load(directory:path "model.onnx")
  end, true)
end

return tests
