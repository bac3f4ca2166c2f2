return require("torch_cases").define({ require("torch_files").EXPORTED }, "encode_exported", 300)
