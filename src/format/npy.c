#include "format/npy.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define MAGIC "\x93NUMPY"

constexpr int MAGIC_SIZE = sizeof MAGIC - 1;
constexpr int LENGTH_OFFSET = MAGIC_SIZE + 2;
constexpr int DATA_ALIGNMENT = 64;
constexpr int TOKEN_SIZE = 32;
constexpr int MAX_HEADER_SIZE = 1 << 20;

static const element_type types[] = {
    {"f4", 4, SHEARS_FLOAT32, false},
    {"f8", 8, SHEARS_FLOAT64, false},
    {"f2", 2, SHEARS_FLOAT16, false},
    {"i8", 8, SHEARS_INT64, false},
    {"i4", 4, SHEARS_INT32, false},
    {"i2", 2, SHEARS_INT32, false},
    {"i1", 1, SHEARS_INT8, false},
    {"u8", 8, SHEARS_INT64, true},
    {"u4", 4, SHEARS_INT64, true},
    {"u2", 2, SHEARS_INT32, true},
    {"u1", 1, SHEARS_UINT8, true},
    {"b1", 1, SHEARS_BOOL, false},
    {},
};

/* NumPy writes the codes above, but the format allows any argument of numpy.dtype: names such as "float32",
 * and single letters. The letters of `long` are omitted, since its size is platform-dependent. */
static const element_type *find_type(const char *code) {
  static const char letters[] = "fdeqihbQIHB?"; /* in the order of `types` */
  static_assert(sizeof letters == COUNT_OF(types), "a letter for each type");
  const char *letter = strlen(code) == 1 ? strchr(letters, code[0]) : nullptr;
  const element_type *type = letter ? &types[letter - letters] : element_type_find(types, code);
  return type ? type : element_type_find(named_element_types, code);
}

/* Parser state for a header such as {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }. */
typedef struct header_parser {
  const char *next;
  const element_type *type;
  bool big_endian, column_major;
  bool has_order, has_shape;
  shape shape;
} header_parser;

static void skip_spaces(header_parser *parser) {
  parser->next += strspn(parser->next, " \t\r\n");
}

static bool accept(header_parser *parser, const char *text) {
  skip_spaces(parser);
  if (strncmp(parser->next, text, strlen(text)) != 0)
    return false;
  parser->next += strlen(text);
  return true;
}

static shears_status fail_expected(context *ctx, const char *expected) {
  return FAIL(ctx, SHEARS_ERROR_FORMAT, "the npy header is damaged: expected %s", expected);
}

static shears_status parse_string(context *ctx, header_parser *parser, char token[TOKEN_SIZE]) {
  accept(parser, "u"); /* Python 2's Unicode strings */
  if (!accept(parser, "'") && !accept(parser, "\""))
    return fail_expected(ctx, "a string");
  const char *end = strchr(parser->next, parser->next[-1]);
  if (!end || end - parser->next >= TOKEN_SIZE)
    return fail_expected(ctx, end ? "a shorter string" : "a closing quote");
  (void)snprintf(token, TOKEN_SIZE, "%.*s", (int)(end - parser->next), parser->next);
  parser->next = end + 1;
  return SHEARS_OK;
}

static const char *describe_type(char letter) {
  switch (letter) {
  case 'O':
    return "pickled Python objects";
  case 'U':
  case 'S':
    return "strings";
  case 'c':
    return "complex numbers";
  case 'M':
  case 'm':
    return "dates or durations";
  default:
    return "values of another type";
  }
}

static shears_status parse_type(context *ctx, header_parser *parser) {
  if (accept(parser, "["))
    return FAIL(ctx, SHEARS_ERROR_UNSUPPORTED, "expected an array of numbers, got records with named fields");
  char token[TOKEN_SIZE] = "";
  TRY(parse_string(ctx, parser, token));
  const char *code = token + (strspn(token, "<>|=") > 0);
  parser->big_endian = token[0] == '>';
  parser->type = find_type(code);
  if (!parser->type)
    return FAIL(ctx, SHEARS_ERROR_UNSUPPORTED,
                "expected an array of floats, integers or bools, got %s ('%s')", describe_type(code[0]),
                token);
  return SHEARS_OK;
}

static shears_status parse_order(context *ctx, header_parser *parser) {
  parser->column_major = accept(parser, "True");
  parser->has_order = parser->column_major || accept(parser, "False");
  return parser->has_order ? SHEARS_OK : fail_expected(ctx, "True or False");
}

