-- Reading the logs of `shears prune`, and the warnings about their columns.
local core = require "shears.core"
local get_log_warnings = require "shears.distill.log_warnings"
local logs = require "shears.search.logs"
local lu = require "luaunit"
local sh = require "shears"
local support = require "support"
local temp_directory = require "temp_directory"

local tests = {}

local function read_texts(texts, options)
  local directory <close>, paths = temp_directory.create(), {}
  for i, text in ipairs(texts) do
    paths[i] = directory:write(i .. ".csv", text)
  end
  return logs.read(paths, options)
end

local function read_values(texts, options)
  local values = {}
  for i, log in ipairs((read_texts(texts, options))) do
    values[i] = log[1]:tolist()[1]
  end
  return values
end

function tests.test_columns_are_matched_by_name()
  local texts = { "a,b,c\n1,2,3\n", "c,a,b\n3,1,2\n", "Time;B;C;A;mode\n12:00;2;3;1;walk\n", "1,2,3\n" }
  lu.assertEquals(read_values(texts), { { 1, 2, 3 }, { 1, 2, 3 }, { 1, 2, 3 }, { 1, 2, 3 } })
  lu.assertEquals(read_values({ texts[1], texts[2] }, { columns = { "c", "1" } }), { { 3, 1 }, { 3, 1 } })
  lu.assertEquals(
    read_values({ texts[1], "x,y,z\n1,2,3\n" }, { columns = { "2, -1" } }),
    { { 2, 3 }, { 2, 3 } }
  )
  lu.assertEquals(read_values { "a,a\n1,2\n", "a,a\n3,4\n" }, { { 1, 2 }, { 3, 4 } })
  support.assert_fails("matched by name, but found no b;", read_texts, { texts[1], "a,c,d\n1,3,4\n" })
end

function tests.test_messages_name_flags_of_command()
  support.assert_fails(
    'line 2, column 2 ("mode"): expected a number, got "walk"; --columns',
    read_texts,
    { "x,mode\n1,walk\n" }
  )
  support.assert_fails("--decimal of `shears convert`", read_texts, { "1\t2\n3\t1,250\n" })
  lu.assertStrContains(select(3, read_texts { "0,1\n0.5,0.25\n" })[1], "set --header")
  lu.assertEquals(read_values({ "0,1\n0.5,0.25\n" }, { header = true }), { { 0.5, 0.25 } })
end

function tests.test_locate_returns_line_and_column_of_file()
  local _, sources = read_texts { "a,b\n1,2\n", '# title\nnote,b,a\n"x\ny",2,1\n\n# gap\nz,nan,3\n' }
  lu.assertEquals(sources[2].column_names, { "a", "b" })
  lu.assertEquals({ sources[2].locate(2, 2), sources[2].locate(1) }, { "line 7, column 2 (b)", "line 3" })
end

function tests.test_episode_column_is_separated_and_exact()
  for _, options in ipairs { {}, { columns = { "x" } }, { columns = { "episode,x" } } } do
    local log = read_texts({ "Episode,x\n16777216,0.5\n16777217,1.5\n" }, options)[1]
    lu.assertEquals(
      { log[1]:tolist(), log.episode:tolist() },
      { { { 0.5 }, { 1.5 } }, { 16777216, 16777217 } }
    )
    lu.assertEquals(log.episode.dtype, "int64")
  end
  lu.assertNil(read_texts({ "episode,x\nfirst,1\n" }, { columns = { "x" } })[1].episode)
  support.assert_fails("expected integers in the column episode", read_texts, { "episode,x\n0.5,1\n" })
end

