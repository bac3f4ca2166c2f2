/* CSV files. Lua detects the layout from a sample of rows, and formats the error messages. */
#include "bind/files.h"
#include "format/csv.h"
#include "format/number_text.h"
#include "format/text_encoding.h"

/* A sample ends at MAX_SAMPLE_ROWS, or once it has both MIN_SAMPLE_ROWS and SAMPLE_BYTES. */
constexpr int MAX_SAMPLE_ROWS = 200;
constexpr int MIN_SAMPLE_ROWS = 8;
constexpr int SAMPLE_BYTES = 1 << 16;
constexpr int MAX_COLUMNS = 1000000;

/* core.decode_text(file) replaces the file's content with its UTF-8 text, in memory. */
static int decode_text(lua_State *L) {
  input_file *in = bind_check_input(L);
  file_reader content;
  BIND_RETRY(L, text_open(bind_get_context(L), &in->file, &content), in->path);
  bind_replace_content(L, in, content);
  return 0;
}

/* Checks the first three arguments: a decoded file, the separator, and the first line. */
static csv_cursor check_cursor(lua_State *L) {
  input_file *in = bind_check_input(L);
  luaL_argexpected(L, in->file.memory && !in->file.stream, 1, "decoded file");
  return csv_create_cursor(&in->file, luaL_checkstring(L, 2)[0], luaL_checkinteger(L, 3));
}

/* core.sample_csv(file, separator, line) -> the first rows, each an array of cells with its `line` */
static int sample_csv(lua_State *L) {
  csv_cursor cursor = check_cursor(L);
  size_t byte_count = 0;
  lua_newtable(L);
  for (int row = 1; row <= MAX_SAMPLE_ROWS && csv_next_row(&cursor); row++) {
    const char *start = cursor.next;
    int64_t line = cursor.line;
    lua_newtable(L);
    bind_set_integer(L, "line", line);
    csv_cell cell;
    for (int column = 1; csv_next_cell(&cursor, &cell); column++) {
      if (column > MAX_COLUMNS)
        bind_fail(L, "%s: row %lld exceeds the limit of %d columns", bind_check_input(L)->path,
                  (long long)line, MAX_COLUMNS);
      lua_pushlstring(L, cell.text, cell.size);
      lua_rawseti(L, -2, column);
    }
    lua_rawseti(L, -2, row);
    byte_count += (size_t)(cursor.next - start);
    if (row >= MIN_SAMPLE_ROWS && byte_count >= SAMPLE_BYTES)
      break;
  }
  return 1;
}

/* core.classify_number(text) -> "digits" or "word" for a number with either decimal mark, or else nil */
static int classify_number(lua_State *L) {
  size_t size;
  const char *text = luaL_checklstring(L, 1, &size);
  parsed_number n;
  bool is_valid = number_parse(text, size, '.', &n) || number_parse(text, size, ',', &n);
  lua_pushstring(L, !is_valid ? nullptr : n.is_keyword ? "word" : "digits");
  return 1;
}

/* The fourth argument maps each file column to its output position, to true to ignore it, or to false if it
 * must be empty. Pushes the userdata that backs the result. */
static csv_table check_table(lua_State *L, int64_t *column_count) {
  luaL_checktype(L, 4, LUA_TTABLE);
  size_t width = lua_rawlen(L, 4);
  int64_t *output_columns = lua_newuserdatauv(L, width * sizeof *output_columns, 0);
  *column_count = 0;
  for (size_t i = 0; i < width; i++, lua_pop(L, 1)) {
    bool is_position = lua_rawgeti(L, 4, (lua_Integer)i + 1) == LUA_TNUMBER;
    lua_Integer position = lua_tointeger(L, -1);
    luaL_argcheck(L, !is_position || (position >= 1 && (size_t)position <= width), 4, "no such position");
    output_columns[i] = is_position ? position - 1 : lua_toboolean(L, -1) ? CSV_IGNORED : CSV_EMPTY;
    *column_count = output_columns[i] >= *column_count ? output_columns[i] + 1 : *column_count;
  }
  return (csv_table){check_cursor(L), output_columns, width};
}

static void push_location(lua_State *L, const csv_location *location) {
  lua_newtable(L);
  bind_set_integer(L, "line", location->line);
  bind_set_integer(L, "column", location->column);
  lua_pushlstring(L, location->cell.text, location->cell.size);
  lua_setfield(L, -2, "text");
}

static int push_error(lua_State *L, csv_status status, const csv_location *location) {
  static const char *const names[] = {[CSV_MISSING_CELL] = "missing",
                                      [CSV_EXTRA_CELL] = "extra",
                                      [CSV_NOT_A_NUMBER] = "not a number",
                                      [CSV_OUT_OF_RANGE] = "out of range"};
  lua_pushnil(L);
  lua_pushstring(L, names[status]);
  push_location(L, location);
  lua_pushboolean(L, location->is_unfinished);
  return 4;
}

static void set_location(lua_State *L, const char *key, const csv_location *location) {
  if (location->line != 0) {
    push_location(L, location);
    lua_setfield(L, -2, key);
  }
}

