#include "module/flat_weights.h"

#include <inttypes.h>

#include "op/recurrent/gate_matrix.h"

shears_status flat_weights_resolve(context *ctx, flat_weights *flat, const module *m,
                                   const member_name names[], size_t unit_count) {
  flat_unit *units = memory_reserve(ctx, flat->units, unit_count, sizeof *units);
  if (!units)
    return SHEARS_ERROR_MEMORY;
  flat->units = units;
  while (flat->unit_capacity < unit_count)
    units[flat->unit_capacity++] = (flat_unit){};
  for (size_t i = 0; i < unit_count; i++)
    for (int part = 0; part < FLAT_PART_COUNT; part++)
      units[i].slots[part] = module_get_member(m, *names++).slot;
  flat->unit_count = unit_count;
  flat->module_version = m->changed_at;
  return SHEARS_OK;
}

static bool is_packed(const flat_unit *unit, const tensor *weight, int64_t gate_count) {
  const tensor *source = unit->source;
  return source && source->storage == weight->storage &&
         unit->source_version == storage_get_cache_version(weight->storage) &&
         source->dtype == weight->dtype && source->offset == weight->offset &&
         shape_equal(source->shape, weight->shape) && source->strides[0] == weight->strides[0] &&
         source->strides[1] == weight->strides[1] && unit->panels->shape.sizes[0] == gate_count;
}

static void release_panels(context *ctx, flat_unit *unit) {
  tensor_assign(ctx, &unit->source, nullptr);
  tensor_assign(ctx, &unit->panels, nullptr);
}

shears_status flat_weights_pack(context *ctx, flat_weights *flat, size_t unit_index, const tensor *weight_hh,
                                int64_t gate_count) {
  if (unit_index >= flat->unit_capacity)
    return FAIL(ctx, SHEARS_ERROR_ARGUMENT, "the flat weights were already collected as garbage");
  flat_unit *unit = &flat->units[unit_index];
  if (is_packed(unit, weight_hh, gate_count))
    return SHEARS_OK;
  shape s = weight_hh->shape;
  if (!dtype_is_float(weight_hh->dtype) || s.rank != 2 || shape_count_elements(s) == 0 || gate_count < 1 ||
      s.sizes[0] % gate_count != 0)
    return FAIL(ctx, SHEARS_ERROR_ARGUMENT,
                "expected a float matrix with %" PRId64 " * hidden_size rows, got %s of shape %s", gate_count,
                dtype_get_name(weight_hh->dtype), shape_format(s).text);

  release_panels(ctx, unit);
  op_scope scope = {.ctx = ctx};
  tensor *source = op_adopt(&scope, tensor_alias(ctx, weight_hh));
  const tensor *floats = op_cast(&scope, source, SHEARS_FLOAT32);
  tensor *panels = op_empty(&scope, SHEARS_FLOAT32, gate_panels_get_shape(s, gate_count, GATES_FORWARD));
  if (panels) {
    gate_panels_fill(floats, gate_count, GATES_FORWARD, panels);
    panels->read_only = true;
    unit->panels = tensor_retain(panels);
    unit->source = tensor_retain(source);
    unit->source_version = storage_get_cache_version(source->storage);
  }
  return op_scope_close(&scope);
}

void flat_weights_clear(context *ctx, flat_weights *flat) {
  for (size_t i = 0; i < flat->unit_capacity; i++)
    release_panels(ctx, &flat->units[i]);
  memory_release(ctx, flat->units);
  *flat = (flat_weights){};
}
