-- Assertions that the tests share.
local lu = require "luaunit"
local sh = require "shears"

local support = {}

local function flatten(value, list)
  if type(value) ~= "table" then
    list[#list + 1] = value
    return list
  end
  for _, entry in ipairs(value) do
    flatten(entry, list)
  end
  return list
end

-- Both values are tensors, numbers or nested arrays, of one shape. The tolerance is relative above 1.
function support.assert_close(actual, expected, tolerance)
  tolerance = tolerance or 1e-5
  local a, b = sh.tensor(actual, "float64"), sh.tensor(expected, "float64")
  lu.assertEquals(tostring(a.shape), tostring(b.shape), "the shapes differ")
  local expected_values = flatten(b:tolist(), {})
  for i, value in ipairs(flatten(a:tolist(), {})) do
    local expected_value = expected_values[i]
    local is_equal = value == expected_value or (value ~= value and expected_value ~= expected_value)
    local is_close = math.abs(expected_value) < math.huge
      and math.abs(value - expected_value) <= tolerance * math.max(1, math.abs(expected_value))
    if not is_equal and not is_close then
      lu.fail(("element %d is %.9g, expected %.9g\nin %s"):format(i, value, expected_value, a))
    end
  end
end

function support.assert_same(actual, expected)
  support.assert_close(actual, expected, 0)
end

-- The call fails with a message that contains `text`, and whose location is a line of a test.
function support.assert_fails(text, body, ...)
  local ok, message = pcall(body, ...)
  lu.assertFalse(ok, "expected an error with: " .. text)
  lu.assertStrContains(message, text)
  lu.assertStrMatches(message, "[^\n]-%.lua:%d+: .*")
  lu.assertNotStrContains(message, "[shears]")
end

return support
