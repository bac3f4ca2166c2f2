local fuzz_helpers = require "fuzz_helpers"
local limits = require "shears.onnx.limits"
local mutate_model = require "onnx_mutator"
local onnx_files = require "onnx_files"
local sh = require "shears"

-- Lowers the importer's limits below the harness's, so that the harness detects any allocation that bypasses
-- them.
limits.MAX_MEMORY, limits.MAX_RESIZE, limits.MAX_LOOP_NODES = 4 << 20, 1 << 12, 1 << 9

local onnx = { mutation_count = 300, matches = fuzz_helpers.create_matcher "onnx" }
local seed_nodes = {}

function onnx.create_seeds()
  local seeds = {}
  for index, case in ipairs(require "onnx_cases") do
    seeds[index] = onnx_files.encode_model(case.graph, case.opset, case.functions)
    table.move(case.graph.node, 1, #case.graph.node, #seed_nodes + 1, seed_nodes)
  end
  return seeds
end

function onnx.mutate(bytes, mutate)
  return math.random(8) > 1 and mutate_model(bytes, mutate, seed_nodes)
end

function onnx.load(path)
  local ok, result = pcall(sh.load, path)
  if not ok then
    error((result:gsub("out of memory[^\n]-the limit for loading this file", "")), 0)
  end
  return result
end

local function create_inputs(model, batch)
  local inputs = {}
  for index, port in ipairs(model.onnx_interface.inputs) do
    local sizes = {}
    for dim, size in ipairs(port.shape or { 2 }) do
      sizes[dim] = dim == port.batch_dim and batch or type(size) == "string" and 2 or size
    end
    inputs[index] = sh.rand(sizes):to(port.dtype or "float32")
  end
  return inputs
end

-- Returns false for a "cannot compile" error, which is not a finding.
local function try_compile(model, example)
  local ok, result = pcall(sh.compile, model, { example = example })
  if not ok and not result:find "cannot compile" then
    error(result, 0)
  end
  return ok and result
end

function onnx.exercise(model)
  if getmetatable(model) ~= "shears.Module" then -- a gzipped file of another format
    return
  end
  local _ <close> = limits.open_source("", 0)
  local inputs = create_inputs(model, 1)
  fuzz_helpers.read_tensors { model(table.unpack(inputs)) }
  fuzz_helpers.save_to_bytes(model, ".onnx", { example = inputs })
  local plan = try_compile(model, inputs)
  fuzz_helpers.read_tensors { plan and plan(table.unpack(inputs)) }
  fuzz_helpers.read_tensors { model(table.unpack(create_inputs(model, 3))) }
end

return onnx
