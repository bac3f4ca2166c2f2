/* Concatenates the op_def arrays of all files in op/operators/. The build generates the list of files. */
#include <string.h>

#include "op/op.h"

#define OP_FAMILY(name) extern const op_def name##_defs[];
#include "generated/op_families.h"
#undef OP_FAMILY

static const op_def *const families[] = {
#define OP_FAMILY(name) name##_defs,
#include "generated/op_families.h"
#undef OP_FAMILY
};

const op_def *op_def_get(size_t index) {
  for (size_t family = 0; family < COUNT_OF(families); family++)
    for (const op_def *def = families[family]; def->name; def++)
      if (index-- == 0)
        return def;
  return nullptr;
}

const op_def *op_def_find(const char *name) {
  for (size_t family = 0; family < COUNT_OF(families); family++)
    for (const op_def *def = families[family]; def->name; def++)
      if (def->name[0] == name[0] && strcmp(def->name, name) == 0)
        return def;
  return nullptr;
}

const op_parameter *op_get_parameter(const op_def *def, size_t input) {
  const op_parameter *parameter = def->parameters;
  for (; parameter->name; parameter++)
    if (parameter_is_input(parameter) && (parameter->kind == PARAMETER_TENSORS || input-- == 0))
      break;
  return parameter;
}

const char *op_get_input_name(const op_call *call, size_t input) {
  return op_get_parameter(call->def, input)->name;
}
