/* CSV parsing and writing. The caller detects the separator and the first data row. */
#pragma once

#include "base/shape.h"
#include "os/file.h"

/* A position in a text. The separator ' ' matches any run of spaces and tabs. */
typedef struct csv_cursor {
  const char *next, *end;
  char separator;
  int64_t line; /* from 1 */
  bool is_in_row;
  int64_t blank_line;     /* the first blank line that was skipped before a row, or 0 */
  int64_t empty_row_line; /* likewise for a row of empty cells */
} csv_cursor;

/* Excludes surrounding spaces and quotes. Embedded quotes are still doubled. */
typedef struct csv_cell {
  const char *text;
  size_t size;
} csv_cell;

/* `text` is in memory, and must outlive the cursor. */
csv_cursor csv_create_cursor(const file_reader *text, char separator, int64_t line);

/* Advances to the next row, skipping comments and rows of empty cells. False at the end of the text. */
bool csv_next_row(csv_cursor *cursor);

/* Returns false at the end of the row. Each row must be read completely. */
bool csv_next_cell(csv_cursor *cursor, csv_cell *cell);

constexpr int CSV_IGNORED = -1;
constexpr int CSV_EMPTY = -2;

/* The rows of numbers, from `start` to the end of the text. */
typedef struct csv_table {
  csv_cursor start;
  const int64_t *output_columns; /* per file column: its 0-based output column, CSV_IGNORED or CSV_EMPTY */
  size_t width;                  /* columns beyond these must be empty */
} csv_table;

/* A cell and its position. `line` is 0 if unset. */
typedef struct csv_location {
  int64_t line, column; /* from 1 */
  csv_cell cell;
  bool is_unfinished; /* the cell ends the text, with no line break */
} csv_location;

typedef enum csv_status {
  CSV_OK,
  CSV_MISSING_CELL,
  CSV_EXTRA_CELL,
  CSV_NOT_A_NUMBER,
  CSV_OUT_OF_RANGE
} csv_status;

typedef struct csv_summary {
  int64_t row_count;
  char decimal;                 /* the mark of the first unambiguous number, or 0 */
  csv_location ambiguous_point; /* the first cell like 1.234, which parses with either mark */
  csv_location ambiguous_comma; /* like 1,234; neither is recorded once `decimal` is '.' */
  csv_location truncated;       /* the last cell, if it ends the text and is shorter than one above it */
  int64_t blank_line, empty_row_line; /* the first of each between the rows, or 0 */
} csv_summary;

/* Checks the cell count of each row. On failure, this and csv_read set `location` to the invalid cell. */
csv_status csv_scan(const csv_table *table, csv_summary *summary, csv_location *location);

/* The arrays for the rows that csv_scan counted. */
typedef struct csv_output {
  char decimal;
  shears_dtype dtype; /* float32, float64 or int64 */
  size_t column_count;
  void *values;
  int64_t *lines;       /* the line number of each row */
  csv_location rounded; /* the first cell whose integer digits `dtype` did not keep, as in a time stamp */
} csv_output;

csv_status csv_read(const csv_table *table, csv_output *output, csv_location *location);

/* Text for the rows that csv_scan counted, in which every number keeps its digits. */
typedef struct csv_text {
  char decimal, separator; /* the input's mark, and the output's separator */
  size_t column_count;
  csv_cell *row; /* scratch for `column_count` cells */
  char *next;    /* advances by at most the size of the input, plus NUMBER_TEXT_SIZE */
  size_t cell_count;
} csv_text;

csv_status csv_copy(const csv_table *table, csv_text *output, csv_location *location);

/* Writes one row of float32, float64 or int64 values, so that they read back exactly. */
[[nodiscard]] shears_status csv_write_row(context *ctx, file_writer *file, char separator, shears_dtype dtype,
                                          size_t column_count, const void *values);
