-- The first byte of an input selects the options, and the rest is the file.
local fuzz_helpers = require "fuzz_helpers"
local load_bytes = require "load_bytes"

local OPTIONS = {
  {},
  { dtype = "int64" },
  { dtype = "float64", metadata = true },
  { header = true, columns = { "y", 1 } },
  { header = false, skip = 1, columns = { -1 } },
  { separator = ":", decimal = "," },
}

local function encode_utf16(text, byte_order)
  local units = {}
  for _, code in utf8.codes(text) do
    units[#units + 1] = code > 0xFFFF
        and (byte_order .. "I2I2"):pack(0xD7C0 + (code >> 10), 0xDC00 | code & 0x3FF)
      or (byte_order .. "I2"):pack(code)
  end
  return table.concat(units)
end

local csv = { mutation_count = 4000 }

function csv.create_seeds()
  return {
    "\0x,y\n1,2.5\n-3e2,nan\n",
    "\0\xEF\xBB\xBFA title\r\nRows: 2\r\n\r\nt;x;y;\r\ns;m;m;\r\n1;1.234,5;\xE2\x88\x921,5;\r\n2;1'000;inf;\r\n",
    '\0,0,1\n0,"1,234.5"," 2 "\n1,true,1D3 # note\n# the end\n\x1A',
    "\0sep=|\r1|2\r3|4\r",
    '\0```\n"a ""b""\nc"\td\r\r\n1\t2\r\r\n```\n',
    "\0  1.5   2\xC2\xA0\n  1.250 .5\n",
    "\0" .. encode_utf16("\u{FEFF}\u{1F600}\t\u{E9}\n1\t2\n", "<"),
    "\0" .. encode_utf16("1,2\n3,4\n", ">"),
    "\0" .. fuzz_helpers.gzip "1,2\n3,4\n",
    "\1" .. "9223372036854775807,-9223372036854775808\n1e3,12.00\n",
    "\2a,b\n0.1234567890123456789,1e-320\n1.7e308,123456789012345678901234567890\n",
    "\3x,label,y\n1,#N/A,2\n3,n/a,4\n",
    "\4anything\n#DIV/0!,2\n####,4\n",
    "\5" .. "1,5:2\n3:4\xE2\x80\xAF000,25\n",
  }
end

function csv.load(path)
  local bytes = fuzz_helpers.read_file(path)
  return load_bytes(path, bytes:sub(2), OPTIONS[(bytes:byte() or 0) % #OPTIONS + 1])
end

function csv.exercise(values)
  fuzz_helpers.read_tensors(values)
  fuzz_helpers.save_to_bytes(values, ".csv")
end

return csv
