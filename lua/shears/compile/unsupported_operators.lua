-- The operators that a plan cannot apply to input-dependent values, by reason. On constants they are folded.
local REASONS = {
  ["the size of its result depends on the values"] = "nonzero",
  ["it needs LAPACK, which the runtime lacks"] = "cholesky eigh geqrf matrix_exp qr solve solve_triangular svd",
  ["it belongs to an observer, which sh.quant.convert removes"] = "finite_range histc least_error_bins",
  ["a plan's masks are fixed when it is compiled"] = "apply_mask pack_mask unpack_mask",
}

---@type table<string, string>
local unsupported_operators = {}
for reason, names in pairs(REASONS) do
  for name in names:gmatch "%S+" do
    unsupported_operators[name] = reason
  end
end
return unsupported_operators
