/* Parses and validates the untrusted bytes of a plan file. */
#include <inttypes.h>
#include <math.h>

#include "base/checksum.h"
#include "kernel/finite.h"
#include "runtime/instructions.h"
#include "runtime/matrices.h"

static shears_status read_name(shears_plan *plan, plan_reader *reader, const char **result) {
  uint32_t length = read_u32(reader);
  const uint8_t *text = read_items(reader, length, 1);
  if (!text)
    return FAIL_DAMAGED(plan, "it ends inside a name");
  char *name = memory_allocate_zeros(&plan->ctx, (size_t)length + 1, 1);
  if (!name)
    return SHEARS_ERROR_MEMORY;
  *result = memcpy(name, text, length);
  return SHEARS_OK;
}

static shears_status read_port(shears_plan *plan, plan_reader *reader, port_role role, plan_port *port) {
  shears_port *description = &port->description;
  TRY(read_name(plan, reader, &description->name));
  int dtype = read_u8(reader);
  description->rank = read_u8(reader);
  description->batch_axis = read_u8(reader) - 1;
  port->offset = read_u32(reader);
  if (description->rank > MAX_RANK)
    return FAIL_LIMIT(plan, "dimensions", MAX_RANK, description->rank);
  uint64_t count = 1;
  for (int axis = 0; axis < description->rank && count <= PLAN_MAX_FLOATS; axis++) {
    description->shape[axis] = read_u32(reader);
    count *= (uint64_t)description->shape[axis];
  }
  if (reader->overrun)
    return FAIL_DAMAGED(plan, "it ends inside a port");
  if (count == 0 || count > PLAN_MAX_FLOATS || port->offset + count > plan->frame_size)
    return FAIL_DAMAGED(plan, "port %s is outside the frame", description->name);

  int axis = description->batch_axis;
  bool needs_batch = role == PORT_STATE && plan->max_batch > 1;
  if (axis < 0 ? needs_batch : axis >= description->rank || description->shape[axis] != 1)
    return FAIL_DAMAGED(plan, "%s has no batch dimension of size 1", description->name);
  if (dtype >= DTYPE_COUNT || dtype == SHEARS_FLOAT16 || dtype == SHEARS_BFLOAT16)
    return FAIL(&plan->ctx, SHEARS_ERROR_UNSUPPORTED,
                "%s has element type %d, which shears %s does not support", description->name, dtype,
                SHEARS_VERSION);
  description->dtype = (shears_dtype)dtype;
  port->count = (size_t)count;
  description->size = port->count * dtype_get_size(description->dtype);
  return SHEARS_OK;
}

typedef struct list_format {
  const char *name;
  uint32_t max_count;
  size_t min_bytes; /* of an item in the file */
  size_t item_size; /* in memory */
} list_format;

/* Reads a count and allocates that many zeroed items, if the remaining bytes can hold them. */
static void *read_list(shears_plan *plan, plan_reader *reader, list_format format, size_t *count) {
  uint32_t declared = read_u32(reader);
  if (declared > format.max_count) {
    (void)FAIL_LIMIT(plan, format.name, format.max_count, declared);
    return nullptr;
  }
  if (!reader_has_items(reader, declared, format.min_bytes)) {
    (void)FAIL_DAMAGED(plan, "it is too short for a list of %" PRIu32 " %s", declared, format.name);
    return nullptr;
  }
  void *items = memory_allocate_zeros(&plan->ctx, declared, format.item_size);
  if (items)
    *count = declared;
  return items;
}

static shears_status read_ports(shears_plan *plan, plan_reader *reader, port_role role) {
  const list_format ports = {"ports", PLAN_MAX_ITEMS, .min_bytes = 11, sizeof(plan_port)};
  port_list *list = &plan->ports[role];
  list->ports = read_list(plan, reader, ports, &list->count);
  if (!list->ports)
    return plan->ctx.error.status;
  for (size_t i = 0; i < list->count; i++)
    TRY(read_port(plan, reader, role, &list->ports[i]));
  return SHEARS_OK;
}

static shears_status read_constants(shears_plan *plan, plan_reader *reader) {
  const list_format constants = {"constants", PLAN_MAX_FLOATS, .min_bytes = 4, sizeof(float)};
  plan->constants = read_list(plan, reader, constants, &plan->constant_count);
  if (!plan->constants)
    return plan->ctx.error.status;
  for (size_t i = 0; i < plan->constant_count; i++)
    plan->constants[i] = read_float(reader);
  plan->has_infinite_constant = !kernel_is_finite(plan->ctx.isa, plan->constants, plan->constant_count);
  return SHEARS_OK;
}