function tests.test_npz_skips_strings_and_selects_columns()
  local directory <close> = temp_directory.create()
  local path, obs, episode =
    directory:path "log.npz", sh.tensor { { 1, 2, 3 }, { 4, 5, 6 } }, sh.tensor { 0, 1 }
  local text_header = "{'descr': '<U1', 'fortran_order': False, 'shape': (2,), }\n"
  core.write_zip(path, {
    { "joints.npy", "\x93NUMPY\1\0" .. string.pack("<s2", text_header), sh.tensor({ 97, 98 }, "int32") },
    { "obs.npy", core.format_npy_header(obs, "obs"), obs },
    { "episode.npy", core.format_npy_header(episode, "episode"), episode },
  })
  local data, sources = logs.read({ path }, { columns = { "3,1" } })
  lu.assertEquals(
    { data[1].obs:tolist(), data[1].episode.dtype, data[1].joints },
    { { { 3, 1 }, { 6, 4 } }, "int64" }
  )
  lu.assertEquals(sources[1].locate(2, 1), "row 2, column 3")
  support.assert_fails(
    "--columns: expected positions from 1 to 3",
    logs.read,
    { path },
    { columns = { "x" } }
  )
  support.assert_fails("got strings", sh.load, path)
end

-- A log that follows its normalizer: groups of features with their own scales, as a robot's sensors have.
local function create_log(seed)
  sh.manual_seed(seed)
  local deviation = (sh.randn(8, 1) + 0.3 * sh.randn(8, 3)):exp():flatten()
  local mean = sh.randn(24) * deviation
  return sh.randn(300, 24) * deviation * (0.5 + sh.rand(24)) + mean, { mean = mean, deviation = deviation }
end

local function format_warnings(rows, expected, names)
  return table.concat(get_log_warnings("obs", rows, expected, names), "\n")
end

function tests.test_valid_log_has_no_warning()
  for seed = 1, 30 do
    local rows, expected = create_log(seed)
    lu.assertEquals(
      format_warnings(rows, expected) .. format_warnings(rows) .. format_warnings(sh.randn(300, 24):cumsum(1)),
      ""
    )
  end
  local images = sh.zeros(50, 28, 28)
  images[{ {}, { 4, 25 }, { 4, 25 } }]:uniform_()
  lu.assertEquals(format_warnings(images:flatten(2)), "")
  lu.assertEquals(format_warnings((sh.arange(64 * 100):float() * 0.05):sin():view(100, 64)), "")
end

function tests.test_constant_narrow_wide_and_offset_columns_are_named()
  local rows, expected = create_log(1)
  rows:select(2, 2):fill_(expected.mean[2])
  rows:select(2, 3):sub_(expected.mean[3]):mul_(0.01):add_(expected.mean[3])
  rows:narrow(2, 4, 2):mul_(57.3)
  rows:select(2, 9):add_(expected.deviation[9] * 20)
  local warnings = get_log_warnings("obs", rows, expected, { "a", "b", "c", "d", "e" })
  lu.assertEquals(#warnings, 4)
  for i, text in ipairs {
    "column 2 (b) is constant",
    "column 3 (c) is narrow",
    "columns 4 (d), 5 (e) are wide",
    "column 9 is shifted",
  } do
    lu.assertStrContains(warnings[i], "obs: " .. text)
  end
end

function tests.test_shift_is_found_in_both_directions()
  for seed = 1, 10 do
    local rows, expected = create_log(seed)
    lu.assertStrContains(
      format_warnings(sh.cat({ sh.randn(300, 2), rows:narrow(2, 1, 22) }, 2), expected),
      "shifted by 2 to the right"
    )
    lu.assertStrContains(
      format_warnings(sh.cat({ rows:narrow(2, 2, 23), sh.randn(300, 1) }, 2), expected),
      "shifted by 1 to the left"
    )
  end
end

function tests.test_counters_are_named_without_normalizer()
  sh.manual_seed(1)
  local steps = sh.arange(300):float()
  local counters =
    { steps, steps % 50, (steps + 0.1 * sh.rand(300)) * 0.02, 1.7e9 + steps * 0.02, 1.7e9 + steps }
  for _, counter in ipairs(counters) do
    local warnings = get_log_warnings("obs", sh.stack({ sh.randn(300), counter }, 2))
    lu.assertEquals(#warnings, 1)
    lu.assertStrMatches(warnings[1], "obs: column 2 is counting.*%-%-columns")
  end
end

return tests
