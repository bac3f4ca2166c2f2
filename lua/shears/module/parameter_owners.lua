-- Remembers which model listed a parameter, so that an optimizer's messages can name it. All references are weak.
local parameter_owners = {}

---@type table<shears.Tensor|shears.Tensor[], shears.Module>
local owners = setmetatable({}, { __mode = "kv" })

---@param parameters shears.Tensor[] a result of `model:parameters()`
---@param model shears.Module
---@return shears.Tensor[] parameters
function parameter_owners.record_array(parameters, model)
  owners[parameters] = model
  return parameters
end

---Extends the record of the array `parameters`, if any, to each of its elements.
---@param parameters any
function parameter_owners.record_elements(parameters)
  local model = owners[parameters]
  if model then
    for _, parameter in ipairs(parameters) do
      owners[parameter] = model
    end
  end
end

---Returns the dotted name of `parameter` in its recorded model, or nil.
---@param parameter shears.Tensor
---@return string?
function parameter_owners.find_name(parameter)
  local model = owners[parameter]
  if model then
    for name, candidate in model:named_parameters() do
      if rawequal(candidate, parameter) then
        return name
      end
    end
  end
  return nil
end

return parameter_owners
