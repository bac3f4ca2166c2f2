/* Scalar float64 forms of the functions of kernel/elementwise.h, with the same special cases. */
#pragma once

#include "kernel/elementwise.h"

double float64_apply_unary(unary_kind kind, double x, double alpha, double beta);
double float64_apply_binary(binary_kind kind, double a, double b);
