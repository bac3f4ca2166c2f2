local class = require "shears.base.class"
local core = require "shears.core"
local flatten = require "shears.serialize.flatten"
local format = require "shears.files.checkpoint"
local fuzz_helpers = require "fuzz_helpers"
local maps = require "shears.base.maps"
local node_types = require "shears.serialize.node_types"
local rebuild = require "shears.serialize.rebuild"
local restore_in_place = require "shears.serialize.restore_in_place"
local sh = require "shears"
local symbol_index = require "shears.serialize.symbol_index"

local nn, random = sh.nn, math.random

local checkpoint = { mutation_count = 1000 }

function checkpoint.matches(bytes)
  return bytes:match '^....\0\0\0\0{.*"shears%.graph"'
end

-- The objects of a training run, also used as the target of an in-place restore.
local function create_training_state()
  local model = nn.Linear(4, 1)
  sh.prune.identity(model, "weight")
  return { resumed = true, model = model, optimizer = sh.optim.SGD(model:parameters(), 0.1, 0.9) }
end

local function create_values()
  local layer = nn.Linear(4, 4)
  sh.weight_norm(layer)
  sh.prune.l1_unstructured(layer, "weight", 0.5)

  local trained_layer = nn.Linear(4, 1, false)
  local optimizer = sh.optim.Adam(trained_layer:parameters())
  trained_layer(sh.ones(4)):backward()
  optimizer:step()

  local Net = nn.Module:extend "Net"
  function Net:forward(x)
    return math.pi * x + self.shift
  end
  local net = Net()
  net:register_buffer("shift", sh.ones(4))
  net:register_forward_hook(sh.nn.functional.relu)

  local STEP <const> = 5
  local count = 0
  local matrix = sh.arange(0, 6):float():reshape(2, 3):requires_grad_()
  matrix.grad = sh.ones(2, 3)
  local plain_table = setmetatable({ 1, 0.5, math.huge, "\0", key = true }, { __index = { other = 1 } })
  plain_table[plain_table] = plain_table
  local lstm = nn.LSTM(4, 1)
  sh.prune.l1_unstructured(lstm, "weight_hh_l0", 0.5)
  local pruned_layer = nn.Linear(4, 2, false)
  return {
    plain_table,
    create_training_state(),
    { matrix, matrix:detach()[2], matrix:detach():t(), matrix.shape },
    layer,
    optimizer,
    net,
    lstm,
    nn.Sequential { nn.Conv1d(2, 2, 2), nn.BatchNorm1d(3), nn.MaxPool1d(2) },
    sh.Pruner(pruned_layer, { sparsity = 0.5 }),
    sh.compile(trained_layer, { example = sh.ones(1, 4) }),
    { sh.Generator(9), sh.data.Loader(sh.arange(0, 4), 2):batches() },
    function()
      count = count + STEP
      return count + #_VERSION
    end,
  }
end

