#include "module/slot.h"

#include "kernel/mask.h"
#include "op/autograd.h"
#include "op/compose.h"

/* ---- Parts ---- */

/* The original if the mask applies directly to it, or else null. */
static tensor *get_masked_original(const slot_parts *parts) {
  return parts->mask && parts->link_count == 0 ? parts->originals[0] : nullptr;
}

static shears_status check_parts(context *ctx, const slot *s, const slot_parts *parts) {
  if (s->is_computing)
    return FAIL(ctx, SHEARS_ERROR_ARGUMENT, "cannot be changed by one of its own links");
  if (parts->original_count == 0 || (parts->original_count > 1 && parts->link_count == 0))
    return FAIL(ctx, SHEARS_ERROR_ARGUMENT, "expected one original, or several and a link, got %zu",
                parts->original_count);
  const tensor *mask = parts->mask;
  if (mask && (mask->dtype != SHEARS_UINT8 || mask->shape.rank != 1 || !tensor_is_dense(mask)))
    return FAIL(ctx, SHEARS_ERROR_ARGUMENT, "expected a mask of packed bits: a contiguous uint8 vector");
  const tensor *original = get_masked_original(parts);
  if (original && original == mask)
    return FAIL(ctx, SHEARS_ERROR_ARGUMENT, "a tensor cannot be its own mask");
  if (original && (size_t)tensor_count(mask) != mask_count_bytes((size_t)tensor_count(original)))
    return FAIL(ctx, SHEARS_ERROR_ARGUMENT, "mask has %zu bytes, expected %zu for a tensor of shape %s",
                (size_t)tensor_count(mask), mask_count_bytes((size_t)tensor_count(original)),
                shape_format(original->shape).text);
  return SHEARS_OK;
}

static void release_parts(context *ctx, const slot_parts *parts) {
  tensor *original = get_masked_original(parts);
  if (original && original->slot_mask == parts->mask)
    tensor_assign(ctx, &original->slot_mask, nullptr);
  for (size_t i = 0; i < parts->original_count; i++)
    tensor_release(ctx, parts->originals[i]);
  tensor_release(ctx, parts->mask);
  memory_release(ctx, parts->originals);
  memory_release(ctx, parts->links);
}

static void clear_caches(context *ctx, slot *s) {
  for (int stage = 0; stage < SLOT_STAGE_COUNT; stage++)
    tensor_assign(ctx, &s->caches[stage].value, nullptr);
}

shears_status slot_set_parts(context *ctx, slot *s, const slot_parts *parts) {
  TRY(check_parts(ctx, s, parts));
  slot_parts copy = *parts;
  copy.originals = memory_allocate(ctx, copy.original_count, sizeof(tensor *));
  copy.links = memory_allocate(ctx, copy.link_count, sizeof(module *));
  if (!copy.originals || !copy.links) {
    memory_release(ctx, copy.originals);
    memory_release(ctx, copy.links);
    return SHEARS_ERROR_MEMORY;
  }
  for (size_t i = 0; i < copy.original_count; i++)
    copy.originals[i] = tensor_retain(parts->originals[i]);
  for (size_t i = 0; i < copy.link_count; i++)
    copy.links[i] = parts->links[i];
  tensor_retain(copy.mask);

  release_parts(ctx, &s->parts);
  clear_caches(ctx, s);
  s->parts = copy;
  s->changed_at = context_tick(ctx);
  if (get_masked_original(&copy))
    tensor_assign(ctx, &get_masked_original(&copy)->slot_mask, copy.mask);
  if (!copy.watches_gradient)
    tensor_assign(ctx, &s->gradient_probe, nullptr);
  return SHEARS_OK;
}

void slot_clear(context *ctx, slot *s) {
  if (s->is_computing)
    return;
  release_parts(ctx, &s->parts);
  clear_caches(ctx, s);
  tensor_release(ctx, s->gradient_probe);
  *s = (slot){.changed_at = context_tick(ctx), .parent_count = s->parent_count};
}

uint64_t slot_compute_local_version(const slot *s) {
  uint64_t version =
      s->parts.mask ? max_version(s->changed_at, tensor_version(s->parts.mask)) : s->changed_at;
  for (size_t i = 0; i < s->parts.original_count; i++) {
    const tensor *original = s->parts.originals[i];
    version =
        max_version(version, max_version(original->changed_at, storage_get_cache_version(original->storage)));
  }
  return version;
}

/* ---- The watched gradient. Autograd records the weight as a function of itself and of the probe, and
 * backward passes the same gradient to both. ---- */

static shears_status share_gradient(const custom_gradient *, void *, tensor *const grads[], size_t,
                                    tensor *results[], size_t result_count) {
  for (size_t i = 0; i < result_count; i++)
    results[i] = tensor_retain(grads[0]);
  return SHEARS_OK;
}

static void release_nothing(const custom_gradient *) {}

static void create_probe(op_scope *scope, slot *s, shape weight_shape) {
  tensor *probe = op_zeros(scope, SHEARS_FLOAT32, SCALAR_SHAPE);
  if (!probe)
    return;
  probe->shape = weight_shape;
  for (int i = 0; i < weight_shape.rank; i++)
    probe->strides[i] = 0;
  if (!op_check(scope, autograd_set_requires_grad(scope->ctx, probe, true)))
    return;
  autograd_disable_accumulation(probe);
  tensor_assign(scope->ctx, &s->gradient_probe, probe);
}

