#include "plan/plan_writer.h"

#include <math.h>
#include <string.h>

#include "base/checksum.h"

static void write_bytes(plan_writer *writer, plan_section *section, const void *bytes, size_t size) {
  if (writer->failed || size == 0)
    return;
  uint8_t *new_bytes = memory_reserve(writer->ctx, section->bytes, section->size + size, 1);
  if (!new_bytes) {
    writer->failed = true;
    return;
  }
  section->bytes = new_bytes;
  memcpy(section->bytes + section->size, bytes, size);
  section->size += size;
}

static void store_u32(uint8_t *bytes, uint32_t value) {
  for (int i = 0; i < 4; i++)
    bytes[i] = (uint8_t)(value >> (8 * i));
}

static void write_u8(plan_writer *writer, plan_section *section, unsigned value) {
  write_bytes(writer, section, &(uint8_t){(uint8_t)value}, 1);
}

static void write_u32(plan_writer *writer, plan_section *section, uint32_t value) {
  uint8_t bytes[4];
  store_u32(bytes, value);
  write_bytes(writer, section, bytes, sizeof bytes);
}

static void write_float(plan_writer *writer, plan_section *section, float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  write_u32(writer, section, bits);
}

static void write_name(plan_writer *writer, plan_section *section, const char *name) {
  write_u32(writer, section, (uint32_t)strlen(name));
  write_bytes(writer, section, name, strlen(name));
}

void plan_writer_add_port(plan_writer *writer, port_role role, const char *name, shears_dtype dtype,
                          shape sizes, int batch_axis, uint32_t offset) {
  plan_section *section = &writer->sections[role];
  write_name(writer, section, name);
  write_u8(writer, section, dtype);
  write_u8(writer, section, (unsigned)sizes.rank);
  write_u8(writer, section, (unsigned)(batch_axis + 1));
  write_u32(writer, section, offset);
  for (int axis = 0; axis < sizes.rank; axis++)
    write_u32(writer, section, (uint32_t)sizes.sizes[axis]);
  section->item_count++;
}

size_t plan_writer_add_constants(plan_writer *writer, const float *values, size_t count) {
  const size_t line_floats = MEMORY_ALIGNMENT / sizeof(float);
  plan_section *section = &writer->sections[SECTION_CONSTANTS];
  for (; count >= line_floats && section->item_count % line_floats != 0; section->item_count++)
    write_float(writer, section, 0);
  for (size_t i = 0; i < count; i++)
    write_float(writer, section, values[i]);
  section->item_count += count;
  return section->item_count - count;
}

static void write_bitmap(plan_writer *writer, plan_section *section, const float *weights, size_t count) {
  for (size_t start = 0; start < count; start += 8) {
    unsigned bits = 0;
    for (size_t bit = 0; bit < 8 && start + bit < count; bit++)
      bits |= (unsigned)(weights[start + bit] != 0) << bit;
    write_u8(writer, section, bits);
  }
}

size_t plan_writer_add_matrix(plan_writer *writer, const char *name, const float *weights,
                              const float *scales, uint32_t rows, uint32_t columns) {
  size_t count = (size_t)rows * columns;
  size_t zero_count = 0;
  for (size_t i = 0; i < count; i++)
    zero_count += weights[i] == 0;
  bool has_bitmap = zero_count * (scales ? 1 : sizeof(float)) > (count + 7) / 8;

  plan_section *section = &writer->sections[SECTION_MATRICES];
  write_name(writer, section, name);
  write_u8(writer, section, (has_bitmap ? ENCODING_BITMAP : 0U) | (scales ? ENCODING_INT8 : 0U));
  write_u32(writer, section, rows);
  write_u32(writer, section, columns);
  for (size_t row = 0; scales && row < rows; row++)
    write_float(writer, section, scales[row]);
  if (has_bitmap)
    write_bitmap(writer, section, weights, count);
  for (size_t i = 0; i < count; i++) {
    if (has_bitmap && weights[i] == 0)
      continue;
    if (scales)
      write_u8(writer, section, (unsigned)(int)fminf(fmaxf(weights[i], INT8_MIN), INT8_MAX));
    else
      write_float(writer, section, weights[i]);
  }
  return section->item_count++;
}

void plan_writer_add_instruction(plan_writer *writer, const instruction *instr) {
  plan_section *section = &writer->sections[SECTION_INSTRUCTIONS];
  write_u8(writer, section, instr->opcode);
  write_u8(writer, section, (unsigned)instr->operand_count);
  write_u8(writer, section, (unsigned)instr->integer_count);
  write_u8(writer, section, (unsigned)instr->real_count);
  for (int i = 0; i < instr->operand_count; i++) {
    const operand *view = &instr->operands[i];
    write_u8(writer, section, view->space);
    write_u8(writer, section, view->dtype);
    write_u8(writer, section, (unsigned)view->rank);
    write_u32(writer, section, view->offset);
    if (view->dtype == SHEARS_UINT8) {
      write_float(writer, section, view->quant.scale);
      write_u8(writer, section, (unsigned)view->quant.zero_point);
      write_u8(writer, section, (unsigned)view->quant.max);
      write_u8(writer, section, view->quant.divides);
    }
    for (int axis = 0; axis < view->rank; axis++) {
      write_u32(writer, section, view->sizes[axis]);
      write_u32(writer, section, view->strides[axis]);
    }
  }
  for (int i = 0; i < instr->integer_count; i++)
    write_u32(writer, section, instr->integers[i]);
  for (int i = 0; i < instr->real_count; i++)
    write_float(writer, section, instr->reals[i]);
  section->item_count++;
}

shears_status plan_writer_finish(plan_writer *writer, uint32_t max_batch, uint32_t frame_size,
                                 uint8_t **bytes, size_t *size) {
  uint64_t total = PLAN_HEADER_SIZE + 2 * sizeof(uint32_t);
  for (int i = 0; i < SECTION_COUNT; i++)
    total += sizeof(uint32_t) + writer->sections[i].size;

  plan_section file = {.bytes = memory_allocate(writer->ctx, (size_t)total, 1)};
  writer->failed |= !file.bytes;
  write_bytes(writer, &file, PLAN_MAGIC, PLAN_MAGIC_SIZE);
  write_u32(writer, &file, 0); /* placeholder for the checksum */
  write_u32(writer, &file, PLAN_VERSION);
  write_u32(writer, &file, (uint32_t)total);
  write_u32(writer, &file, (uint32_t)(total >> 32));
  write_u32(writer, &file, max_batch);
  write_u32(writer, &file, frame_size);
  for (int i = 0; i < SECTION_COUNT; i++) {
    write_u32(writer, &file, (uint32_t)writer->sections[i].item_count);
    write_bytes(writer, &file, writer->sections[i].bytes, writer->sections[i].size);
  }
  if (writer->failed) {
    memory_release(writer->ctx, file.bytes);
    return FAIL(writer->ctx, SHEARS_ERROR_MEMORY, "out of memory while writing a plan");
  }
  store_u32(file.bytes + PLAN_MAGIC_SIZE,
            checksum_crc32(file.bytes + PLAN_CHECKSUM_END, file.size - PLAN_CHECKSUM_END));
  *bytes = file.bytes;
  *size = file.size;
  return SHEARS_OK;
}

void plan_writer_release(plan_writer *writer) {
  for (int i = 0; i < SECTION_COUNT; i++)
    memory_release(writer->ctx, writer->sections[i].bytes);
  *writer = (plan_writer){.ctx = writer->ctx};
}
