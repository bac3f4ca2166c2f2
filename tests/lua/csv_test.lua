local lu = require "luaunit"
local scope_guard = require "shears.base.scope_guard"
local sh = require "shears"
local support = require "support"
local temp_directory = require "temp_directory"

local tests = {}

local directory

local function load_text(text, options)
  return sh.load(directory:write("log.txt", text), options)
end

local function encode_utf16(text, order)
  local units = {}
  for _, code in utf8.codes(text) do
    if code > 0xFFFF then
      units[#units + 1] = string.pack(order .. "I2", 0xD800 + (code - 0x10000 >> 10))
      code = 0xDC00 + (code & 0x3FF)
    end
    units[#units + 1] = string.pack(order .. "I2", code)
  end
  return table.concat(units)
end

local function assert_reads(expected, texts, options)
  for _, text in ipairs(texts) do
    local ok, values = pcall(load_text, text, options)
    lu.assertEquals(ok and values:tolist() or values, expected, ("%q"):format(text))
  end
end

local function assert_rejected(cases, options)
  for text, expected in pairs(cases) do
    support.assert_fails(expected, load_text, text, options)
  end
end

local TABLE = { { 1.5, -2, 30 }, { 4, 0.25, 6000 } }

function tests.test_load_detects_separators_and_line_endings()
  assert_reads(TABLE, {
    "1.5,-2,30\n4,0.25,6000\n",
    "1.5,-2,30\r\n4,0.25,6000",
    "1.5,-2,30\r4,0.25,6000\r",
    "1.5,-2,30\r\r\n4,0.25,6000\r\r\n\26",
    "1.5\t-2\t30\n4\t0.25\t6000\n",
    "1.5;-2;30\n4;0.25;6000\n",
    "1.5|-2|30\n4|0.25|6000\n",
    "|1.5|-2|30|\n|4|0.25|6000|\n",
    "  1.5   -2\t 30  \n  4  0.25   6000\n",
    "1.5, -2, 30\n4, 0.25, 6000\n",
    "1.5 ,-2 ,30\n4 ,0.25 ,6000\n",
    "1.5,\t-2,\t30\n4,\t0.25,\t6000\n",
    "1.5,-2,30,\n4,0.25,6000,\n",
    ",1.5,,-2,30\n,4,,0.25,6000\n",
    '"1.5","-2", " 30 "\n"4","0.25","6000"\n',
    "sep=;\n1.5;-2;30\n4;0.25;6000\n",
    "\n,,\n1.5,-2,30\n\n \t\n4,0.25,6000\n,,\n\n",
    "```csv\n1.5,-2,30\n4,0.25,6000\n```\n",
    "# a, b, c\n#1,2,3\n1.5,-2,30 # first\n  # more\n####\n4,0.25,6000\n",
  })
end

function tests.test_load_parses_number_formats()
  assert_reads(TABLE, {
    "+1.50,-2.,3e1\n004,.25,6.0E+03\n",
    "15D-1,\u{2212}2,30\u{A0}\n4,25e-2,6'000\n",
    '1.5,-2,30\n4,0.25,"6,000"\n',
    "1,5;-2;30\n4;0,25;6000\n",
    "1,5;-2;30\n4;0,25;6.000\n",
    "1,5;-2;3,0e1\n4;0,25;6\u{202F}000,0\n",
    "1,5\t-2\t30\n4\t0,25\t6000\n",
    "1,5 -2 30\n4 0,25 6000\n",
    '"1,5",-2,30\n4,"0,25",6000\n',
    "1.5" .. ("0"):rep(500) .. ",-2,30\n4,0." .. ("0"):rep(99) .. "25e99,6" .. ("0"):rep(103) .. "e-100\n",
  })
  assert_reads({ { 1.125, 2.5 } }, { "1,125;2,500", "1.125,2.500", "1.125 2.500" })
  assert_reads(
    { { 1, math.huge }, { 0, -math.huge } },
    { "True,inf\nFALSE,-Infinity", "true,pred\n1,inf\n0,-inf" }
  )
  lu.assertEquals(load_text("nan,1\n2,-NaN"):isnan():tolist(), { { true, false }, { false, true } })
end

function tests.test_load_skips_preamble_and_header()
  local rows = "1.5,-2,30\n4,0.25,6000\n"
  assert_reads(TABLE, {
    "a,b,c\n" .. rows,
    '"speed, left","the ""b""\ncolumn",3rd\n' .. rows,
    "Walk 3 of 12\n\na,b,c\n" .. rows,
    "Walk 3 of 12\n" .. rows,
    'Log of the 5" wheel,,\n,,\na,b,c\n' .. rows,
    '"Unclosed title\na,b,c\n' .. rows,
    "Exported,2024-01-05\nRows,2,\nRate,50,Hz\na,b,c\n" .. rows,
    "2024-01-05 12:00\na,b,c\n" .. rows,
    "left,,right\na,b,c\nm/s,-,kg\n" .. rows,
    "Gr\xF6\xDFe,b,c\n" .. rows,
    "Walk 3 of 12\nx pos  y pos  z\n1.5 -2 30\n4 0.25 6000\n",
    "Messung 3; links\na;b;c\n1,5;-2;30\n4;0,25;6000\n",
    ",a,b,c\n0,1.5,-2,30\n1,4,0.25,6000\n",
    ",0,1,2\n0,1.5,-2,30\n1,4,0.25,6000\n",
    '"","a","b","c"\n"x",1.5,-2,30\n"y",4,0.25,6000\n',
  })
  assert_reads({ { 0, 1, 2 }, { 3, 4, 5 } }, { "0,1,2\n3,4,5" })
  assert_reads({ { 1 }, { 2.5 } }, { "1\n2.5", "loss\n1\n2.5\n", "loss\n1;\n2,5;\n" })
end

function tests.test_load_decodes_encodings_and_column_names()
  local text = 'Title\n\nGröße\t"b ""🦿"""\t速度\nm\tm\tm\n1.5\t-2\t30\r\n4\t0.25\t6000\r\n'
  for _, bytes in ipairs {
    "\u{FEFF}" .. text,
    encode_utf16("\u{FEFF}" .. text, "<"),
    encode_utf16("\u{FEFF}" .. text, ">"),
    encode_utf16(text, "<"),
    encode_utf16(text, ">"),
  } do
    local values, names = load_text(bytes, { metadata = true })
    lu.assertEquals(
      { values.dtype, values:tolist(), names },
      { "float32", TABLE, { "Größe", 'b "🦿"', "速度" } }
    )
  end
  support.assert_fails("truncated", load_text, encode_utf16("\u{FEFF}" .. text, "<"):sub(1, -2))
end

function tests.test_invalid_cell_is_reported_with_location()
  assert_rejected {
    ["a,b\n1,2\n\n3,x\n"] = 'log.txt: row 4, column 2 ("b"): expected a number, got "x"',
    ["a,b\r\n1,2\r\n3,\r\n"] = 'row 3, column 2 ("b"): expected a number, got an empty cell',
    ['"a\nb",c\n1,2\n3,x\n'] = "row 4, column 2",
    ["1,x\n3,4\n"] = "row 1, column 2",
    ["x,2\n3,4\n"] = "row 1, column 1",
    [",2\n3,4\n"] = "row 1, column 1",
    ["1,\n3,4\n"] = "row 1, column 2",
    ["a,b\nx,2\n3,4\n"] = "row 2, column 1",
    ["a,b\nn/a,n/a\n3,4\n"] = 'row 2, column 1 ("a"): expected a number, got "n/a"',
    ["a,b\n1 kg,2 kg\n3,4\n"] = "row 2, column 1",
    ["a,b\n#DIV/0!,2\n3,4\n"] = 'got "#DIV/0!"',
    ["1,2\n#N/A,4\n"] = 'got "#N/A"',
    ["1,2\n####,4\n"] = 'got "####"',
    ['a\n1\n""\n2\n'] = "row 3, column 1",
    ["1.2.3\n4\n5\n"] = "row 1, column 1",
    ["a,b\n1,2\nTotal,2\n"] = 'got "Total"',
    ["a,b\n1,2\na,b\n3,4\n"] = "row 3, column 1",
    ["1,2,3\n4,5\n"] = "row 2, column 3: expected 3 cells in the row, got 2",
    ["a,b,c\n1,2\n3,4,5\n"] = 'row 2, column 3 ("c"): expected 3 cells in the row, got 2',
    ["1,2\n3,4,5\n"] = 'row 2, column 3: expected the row to end after column 2, got "5"',
    ["a,b\n1,2\n3,4,5\n6,7\n"] = "row 3, column 3: expected the row to end after column 2",
    ["1,,2\n" .. ("1,,2\n"):rep(300) .. "1,5,2"] = "row 302, column 2: expected an empty cell",
    ["1,5;2\n3;4.5\n"] = 'row 2, column 2: expected a number with a decimal comma, got "4.5"',
    ["1,2\n3,4e39\n"] = 'row 2, column 2: expected a number that float32 can hold, got "4e39"',
    ["1,2\n3,0x10\n"] = 'got "0x10"',
    ["1,2\n3,4e\n"] = 'got "4e"',
    ["1,2\n3,5%\n"] = 'got "5%"',
    ["time,x\n12:00,1\n"] = "the option columns",
    ["a,b,c\n"] = "expected a model, tensors or rows of numbers, got text that starts with 'a,b,c'",
    ['{"a": [1, 2]}'] = "got a JSON document",
    [("1,"):rep(1000001)] = "the limit of 1000000 columns",
  }
end

function tests.test_ambiguous_input_raises_error_or_warning()
  assert_rejected {
    ["1\t2\n3\t1,250\n"] = 'row 2, column 2: the mark in "1,250" may be a thousands or a decimal separator',
    ['1.250,"2,5"\n'] = 'the mark in "1.250"',
    ["1,250;2.500\n"] = 'the mark in "1,250"',
  }
  assert_reads({ { 3, 1250 } }, { "3\t1,250" }, { decimal = "." })
  assert_reads({ { 3, 1.25 } }, { "3\t1,250" }, { decimal = "," })
  for text, expected in pairs {
    ["1.250;2.500"] = "read as a decimal point",
    ["a,b\n1,5,2,5"] = "row 1 is read as a title, since it has 2 cells and the next has 4",
    ["loss\nabout 5\n4"] = "row 2 is read as part of the header",
    ["0,1\n0.5,0.25"] = "set the option header",
    ["loss\n1,5\n2,25"] = "set the option separator",
  } do
    directory:write("log.txt", text)
    directory:write("r.lua", 'require("shears").load "log.txt"')
    local result = directory:shears "run r.lua"
    lu.assertEquals(result.status, 0)
    lu.assertStrContains(result.errors, expected)
  end
end

local function capture_warnings(text, options)
  local warnings = {}
  local guard <close> = scope_guard.new()
  guard:set(_G, "warn", function(message)
    warnings[#warnings + 1] = message
  end)
  load_text(text, options)
  return table.concat(warnings, "\n")
end

function tests.test_missing_record_is_reported_with_line()
  assert_rejected {
    ["a,b\n1,2\n\n,\n3,4\n"] = "log.txt: row 4: expected numbers, got a row of empty cells",
    ['1;2\r\n"";""\r\n3;4\r\n'] = "row 2: expected numbers",
    ["1\t2\n\t\n3\t4\n"] = "row 2: expected numbers",
  }
  lu.assertStrContains(capture_warnings "label\n1\n\n2\n", "row 3 is blank")
  lu.assertEquals(capture_warnings "label\n\n1\n# note\n2\n\n", "")
end

function tests.test_unfinished_last_line_is_reported()
  local text = "a,b\n1,-3597\n2,-3597\n"
  for length = #text - 8, #text - 2 - 1 do
    local ok, message = pcall(capture_warnings, text:sub(1, length + 1))
    lu.assertStrContains(message, "the last line is unfinished", false, ok and "warning" or "error")
    lu.assertStrContains(message, "row 3, column 2")
  end
  lu.assertStrContains(capture_warnings "1,0.125\n2,1234.5", '"1234.5" may be cut off')
  for _, complete in ipairs { "1,-3597\n2,3597", "1,-12.50\n2,0.25", "1,-3597\n2,-3\n", "1,2" } do
    lu.assertEquals(capture_warnings(complete), "", complete)
  end
end

function tests.test_row_of_totals_is_rejected_if_its_label_is_not_selected()
  support.assert_fails("row 4, column 1", load_text, "day,x\nMon,1\nTue,2\nTotal:,3\n", { columns = { "x" } })
  assert_reads({ { 1 }, { 2 } }, { "kind,x\ntotal,1\ntotal,2\n" }, { columns = { "x" } })
end

function tests.test_column_name_matches_in_any_case_unless_ambiguous()
  assert_reads({ { 3, 1, 2 } }, { "x,X,Y\n1,2,3\n" }, { columns = { "y", "x", "X" } })
  support.assert_fails('several columns are named "x"', load_text, "x,x\n1,2\n", { columns = { "x" } })
end

function tests.test_default_dtype_keeps_time_stamp()
  local text = "time,x\n1700000000,0.5\n1700000000.02,0.25\n"
  local log = load_text(text)
  lu.assertEquals(log:tolist(), { { 1700000000, 0.5 }, { 1700000000.02, 0.25 } })
  lu.assertEquals(sh.nn.Linear(1, 1)(log[{ {}, { 2, 2 } }]).dtype, "float32")
  lu.assertEquals(load_text(text, { columns = { "x" } }).dtype, "float32")
  lu.assertEquals(load_text(text, { dtype = "float32" }).dtype, "float32")
  lu.assertEquals(capture_warnings(text), "")
end

function tests.test_integer_past_float64_is_never_rounded_by_default()
  local text = "id,x\n1700000000123456789,0.5\n"
  lu.assertErrorMsgContains("float64 keeps only 16 digits", load_text, text)
  lu.assertEquals(load_text(text, { columns = { "id" }, dtype = "int64" }):item(), 1700000000123456789)
  lu.assertEquals(load_text(text, { dtype = "float64" }):tolist(), { { 1700000000123456789.0, 0.5 } })
  directory:write("in.csv", text)
  lu.assertStrContains(directory:shears("convert in.csv out.npy").errors, "--dtype")
  lu.assertEquals(directory:shears("inspect in.csv").status, 0)
end

function tests.test_convert_keeps_digits()
  local text = "ns;s;x\n1700000000123456789;1700000000,02;\u{2212}1.234,5\n+1;TRUE;1,5D-300\n"
  directory:write("in.csv", text)
  lu.assertEquals(directory:shears("convert in.csv out.tsv --columns x,ns,s").errors, "")
  lu.assertEquals(
    directory:read "out.tsv",
    "x\tns\ts\n-1234.5\t1700000000123456789\t1700000000.02\n1.5e-300\t1\t1\n"
  )
  for flags, expected in pairs { ["s"] = "float64", ["x"] = "float32", ["s --dtype float32"] = "float32" } do
    lu.assertEquals(directory:shears("convert in.csv out.npy --columns " .. flags).errors, "")
    lu.assertEquals(sh.load(directory:path "out.npy").dtype, expected)
  end
end

function tests.test_name_is_not_saved_as_formula_and_reads_back()
  local names = { "=1+1", "@a", "-x", "+y,z", "'=q", "it's" }
  sh.save(sh.zeros(1, #names), directory:path "a.csv", { header = names })
  lu.assertEquals(directory:read("a.csv"):match "[^\n]*", [['=1+1,'@a,'-x,"'+y,z",''=q,it's]])
  lu.assertEquals(select(2, sh.load(directory:path "a.csv", { metadata = true })), names)
  directory:write("b.csv", "=1+1,b\n1,2\n")
  directory:shears "convert b.csv b.tsv"
  lu.assertEquals(directory:read "b.tsv", "'=1+1\tb\n1\t2\n")
end

function tests.test_bidirectional_control_in_name_is_not_printed()
  directory:write("a.csv", "a\u{202E}bc,d\n1,2\n")
  directory:write("b.csv", "a\u{202E}bc,d\nx,2\n")
  lu.assertStrContains(directory:shears("inspect a.csv").output, "a?bc, d")
  lu.assertStrContains(directory:shears("inspect a.csv --json").output, '"a\\u202ebc"')
  lu.assertStrContains(directory:shears("inspect b.csv").errors, '("a?bc")')
end

function tests.test_load_applies_options()
  local log = "time,x,note,y\n2024-01-05 12:00:01,1,a b,2\nJan 5 2024,3,,4\n"
  local values, names = load_text(log, { columns = { "y", 2 }, metadata = true })
  lu.assertEquals({ values:tolist(), names }, { { { 2, 1 }, { 4, 3 } }, { "y", "x" } })
  assert_reads({ { 2 }, { 4 } }, { log }, { columns = { -1 } })
  support.assert_fails('did you mean "note"', load_text, log, { columns = { "notes" } })
  support.assert_fails("columns 1 to 4 at most once", load_text, log, { columns = { 5 } })
  support.assert_fails("at most once", load_text, log, { columns = { 2, "x" } })
  support.assert_fails("has no header", load_text, "1,2", { columns = { "x" } })
  assert_reads({ { 1, 2 } }, { "400,500\n1,2" }, { header = true })
  assert_reads({ { 1, 2 } }, { "1\n2 2\n1,2" }, { skip = 2 })
  assert_reads({ { 1.5 }, { 2.25 } }, { "1,5\n2,25" }, { separator = ";" })
  support.assert_fails("row 1, column 1", load_text, "a\n1", { header = false })
  support.assert_fails("separator: expected one of", load_text, "1", { separator = "ab" })

  assert_reads({ { 0.1, 1700000000.125 } }, { "0.1,1700000000.125" }, { dtype = "float64" })
  local integers = "9223372036854775807,-9223372036854775808,1.20e2,true,0e99"
  assert_reads({ { math.maxinteger, math.mininteger, 120, 1, 0 } }, { integers }, { dtype = "int64" })
  for _, text in ipairs { "9223372036854775808", "1.5", "0.05", "nan", "1e999999999999" } do
    support.assert_fails("that int64 can hold", load_text, text, { dtype = "int64" })
  end
end

function tests.test_save_writes_values_and_header()
  local function save_and_read(value, name, options)
    sh.save(value, directory:path(name), options)
    return directory:read(name)
  end
  local matrix = sh.tensor { { 0.1, 1 / 3 }, { -2, 1 / 0 } }
  lu.assertEquals(save_and_read(matrix:t(), "a.csv"), "0.1,-2\n0.33333334,inf\n")
  lu.assertEquals(save_and_read(matrix[1], "a.csv"), "0.1\n0.33333334\n")
  lu.assertEquals(
    save_and_read(sh.tensor({ { 1 << 62, 0 } }, { dtype = "int64" }), "a.TSV"),
    "4611686018427387904\t0\n"
  )
  lu.assertEquals(
    save_and_read(matrix:gt(0), "a.csv", { header = { "#", 'a "b", c' } }),
    '"#","a ""b"", c"\n1,1\n0,1\n'
  )
  support.assert_fails("at most 2 dimensions", save_and_read, sh.zeros(1, 1, 1), "a.csv")
  support.assert_fails("expected 2 names", save_and_read, matrix, "a.csv", { header = { "a" } })
  support.assert_fails("a.csv: expected a tensor", save_and_read, { matrix }, "a.csv")
end

for name, test in pairs(tests) do
  tests[name] = function()
    local test_directory <close> = temp_directory.create()
    directory = test_directory
    test()
  end
end

return tests
