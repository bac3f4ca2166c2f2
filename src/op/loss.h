/* The `reduction` parameter of the loss operators. */
#pragma once

#include "op/op.h"

/* In the order of the choices. Only kl_div accepts LOSS_BATCH_MEAN. */
typedef enum loss_reduction { LOSS_NONE, LOSS_MEAN, LOSS_SUM, LOSS_BATCH_MEAN } loss_reduction;

extern const char *const loss_reductions[];

#define LOSS_REDUCTION(names) OP_DEFAULT("reduction", PARAMETER_CHOICE, LOSS_MEAN, .choices = (names))