/* Passes the summary of `table` to the sixth argument, which returns the decimal mark. */
static csv_status scan_table(lua_State *L, const csv_table *table, csv_summary *summary,
                             csv_location *location) {
  csv_status status = csv_scan(table, summary, location);
  if (status != CSV_OK)
    return status;
  lua_pushvalue(L, 6);
  lua_newtable(L);
  bind_set_text(L, "decimal", summary->decimal ? (char[]){summary->decimal, '\0'} : nullptr);
  set_location(L, "ambiguous_point", &summary->ambiguous_point);
  set_location(L, "ambiguous_comma", &summary->ambiguous_comma);
  set_location(L, "truncated", &summary->truncated);
  if (summary->blank_line != 0)
    bind_set_integer(L, "blank_line", summary->blank_line);
  if (summary->empty_row_line != 0)
    bind_set_integer(L, "empty_row_line", summary->empty_row_line);
  lua_call(L, 1, 1);
  summary->decimal = luaL_checkstring(L, -1)[0];
  return CSV_OK;
}

/* core.read_csv(file, separator, line, columns, dtype, on_scan) -> {values, lines, rounded}; or nil, the
 * error, its cell, and whether that ends the text */
static int read_csv(lua_State *L) {
  int64_t column_count;
  csv_table table = check_table(L, &column_count);
  shears_dtype dtype = bind_check_dtype(L, 5, "dtype");
  luaL_argcheck(L, dtype == SHEARS_FLOAT32 || dtype == SHEARS_FLOAT64 || dtype == SHEARS_INT64, 5,
                "no such type");
  csv_summary summary;
  csv_location location;
  csv_status status = scan_table(L, &table, &summary, &location);
  if (status != CSV_OK)
    return push_error(L, status, &location);

  csv_output output = {.decimal = summary.decimal, .dtype = dtype, .column_count = (size_t)column_count};
  lua_newtable(L);
  output.values = tensor_data(bind_new_tensor(L, dtype, SHAPE(summary.row_count, column_count)));
  lua_setfield(L, -2, "values");
  output.lines = tensor_data(bind_new_tensor(L, SHEARS_INT64, SHAPE(summary.row_count)));
  lua_setfield(L, -2, "lines");
  status = csv_read(&table, &output, &location);
  set_location(L, "rounded", &output.rounded);
  return status == CSV_OK ? 1 : push_error(L, status, &location);
}

/* core.copy_csv(file, separator, line, columns, new separator, on_scan) -> the rows as text; or fails as
 * read_csv does */
static int copy_csv(lua_State *L) {
  int64_t column_count;
  csv_table table = check_table(L, &column_count);
  csv_summary summary;
  csv_location location;
  csv_status status = scan_table(L, &table, &summary, &location);
  if (status != CSV_OK)
    return push_error(L, status, &location);

  csv_text output = {.decimal = summary.decimal,
                     .separator = luaL_checkstring(L, 5)[0],
                     .column_count = (size_t)column_count};
  output.row = lua_newuserdatauv(L, output.column_count * sizeof *output.row, 0);
  char *text = output.next =
      lua_newuserdatauv(L, (size_t)(table.start.end - table.start.next) + NUMBER_TEXT_SIZE, 0);
  status = csv_copy(&table, &output, &location);
  lua_pushlstring(L, text, (size_t)(output.next - text));
  return status == CSV_OK ? 1 : push_error(L, status, &location);
}

typedef struct output_table {
  const char *header;
  size_t header_size;
  char separator;
  const tensor *values;
} output_table;

static shears_status write_table(context *ctx, file_writer *file, void *content) {
  const output_table *table = content;
  shears_dtype dtype = table->values->dtype;
  dtype = !dtype_is_float(dtype) ? SHEARS_INT64 : dtype == SHEARS_FLOAT64 ? dtype : SHEARS_FLOAT32;
  TRY(file_write(ctx, file, table->header, table->header_size));
  tensor *dense = tensor_to_dense(ctx, table->values, dtype);
  if (!dense)
    return ctx->error.status;
  size_t column_count = (size_t)dense->shape.sizes[1];
  const char *row = tensor_data(dense);
  shears_status status = SHEARS_OK;
  for (int64_t i = 0; status == SHEARS_OK && i < dense->shape.sizes[0];
       i++, row += column_count * dtype_get_size(dtype))
    status = csv_write_row(ctx, file, table->separator, dtype, column_count, row);
  tensor_release(ctx, dense);
  return status;
}

/* core.write_csv(path, header text, matrix, separator) */
static int write_csv(lua_State *L) {
  output_table table = {.values = bind_check_tensor(L, 3, "matrix"), .separator = luaL_checkstring(L, 4)[0]};
  table.header = luaL_checklstring(L, 2, &table.header_size);
  luaL_argexpected(L, table.values->shape.rank == 2, 3, "matrix");
  return bind_write_atomically(L, write_table, &table);
}

void bind_open_csv(lua_State *L) {
  static const luaL_Reg functions[] = {
      {"decode_text", decode_text},
      {"classify_number", classify_number},
      {"read_csv", read_csv},
      {"sample_csv", sample_csv},
      {"write_csv", write_csv},
      {"copy_csv", copy_csv},
      {},
  };
  luaL_setfuncs(L, functions, 0);
}
