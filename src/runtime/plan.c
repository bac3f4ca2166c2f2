/* Opens, describes and closes plans. */
#include "runtime/plan.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "runtime/layers.h"

shears_plan_options shears_plan_default_options() {
  return (shears_plan_options){.threads = 1};
}

static void init_context(context *ctx, const shears_plan_options *options) {
  context_init(ctx, options ? &options->allocator : nullptr);
  if (options) {
    ctx->memory_limit = options->memory_limit;
    if (options->portable)
      ctx->isa = ISA_PORTABLE;
  }
}

static shears_status export_error(const context *ctx, shears_status status, shears_error *error) {
  if (error)
    *error = status == SHEARS_OK ? (shears_error){.status = SHEARS_OK} : ctx->error;
  return status;
}

static bool has_convolution(const shears_plan *plan) {
  for (size_t i = 0; plan->instructions && i < plan->instruction_count; i++) {
    if (plan->instructions[i].opcode == OPCODE_CONVOLUTION)
      return true;
  }
  return false;
}

/* On success the plan owns a copy of `ctx`. Convolutions that do not fit in memory in their fastest layouts
 * get a second attempt in compact ones. */
static shears_status create_plan(context *ctx, const uint8_t *bytes, size_t size,
                                 const shears_plan_options *options, shears_plan **result) {
  size_t threads = options && options->threads > 1 ? options->threads : 1;
  if (threads > PLAN_MAX_THREADS)
    return FAIL(ctx, SHEARS_ERROR_ARGUMENT, "threads: expected at most %d, got %zu", PLAN_MAX_THREADS,
                threads);
  for (bool is_compact = false;; is_compact = true) {
    shears_plan *plan = memory_allocate_zeros(ctx, 1, sizeof *plan);
    if (!plan)
      return SHEARS_ERROR_MEMORY;
    plan->ctx = *ctx;
    plan->threads = threads;
    plan->is_compact = is_compact;
    shears_status status = plan_decode(plan, bytes, size);
    if (status == SHEARS_OK) {
      *result = plan;
      return SHEARS_OK;
    }
    bool can_retry = status == SHEARS_ERROR_MEMORY && !is_compact && has_convolution(plan);
    ctx->error = plan->ctx.error;
    shears_plan_close(plan);
    if (!can_retry)
      return status;
  }
}

shears_status shears_plan_from_memory(const void *data, size_t size, const shears_plan_options *options,
                                      shears_plan **plan, shears_error *error) {
  context ctx;
  init_context(&ctx, options);
  if (plan)
    *plan = nullptr;
  if (!data || !plan)
    return export_error(&ctx, FAIL(&ctx, SHEARS_ERROR_ARGUMENT, "`data` and `plan` must not be NULL"), error);
  return export_error(&ctx, create_plan(&ctx, data, size, options, plan), error);
}

/* Reads to the end of the file, or past the size that its header declares. Memory grows with the bytes read,
 * not with the declared size. The caller releases `*bytes`, also after a failure. */
static shears_status read_file(context *ctx, FILE *file, uint8_t **bytes, size_t *size) {
  constexpr int CHUNK_BYTES = 1 << 16;
  uint64_t declared_size = 0;
  do {
    uint8_t *new_bytes = memory_reserve(ctx, *bytes, *size + CHUNK_BYTES, 1);
    if (!new_bytes)
      return SHEARS_ERROR_MEMORY;
    *bytes = new_bytes;
    *size += fread(*bytes + *size, 1, CHUNK_BYTES, file);
    if (ferror(file))
      return FAIL(ctx, SHEARS_ERROR_FILE, "cannot read: %s", strerror(errno));
    TRY(plan_decode_size(ctx, *bytes, *size, &declared_size));
  } while (!feof(file) && *size <= declared_size);
  return SHEARS_OK;
}

static shears_status open_file(context *ctx, const char *path, const shears_plan_options *options,
                               shears_plan **plan) {
  FILE *file = fopen(path, "rb");
  if (!file)
    return errno == ENOMEM ? FAIL(ctx, SHEARS_ERROR_MEMORY, "out of memory: cannot open the file")
                           : FAIL(ctx, SHEARS_ERROR_FILE, "cannot open: %s", strerror(errno));
  uint8_t *bytes = nullptr;
  size_t size = 0;
  shears_status status = read_file(ctx, file, &bytes, &size);
  (void)fclose(file);
  if (status == SHEARS_OK)
    status = create_plan(ctx, bytes, size, options, plan);
  memory_release(status == SHEARS_OK ? &(*plan)->ctx : ctx, bytes);
  return status;
}

shears_status shears_plan_open(const char *path, const shears_plan_options *options, shears_plan **plan,
                               shears_error *error) {
  context ctx;
  init_context(&ctx, options);
  if (plan)
    *plan = nullptr;
  if (!path || !plan)
    return export_error(&ctx, FAIL(&ctx, SHEARS_ERROR_ARGUMENT, "`path` and `plan` must not be NULL"), error);
  shears_status status = open_file(&ctx, path, options, plan);
  if (status != SHEARS_OK)
    context_prefix_error(&ctx, path);
  return export_error(&ctx, status, error);
}

void shears_plan_close(shears_plan *plan) {
  if (!plan)
    return;
  context ctx = plan->ctx;
  for (port_role role = 0; role < PORT_ROLE_COUNT; role++) {
    for (size_t i = 0; i < plan->ports[role].count; i++)
      memory_release(&ctx, (void *)plan->ports[role].ports[i].description.name);
    memory_release(&ctx, plan->ports[role].ports);
  }
  for (size_t i = 0; i < plan->matrix_count; i++)
    memory_release(&ctx, (void *)plan->matrices[i].name);
  for (size_t i = 0; i < plan->layer_count; i++)
    matrix_release(&ctx, &plan->layers[i].packed);
  memory_release(&ctx, plan->layers);
  memory_release(&ctx, plan->matrices);
  memory_release(&ctx, plan->constants);
  memory_release(&ctx, plan->instructions);
  memory_release(&ctx, plan);
}

size_t shears_plan_input_count(const shears_plan *plan) {
  return plan ? plan->ports[PORT_INPUT].count : 0;
}

size_t shears_plan_output_count(const shears_plan *plan) {
  return plan ? plan->ports[PORT_OUTPUT].count : 0;
}

const shears_port *shears_plan_input(const shears_plan *plan, size_t index) {
  return index < shears_plan_input_count(plan) ? &plan->ports[PORT_INPUT].ports[index].description : nullptr;
}

const shears_port *shears_plan_output(const shears_plan *plan, size_t index) {
  return index < shears_plan_output_count(plan) ? &plan->ports[PORT_OUTPUT].ports[index].description
                                                : nullptr;
}

size_t shears_plan_state_count(const shears_plan *plan) {
  return plan ? plan->ports[PORT_STATE].count : 0;
}

const shears_port *shears_plan_state(const shears_plan *plan, size_t index) {
  return index < shears_plan_state_count(plan) ? &plan->ports[PORT_STATE].ports[index].description : nullptr;
}

size_t shears_plan_max_batch(const shears_plan *plan) {
  return plan ? plan->max_batch : 0;
}
