-- The code of an imported model. Only its text is stored; the syntax trees are a cache.
local Object = require("shears.base.class").Object
local fail = require("shears.base.errors").fail
local limits = require "shears.torch.limits"
local parse = require "shears.torch.parser"

---@class shears.torch.Program: shears.Object
---@field sources table<string, string> TorchScript, by the qualified name of its Python module
---@field root shears.torch.Instance
---@field states shears.torch.Member[] the tensors that `forward` modifies
---@field initial_values table<integer, shears.Tensor> of each state that is not all zeros in the file
---@field mutable_members shears.torch.Member[] the tensors and other attributes that any method modifies
---@field unsupported string[] the constructs in branches that may never run
---@field writes_in_place boolean? it may modify an input, a buffer or a view in place
---@field fixed_batch integer? the batch size in constant shapes, which are scaled to that of the input
---@overload fun(sources: table<string, string>): shears.torch.Program
local Program = Object:extend "torch.Program"

---@type table<shears.torch.Program, table<string, table>>
local definitions_by_program = setmetatable({}, { __mode = "k" })
---@type table<string, table> shared by the copies of a program
local definitions_by_source = setmetatable({}, { __mode = "v" })

---@param sources table<string, string>
function Program:init(sources)
  local size = 0
  for _, source in pairs(sources) do
    size = size + #source
  end
  limits.check("the bytes of code", size, limits.MAX_SOURCE_BYTES)
  self.sources, self.unsupported = sources, {}
  self.states, self.initial_values, self.mutable_members = {}, {}, {}
end

---Returns the class or the function with a qualified name, or nil.
---@param name string
---@return any
function Program:find_definition(name)
  local cache, module, member = definitions_by_program[self] or {}, name:match "^(.*)%.([^.]*)$"
  local source = self.sources[module]
  if source and not cache[module] then
    local key = module .. "\n" .. source
    cache[module] = definitions_by_source[key] or parse(source, module)
    definitions_by_program[self], definitions_by_source[key] = cache, cache[module]
  end
  return source and cache[module][member]
end

---@param instance shears.torch.Instance
---@param name string
---@return shears.torch.Function?
function Program:find_method(instance, name)
  local class = self:find_definition(instance.type_name)
  return class and class.methods and class.methods[name]
end

---Raises an error that lists `constructs`.
---@param constructs string[]
function Program.reject(constructs)
  fail("cannot import the forward, which uses what is not supported:\n  %s", table.concat(constructs, "\n  "))
end

return Program