function checkpoint.create_seeds()
  local seeds = {}
  for index, value in ipairs(create_values()) do
    seeds[index] = fuzz_helpers.save_to_bytes(value, ".shears")
  end
  seeds[#seeds + 1] = fuzz_helpers.read_file "tests/lua/samples/version1.shears"
  return seeds
end

-- The graph is JSON nested in a JSON string, so its quotes are escaped.
local function quote(text)
  return '\\"' .. text .. '\\"'
end

local function pick(list)
  return list[random(#list)]
end

local KINDS, NAMES = maps.sorted_keys(node_types), maps.sorted_keys(symbol_index.get_index().values)
local LUA_NAMES =
  { "lua:_G", "lua:math", "lua:math.pi", "lua:string.rep", "lua:load", "lua:_VERSION", "shears" }
local JSON_LITERALS =
  { "0", "1", "-1", "2", "7", "0.5", "4611686018427387904", "true", "false", "null", "[]", "{}", "[1,1]" }

local function pick_json_value()
  return pick {
    pick(JSON_LITERALS),
    pick(JSON_LITERALS),
    ("{%s:%d}"):format(quote "node", random(1 << random(6))),
    ("[{%s:%d}]"):format(quote "node", random(1 << random(6))),
    ("{%s:-1}"):format(quote "bits"),
    quote(pick { "", "a.b", "__index", "__gc", "class", "weight", "math.pi", "require" }),
  }
end

local function replace_one(text, pattern, replacement)
  local first, last = text:find(pattern, random(#text + 1))
  return first and text:sub(1, first - 1) .. replacement .. text:sub(last + 1)
end

local STRING_PATTERN = '\\"[%w_.:]*\\"'

local MUTATIONS = {
  function(text)
    return replace_one(text, "%d+", random(1 << random(6)))
  end,
  function(text)
    return replace_one(
      text,
      pick { '{\\"node\\":%d+}', "%b[]", "%d+", "true", STRING_PATTERN .. "%f[],}]" },
      pick_json_value()
    )
  end,
  function(text)
    return replace_one(
      text,
      STRING_PATTERN,
      text:match(STRING_PATTERN, random(#text + 1)) or quote(pick(KINDS))
    )
  end,
  function(text)
    local name = quote "name" .. ":"
    return replace_one(
      text,
      name .. STRING_PATTERN,
      name .. quote(pick(random(4) == 1 and LUA_NAMES or NAMES))
    )
  end,
  function(text)
    local kind = text:match('kind\\":\\"(%l+)', random(#text + 1))
    local start = node_types[kind] and quote "kind" .. ":" .. quote(kind)
    local field = start and quote(pick(maps.sorted_keys(node_types[kind].fields)))
    return start and replace_one(text, start, ("%s,%s:%s"):format(start, field, pick_json_value()))
  end,
  function(text)
    return replace_one(text, "," .. STRING_PATTERN .. ":" .. pick { "%b[]", "%b{}", "%w+" }, "")
  end,
}

function checkpoint.mutate(bytes, mutate)
  local ok, header, data_start = pcall(string.unpack, "<s8", bytes)
  if not ok then
    return nil
  end
  local data, choice = bytes:sub(data_start), random(12)
  if choice == 1 then
    data = mutate(data)
  else
    header = choice > 4 and pick(MUTATIONS)(header) or mutate(header)
  end
  local CHECKSUM_PATTERN = '(checksum":")%x%x%x%x%x%x%x%x'
  local zeroed_file = ("<s8"):pack((header:gsub(CHECKSUM_PATTERN, "%100000000", 1))) .. data
  return (zeroed_file:gsub(CHECKSUM_PATTERN, ("%%1%08x"):format(fuzz_helpers.crc32(zeroed_file)), 1))
end

function checkpoint.load(path)
  local value = sh.load(path)
  if type(value) ~= "table" or not rawget(value, "resumed") then
    return value
  end
  local file <close> = core.open_file(path)
  local saved, training_state = format.read(file, path, core.read_safetensors(file)), create_training_state()
  return format.call_with_path(path, function()
    return rebuild(
      saved,
      restore_in_place.match_objects(saved, flatten(training_state, path), #saved.nodes % 2 == 0)
    )
  end)
end

local function run_training_step(module)
  local x = sh.ones(2, 4)
  pcall(tostring, module)
  pcall(function()
    fuzz_helpers.read_tensors(module:state_dict { plain = true })
  end)
  module(x):sum():backward()
end

local function exercise_object(value)
  if class.is_instance(value, nn.Module) then
    run_training_step(value)
  elseif type(value) == "function" or require("shears.compile.plan").is_plan(value) then
    value(sh.ones(1, 4))
  elseif type(value) == "table" and value.step then
    value:step()
  end
end

-- A file can define arbitrary fields and code for an object, so only a crash is a finding here, not an error.
function checkpoint.exercise(value)
  pcall(exercise_object, value)
  for _, inner in next, type(value) == "table" and value or {} do
    pcall(exercise_object, inner)
  end
  pcall(fuzz_helpers.read_tensors, value)
  pcall(sh.deepcopy, value)
end

return checkpoint
