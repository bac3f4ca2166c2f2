-- Maps binary ONNX operators to the equivalent shears operators, for both import and export.
return {
  ARITHMETIC = { Add = "add", Sub = "sub", Mul = "mul" },
  COMPARISONS = { Equal = "eq", Less = "lt", LessOrEqual = "le", Greater = "gt", GreaterOrEqual = "ge" },
  EXTREMES = { Max = "maximum", Min = "minimum" },
  LOGIC = { And = "logical_and", Or = "logical_or", Xor = "logical_xor" },
}
