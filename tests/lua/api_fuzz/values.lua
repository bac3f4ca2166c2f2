-- Generates valid and invalid arguments as Lua source, so that a call can be printed and replayed.
local values = {}

-- No string is a path outside the working directory, and every large size is too large to allocate.
local POOLS = {
  integer = "0 1 1 2 2 3 4 9 -1 -1 -2 -9 1<<46 (1<<46)+1 1<<62 math.maxinteger math.mininteger",
  number = "0.0 0.5 0.5 1.0 -0.5 2.5 1e-40 1e30 1e300 math.huge -math.huge 0/0",
  boolean = "true false",
  string = [["" "text" "weight" "weight" "bias" "0" "0.weight" "a\0b" "%" "*" "a.shears" "a.onnx" "a.npy" "a.csv"]],
  dtype = [["float32" "float32" "float32" "float64" "float16" "bfloat16"
    "int64" "int64" "int32" "int8" "uint8" "bool"]],
  shape = "{} {0} {1} {3} {4} {3,4} {3,4} {0,4} {3,0} {2,3,4} {1,2,3,3} {1,2,1,2,1,2,1,2}",
  module = [[mlp() mlp() cnn() pruned_linear() sh.nn.Linear(4,3) sh.nn.Linear(4,3) sh.nn.LSTM(4,2)
    sh.nn.Module()]],
  ["function"] = "noop identity identity constant(0.5) constant('text') constant({}) constant(sh.ones(2))",
  unusual = [[nil nil {} {{}} {true} {'text'} {text=1} {[2]=1} cyclic_table() sh.nn.Linear closed_file()
    coroutine.create(noop)]],
}

local function split_words(text)
  local list = {}
  for word in text:gmatch "%S+" do
    table.insert(list, word)
  end
  return list
end

local pools = { object = {} }
for kind, text in pairs(POOLS) do
  pools[kind] = split_words(text)
end

local function pick(choices)
  return choices[math.random(#choices)]
end
values.pick = pick

--- Adds `source` to the pool of object arguments.
function values.add_object(source)
  table.insert(pools.object, source)
end

local function generate_array(generate, counts)
  local entries = {}
  for i = 1, pick(counts) do
    entries[i] = generate()
  end
  return "{" .. table.concat(entries, ", ") .. "}"
end

local function generate_tensor(shape, dtype)
  shape = shape or math.random(12) == 1 and pick { "{0,1<<46}", "{1<<46,0}" } or pick(pools.shape)
  dtype = dtype or pick(pools.dtype)
  local source = ("sh.randint(0, 3, %s)"):format(shape)
  if math.random(3) == 1 then
    source = ("%s:mul(%s)"):format(source, pick(pick { pools.integer, pools.number }))
  end
  source = ("%s:to(%s)"):format(source, dtype)
  if math.random(6) == 1 then
    source = source .. ":transpose(1, -1)"
  end
  return dtype == '"float32"' and math.random(2) == 1 and source .. ":requires_grad_()" or source
end

local generators = { tensor = generate_tensor }

function generators.integers()
  return generate_array(generators.integer, { 0, 1, 1, 2, 2, 3, 4, 8, 9 })
end

function generators.array()
  return generate_array(
    pick { generate_tensor, generate_tensor, values.generate_any, generators.string },
    { 1, 2, 2, 3 }
  )
end

for kind, pool in pairs(pools) do
  generators[kind] = function()
    return pick(pool) or "nil"
  end
end

local KINDS = split_words [[tensor tensor integer integer integers number boolean string dtype module function
  array unusual unusual object object]]

--- Returns a value of a random kind.
function values.generate_any()
  return generators[pick(KINDS)]()
end

--- Returns a value of a kind that the error `message` expects, or one of the strings that it quotes.
function values.generate_expected(message)
  local expectation, candidates = message:match "expected (.*)" or "", {}
  expectation = expectation:match "^(.*), got" or expectation
  for word in expectation:gmatch '"[%w_:]+"' do
    table.insert(candidates, word)
  end
  for _, kind in ipairs(KINDS) do
    if
      expectation:find(kind == "boolean" and "true" or kind)
      or kind == "integer" and expectation:find "position"
    then
      table.insert(candidates, generators[kind]())
    end
  end
  return #candidates > 0 and pick(candidates) or values.generate_any()
end

--- Splits a comma-separated list of expressions.
function values.split(source)
  local masked = source
  for _, pattern in ipairs { '%b""', "%b()", "%b{}" } do
    masked = masked:gsub(pattern, function(nested)
      return ("_"):rep(#nested)
    end)
  end
  local entries = {}
  for first, next_index in masked:gmatch "%s*()[^,%s][^,]*()" do
    table.insert(entries, source:sub(first, next_index - 1))
  end
  return entries
end

local function mutate_table(entries)
  local index, choice = math.random(math.max(#entries, 1)), math.random(6)
  if #entries == 0 or choice == 1 then
    table.insert(entries, entries[index] or values.generate_any())
  elseif choice == 2 then
    table.remove(entries, index)
  else
    local key, value = entries[index]:match "^([%w_]+ *= *)(.*)$"
    entries[index] = (key or "") .. values.mutate(value or entries[index])
  end
  return "{" .. table.concat(entries, ", ") .. "}"
end

local function mutate_tensor(source)
  local sizes = values.split(source:match "{([%d, ]*)}[^{]*$" or "3, 4")
  if #sizes > 0 and math.random(2) == 1 then
    sizes[math.random(#sizes)] = pick { 0, 0, 1, 2, 7 }
  end
  return generate_tensor(
    "{" .. table.concat(sizes, ",") .. "}",
    math.random(3) > 1 and source:match '"%w+"' or nil
  )
end

--- Usually returns a value similar to `source`, which is more likely to pass the initial argument checks.
function values.mutate(source)
  if math.random(3) == 1 then
    return values.generate_any()
  elseif source:find "^%b{}$" then
    return mutate_table(values.split(source:sub(2, -2)))
  elseif source:find "^sh%.rand" or source:find "^sh%.tensor" then
    return mutate_tensor(source)
  elseif tonumber(source) then
    return pick(math.type(tonumber(source)) == "float" and pools.number or pools.integer)
  elseif source == "true" or source == "false" then
    return tostring(source == "false")
  end
  return source:find '^"' and pick(pick { pools.string, pools.dtype }) or values.generate_any()
end

--- Returns the source of plain data, or of a tensor.
function values.to_source(value)
  if type(value) == "userdata" then
    local elements = value:detach():reshape(value:numel()):tolist()
    local source = ("sh.tensor(%s, %q)"):format(values.to_source(elements), value.dtype)
    source = ("%s:reshape({%s})"):format(source, table.concat(value.shape, ","))
    return value.dtype == "float32" and source .. ":requires_grad_()" or source
  elseif type(value) == "table" then
    local entries = {}
    for key, entry in pairs(value) do
      if type(key) == "string" then
        table.insert(entries, key .. " = " .. values.to_source(entry))
      end
    end
    table.sort(entries)
    for index, entry in ipairs(value) do
      table.insert(entries, index, values.to_source(entry))
    end
    return "{" .. table.concat(entries, ", ") .. "}"
  elseif math.type(value) == "float" and math.abs(value) < math.huge then
    return ("%#.4g"):format(value)
  end
  return ("%q"):format(value)
end

return values
