-- Tests that every public name is documented, and that the reference generator parses annotations and
-- signatures.
local lu = require "luaunit"

package.path = "scripts/?.lua;" .. package.path
local annotations = require "reference.annotations"
local arguments = require "shears.base.arguments"
local generate_pages = require "reference.pages"
local maps = require "shears.base.maps"
local notation = require "reference.notation"
local public_api = require "reference.public_api"
local sh = require "shears"

local api, tests = public_api.collect(), {}

local entries_by_path = {}
for _, root in ipairs { api.root, api.types["shears.Tensor"] } do
  public_api.walk(root, function(entry)
    entries_by_path[entry.path] = entries_by_path[entry.path] or entry
  end)
end

local function format_signature(path)
  return notation.format_arguments(entries_by_path[path].params)
end

local function parse_comments(text)
  local path = os.tmpname()
  local file = assert(io.open(path, "w"))
  file:write(text):close()
  local comments = annotations.parse_file(path)
  os.remove(path)
  return comments
end

function tests.test_public_names_are_documented_or_internal()
  local paths = {}
  for i, entry in ipairs(public_api.find_undocumented(api)) do
    paths[i] = entry.path
  end
  lu.assertEquals(paths, {}, 'each needs a `---` description, or one that begins with "Internal"')
end

function tests.test_find_undocumented_skips_private_names()
  local nn = sh.nn
  nn.Linear.undocumented, nn.Linear._private = function() end, function() end
  local undocumented = {}
  for _, entry in ipairs(public_api.find_undocumented(public_api.collect())) do
    undocumented[entry.path] = true
  end
  nn.Linear.undocumented, nn.Linear._private = nil, nil
  lu.assertTrue(undocumented["sh.nn.Linear.undocumented"])
  lu.assertNil(undocumented["sh.nn.Linear._private"])
end

function tests.test_signature_defaults_match_pytorch()
  lu.assertEquals(format_signature "sh.nn.Linear", "(in_features, out_features, bias = true)")
  lu.assertEquals(
    format_signature "sh.nn.functional.dropout",
    "(input, p = 0.5, training = true, inplace = false)"
  )
  lu.assertStrContains(
    format_signature "sh.optim.AdamW",
    "betas = {0.9, 0.999}, eps = 1e-8, weight_decay = 0.01"
  )
  lu.assertEquals(format_signature "sh.add", "(input, other, alpha = 1)")
  lu.assertEquals(format_signature "Tensor.add_", "(other, alpha = 1)")
  lu.assertEquals(format_signature "sh.prune.remove", "(module, name)")
  lu.assertNotNil(entries_by_path["sh.nn.init.xavier_uniform_"])
end

-- Calls the function of `entry` until it validates its options, and returns the declared option list.
local function capture_option_list(entry)
  local callee, args, options, option_list = sh, {}, {}, nil
  for name in entry.path:gmatch "%.([%w_]+)" do
    callee = callee[name]
  end
  for i = 1, #entry.params do
    args[i] = i == #entry.params and options or sh.nn.Linear(2, 2)
  end
  local parse_options = arguments.parse_options
  function arguments.parse_options(error_prefix, values, parameters)
    option_list = option_list or values == options and parameters
    return option_list and error "option list captured" or parse_options(error_prefix, values, parameters)
  end
  pcall(callee, table.unpack(args))
  arguments.parse_options = parse_options
  return option_list
end

function tests.test_documented_options_match_accepted_options()
  local compared_count, documented, accepted = 0, {}, {}
  for path, entry in pairs(entries_by_path) do
    local last = entry.params and entry.params[#entry.params]
    local options = last and not entry.is_method and last.type:find "Options$" and api.types[last.type]
    local option_list = options and capture_option_list(entry)
    if option_list then
      for _, parameter in ipairs(option_list) do
        accepted[path .. " " .. parameter[1]] = true
      end
      for _, member in ipairs(options.members) do
        documented[path .. " " .. member.name] = true
      end
      compared_count = compared_count + 1
    end
  end
  lu.assertEquals(maps.sorted_keys(documented), maps.sorted_keys(accepted))
  lu.assertTrue(compared_count >= 10, compared_count)
end

function tests.test_parse_file_returns_text_params_and_returns()
  local comment = parse_comments [[
---Two lines
---of text.
---@param amount? number|{count: integer, to: number} the amount
---@param visit fun(name: string): boolean? called per name
---@return integer count of removed items
function Thing:cut(amount, visit) end
]]
  comment = comment[1]
  lu.assertEquals({ comment.text, comment.owner, comment.line }, { "Two lines of text.", "Thing", 6 })
  lu.assertEquals(comment.params, {
    {
      name = "amount",
      type = "number|{count: integer, to: number}",
      description = "the amount",
      optional = true,
    },
    { name = "visit", type = "fun(name: string): boolean?", description = "called per name" },
  })
  lu.assertEquals(comment.returns, { { name = "count", type = "integer", description = "of removed items" } })
end

function tests.test_parse_file_records_names_and_visibility()
  local comments = parse_comments [[
---`a1`, `a2`: Made in a loop.
---`b`: Internal.
for _ = 1, 2 do end
---Made by a helper.
define("C", {})
---@class D
---@field package secret string
---@field shown string
local D = {}
]]
  lu.assertEquals(comments[1].names, { a1 = "listed", a2 = "listed" })
  lu.assertEquals(
    { comments[1].text, comments[1].hidden, comments[2].hidden },
    { "Made in a loop.", false, true }
  )
  lu.assertEquals(comments[3].names, { C = "declared" })
  lu.assertEquals({ comments[4].fields[1].hidden, comments[4].fields[2].hidden }, { true, false })
end

function tests.test_pages_resolve_all_type_links()
  for _, page in ipairs(generate_pages(api)) do
    lu.assertNil(page.text:match "<<[%w_.]+>>", page.file)
  end
end

return tests