static shears_status read_matrices(shears_plan *plan, plan_reader *reader) {
  const list_format matrices = {"matrices", PLAN_MAX_ITEMS, .min_bytes = 13, sizeof(plan_matrix)};
  plan->matrices = read_list(plan, reader, matrices, &plan->matrix_count);
  if (!plan->matrices)
    return plan->ctx.error.status;
  for (size_t i = 0; i < plan->matrix_count; i++) {
    TRY(read_name(plan, reader, &plan->matrices[i].name));
    TRY(plan_matrix_read(plan, reader, &plan->matrices[i]));
  }
  return SHEARS_OK;
}

static shears_status read_operand_quant(shears_plan *plan, plan_reader *reader, quant_params *quant) {
  quant->scale = read_float(reader);
  quant->zero_point = read_u8(reader);
  quant->max = read_u8(reader);
  quant->divides = read_u8(reader) != 0;
  if (!isnormal(quant->scale) || quant->scale < 0 || quant->zero_point > quant->max)
    return FAIL_DAMAGED(plan, "an operand has an invalid quantization");
  return SHEARS_OK;
}

/* Version 1 has no element type, and counts the offset in floats. */
static shears_status read_operand(shears_plan *plan, plan_reader *reader, operand *result) {
  const bool is_typed = plan->version > 1;
  operand_space space = read_u8(reader);
  int dtype = is_typed ? read_u8(reader) : SHEARS_FLOAT32;
  result->rank = read_u8(reader);
  uint64_t offset = read_u32(reader) * (uint64_t)(is_typed ? 1 : sizeof(float));
  if (dtype != SHEARS_FLOAT32 && dtype != SHEARS_UINT8)
    return FAIL(&plan->ctx, SHEARS_ERROR_UNSUPPORTED,
                "an operand has element type %d, which needs a shears newer than %s", dtype, SHEARS_VERSION);
  if (dtype == SHEARS_UINT8)
    TRY(read_operand_quant(plan, reader, &result->quant));
  size_t element_size = dtype_get_size((shears_dtype)dtype);
  if (offset % element_size != 0)
    return FAIL_DAMAGED(plan, "operand offset %" PRIu64 " is not a multiple of the element size", offset);
  if (result->rank > MAX_RANK)
    return FAIL_LIMIT(plan, "dimensions", MAX_RANK, result->rank);
  if (space >= SPACE_COUNT || result->rank < 1)
    return FAIL_DAMAGED(plan, "an operand has space %u and %d dimensions", (unsigned)space, result->rank);
  result->space = space;
  result->dtype = (shears_dtype)dtype;
  result->offset = (uint32_t)offset; /* the loop rejects one that is truncated */

  uint64_t capacity = (uint64_t)(space == SPACE_FRAME ? plan->frame_size : plan->constant_count) *
                      sizeof(float) / element_size;
  uint64_t count = 1;
  uint64_t last = offset / element_size;
  for (int axis = 0; axis < result->rank; axis++) {
    result->sizes[axis] = read_u32(reader);
    result->strides[axis] = read_u32(reader);
    count *= result->sizes[axis];
    if (count == 0)
      return FAIL_DAMAGED(plan, "an operand has no elements");
    if (count > PLAN_MAX_FLOATS)
      return FAIL_LIMIT(plan, "elements in an operand", PLAN_MAX_FLOATS, count);
    last += (uint64_t)(result->sizes[axis] - 1) * result->strides[axis];
    if (last >= capacity)
      return FAIL_DAMAGED(plan, "operand offset %" PRIu64 " is out of range for %" PRIu64 " elements", last,
                          capacity);
  }
  return SHEARS_OK;
}

static shears_status read_instruction(shears_plan *plan, plan_reader *reader, instruction *result) {
  opcode code = read_u8(reader);
  result->operand_count = read_u8(reader);
  result->integer_count = read_u8(reader);
  result->real_count = read_u8(reader);
  if (code >= OPCODE_COUNT)
    return FAIL(&plan->ctx, SHEARS_ERROR_UNSUPPORTED,
                "the plan uses opcode %u, which needs a shears newer than %s", (unsigned)code,
                SHEARS_VERSION);
  result->opcode = code;
  if (result->operand_count > MAX_OPERANDS || result->integer_count > MAX_INTEGERS ||
      result->real_count > MAX_REALS)
    return FAIL_DAMAGED(plan, "an instruction has too many arguments");
  for (int i = 0; i < result->operand_count; i++)
    TRY(read_operand(plan, reader, &result->operands[i]));
  for (int i = 0; i < result->integer_count; i++)
    result->integers[i] = read_u32(reader);
  for (int i = 0; i < result->real_count; i++)
    result->reals[i] = read_float(reader);
  if (reader->overrun)
    return FAIL_DAMAGED(plan, "it ends inside an instruction");
  return instruction_prepare(plan, result);
}

