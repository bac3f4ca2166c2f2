-- The values of a TorchScript program. Numbers, booleans, strings and tensors are Lua's, and a list or a tuple is
-- an array. The classes here are stored in checkpoints.
local Object = require("shears.base.class").Object

local values = {}

---Python's None, which unlike nil can be an element of an array.
values.NONE = Object:extend "torch.None"

---An instance of a TorchScript class. For a module, it describes the file, and `path` locates its current weights.
---@class shears.torch.Instance: shears.Object
---@field type_name string the qualified name of its class
---@field attributes table<string, any>
---@field path string? modules: from the root module
---@field is_layer boolean? modules: a built-in layer holds its weights, and computes the operator that uses them
---@overload fun(type_name: string, path: string?): shears.torch.Instance
values.Instance = Object:extend "torch.Instance"

---@param type_name string
---@param path string?
function values.Instance:init(type_name, path)
  self.type_name, self.path, self.attributes = type_name, path, {}
end

---A reference to a member of a module, which is read only when an operator needs its value.
---@class shears.torch.Member: shears.Object
---@field owner shears.torch.Instance
---@field key string
---@overload fun(owner: shears.torch.Instance, key: string): shears.torch.Member
values.Member = Object:extend "torch.Member"

---@param owner shears.torch.Instance
---@param key string
function values.Member:init(owner, key)
  self.owner, self.key = owner, key
end

---A dictionary that keeps the order of insertion.
---@class shears.torch.Dict: shears.Object
---@field keys any[]
---@field items table<any, any>
---@overload fun(): shears.torch.Dict
values.Dict = Object:extend "torch.Dict"

function values.Dict:init()
  self.keys, self.items = {}, {}
end

---@param key any
---@param value any
function values.Dict:set(key, value)
  if self.items[key] == nil then
    self.keys[#self.keys + 1] = key
  end
  self.items[key] = value
end

---Whether `value` is a list or a tuple. A named tuple has the field `type_name`.
---@param value any
---@return boolean
function values.is_list(value)
  return type(value) == "table" and getmetatable(value) == nil
end

return values
