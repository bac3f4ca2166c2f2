-- Classes. A class is a table of methods and the metatable of its instances. A subclass inherits methods by lookup,
-- and copies the metamethods when it is created.
--
-- Writing `model.eval()` for `model:eval()` is a common mistake. So each method that the library defines (a function
-- whose first parameter is `self`) is wrapped in a guard, which checks that `self` is an instance of its class.
local arguments = require "shears.base.arguments"
local core = require "shears.core"
local errors = require "shears.base.errors"

---The base of all classes. Calling a class creates an instance, and runs its `init` with the arguments.
---@class shears.Object
---@field class table the class of an instance
---@field class_name string the name that was passed to `extend`
---@field super table? the class that this one extends
---@field unsaved_fields table<string, boolean>? Internal: caches that are omitted from copies and checkpoints
local Object = { class_name = "Object", __name = "Object" }
Object.__index = Object
Object.class = Object

---The classes that the library defines, each with the chunk name of its module.
---@type table<table, string>
local library_classes = { [Object] = core.get_loading_module() }

---@param ancestor table?
---@param class any
---@return boolean
local function is_subclass(ancestor, class)
  while ancestor and ancestor ~= class do
    ancestor = rawget(ancestor, "super")
  end
  return ancestor ~= nil
end

---Whether `value`, of any type, is an instance of `class`.
---@param value any
---@param class any
---@return boolean
local function is_instance(value, class)
  local module_class = core.get_module_class(value)
  if module_class then
    return module_class == class or is_subclass(module_class, class)
  end
  local meta = getmetatable(value)
  return type(meta) == "table" and rawget(meta, "class") == meta and is_subclass(meta, class)
end

---@param class table
---@return string
local function describe_class(class)
  return "class " .. class.class_name
end

---@param value any
---@return boolean
local function is_class(value)
  local meta = getmetatable(value)
  return type(meta) == "table"
    and rawget(meta, "__tostring") == describe_class
    and rawequal(rawget(value, "class"), value)
end

---The methods that may be called on a class.
local CLASS_METHODS = { allocate = true, extend = true, is_a = true }

---Maps each guard to the method that it wraps, so that another class can reuse the method.
---@type table<function, function>
local guarded_methods = {}

---@param class table
---@param name string
---@param method function
---@return function
local function create_guard(class, name, method)
  local function guard(self, ...)
    local is_exact = getmetatable(self) == class
    if not (is_exact or is_instance(self, class) or CLASS_METHODS[name] and is_class(self)) then
      local expected = ("its %s first (methods are called with a colon)"):format(class.class_name)
      errors.raise_expected(name, expected, self)
    end
    return method(self, ...)
  end
  guarded_methods[guard] = method
  return guard
end

---@param class table
---@param name any
---@param value any
local function add_member(class, name, value)
  if name == "__init__" or name == "__init" then
    errors.fail("%s: %s would never run: the constructor is called init", class.class_name, name)
  elseif library_classes[class] and core.takes_self(value) and core.get_loading_module() then
    local is_exempt = class == Object and CLASS_METHODS[name] or name:find "^__" and name ~= "__newindex"
    value = is_exempt and value or create_guard(class, name, guarded_methods[value] or value)
  end
  rawset(class, name, value)
end

---@param class table
---@param ... any
---@return any
local function create_instance(class, ...)
  local instance = class:allocate()
  instance:init(...)
  return instance
end

---@param class table
---@param super table?
---@return any class
local function set_class_metatable(class, super)
  return setmetatable(class, {
    __index = super,
    __newindex = add_member,
    __call = create_instance,
    __tostring = describe_class,
    __name = "class",
  })
end

set_class_metatable(Object)

---Creates a subclass.
---@param name string
---@return any
function Object:extend(name)
  if not is_class(self) then
    errors.raise_expected("extend", 'to be called on a class, as in Class:extend("Name")', self)
  end
  arguments.check("extend: name", name, "string")
  local class = {}
  for key, value in pairs(self) do
    if type(key) == "string" and key:sub(1, 2) == "__" then
      class[key] = value
    end
  end
  if rawget(self, "__index") == self then
    class.__index = class
  end
  class.class, class.class_name, class.__name, class.super = class, name, name, self
  library_classes[class] = core.get_loading_module()
  return set_class_metatable(class, self)
end

---Internal: an instance of this class on which `init` has not run.
---@return any
function Object:allocate()
  return setmetatable({}, self)
end

---Initializes a new instance. Classes override it.
---@param ... any
function Object:init(...)
  if select("#", ...) > 0 then
    errors.fail("%s: expected no arguments, since the class has no init", self.class_name)
  end
end

---Whether this is an instance of `class`, or of a class that extends it.
---@param class table
---@return boolean
function Object:is_a(class)
  if not is_class(class) then
    errors.raise_expected("is_a: class", "a class (methods are called with a colon)", class)
  end
  return is_class(self) and is_subclass(self, class) or is_instance(self, class)
end

return {
  Object = Object,
  is_instance = is_instance,
  is_class = is_class,
  library_classes = library_classes,
  guarded_methods = guarded_methods,
  ---`sh.deepcopy`, for the layers below serialize/. lua/shears/init.lua sets it.
  ---@type fun(value: any): any
  deepcopy = nil,
}
