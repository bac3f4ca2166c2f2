-- Functions on Lua arrays, such as shapes and lists of dimensions.
local arrays = {}

---The product of `values[first]` to `values[last]`, by default of all. For a shape, that is the element count.
---@param values integer[]
---@param first integer?
---@param last integer?
---@return integer
function arrays.product(values, first, last)
  local product = 1
  for index = first or 1, last or #values do
    product = product * values[index]
  end
  return product
end

---The integers from `first` to `last`.
---@param first integer
---@param last integer
---@return integer[]
function arrays.range(first, last)
  local values = {}
  for value = first, last do
    values[#values + 1] = value
  end
  return values
end

---Appends `values` to `array`.
---@generic T
---@param array T[]
---@param values T[]
---@return T[] array
function arrays.extend(array, values)
  return table.move(values, 1, #values, #array + 1, array)
end

---@param array any[]
---@param value any
---@return boolean
function arrays.contains(array, value)
  for _, element in ipairs(array) do
    if element == value then
      return true
    end
  end
  return false
end

---Whether two arrays have equal lengths and elements.
---@param a any[]
---@param b any[]
---@return boolean
function arrays.equal(a, b)
  for index = 1, #a do
    if a[index] ~= b[index] then
      return false
    end
  end
  return #a == #b
end

---Maps each element of `array` to true.
---@param array any[]
---@param set table<any, boolean>? the set to add to; a new one by default
---@return table<any, boolean> set
function arrays.to_set(array, set)
  set = set or {}
  for _, element in ipairs(array) do
    set[element] = true
  end
  return set
end

---The first result of `transform` for each element of `array`.
---@generic T, U
---@param array T[]
---@param transform fun(element: T): U
---@return U[]
function arrays.map(array, transform)
  local results = {}
  for index, element in ipairs(array) do
    results[index] = transform(element)
  end
  return results
end

---The field `key` of each record.
---@param records table[]
---@param key any
---@return any[]
function arrays.pluck(records, key)
  local values = {}
  for index, record in ipairs(records) do
    values[index] = record[key]
  end
  return values
end

return arrays