static shears_status parse_shape(context *ctx, header_parser *parser) {
  if (!accept(parser, "("))
    return fail_expected(ctx, "a tuple of sizes");
  parser->has_shape = true;
  parser->shape = SCALAR_SHAPE;
  while (!accept(parser, ")")) {
    if (*parser->next < '0' || *parser->next > '9')
      return fail_expected(ctx, "a size");
    if (parser->shape.rank == MAX_RANK)
      return FAIL(ctx, SHEARS_ERROR_UNSUPPORTED, "expected at most %d dimensions, got more", MAX_RANK);
    char *end;
    parser->shape.sizes[parser->shape.rank++] = strtoll(parser->next, &end, 10);
    parser->next = end;
    accept(parser, "L"); /* Python 2's long integers */
    if (!accept(parser, ",") && *parser->next != ')')
      return fail_expected(ctx, "a comma after a size");
  }
  return SHEARS_OK;
}

static shears_status parse_entry(context *ctx, header_parser *parser) {
  char key[TOKEN_SIZE];
  TRY(parse_string(ctx, parser, key));
  if (!accept(parser, ":"))
    return fail_expected(ctx, "a colon");
  if (strcmp(key, "descr") == 0)
    return parse_type(ctx, parser);
  if (strcmp(key, "fortran_order") == 0)
    return parse_order(ctx, parser);
  if (strcmp(key, "shape") == 0)
    return parse_shape(ctx, parser);
  return fail_expected(ctx, "no keys but 'descr', 'fortran_order' and 'shape'");
}

static shears_status parse_header(context *ctx, const char *text, stored_array *array) {
  header_parser parser = {.next = text};
  if (!accept(&parser, "{"))
    return fail_expected(ctx, "a dictionary");
  while (!accept(&parser, "}")) {
    TRY(parse_entry(ctx, &parser));
    accept(&parser, ",");
  }
  skip_spaces(&parser);
  if (*parser.next != '\0')
    return fail_expected(ctx, "nothing after the dictionary");
  if (!parser.type || !parser.has_order || !parser.has_shape)
    return fail_expected(ctx, "the keys 'descr', 'fortran_order' and 'shape'");
  *array = array_describe(parser.type, parser.shape);
  array->big_endian = parser.big_endian;
  array->column_major = parser.column_major;
  return SHEARS_OK;
}

shears_status npy_read_header(context *ctx, file_reader *file, stored_array *array) {
  unsigned char start[LENGTH_OFFSET];
  TRY(file_read(ctx, file, 0, start, sizeof start));
  if (memcmp(start, MAGIC, MAGIC_SIZE) != 0)
    return FAIL(ctx, SHEARS_ERROR_FORMAT, "not an npy file");
  int version = start[MAGIC_SIZE];
  if (version < 1 || version > 3 || start[MAGIC_SIZE + 1] != 0)
    return FAIL(ctx, SHEARS_ERROR_UNSUPPORTED, "expected npy version 1.0, 2.0 or 3.0, got %d.%d", version,
                start[MAGIC_SIZE + 1]);

  unsigned char field[4];
  size_t field_size = version == 1 ? 2 : 4;
  TRY(file_read(ctx, file, LENGTH_OFFSET, field, field_size));
  uint64_t length = decode_integer(field, field_size, false);
  if (length > MAX_HEADER_SIZE && length < file->size)
    return FAIL(ctx, SHEARS_ERROR_UNSUPPORTED, "the limit on an npy header is %d bytes, got %" PRIu64,
                MAX_HEADER_SIZE, length);
  char *text;
  TRY(file_read_block(ctx, file, LENGTH_OFFSET + field_size, length, "the npy header", &text));
  shears_status status = parse_header(ctx, text, array);
  memory_release(ctx, text);
  TRY(status);
  array->offset = LENGTH_OFFSET + field_size + length;
  return array_check_last(ctx, file, array);
}

shears_status npy_format_header(context *ctx, shears_dtype dtype, shape s, npy_header *header) {
  const element_type *type = element_type_find_dtype(types, dtype);
  if (!type)
    return FAIL(ctx, SHEARS_ERROR_ARGUMENT,
                "npy has no %s: convert the tensor to float32, or save as .safetensors",
                dtype_get_name(dtype));

  constexpr int TEXT_OFFSET = LENGTH_OFFSET + 2;
  *header = (npy_header){.bytes = MAGIC "\x01"};
  char *bytes = header->bytes;
  shape_string sizes = shape_format(s);
  size_t size = TEXT_OFFSET;
  size += (size_t)snprintf(bytes + size, sizeof header->bytes - size,
                           "{'descr': '%c%s', 'fortran_order': False, 'shape': (%.*s%s), }",
                           type->item_size == 1 ? '|' : '<', type->code, (int)strlen(sizes.text) - 2,
                           sizes.text + 1, s.rank == 1 ? "," : "");
  while ((size + 1) % DATA_ALIGNMENT != 0)
    bytes[size++] = ' ';
  bytes[size++] = '\n';
  encode_little_endian(size - TEXT_OFFSET, (unsigned char *)bytes + LENGTH_OFFSET, 2);
  header->size = size;
  return SHEARS_OK;
}
