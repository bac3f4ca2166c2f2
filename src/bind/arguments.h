/* Parses the Lua arguments of an operator call according to the operator's definition. */
#pragma once

#include "bind/bind.h"
#include "op/op.h"

/* Matches the positional arguments and a trailing table of named ones to the parameters of `op`, and leaves
 * one value or nil per parameter on the stack, from index 1. `name` is the error prefix. */
void arguments_arrange(lua_State *L, const op_def *op, const char *name);

/* Fills the inputs and attributes of `call` from those values. `call->inputs` must have a capacity of
 * OP_MAX_PARAMETERS. Values that the call borrows remain on the stack. */
void arguments_read(lua_State *L, op_call *call, const char *name);
