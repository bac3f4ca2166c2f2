/* Products of strided matrices and attention on every instruction set, against sums in double. */
#include "kernel/matmul.h"

#include "guard_page.h"
#include "kernel/attention.h"

static context ctx;

typedef enum storage { ROW_MAJOR, COLUMN_MAJOR, STRIDED, STORAGE_COUNT } storage;

static strided_matrix create_random_matrix(guarded_region *region, size_t rows, size_t columns,
                                           storage kind) {
  if (kind == ROW_MAJOR)
    return (strided_matrix){guarded_fill_normal(region, &ctx.random, rows, columns, columns + 1), columns + 1,
                            1};
  if (kind == COLUMN_MAJOR)
    return (strided_matrix){guarded_fill_normal(region, &ctx.random, columns, rows, rows + 1), 1, rows + 1};
  return (strided_matrix){guarded_fill_normal(region, &ctx.random, rows * columns, 1, 2), 2 * columns, 2};
}

static double get_element(strided_matrix matrix, size_t row, size_t column) {
  return matrix.data[row * matrix.row_stride + column * matrix.column_stride];
}

static void check_product(size_t rows, size_t depth, size_t columns, storage right) {
  static guarded_region regions[3];
  matmul product = {
      .rows = rows, .depth = depth, .columns = columns, .scale = 0.5F, .output_stride = columns + 1};
  product.left = create_random_matrix(&regions[0], rows, depth, (storage)(columns % STORAGE_COUNT));
  product.right = create_random_matrix(&regions[1], depth, columns, right);
  product.output = guarded_allocate(&regions[2], (rows * product.output_stride - 1) * sizeof(float));
  kernel_matmul(ctx.isa, &product);
  for (size_t row = 0; row < rows; row++) {
    for (size_t column = 0; column < columns; column++) {
      double sum = 0;
      for (size_t k = 0; k < depth; k++)
        sum += get_element(product.left, row, k) * get_element(product.right, k, column);
      CHECK_NEAR(product.output[row * product.output_stride + column], sum / 2, 1e-6 * (double)depth);
    }
    CHECK(row == 0 || isnan(product.output[row * product.output_stride - 1]));
  }
}

static void test_matmul_partial_tiles_match_reference() {
  static const size_t depths[] = {1, 5, 16, 128, 131};
  static const size_t widths[] = {1, 3, 8, 16, 17, 32, 37, 64};
  for (size_t i = 0; i < COUNT_OF(depths) * COUNT_OF(widths) * STORAGE_COUNT; i++)
    check_product(1 + i % 13, depths[i % COUNT_OF(depths)], widths[i % COUNT_OF(widths)],
                  (storage)(i % STORAGE_COUNT));
}

constexpr int MAX_KEYS = 70;

static void check_query(const attention *head, size_t query) {
  double weights[MAX_KEYS];
  double total = 0;
  for (size_t key = 0; key < head->key_count; key++) {
    double score = 0;
    for (size_t k = 0; k < head->depth; k++)
      score += get_element(head->query, query, k) * get_element(head->key, k, key);
    total += weights[key] = exp(score * head->scale + get_element(head->mask, query, key));
  }
  for (size_t column = 0; column < head->value_depth; column++) {
    double sum = 0;
    for (size_t key = 0; key < head->key_count; key++)
      sum += weights[key] * get_element(head->value, key, column);
    float actual = head->output[query * head->output_stride + column];
    if (total == 0)
      CHECK(head->zeroes_nan ? actual == 0 : isnan(actual));
    else
      CHECK_NEAR(actual, sum / total, 1e-5);
  }
  CHECK(query == 0 || isnan(head->output[query * head->output_stride - 1]));
}

/* Some masks are shared by the queries. Their first element is -infinity, which masks every key if there is
 * one. */
static void test_attention_matches_reference() {
  static guarded_region regions[6];
  for (size_t i = 0; i < 200; i++) {
    attention head = {.query_count = 1 + i * 7 % 37,
                      .key_count = i % 10 ? 1 + i * 11 % MAX_KEYS : 1,
                      .depth = 1 + i % 19,
                      .value_depth = 1 + i % 23,
                      .scale = 0.5F,
                      .zeroes_nan = i % 4 == 0};
    head.query =
        create_random_matrix(&regions[0], head.query_count, head.depth, (storage)(i % STORAGE_COUNT));
    head.key =
        create_random_matrix(&regions[1], head.depth, head.key_count, (storage)(i / 3 % STORAGE_COUNT));
    head.value =
        create_random_matrix(&regions[2], head.key_count, head.value_depth, (storage)(i / 9 % STORAGE_COUNT));
    head.mask =
        create_random_matrix(&regions[3], head.query_count, head.key_count, (storage)(i / 2 % STORAGE_COUNT));
    *(float *)head.mask.data = -INFINITY;
    head.mask.row_stride *= i % 7 != 0;
    head.output_stride = head.value_depth + 1;
    head.output = guarded_allocate(&regions[4], (head.query_count * head.output_stride - 1) * sizeof(float));
    head.scratch = guarded_allocate(
        &regions[5], ATTENTION_BLOCK * (head.depth + head.key_count + head.value_depth) * sizeof(float));
    KERNEL_SELECT(attention_kernels, ctx.isa)->attend(&head);
    for (size_t query = 0; query < head.query_count; query++)
      check_query(&head, query);
  }
}

int main() {
  context_init(&ctx, nullptr);
  for (ctx.isa = 0; ctx.isa < ISA_COUNT; ctx.isa++) {
    if (!isa_is_available(ctx.isa))
      continue;
    RUN(test_matmul_partial_tiles_match_reference);
    RUN(test_attention_matches_reference);
  }
  return 0;
}
