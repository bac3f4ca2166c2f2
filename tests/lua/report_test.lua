local core = require "shears.core"
local lu = require "luaunit"
local sh = require "shears"

local tests = {}

local function create_pruned_and_dense()
  local dense = sh.nn.Linear(2, 2, false)
  dense.weight = sh.tensor { { 3, 4 }, { 1, 2 } }
  local model = sh.deepcopy(dense)
  sh.prune.set_mask(model, "weight", sh.tensor { { 1, 1 }, { 0, 1 } })
  return model, dense
end

function tests.test_report_measures_weights_errors_and_size()
  local model, dense = create_pruned_and_dense()
  -- The outputs are (3, 1) and (4, 2), and the 1 is lost.
  local report = sh.report(model, { baseline = dense, data = sh.eye(2) })
  lu.assertEquals(report.weights, { before = 4, after = 3 })
  lu.assertEquals({ report.layers[1].density, report.layers[1].kernel }, { 0.75, "dense" })
  lu.assertAlmostEquals(report.error.overall, math.sqrt(1 / 30), 1e-6)
  lu.assertAlmostEquals(report.error.worst, math.sqrt(1 / 15), 1e-6)
  lu.assertEquals(report.error.outputs[1].error, 0)
  lu.assertAlmostEquals(report.error.outputs[2].error, math.sqrt(1 / 5), 1e-6)
  lu.assertEquals(report.error.outputs[2].worst_change, 1)
  lu.assertNotEquals(report.error.under_noise, report.error.overall)
  lu.assertEquals(report.bytes.after, sh.compile(model, { example = sh.zeros(1, 2) }).size)
  lu.assertTrue(report.latency.before > 0 and report.latency.after > 0)
  lu.assertEquals(core.parse_json(report:json()).weights, report.weights)
  for _, text in ipairs { tostring(report), report:json(), report:html() } do
    lu.assertStrContains(text, "not tested in closed loop")
  end
end

function tests.test_mask_image_is_bitmap_of_mask()
  local file = sh.report((create_pruned_and_dense())).pictures[1]
  local magic, size, _, offset, _, width, height = string.unpack("<c2I4I4I4I4i4i4", file)
  lu.assertEquals({ magic, size, width, height }, { "BM", #file, 2, 2 })
  lu.assertEquals(file:sub(offset + 1), "\x0F\0\0\0\xFF\0\0\0") -- the last row first, each padded to 4 bytes
end

function tests.test_html_escapes_names_and_is_self_contained()
  local name = '<script src="x">&\27[2J\xFFweight'
  local report = sh.report { [name] = sh.ones(2, 2) }
  local page = report:html()
  lu.assertStrContains(page, "&lt;script src=&quot;x&quot;&gt;&amp;?[2J?weight")
  lu.assertNotStrContains(page, "<script")
  lu.assertNotStrContains(tostring(report), "\27")
  lu.assertNotNil(utf8.len(page))
  for source in page:gmatch 'src="(.-)"' do
    lu.assertStrMatches(source, "data:image/bmp;base64,Qk[%w+/]+=*")
  end
  lu.assertEquals(#core.parse_json(report:json()).layers, 1)
end

return tests
