-- Functions on Lua tables with arbitrary keys.
local maps = {}

---Assigns each entry of `source` to `target`.
---@generic T
---@param target T
---@param source table
---@return T target
function maps.merge(target, source)
  for key, value in pairs(source) do
    target[key] = value
  end
  return target
end

---A new table with the entries of all `sources`. For a key that several have, the last one's value is used.
---@param sources table[]
---@return table
function maps.union(sources)
  local result = {}
  for _, source in ipairs(sources) do
    maps.merge(result, source)
  end
  return result
end

---Returns the string keys of `map`, sorted.
---@param map table
---@return string[]
function maps.sorted_keys(map)
  local keys = {}
  for key in pairs(map) do
    if type(key) == "string" then
      keys[#keys + 1] = key
    end
  end
  table.sort(keys)
  return keys
end

---Maps each whitespace-separated word of `text` to true.
---@param text string
---@return table<string, boolean>
function maps.word_set(text)
  local set = {}
  for word in text:gmatch "%S+" do
    set[word] = true
  end
  return set
end

return maps
