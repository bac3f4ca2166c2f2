local format_settings = require("torch_files").format_settings

return require("torch_cases").define({
  format_settings [[":type:": "<class 'gym.spaces.discrete.Discrete'>", "n": "2"]],
  format_settings [[":type:": "<class 'MultiDiscrete'>", "nvec": "[1 1]"]],
  format_settings(
    [[":type:": "<class 'Box'>", "_shape": [2], "low": "[-1. -2.]", "high": "[1. 2.]"]],
    [["squash_output": true, "activation_fn": "<class 'torch.nn.modules.activation.ReLU'>"]]
  ),
}, "encode_sb3", 200)
