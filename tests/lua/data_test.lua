local lu = require "luaunit"
local sh = require "shears"

local Loader = sh.data.Loader
local tests = {}

local function create_range(count)
  return sh.arange(count):to "int64"
end

local function collect_batches(iterator)
  local batches = {}
  for x in iterator do
    batches[#batches + 1] = x:tolist()
  end
  return batches
end

function tests.test_loader_returns_batches_in_order()
  local loader = Loader(create_range(5), { batch_size = 2 })
  lu.assertEquals(#loader, 3)
  lu.assertEquals(collect_batches(loader), { { 0, 1 }, { 2, 3 }, { 4 } })
  lu.assertEquals(collect_batches(loader:batches()), { { 0, 1 }, { 2, 3 }, { 4 } })
  loader = Loader({ create_range(5) }, { batch_size = 2, drop_last = true })
  lu.assertEquals(#loader, 2)
  lu.assertEquals(collect_batches(loader), { { 0, 1 }, { 2, 3 } })
  lu.assertEquals(collect_batches(Loader(sh.zeros(0, 3))), {})
end

function tests.test_loader_shuffle_keeps_rows_aligned_and_visits_each_once()
  local loader = Loader({ create_range(50), create_range(50) * 2 }, { batch_size = 8, shuffle = true })
  local values = {}
  for x, y in loader do
    lu.assertEquals((x * 2):tolist(), y:tolist())
    table.move(x:tolist(), 1, x.shape[1], #values + 1, values)
  end
  lu.assertNotEquals(values, create_range(50):tolist())
  table.sort(values)
  lu.assertEquals(values, create_range(50):tolist())
  lu.assertNotEquals(collect_batches(loader), collect_batches(loader))
end

function tests.test_loader_seed_or_generator_determines_order()
  local function get_order(seed, generator)
    sh.manual_seed(seed)
    return collect_batches(
      Loader(create_range(20), { batch_size = 20, shuffle = true, generator = generator })
    )
  end
  lu.assertEquals(get_order(1), get_order(1))
  lu.assertNotEquals(get_order(1), get_order(2))
  lu.assertEquals(get_order(1, sh.Generator():manual_seed(7)), get_order(2, sh.Generator():manual_seed(7)))
end

function tests.test_loader_loops_support_nesting_and_break()
  local loader, visited = Loader(create_range(3)), {}
  for outer in loader do
    for inner in loader do
      if inner:item() == 2 then
        break
      end
      collectgarbage()
      visited[#visited + 1] = outer:item() * 10 + inner:item()
    end
  end
  lu.assertEquals(visited, { 0, 1, 10, 11, 20, 21 })
  lu.assertEquals(collect_batches(loader), { { 0 }, { 1 }, { 2 } })
end

function tests.test_pass_resumes_from_saved_fields()
  local loader = Loader(create_range(20), { batch_size = 3, shuffle = true })
  local first, second = loader:batches(), loader:batches()
  first()
  first()
  second.order, second.position = first.order:clone(), first.position
  local remaining_batches = collect_batches(second)
  lu.assertEquals(#remaining_batches, 5)
  lu.assertEquals(remaining_batches, collect_batches(first))
end

function tests.test_batch_modification_leaves_data_unchanged()
  local data = sh.ones(4)
  for x in Loader(data, 4) do
    x:zero_()
  end
  lu.assertEquals(data:tolist(), { 1, 1, 1, 1 })
end

function tests.test_loader_rejects_invalid_arguments()
  lu.assertErrorMsgContains("expected 3 rows", Loader, { sh.zeros(3), sh.zeros(4) })
  lu.assertErrorMsgContains("at least one dimension", Loader, sh.tensor(1))
  lu.assertErrorMsgContains("tensor", Loader, {})
  lu.assertErrorMsgContains("batch_size", Loader, sh.zeros(3), { batch_size = 0 })
  lu.assertErrorMsgContains('"shuffle"?', Loader, sh.zeros(3), { shufle = true })
  lu.assertErrorMsgContains("generator", Loader, sh.zeros(3), { generator = 7 })
end

return tests
