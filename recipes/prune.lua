local sh = require "shears"

local options = sh.recipe {
  "Make a model faster and keep it working, from a log of its inputs.",
  { "model", nil, "an ONNX file, a checkpoint or a file of tensors", positional = true },
  { "output", nil, ".onnx, .plan, .shears, .safetensors, .pt or .npz", short = "o", placeholder = "OUT" },
  { "sparsity", nil, "goal: this fraction of the weights is zero", type = "float" },
  { "speedup", nil, "goal: this many times as fast as the dense plan", type = "float" },
  {
    "max_error",
    nil,
    "goal: the fastest model within this error; with another goal, a bound",
    type = "float",
  },
  {
    "pattern",
    nil,
    "unstructured, channel, N:M such as 2:4, or blocks such as 16x1 or 4x4",
    placeholder = "P",
  },
  { "precision", nil, "of a .plan's layers (default: by the goal)", choices = { "float32", "int8" } },
  { "calibration", nil, "the model's inputs: rows, or episodes", repeats = true, placeholder = "FILE" },
  { "columns", nil, "of the logs, by name or from 1", repeats = true, placeholder = "COLUMN" },
  { "header", nil, "whether a CSV log starts with names (default: detected)", type = "boolean" },
  { "include", nil, "prune only these tensors", repeats = true, placeholder = "GLOB" },
  { "exclude", nil, "neither prune nor train these tensors", repeats = true, placeholder = "GLOB" },
  { "metric", nil, "l2, kl, top1 or cosine (default: inferred)", repeats = true, placeholder = "[OUTPUT=]M" },
  { "state", nil, "a recurrent input and its output; or none", repeats = true, placeholder = "IN=OUT" },
  { "check", nil, "tests {} (as ONNX) or {plan}, and exits with 0 if it is good", placeholder = "COMMAND" },
  { "command_timeout", nil, "for each run of --check", type = "float", placeholder = "SECONDS" },
  { "checkpoint", nil, "save the progress in this .shears file, and resume from it", placeholder = "FILE" },
  { "report", nil, "also write the report, as .html, .json or .txt", placeholder = "FILE" },
  { "json", false, "print the report as JSON" },
  { "outputs", nil, "ONNX: keep only these values", repeats = true, placeholder = "NAME" },
  { "key", nil, "only this part of the file, as in model.actor", placeholder = "NAME" },
  { "code", true, "--no-code refuses a checkpoint that holds Lua functions" },
  { "max_batch", nil, "of a .plan: the most rows of one run (default: 1)", type = "integer" },
  { "shape", nil, "of each input, where no file tells", repeats = true, placeholder = "[NAME=]N,N,..." },
  { "example", nil, "the model's inputs, in place of --shape", placeholder = "FILE" },
  { "input_names", nil, "one for each input", repeats = true, placeholder = "NAME" },
  { "output_names", nil, "one for each output", repeats = true, placeholder = "NAME" },
  { "batch_dims", nil, "where the batch is: from 1, or none", repeats = true, placeholder = "[NAME=]DIM" },
  { "steps", nil, "of distillation; 0 prunes in one shot (default: by the model's size)", type = "integer" },
  { "noise", nil, "on the inputs, in units of each feature's scale (default: 0.15)", type = "float" },
  { "lr", nil, "the learning rate (default: found by short trials)", type = "float" },
  { "seed", 0, "of the random numbers" },
}

-- Prunes one candidate in place. `attempt.prune` holds the Pruner's options that the search selected.
local function prune(model, attempt)
  sh.manual_seed(options.seed)
  if attempt.data then
    sh.distill(model, attempt)
  else
    sh.Pruner(model, attempt.prune):finish()
  end
end

local search = sh.Search(options)
local report = search:run(prune)
print(options.json and report:json() or report)
search:conclude()
