#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "format/csv.h"
#include "format/number_text.h"

typedef csv_status (*cell_visitor)(void *data, const csv_location *location, int64_t row, int64_t column);

static size_t get_min_width(const csv_table *table) {
  size_t width = table->width;
  while (width > 0 && table->output_columns[width - 1] == CSV_EMPTY)
    width--;
  return width;
}

/* Calls `visit` for each cell that has an output column. Sets the row count and the lines of `summary`. */
static csv_status visit_cells(const csv_table *table, cell_visitor visit, void *data, csv_summary *summary,
                              csv_location *location) {
  size_t min_width = get_min_width(table);
  csv_cursor cursor = table->start;
  for (; csv_next_row(&cursor); summary->row_count++) {
    *location = (csv_location){.line = cursor.line, .column = 1};
    for (; csv_next_cell(&cursor, &location->cell); location->column++) {
      location->is_unfinished = location->cell.text + location->cell.size == cursor.end;
      int64_t column =
          (size_t)location->column <= table->width ? table->output_columns[location->column - 1] : CSV_EMPTY;
      csv_status status = column >= 0 ? visit(data, location, summary->row_count, column) : CSV_OK;
      if (status != CSV_OK)
        return status;
      if (column == CSV_EMPTY && location->cell.size != 0)
        return CSV_EXTRA_CELL;
    }
    if ((size_t)location->column <= min_width)
      return CSV_MISSING_CELL;
  }
  summary->blank_line = cursor.blank_line;
  summary->empty_row_line = cursor.empty_row_line;
  return CSV_OK;
}

static void detect_decimal_mark(csv_summary *summary, const csv_location *location) {
  csv_cell cell = location->cell;
  if (summary->decimal == '.')
    return;
  bool has_point = memchr(cell.text, '.', cell.size) != nullptr;
  if (!has_point && !memchr(cell.text, ',', cell.size))
    return;
  parsed_number unused;
  bool is_point_valid = number_parse(cell.text, cell.size, '.', &unused);
  bool is_comma_valid = number_parse(cell.text, cell.size, ',', &unused);
  csv_location *ambiguous = has_point ? &summary->ambiguous_point : &summary->ambiguous_comma;
  if (is_point_valid && is_comma_valid && ambiguous->line == 0)
    *ambiguous = *location;
  if (is_point_valid != is_comma_valid && summary->decimal == 0)
    summary->decimal = is_point_valid ? '.' : ',';
}

/* The length of a number from its decimal mark on, which a fixed-point format keeps constant; or without a
 * mark, its length after the sign. A number with a mark is longer than any without. */
static size_t compute_cell_length(csv_cell cell) {
  for (size_t length = 1; length <= cell.size; length++)
    if (cell.text[cell.size - length] == '.' || cell.text[cell.size - length] == ',')
      return SIZE_MAX / 2 + length;
  return cell.size - (cell.size > 0 && cell.text[0] == '-');
}

typedef struct scan_state {
  csv_summary *summary;
  size_t last_column, max_length; /* of the cells in that column */
} scan_state;

static csv_status scan_cell(void *data, const csv_location *location, [[maybe_unused]] int64_t row,
                            [[maybe_unused]] int64_t column) {
  scan_state *state = data;
  detect_decimal_mark(state->summary, location);
  if ((size_t)location->column == state->last_column) {
    size_t length = compute_cell_length(location->cell);
    if (length > state->max_length)
      state->max_length = length;
    else if (length < state->max_length && location->is_unfinished)
      state->summary->truncated = *location;
  }
  return CSV_OK;
}

csv_status csv_scan(const csv_table *table, csv_summary *summary, csv_location *location) {
  *summary = (csv_summary){};
  return visit_cells(table, scan_cell, &(scan_state){summary, get_min_width(table), 0}, summary, location);
}

/* `value` is `n` as a float64. */
static bool loses_integer_digits(const parsed_number *n, double value, shears_dtype dtype) {
  if (!(fabs(value) > 0x1p24) || n->exponent > 0)
    return false;
  int64_t integer;
  return (dtype == SHEARS_FLOAT32 && (float)value != value) ||
         (fabs(value) < 0x1p63 && number_to_integer(n, &integer) && (int64_t)value != integer);
}

static csv_status store_cell(void *data, const csv_location *location, int64_t row, int64_t column) {
  csv_output *output = data;
  output->lines[row] = location->line;
  parsed_number n;
  if (!number_parse(location->cell.text, location->cell.size, output->decimal, &n))
    return CSV_NOT_A_NUMBER;
  size_t index = (size_t)row * output->column_count + (size_t)column;
  if (output->dtype == SHEARS_INT64)
    return number_to_integer(&n, (int64_t *)output->values + index) ? CSV_OK : CSV_OUT_OF_RANGE;
  double value;
  if (!number_to_double(&n, &value) ||
      (output->dtype == SHEARS_FLOAT32 && isinf((float)value) && !n.is_keyword))
    return CSV_OUT_OF_RANGE;
  if (output->rounded.line == 0 && loses_integer_digits(&n, value, output->dtype))
    output->rounded = *location;
  if (output->dtype == SHEARS_FLOAT32)
    ((float *)output->values)[index] = (float)value;
  else
    ((double *)output->values)[index] = value;
  return CSV_OK;
}

csv_status csv_read(const csv_table *table, csv_output *output, csv_location *location) {
  return visit_cells(table, store_cell, output, &(csv_summary){}, location);
}

static csv_status copy_cell(void *data, const csv_location *location, [[maybe_unused]] int64_t row,
                            int64_t column) {
  csv_text *output = data;
  parsed_number n;
  if (!number_parse(location->cell.text, location->cell.size, output->decimal, &n))
    return CSV_NOT_A_NUMBER;
  output->row[column] = location->cell;
  if (++output->cell_count % output->column_count != 0)
    return CSV_OK;
  for (size_t i = 0; i < output->column_count; i++) {
    csv_cell cell = output->row[i];
    double value;
    if (number_parse(cell.text, cell.size, output->decimal, &n) && n.is_keyword &&
        number_to_double(&n, &value))
      output->next += number_format(value, false, output->next);
    else
      output->next += number_normalize(cell.text, cell.size, output->decimal, output->next);
    *output->next++ = i + 1 < output->column_count ? output->separator : '\n';
  }
  return CSV_OK;
}

csv_status csv_copy(const csv_table *table, csv_text *output, csv_location *location) {
  return visit_cells(table, copy_cell, output, &(csv_summary){}, location);
}

shears_status csv_write_row(context *ctx, file_writer *file, char separator, shears_dtype dtype,
                            size_t column_count, const void *values) {
  for (size_t i = 0; i < column_count; i++) {
    char text[NUMBER_TEXT_SIZE];
    size_t size;
    if (dtype == SHEARS_INT64)
      size = (size_t)snprintf(text, sizeof text, "%" PRId64, ((const int64_t *)values)[i]);
    else if (dtype == SHEARS_FLOAT32)
      size = number_format(((const float *)values)[i], true, text);
    else
      size = number_format(((const double *)values)[i], false, text);
    text[size] = i + 1 < column_count ? separator : '\n';
    TRY(file_write(ctx, file, text, size + 1));
  }
  return SHEARS_OK;
}
