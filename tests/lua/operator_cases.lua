-- Loads the example calls of every operator from tests/lua/cases/. Each file there is
--
--     return function(make) return { OPERATOR = { case, ... }, ... } end
--
-- A case lists the operator's arguments. Its field `constant` lists the positions of arguments that are not to be
-- differentiated, `gradient = false` skips the gradient check, and `tolerance` loosens it.
local sh = require "shears"

local make = {}

-- Evenly spaced values in a random order, so that a small step never changes their order.
local function shuffle_range(low, high, ...)
  local count = sh.zeros({ ... }):numel()
  return ((sh.randperm(count) + 0.37) * ((high - low) / math.max(count, 1)) + low):reshape { ... }
end

function make.floats(...)
  local values = shuffle_range(-1.9, 1.9, ...)
  return values + values:sign() * 0.06
end

function make.positive(...)
  return shuffle_range(0.5, 2, ...)
end

function make.unit(...)
  return shuffle_range(0.1, 0.9, ...)
end

function make.indices(bound, ...)
  return sh.randint(0, bound, { ... })
end

function make.flags(...)
  return shuffle_range(-1, 1, ...):gt(0)
end

local cases = {}
local directory = debug.getinfo(1, "S").source:match "^@(.*)/"
local listing <close> = assert(io.popen(("command -p ls %q/cases/*.lua"):format(directory)))
for path in listing:lines() do
  sh.manual_seed(1)
  for name, list in pairs(dofile(path)(make)) do
    assert(not cases[name], ("%s: another file has cases for %s"):format(path, name))
    cases[name] = list
  end
end
return cases
