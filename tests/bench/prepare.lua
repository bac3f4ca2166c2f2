-- prepare.lua prune|calibrate MODEL.onnx OUTPUT SAMPLES.npz INPUT_NAME...: prunes a model to 90% by magnitude, or
-- quantizes it with static scales. Each array of SAMPLES.npz stacks the samples of one input.
local sh = require "shears"

local action, model, output_path, samples = arg[1], sh.load(arg[2]), arg[3], sh.load(arg[4])
local input_names = { table.unpack(arg, 5) }

local function get_inputs(sample_index)
  local inputs = {}
  for index, name in ipairs(input_names) do
    inputs[index] = samples[name]:select(1, sample_index)
  end
  return inputs
end

if action == "prune" then
  sh.Pruner(model, { sparsity = 0.9, scope = "layer" }):step()
  sh.save(model, output_path, { example = get_inputs(1) })
else
  local _ <close> = sh.no_grad()
  sh.quant.prepare(model:eval(), { example = get_inputs(1) })
  for sample_index = 1, samples[input_names[1]].shape[1] do
    model(table.unpack(get_inputs(sample_index)))
  end
  sh.save(sh.quant.convert(model), output_path)
end
