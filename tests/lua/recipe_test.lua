local lu = require "luaunit"
local recipe = require "shears.host.recipe"

local tests = {}

local DECLARATION = {
  "Trains.",
  { "batch_size", 128, "examples per step" },
  { "rate", 0.5, "learning rate" },
  { "shuffle", true, "reorder the data" },
  { "out", nil, "where to save" },
  { "scope", "layer", "what competes", choices = { "layer", "global" } },
  { "widths", { 300, 100 }, "hidden sizes" },
}

--- The values that a command line gives, or else what the recipe ends with.
local function parse(line, declaration)
  local saved = arg
  _G.arg = { [0] = "r.lua" }
  for word in line:gmatch "%S+" do
    table.insert(arg, word)
  end
  local _, outcome = pcall(recipe, declaration or DECLARATION)
  _G.arg = saved
  return outcome
end

function tests.test_defaults()
  lu.assertEquals(
    parse "",
    { batch_size = 128, rate = 0.5, shuffle = true, scope = "layer", widths = { 300, 100 } }
  )
end

function tests.test_values_take_type_of_default()
  local values = parse "--batch-size 1e3 --rate -2 --out=a=b_c --scope global --widths 1,2,3"
  lu.assertEquals(
    values,
    { batch_size = 1000, rate = -2, shuffle = true, out = "a=b_c", scope = "global", widths = { 1, 2, 3 } }
  )
  lu.assertEquals({ math.type(values.batch_size), math.type(values.rate) }, { "integer", "float" })
  lu.assertEquals(parse("--out 12").out, "12")
  lu.assertEquals(parse("--widths=").widths, {})
end

function tests.test_underscores_and_repeats()
  lu.assertEquals(parse("--batch-size 1 --batch_size=2").batch_size, 2)
end

function tests.test_booleans()
  for line, expected in pairs {
    ["--no-shuffle"] = false,
    ["--shuffle=false"] = false,
    ["--shuffle False"] = false,
    ["--shuffle 0"] = false,
    ["--no-shuffle --shuffle"] = true,
    ["--no-shuffle --shuffle --rate 1"] = true,
  } do
    lu.assertEquals(parse(line).shuffle, expected, line)
  end
end

function tests.test_invalid_arguments_are_rejected()
  for line, message in pairs {
    ["--batch-size 2.5"] = "--batch-size: expected a whole number, got '2.5'",
    ["--rate 0,5"] = "--rate: expected a number, such as 0.5, got '0,5'",
    ["--rate 1e999"] = "--rate: expected a number, such as 0.5, got '1e999'",
    ["--out --rate 1"] = "--out: expected text, got nothing",
    ["--shuffle maybe"] = "--shuffle: expected true or false, got 'maybe'",
    ["--scope all"] = "--scope: expected one of layer, global, got 'all'",
    ["--widths 1,,2"] = "--widths: expected a comma-separated list, each item a whole number, got '1,,2'",
    ["--rat=1"] = "unknown option '--rat=1'; did you mean '--rate'?",
    ["-rate 1"] = "unknown option '-rate'; did you mean '--rate'?",
    ["rate=1"] = "expected an option, got 'rate=1'; did you mean '--rate'?",
    ["--quantization"] = "unknown option '--quantization'; --help lists the options",
  } do
    local outcome = parse(line)
    lu.assertEquals({ outcome.status, tostring(outcome) }, { 2, message })
  end
end

function tests.test_help_precedes_validation()
  local outcome = parse "--wrong --help"
  lu.assertEquals(outcome.status, 0)
  lu.assertEquals(
    outcome.text,
    [[
Trains.

usage: shears run r.lua [options]

  --batch-size N        examples per step (default: 128)
  --rate X              learning rate (default: 0.5)
  --[no-]shuffle        reorder the data (default: true)
  --out TEXT            where to save
  --scope layer|global  what competes (default: layer)
  --widths N,...        hidden sizes (default: 300,100)]]
  )
end

function tests.test_invalid_declarations_report_recipe_line()
  for part, declaration in pairs {
    ["expected a table"] = "Trains.",
    ["got it as a key"] = { epochs = 10 },
    ["expected an option such as"] = { "Trains.", "epochs" },
    ["as the default"] = { { "f", print } },
    ["got the key 'default'"] = { { "a", default = 1 } },
    ["--a-b is already declared"] = { { "a_b", 1 }, { "a-b", 2 } },
    ["--help is already declared"] = { { "help", false } },
  } do
    local message = parse("", declaration)
    lu.assertStrContains(message, part)
    lu.assertStrContains(message, "recipe_test.lua:")
  end
end

function tests.test_positional_short_typed_and_repeating_options()
  local declaration = {
    { "model", nil, "what to read", positional = true },
    { "output", nil, "where to write", short = "o" },
    { "rate", nil, "how fast", type = "float" },
    { "log", nil, "data", repeats = true },
    { "json", false, "for programs" },
  }
  lu.assertEquals(
    parse("--log a --json m -o out --rate 1 --log b c", declaration),
    { model = "m", output = "out", rate = 1.0, log = { "a", "b", "c" }, json = true }
  )
  lu.assertEquals(parse("--log a m", declaration), { model = "m", log = { "a" }, json = false })
  lu.assertEquals(parse("-o out", declaration).text, "expected MODEL: what to read")
  lu.assertStrContains(parse("m --rate -o out", declaration).text, "--rate: expected a number")
end

function tests.test_repeated_values_replace_default()
  local declaration = { { "size", { 1, 2 }, "widths", repeats = true } }
  lu.assertEquals(parse("", declaration).size, { 1, 2 })
  lu.assertEquals(parse("--size 3 --size 4", declaration).size, { 3, 4 })
  lu.assertEquals(declaration[1][2], { 1, 2 })
end

function tests.test_help_shows_placeholder()
  lu.assertStrContains(parse("--help", { { "out", nil, "where", placeholder = "FILE" } }).text, "--out FILE")
end

function tests.test_invalid_settings_are_rejected()
  for part, declaration in pairs {
    ["a list as the default of an option that repeats"] = { { "size", 1, repeats = true } },
    ["size: repeats: expected a boolean"] = { { "size", repeats = "yes" } },
    ["-s is already declared"] = { { "size", 1, short = "s" }, { "seed", 1, short = "s" } },
  } do
    lu.assertErrorMsgContains(part, recipe, declaration)
  end
end

return tests
