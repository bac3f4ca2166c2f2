-- What the samples share. A sample is `{build, use}`: `build()` returns the value to store, and `use(value, record)`
-- calls `record(label, compute)` for each result that a later release must reproduce.
local sh = require "shears"

local common = {}

function common.get_sorted_keys(map)
  local keys = {}
  for key in pairs(map) do
    keys[#keys + 1] = key
  end
  table.sort(keys)
  return keys
end

-- For a `<close>` variable, which removes the file at `path`.
function common.create_temporary_path(extension)
  local reserved_path = os.tmpname()
  return setmetatable({ path = reserved_path .. extension }, {
    __close = function(self)
      os.remove(self.path)
      os.remove(reserved_path)
    end,
  })
end

function common.read_file(path)
  local file <close> = assert(io.open(path, "rb"))
  return file:read "a"
end

function common.write_file(path, bytes)
  local file <close> = assert(io.open(path, "wb"))
  assert(file:write(bytes))
end

function common.create_mlp()
  return sh.nn.Sequential { sh.nn.Linear(4, 4), sh.nn.Tanh(), sh.nn.Linear(4, 2) }
end

function common.run_backward(model, ...)
  model:zero_grad()
  local loss = (model(...) - 0.5):pow(2):mean()
  loss:backward()
  return loss
end

-- Prints, runs, compiles, exports and differentiates `value.model` on the array `value.inputs`.
function common.use_model(value, record)
  local model, inputs = value.model, value.inputs
  record("print", function()
    return tostring(model)
  end)
  record("forward", function()
    return model(table.unpack(inputs))
  end)
  record("compile", function()
    return sh.compile(model, { example = inputs })(table.unpack(inputs))
  end)
  record("export", function()
    local file <close> = common.create_temporary_path ".onnx"
    sh.save(model, file.path, { example = not model.onnx_interface and inputs or nil })
    return sh.load(file.path)(table.unpack(inputs))
  end)
  record("backward", function()
    common.run_backward(model, table.unpack(inputs))
    local gradients = {}
    for name, parameter in model:named_parameters() do
      gradients[name] = parameter.grad and parameter.grad:norm()
    end
    return gradients
  end)
  record("other_mode", function()
    return model:train(not model.training)(table.unpack(inputs))
  end)
end

-- A sample of the module that `build` returns, followed by the arguments of its forward.
function common.create_model_sample(build)
  return {
    build = function()
      local results = { build() }
      return { model = table.remove(results, 1), inputs = results }
    end,
    use = common.use_model,
  }
end

local function append_value(value, words, numbers)
  if sh.is_tensor(value) then
    words[#words + 1] = value.dtype .. tostring(value.shape)
    local elements = value:to_dense():detach():flatten():tolist()
    for _, element in ipairs(elements) do
      numbers[#numbers + 1] = element == true and 1 or element or 0
    end
  elseif type(value) == "table" then
    for _, key in ipairs(common.get_sorted_keys(value)) do
      words[#words + 1] = type(key) == "string" and key or nil
      append_value(value[key], words, numbers)
    end
  elseif type(value) == "number" then
    numbers[#numbers + 1] = value
  else
    words[#words + 1] = tostring(value)
  end
end

-- Splits nested results into `text`, which must match exactly, and `numbers`, which match within a tolerance.
function common.flatten_results(...)
  local words, numbers = {}, {}
  append_value({ ... }, words, numbers)
  return table.concat(words, " "), numbers
end

return common
