-- Shared by the fuzz targets of PyTorch's forwards. An input is the text of one member, which `load` puts into an
-- archive, so that mutations reach the code or the graph, and not the zip format.
local archives = require "archives"
local fuzz_helpers = require "fuzz_helpers"
local limits = require "shears.torch.limits"
local sh = require "shears"
local torch_files = require "torch_files"

local torch_cases = {}

archives.lower_decompression_limit()
-- The defaults exceed the harness's limits.
limits.MAX_STEPS, limits.MAX_OPERATOR_CALLS, limits.MAX_LENGTH, limits.MAX_MEMORY = 20000, 500, 2000, 4 << 20

require "shears.torch.operators"
local OPERATORS =
  require("shears.base.maps").sorted_keys(require("shears.torch.operators.registry").operators)
local WORDS = { "0", "1", "-1", "2", "3", "9223372036854775807", "0.5", "[]", "[0]", "[1, -1]", '"a"' }

--- Half of the mutations replace a word by a number, by an operator or by another word of the input.
local function mutate_words(bytes, mutate)
  local words = { table.unpack(WORDS) }
  for word in bytes:gmatch "[%w_]+" do
    words[#words + 1] = word
  end
  if math.random(2) == 1 or #words == #WORDS then
    return mutate(bytes)
  end
  local countdown = math.random(#words - #WORDS)
  return (
    bytes:gsub("()([%w_]+)", function(start, word)
      countdown = countdown - 1
      local is_operator = bytes:sub(start - 6, start - 1):find "^torch%.$"
        or bytes:sub(start - 5, start - 1) == "aten."
      local choices = is_operator and OPERATORS or tonumber(word) and WORDS or words
      return countdown == 0 and choices[math.random(#choices)] or word
    end)
  )
end

--- Returns a parser for the harness.
function torch_cases.define(seeds, encode, mutation_count)
  return {
    mutation_count = mutation_count,
    mutate = mutate_words,
    create_seeds = function()
      return seeds
    end,
    load = function(path)
      path = fuzz_helpers.write_file(torch_files[encode](fuzz_helpers.read_file(path)))
      local ok, result = pcall(sh.load, path, { module = true })
      return ok and result
        or error(result:find "the limit for loading" and "the file needs too much" or result, 0)
    end,
    exercise = function(model)
      model(sh.ones(1, 2))
      sh.compile(model, { example = sh.ones(1, 2) })(sh.ones(1, 2))
    end,
  }
end

return torch_cases