static tensor *attach_probe(op_scope *scope, slot *s, tensor *weight) {
  if (!weight || weight->dtype != SHEARS_FLOAT32)
    return weight;
  if (!s->gradient_probe || !shape_equal(s->gradient_probe->shape, weight->shape))
    create_probe(scope, s, weight->shape);
  tensor *result = op_adopt(scope, tensor_alias(scope->ctx, weight));
  custom_gradient rule = {.backward = share_gradient, .release = release_nothing};
  if (result)
    op_check(scope, autograd_record_custom(scope->ctx, rule, INPUTS(weight, s->gradient_probe), &result, 1));
  return result;
}

tensor *slot_get_gradient(const slot *s) {
  return s->gradient_probe ? autograd_get_grad(s->gradient_probe) : nullptr;
}

/* ---- Reading ---- */

static bool has_stage(const slot_parts *parts, slot_stage stage) {
  if (stage == SLOT_CHAINED)
    return parts->link_count > 0;
  return stage == SLOT_MASKED ? parts->mask || parts->watches_gradient : parts->quantizer != nullptr;
}

bool slot_is_plain(const slot *s) {
  const slot_parts *parts = &s->parts;
  return parts->original_count == 1 && !has_stage(parts, SLOT_CHAINED) && !has_stage(parts, SLOT_MASKED) &&
         !has_stage(parts, SLOT_QUANTIZED);
}

/* The latest version among the modules that `stage` runs. */
static uint64_t compute_stage_version(context *ctx, const slot_parts *parts, slot_stage stage) {
  uint64_t version = stage == SLOT_QUANTIZED ? module_compute_version(ctx, parts->quantizer) : 0;
  for (size_t i = 0; i < parts->link_count && stage == SLOT_CHAINED; i++)
    version = max_version(version, module_compute_version(ctx, parts->links[i]));
  return version;
}

static tensor *run_link(op_scope *scope, const slot_reader *reader, size_t index, tensor *const inputs[],
                        size_t input_count) {
  tensor *result = nullptr;
  if (scope->status != SHEARS_OK ||
      !op_check(scope, reader->run_link(reader->caller, index, inputs, input_count, &result)))
    return nullptr;
  return op_adopt(scope, result);
}

static tensor *run_stage(op_scope *scope, slot *s, slot_stage stage, const slot_reader *reader,
                         tensor *value) {
  const slot_parts *parts = &s->parts;
  if (stage == SLOT_MASKED) {
    value = parts->mask ? op_binary(scope, "apply_mask", value, parts->mask) : value;
    return parts->watches_gradient ? attach_probe(scope, s, value) : value;
  }
  if (stage == SLOT_QUANTIZED) {
    value = run_link(scope, reader, parts->link_count, &value, 1);
  } else {
    value = run_link(scope, reader, 0, parts->originals, parts->original_count);
    for (size_t i = 1; i < parts->link_count; i++)
      value = run_link(scope, reader, i, &value, 1);
  }
  /* The result is marked read-only, and a link may return a tensor in use elsewhere, so create a view. */
  return value ? op_expand(scope, value, value->shape) : nullptr;
}

static shears_status refresh_cache(context *ctx, slot *s, slot_stage stage, const slot_reader *reader,
                                   tensor *input) {
  op_scope scope = {.ctx = ctx};
  job_mode mode = ctx->mode;
  ctx->mode.keep_graph = true;
  s->is_computing = true;
  tensor *value = run_stage(&scope, s, stage, reader, input);
  s->is_computing = false;
  ctx->mode = mode;

  slot_cache *cache = &s->caches[stage];
  if (value && scope.status == SHEARS_OK) {
    value->read_only = value->read_only || value != input;
    tensor_assign(ctx, &cache->value, value);
    /* The tick follows the run, so that a link's writes to its own buffers do not invalidate the cache. */
    cache->computed_at = context_tick(ctx);
    cache->forward_id = reader->forward_ids[stage];
    cache->has_gradients = !mode.no_grad;
  }
  return op_scope_close(&scope);
}

shears_status slot_read(context *ctx, slot *s, slot_stage last_stage, const slot_reader *reader,
                        tensor **value) {
  if (s->parts.original_count == 0)
    return FAIL(ctx, SHEARS_ERROR_ARGUMENT, "the slot has no originals");
  if (s->is_computing)
    return FAIL(ctx, SHEARS_ERROR_ARGUMENT, "cannot be read by one of its own links, which compute it");
  *value = s->parts.originals[0];
  uint64_t version = slot_compute_local_version(s);
  for (slot_stage stage = SLOT_CHAINED; stage <= last_stage; stage++) {
    if (!has_stage(&s->parts, stage))
      continue;
    const slot_cache *cache = &s->caches[stage];
    version = max_version(version, compute_stage_version(ctx, &s->parts, stage));
    bool is_valid = cache->value && max_version(version, tensor_version(cache->value)) < cache->computed_at &&
                    cache->forward_id == reader->forward_ids[stage] &&
                    (cache->has_gradients || ctx->mode.no_grad);
    if (!is_valid)
      TRY(refresh_cache(ctx, s, stage, reader, *value));
    *value = cache->value;
    version = cache->computed_at;
  }
  return SHEARS_OK;
}
