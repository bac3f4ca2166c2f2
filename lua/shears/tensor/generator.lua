-- Seeding, and generators with an independent random state.
local arguments = require "shears.base.arguments"
local class = require "shears.base.class"
local core = require "shears.core"
local errors = require "shears.base.errors"

---A random generator that is independent of the default one. Functions take it as `generator`.
---@class shears.Generator: shears.Object
---@field state shears.Tensor Internal: four int64 values, which sampling updates
---@overload fun(seed: integer?): shears.Generator
local Generator = class.Object:extend "Generator"

local parse = arguments.create_parser("Generator", { { "seed", "integer", 0 } })

---@param ... any seed
function Generator:init(...)
  self:manual_seed(parse(...).seed)
end

---Resets the state from `seed`.
---@param seed integer
---@return shears.Generator self
function Generator:manual_seed(seed)
  self.state = core.create_rng_state(seed)
  return self
end

---Returns a copy of the state.
---@return shears.Tensor
function Generator:get_state()
  return self.state:clone()
end

---Restores a state from `get_state`.
---@param state shears.Tensor
function Generator:set_state(state)
  if not core.is_tensor(state) or state.dtype ~= "int64" or state.shape ~= self.state.shape then
    errors.raise_expected("set_state", "a state from get_state", state)
  end
  self.state = state:clone()
end

---Seeds the default generator, whose initial seed is 0, and `math.random`.
---@param seed integer
local function manual_seed(seed)
  core.set_rng_state(core.create_rng_state(seed))
  math.randomseed(seed)
end

return { Generator = Generator, manual_seed = manual_seed }
