#include <string.h>

#include "format/csv.h"

static bool starts_with(const char *next, const char *end, const char *text) {
  size_t size = strlen(text);
  return (size_t)(end - next) >= size && memcmp(next, text, size) == 0;
}

static bool is_line_end(const csv_cursor *c, const char *p) {
  return p == c->end || *p == '\n' || *p == '\r';
}

static bool is_separator(const csv_cursor *c, const char *p) {
  return p < c->end && (*p == c->separator || (c->separator == ' ' && *p == '\t'));
}

/* Returns the byte length of the whitespace at `p`, or 0. Includes a no-break space, the byte order mark
 * inside concatenated files, and the DOS end-of-file mark. */
static size_t get_space_size(const csv_cursor *c, const char *p) {
  if (p == c->end)
    return 0;
  if (*p == ' ' || (*p == '\t' && c->separator != '\t') || *p == '\x1A')
    return 1;
  if (*p == '\xC2' || *p == '\xEF')
    return starts_with(p, c->end, "\xC2\xA0") ? 2 : starts_with(p, c->end, "\xEF\xBB\xBF") ? 3 : 0;
  return 0;
}

static const char *skip_spaces(const csv_cursor *c, const char *p) {
  for (size_t size; (size = get_space_size(c, p)) != 0;)
    p += size;
  return p;
}

/* Python's csv module writes "\r\r\n" on Windows unless the file is opened with newline="". */
static void skip_line(csv_cursor *c) {
  while (!is_line_end(c, c->next))
    c->next++;
  c->next += starts_with(c->next, c->end, "\r\r\n") ? 3
             : starts_with(c->next, c->end, "\r\n") ? 2
                                                    : c->next < c->end;
  c->line++;
}

csv_cursor csv_create_cursor(const file_reader *text, char separator, int64_t line) {
  const char *start = (const char *)text->memory;
  csv_cursor c = {.next = start, .end = start + text->size, .separator = separator, .line = 1};
  while (c.line < line && c.next < c.end)
    skip_line(&c);
  return c;
}

/* Spreadsheets write #N/A, #DIV/0! or #### in place of a number. Such a row is not a comment. */
static bool is_spreadsheet_error(const csv_cursor *c, const char *hash) {
  const char *end = hash;
  while (end < c->end && *end == '#')
    end++;
  if (end - hash >= 3)
    return c->separator != ' ' && is_separator(c, end);
  while (end < c->end && ((*end >= 'A' && *end <= 'Z') || *end == '/' || *end == '0'))
    end++;
  bool has_error_suffix = end - hash > 2 && end < c->end && (*end == '!' || *end == '?');
  bool is_not_available = end - hash <= 4 && (starts_with(hash, end, "#N/") || starts_with(hash, end, "#NV"));
  end += has_error_suffix;
  return (has_error_suffix || is_not_available) && (is_line_end(c, end) || is_separator(c, end));
}

static bool is_comment(const csv_cursor *c, const char *p) {
  return p < c->end && *p == '#' && !is_spreadsheet_error(c, p);
}

typedef enum line_kind { LINE_ROW, LINE_COMMENT, LINE_BLANK, LINE_EMPTY_CELLS } line_kind;

/* A Markdown code fence counts as a comment. In a one-column table, "" is a row with an empty cell. */
static line_kind classify_line(const csv_cursor *c) {
  const char *p = skip_spaces(c, c->next);
  if (is_comment(c, p) || starts_with(p, c->end, "```"))
    return LINE_COMMENT;
  if (is_line_end(c, p))
    return LINE_BLANK;
  if (starts_with(p, c->end, "\"\"") && is_line_end(c, p + 2))
    return LINE_ROW;
  while (is_separator(c, p) || (p < c->end && *p == '"'))
    p = skip_spaces(c, p + 1);
  return is_line_end(c, p) ? LINE_EMPTY_CELLS : LINE_ROW;
}

bool csv_next_row(csv_cursor *c) {
  int64_t blank_line = c->blank_line, empty_row_line = c->empty_row_line;
  for (line_kind kind; c->next < c->end && (kind = classify_line(c)) != LINE_ROW; skip_line(c)) {
    if (kind == LINE_BLANK && blank_line == 0)
      blank_line = c->line;
    if (kind == LINE_EMPTY_CELLS && empty_row_line == 0)
      empty_row_line = c->line;
  }
  c->is_in_row = c->next < c->end;
  if (c->is_in_row) {
    c->blank_line = blank_line;
    c->empty_row_line = empty_row_line;
  }
  return c->is_in_row;
}

/* A quote that is not closed at the end of a cell is an ordinary character. */
static bool read_quoted_cell(csv_cursor *c, csv_cell *cell) {
  const char *p = c->next + 1;
  int64_t line_count = 0;
  for (; p < c->end && (*p != '"' || starts_with(p, c->end, "\"\"")); p += *p == '"' ? 2 : 1)
    line_count +=
        *p == '\n' || (*p == '\r' && !starts_with(p, c->end, "\r\n") && !starts_with(p, c->end, "\r\r\n"));
  if (p == c->end)
    return false;
  const char *after = skip_spaces(c, p + 1);
  if (!is_separator(c, p + 1) && !is_separator(c, after) && !is_line_end(c, after) && !is_comment(c, after))
    return false;
  const char *first = skip_spaces(c, c->next + 1), *last = p;
  while (last > first && last[-1] == ' ')
    last--;
  *cell = (csv_cell){first, (size_t)(last - first)};
  c->next = p + 1;
  c->line += line_count;
  return true;
}

/* A comment may follow a cell after a space. */
static void read_unquoted_cell(csv_cursor *c, csv_cell *cell) {
  const char *p = c->next;
  cell->text = p;
  while (!is_line_end(c, p) && !is_separator(c, p)) {
    size_t space_size = get_space_size(c, p);
    p += space_size != 0 ? space_size : 1;
    if (space_size == 0)
      c->next = p;
    else if (is_comment(c, p))
      break;
  }
  cell->size = (size_t)(c->next - cell->text);
}

bool csv_next_cell(csv_cursor *c, csv_cell *cell) {
  if (!c->is_in_row)
    return false;
  c->next = skip_spaces(c, c->next);
  if (c->next == c->end || *c->next != '"' || !read_quoted_cell(c, cell))
    read_unquoted_cell(c, cell);
  c->next = skip_spaces(c, c->next);
  if (is_line_end(c, c->next) || is_comment(c, c->next)) {
    skip_line(c);
    c->is_in_row = false;
  } else if (is_separator(c, c->next)) {
    c->next++;
  }
  return true;
}