static shears_status read_instructions(shears_plan *plan, plan_reader *reader) {
  const list_format instructions = {"instructions", PLAN_MAX_ITEMS, .min_bytes = 18, sizeof(instruction)};
  plan->instructions = read_list(plan, reader, instructions, &plan->instruction_count);
  if (!plan->instructions)
    return plan->ctx.error.status;
  for (size_t i = 0; i < plan->instruction_count; i++)
    TRY(read_instruction(plan, reader, &plan->instructions[i]));
  return SHEARS_OK;
}

shears_status plan_decode_size(context *ctx, const uint8_t *bytes, size_t available, uint64_t *size) {
  if (available < PLAN_MAGIC_SIZE || memcmp(bytes, PLAN_MAGIC, PLAN_MAGIC_SIZE) != 0)
    return FAIL(ctx, SHEARS_ERROR_FORMAT, "not a plan: expected a file that was saved from sh.compile");
  if (available < PLAN_HEADER_SIZE)
    return FAIL(ctx, SHEARS_ERROR_FORMAT, "the plan is truncated: it ends inside its header");
  *size =
      read_u64(&(plan_reader){.next = bytes + PLAN_HEADER_SIZE - sizeof *size, .remaining = sizeof *size});
  return SHEARS_OK;
}

static shears_status read_header(shears_plan *plan, plan_reader *reader) {
  const uint8_t *bytes = reader->next;
  size_t size = reader->remaining;
  uint64_t declared = 0;
  TRY(plan_decode_size(&plan->ctx, bytes, size, &declared));
  if (size < declared)
    return FAIL(&plan->ctx, SHEARS_ERROR_FORMAT, "the plan is truncated: expected %" PRIu64 " bytes, got %zu",
                declared, size);
  if (size > declared)
    return FAIL_DAMAGED(plan, "expected %" PRIu64 " bytes, got more", declared);

  (void)read_items(reader, PLAN_MAGIC_SIZE, 1);
  if (read_u32(reader) != checksum_crc32(bytes + PLAN_CHECKSUM_END, size - PLAN_CHECKSUM_END))
    return FAIL_DAMAGED(plan, "its checksum does not match");
  plan->version = read_u32(reader);
  if (plan->version < 1 || plan->version > PLAN_VERSION)
    return FAIL(&plan->ctx, SHEARS_ERROR_UNSUPPORTED,
                "the plan has format version %" PRIu32 ", and shears %s reads versions 1 to %d",
                plan->version, SHEARS_VERSION, PLAN_VERSION);
  (void)read_u64(reader);
  return SHEARS_OK;
}

static shears_status read_sizes(shears_plan *plan, plan_reader *reader) {
  plan->max_batch = read_u32(reader);
  plan->frame_size = read_u32(reader);
  if (plan->max_batch == 0)
    return FAIL_DAMAGED(plan, "its max_batch is 0");
  if (plan->max_batch > PLAN_MAX_BATCH)
    return FAIL_LIMIT(plan, "rows in a batch", PLAN_MAX_BATCH, plan->max_batch);
  if (plan->frame_size > PLAN_MAX_FLOATS)
    return FAIL_LIMIT(plan, "floats in a frame", PLAN_MAX_FLOATS, plan->frame_size);
  return SHEARS_OK;
}

/* Each frame is followed by a backup of its states. */
static shears_status set_frame_stride(shears_plan *plan) {
  const port_list *states = &plan->ports[PORT_STATE];
  uint64_t state_size = 0;
  for (size_t i = 0; i < states->count; i++)
    state_size += states->ports[i].count;
  if (state_size > PLAN_MAX_FLOATS)
    return FAIL_LIMIT(plan, "floats in the states", PLAN_MAX_FLOATS, state_size);
  plan->frame_stride = round_up(plan->frame_size + (size_t)state_size, CACHE_LINE_FLOATS);
  return SHEARS_OK;
}

static shears_status check_session_size(shears_plan *plan) {
  uint64_t floats =
      (uint64_t)plan->frame_stride * plan->max_batch + (uint64_t)plan->scratch_size * plan->threads;
  /* A host buffer may have eight bytes per element. */
  if (floats > PTRDIFF_MAX / sizeof(double))
    return FAIL(&plan->ctx, SHEARS_ERROR_UNSUPPORTED,
                "a session of %" PRIu64 " floats exceeds the address space", floats);
  return SHEARS_OK;
}

shears_status plan_decode(shears_plan *plan, const uint8_t *bytes, size_t size) {
  plan_reader reader = {.next = bytes, .remaining = size};
  TRY(read_header(plan, &reader));
  TRY(read_sizes(plan, &reader));
  for (port_role role = 0; role < PORT_ROLE_COUNT; role++)
    TRY(read_ports(plan, &reader, role));
  TRY(set_frame_stride(plan));
  TRY(read_constants(plan, &reader));
  TRY(read_matrices(plan, &reader));
  TRY(read_instructions(plan, &reader));
  if (reader.remaining != 0)
    return FAIL_DAMAGED(plan, "%zu bytes follow its last instruction", reader.remaining);
  return check_session_size(plan);
}
