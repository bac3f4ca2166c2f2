-- `sh.parametrizations`: predefined parametrizations.
return {
  orthogonal = require("shears.parametrize.orthogonal").apply,
  spectral_norm = require("shears.parametrize.spectral_norm").apply,
  weight_norm = require("shears.parametrize.weight_norm").parametrize,
}
