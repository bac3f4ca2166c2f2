-- Imports small PyTorch archives. Their weight is {{1, 2}, {3, 4}}, and their buffer {{1, 2}}.
local lu = require "luaunit"
local sh = require "shears"
local torch_files = require "torch_files"

local tests = {}

local function write_file(path, bytes)
  local file <close> = assert(io.open(path, "wb"))
  assert(file:write(bytes))
end

local function load_bytes(bytes)
  local path = os.tmpname()
  write_file(path, bytes)
  local ok, result = pcall(sh.load, path, { module = true })
  os.remove(path)
  return ok and result or error(result, 0)
end

local function load_script(body)
  return load_bytes(torch_files.encode_script(torch_files.format_script(body)))
end

local X = sh.tensor { { 1, 10 } }

function tests.test_layer_is_built_in_and_can_be_replaced()
  local model = load_script "return torch.mul((self.layer).forward(x, ), self.scale)"
  lu.assertIs(model.layer.class, sh.nn.Linear)
  lu.assertEquals(model(X):tolist(), { { 42, 86 } })
  model.layer = sh.nn.Identity()
  lu.assertEquals(model(X):tolist(), { { 2, 20 } })
end

function tests.test_one_error_lists_all_unsupported_constructs()
  local _, message =
    pcall(load_script, "y = torch.fft_rfft(x)\nz = ops.custom.warp(y)\nreturn torch.round(z, decimals=2)")
  for _, text in ipairs { "'fft_rfft'", "'ops.custom.warp'", "'decimals'", "__torch__.M.forward" } do
    lu.assertStrContains(message, text)
  end
end

function tests.test_unsupported_operator_in_a_branch_fails_only_there()
  local model = load_script "if torch.eq(torch.dim(x), 3):\n  x = torch.fft_rfft(x)\nreturn x"
  lu.assertEquals(model(X):tolist(), X:tolist())
  lu.assertErrorMsgContains("'fft_rfft'", model, X:unsqueeze(1))
end

function tests.test_modified_buffer_is_plan_state()
  local model =
    load_script "_0 = torch.add_(torch.select(self.memory, 0, 0), torch.select(x, 0, 0))\nreturn self.memory"
  local plan = sh.compile(model, { example = X })
  for step = 1, 3 do
    lu.assertEquals(plan(X):tolist(), { { 1 + step, 2 + 10 * step } })
    lu.assertEquals(model(X):tolist(), { { 1 + step, 2 + 10 * step } })
  end
  plan:reset()
  lu.assertEquals(plan(X):tolist(), { { 2, 12 } })
end

function tests.test_counter_runs_but_does_not_compile()
  local model = load_script "self.count = torch.add(self.count, 1)\nreturn torch.mul(x, self.count)"
  lu.assertEquals({ model(X):tolist(), model(X):tolist() }, { { { 1, 10 } }, { { 2, 20 } } })
  lu.assertErrorMsgContains("changes the attribute count", sh.compile, model, { example = X })
end

function tests.test_attribute_that_only_the_first_call_changes()
  local model = load_script "self.count = 3\nreturn torch.mul(x, self.count)"
  model(X)
  lu.assertEquals(sh.compile(model, { example = X })(X):tolist(), { { 3, 30 } })
end

function tests.test_write_to_an_input_leaves_the_callers_tensor()
  local input = X:clone()
  lu.assertEquals(
    load_script "_0 = torch.zero_(torch.select(x, 1, 0))\nreturn x"(input):tolist(),
    { { 0, 10 } }
  )
  lu.assertEquals(input:tolist(), X:tolist())
end

function tests.test_copy_of_a_list_is_independent()
  local model =
    load_script "a = [2]\nb = torch.copy(a)\n_0 = torch._set_item(b, 0, 3)\nreturn torch.mul(x, a[0])"
  lu.assertEquals(model(X):tolist(), { { 2, 20 } })
end

function tests.test_limits()
  for body, text in pairs {
    ["return (self).forward(x, )"] = "the nesting of calls",
    ["return " .. ("("):rep(1000) .. "x" .. (")"):rep(1000)] = "the nesting of code",
    ["return torch.mul([0], 1000000000)"] = "the length of a list",
    ["a = [x]\nfor i in range(60):\n  a = torch.add(a, a)\nreturn a"] = "the limit on",
    ["return torch.linear(x, [])"] = "linear",
  } do
    lu.assertErrorMsgContains(text, function()
      load_script(body)(X)
    end)
  end
end

function tests.test_exported_program()
  local model = load_bytes(torch_files.encode_exported(torch_files.EXPORTED))
  lu.assertEquals(sh.compile(model)(X):tolist(), { { 43 } })
end

function tests.test_sb3_actions()
  for space, expected in pairs {
    ['":type:": "<class \'Discrete\'>"'] = { 1 },
    ['":type:": "<class \'MultiDiscrete\'>", "nvec": "[1 1]"'] = { { 0, 0 } },
    ['":type:": "<class \'Box\'>", "shape": [2], "low": "[-30. -30.]", "high": "[30. 30.]"'] = { { 21, 30 } },
  } do
    lu.assertEquals(
      load_bytes(torch_files.encode_sb3(torch_files.format_settings(space)))(X):tolist(),
      expected
    )
  end
  local settings = torch_files.format_settings(
    '":type:": "<class \'Tuple\'>"',
    '"features_extractor_class": "<class \'My\'>"'
  )
  local _, message = pcall(load_bytes, torch_files.encode_sb3(settings))
  lu.assertStrContains(message, "the features extractor My\n  the action space Tuple")
end

function tests.test_sharded_safetensors()
  local base = os.tmpname()
  local name = base:match "[^/]*$"
  sh.save({ a = X }, base .. "-1.safetensors")
  sh.save({ b = -X }, base .. "-2.safetensors")
  local index = '{"metadata": {}, "weight_map": {"a": "%s-1.safetensors", "b": "%s-2.safetensors"}}'
  write_file(base, index:format(name, name))
  local tensors = sh.load(base)
  lu.assertEquals({ tensors.a:tolist(), tensors.b:tolist() }, { { { 1, 10 } }, { { -1, -10 } } })
  lu.assertErrorMsgContains("this sharded safetensors file has none", sh.load, base, { module = true })
  write_file(base, index:format(name, "../" .. name))
  lu.assertErrorMsgContains("beside the index", sh.load, base)
  for _, suffix in ipairs { "", "-1.safetensors", "-2.safetensors" } do
    os.remove(base .. suffix)
  end
end

return tests
