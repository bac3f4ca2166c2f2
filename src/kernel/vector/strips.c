/* The kernels of the strip layouts. */
#include "kernel/strips.h"

#include "kernel/vector/vec.h"

/* A group's sums use at most three quarters of the registers. Sparse rows share no input loads, so their
 * strips are wide, to amortize the loads of weights and offsets. */
constexpr int DENSE_ROWS = VEC_REGISTERS / 4;
constexpr int DENSE_VECTORS = VEC_ACCUMULATORS / DENSE_ROWS;
constexpr int SPARSE_ROWS = VEC_LANES == 16 ? 2 : VEC_REGISTERS / 8;
constexpr int SPARSE_VECTORS = VEC_LANES == 16 ? 8 : 6;
constexpr int MAX_VECTORS = 8;
constexpr int WEIGHT_PREFETCH_BYTES = 1024;

/* The int8 strips are as wide as the registers allow. An emulated dot product keeps its inputs and its
 * weights in up to two registers each. A vector of the sparse layout has four vectors of sums. */
constexpr int FREE_REGISTERS = VEC_REGISTERS - DOT_TEMPORARIES - 2;
constexpr int DENSE_INT8_ROWS = 4;
constexpr int DENSE_INT8_VECTORS =
    DOT_SATURATES ? 3 : FREE_REGISTERS / (DENSE_INT8_ROWS + (DOT_IS_EMULATED ? 2 : 1));
constexpr int QUAD_VECTORS = FREE_REGISTERS > MAX_VECTORS ? MAX_VECTORS : 4;
constexpr int SPARSE_INT8_VECTORS = VEC_REGISTERS > 16 ? 4 : VEC_LANES == 8 ? 2 : 1;

/* Row-major. An array larger than the register file would be kept in memory. */
typedef vec group_sums[VEC_REGISTERS * 3 / 4];

static inline const float *get_inputs(const char *staged, strip_word word) {
  const char *inputs = staged + word.offset;
  /* Forces the address into one register: x86 unlaminates a multiply-add with an indexed operand. */
  __asm__("" : "+r"(inputs));
  return (const float *)inputs;
}

SPECIALIZED const strip_word *add_dense_step(size_t vectors, const strip_word *words, const char *staged,
                                             group_sums sums) {
  const float *source = get_inputs(staged, words[0]);
  vec inputs[MAX_VECTORS];
  UNROLLED
  for (size_t i = 0; i < vectors; i++)
    inputs[i] = vec_load(source + i * VEC_LANES);
  UNROLLED
  for (size_t row = 0; row < DENSE_ROWS; row++) {
    UNROLLED
    for (size_t i = 0; i < vectors; i++)
      sums[row * vectors + i] = vec_accumulate(DENSE_ROWS * vectors, inputs[i],
                                               vec_set(words[1 + row].weight), sums[row * vectors + i]);
  }
  return words + 1 + DENSE_ROWS;
}

SPECIALIZED const strip_word *add_sparse_step(size_t vectors, const strip_word *words, const char *staged,
                                              group_sums sums) {
  UNROLLED
  for (size_t row = 0; row < SPARSE_ROWS; row++, words += 2) {
    const float *inputs = get_inputs(staged, words[0]);
    UNROLLED
    for (size_t i = 0; i < vectors; i++)
      sums[row * vectors + i] =
          vec_fma(vec_load(inputs + i * VEC_LANES), vec_set(words[1].weight), sums[row * vectors + i]);
  }
  return words;
}

static inline vec add_dot(ivec inputs, ivec weights, vec sums) {
  return vec_commit_accumulator((vec)ivec_dot_bytes(inputs, weights, (ivec)sums));
}

SPECIALIZED const strip_word *add_quad_step(size_t rows, size_t vectors, const strip_word *words,
                                            const char *staged, group_sums sums) {
  const float *source = get_inputs(staged, *words++);
  if (DOT_SATURATES && rows > 1) {
    /* The tile leaves one register for each factor. Broadcasts are repeated, since they cross no cache line.
     */
    UNROLLED
    for (size_t i = 0; i < vectors; i++) {
      ivec inputs = ivec_load(source + i * VEC_LANES);
      __asm__ volatile("" : "+r"(words));
      UNROLLED
      for (size_t row = 0; row < rows; row++)
        sums[row * vectors + i] = add_dot(inputs, ivec_broadcast(words + row), sums[row * vectors + i]);
    }
    return words + rows;
  }
  ivec inputs[MAX_VECTORS];
  UNROLLED
  for (size_t row = 0; row < rows; row++) {
    ivec weights = ivec_broadcast(words++);
    UNROLLED
    for (size_t i = 0; i < vectors; i++) {
      if (row == 0)
        inputs[i] = ivec_load(source + i * VEC_LANES);
      sums[row * vectors + i] = add_dot(inputs[i], weights, sums[row * vectors + i]);
    }
  }
  return words;
}

/* The magnitudes of the weights are the unsigned factor. The inputs are loaded again for each row. */
SPECIALIZED const strip_word *add_split_step(size_t rows, size_t vectors, const strip_word *words,
                                             const char *staged, group_sums sums) {
  const float *source = get_inputs(staged, *words++);
  UNROLLED
  for (size_t row = 0; row < rows; row++) {
    ivec magnitudes = ivec_broadcast(words++);
    ivec masks = ivec_broadcast(words++);
    __asm__ volatile("" : "+r"(source));
    UNROLLED
    for (size_t i = 0; i < vectors; i++)
      sums[row * vectors + i] =
          add_dot(magnitudes, ivec_load(source + i * VEC_LANES) ^ masks, sums[row * vectors + i]);
  }
  return words;
}

SPECIALIZED const strip_word *add_zipped_step(size_t vectors, const strip_word *words, const char *staged,
                                              group_sums sums) {
  ivec weights = ivec_broadcast(&words[QUAD_BYTES]);
  const char *sources[QUAD_BYTES];
  UNROLLED
  for (size_t byte = 0; byte < QUAD_BYTES; byte++)
    sources[byte] = staged + words[byte].offset;
  UNROLLED
  for (size_t i = 0; i < vectors; i++) {
    ivec inputs[QUAD_BYTES];
    /* The barrier prevents loading an input once for each of its two uses. */
    UNROLLED
    for (size_t byte = 0; byte < QUAD_BYTES; byte++)
      inputs[byte] = (ivec)vec_commit_accumulator((vec)ivec_load(sources[byte] + i * sizeof(ivec)));
    ivec_zip_bytes(inputs);
    UNROLLED
    for (size_t part = 0; part < QUAD_BYTES; part++)
      sums[i * QUAD_BYTES + part] = add_dot(inputs[part], weights, sums[i * QUAD_BYTES + part]);
  }
  return words + QUAD_BYTES + 1;
}

static inline void sort_zipped_sums(vec sums[QUAD_BYTES]) {
  ivec vectors[QUAD_BYTES] = {(ivec)sums[0], (ivec)sums[1], (ivec)sums[2], (ivec)sums[3]};
  ivec_sort_zipped(vectors);
  UNROLLED
  for (size_t i = 0; i < QUAD_BYTES; i++)
    sums[i] = (vec)vectors[i];
}

/* The weights of a network exceed L2, and the hardware prefetcher stops at page boundaries. */
static inline const strip_word *prefetch_words(const strip_word *words) {
  __builtin_prefetch((const char *)words + WEIGHT_PREFETCH_BYTES);
  return words;
}

SPECIALIZED const strip_word *add_step(matrix_layout layout, size_t rows, size_t vectors,
                                       const strip_word *words, const char *staged, group_sums sums) {
  switch (layout) {
  case LAYOUT_DENSE_STRIPS:
    return add_dense_step(vectors, prefetch_words(words), staged, sums);
  case LAYOUT_SPARSE_STRIPS:
    return add_sparse_step(vectors, words, staged, sums);
  case LAYOUT_SPARSE_STRIPS_INT8:
    return add_zipped_step(vectors, prefetch_words(words), staged, sums);
  default:
    return add_quad_step(rows, vectors, prefetch_words(words), staged, sums);
  }
}

SPECIALIZED void prefetch_row(const plane_prefetch *prefetch, size_t row, size_t position, size_t vectors) {
  if (row >= prefetch->rows)
    return;
  uintptr_t first = prefetch->first + row * prefetch->plane_bytes + position * sizeof(float);
  UNROLLED
  for (size_t byte = 0; byte < vectors * sizeof(vec); byte += MEMORY_ALIGNMENT)
    __builtin_prefetch((const void *)(first + byte), 0, 2); /* NOLINT(performance-no-int-to-ptr) */
}

/* Sums `input_vectors` staged vectors, from the one at `first_vector`. */
SPECIALIZED void multiply_strip(matrix_layout layout, size_t rows, size_t input_vectors,
                                strip_product product, size_t first_vector) {
  const bool is_zipped = layout == LAYOUT_SPARSE_STRIPS_INT8;
  const bool is_integer = is_zipped || stages_quads(layout);
  const size_t vectors = input_vectors * (is_zipped ? QUAD_BYTES : 1); /* of one row's sums */
  const size_t position = first_vector * (is_zipped ? sizeof(vec) : VEC_LANES);
  const strip_word *words = product.words;
  const char *staged = product.staged + first_vector * sizeof(vec);
  __asm__("" : "+r"(staged)); /* prevents adding `position` again in each step */
  for (const strip_group *group = product.groups; group < product.groups_end; group++) {
    group_sums sums;
    UNROLLED
    for (size_t i = 0; i < rows * vectors; i++) {
      if (is_integer)
        sums[i] = (vec)ivec_broadcast(&words[i / vectors]);
      else
        sums[i] = vec_create_accumulator();
    }
    words += is_integer ? rows : 0;

    for (size_t i = 0; i < product.prefetch_count && !group->accumulates; i++) {
      for (size_t row = 0; row < rows; row++)
        prefetch_row(&product.prefetch[i], group->rows[row], position, vectors);
    }

    for (uint32_t steps = group->steps; steps > 0; steps--)
      words = add_step(layout, rows, input_vectors, words, staged, sums);
    for (uint32_t steps = DOT_SATURATES && stages_quads(layout) ? group->split_steps : 0; steps > 0; steps--)
      words = add_split_step(rows, input_vectors, prefetch_words(words), staged, sums);
    if (is_zipped) {
      UNROLLED
      for (size_t i = 0; i < input_vectors; i++)
        sort_zipped_sums(sums + i * QUAD_BYTES);
    }

    /* Computed after the loop above, to reduce its register pressure. */
    float *row_sums[MAX_STRIP_ROWS];
    UNROLLED
    for (size_t row = 0; row < rows; row++)
      row_sums[row] =
          product.sums + position +
          (layout == LAYOUT_SPARSE_STRIPS ? group->rows[row] : group->rows[0] + row) * product.sums_stride;

    /* The sums of earlier blocks are added last, so that no step waits for their loads. */
    if (group->accumulates) {
      UNROLLED
      for (size_t i = 0; i < rows * vectors; i++) {
        vec earlier = vec_load(row_sums[i / vectors] + i % vectors * VEC_LANES);
        /* GCC 16 miscompiles the equivalent conditional expression: it adds integers in both cases. */
        if (is_integer)
          sums[i] = (vec)((ivec)sums[i] + (ivec)earlier);
        else
          sums[i] += earlier;
      }
    }
    UNROLLED
    for (size_t i = 0; i < rows * vectors; i++)
      vec_store(row_sums[i / vectors] + i % vectors * VEC_LANES, sums[i]);
  }
}

/* Distributes the vectors evenly over the strips, so that none is too narrow. */
SPECIALIZED void multiply_strips(matrix_layout layout, size_t rows, size_t max_vectors,
                                 const strip_product *product) {
  size_t first = 0;
  for (size_t strips = divide_up(product->vectors, max_vectors); strips > 0; strips--) {
    size_t remaining = product->vectors - first;
    size_t vectors = remaining > strips * (max_vectors - 1) ? max_vectors : divide_up(remaining, strips);
    UNROLLED
    for (size_t width = 1; width <= MAX_VECTORS; width++) {
      if (width <= max_vectors && vectors == width)
        multiply_strip(layout, rows, width, *product, first);
    }
    first += vectors;
  }
}

static void multiply_dense(const strip_product *product) {
  multiply_strips(LAYOUT_DENSE_STRIPS, DENSE_ROWS, DENSE_VECTORS, product);
}

static void multiply_sparse(const strip_product *product) {
  multiply_strips(LAYOUT_SPARSE_STRIPS, SPARSE_ROWS, SPARSE_VECTORS, product);
}

static void multiply_dense_int8(const strip_product *product) {
  multiply_strips(LAYOUT_DENSE_STRIPS_INT8, DENSE_INT8_ROWS, DENSE_INT8_VECTORS, product);
}

static void multiply_quads_int8(const strip_product *product) {
  multiply_strips(LAYOUT_QUAD_STRIPS_INT8, 1, QUAD_VECTORS, product);
}

static void multiply_sparse_int8(const strip_product *product) {
  multiply_strips(LAYOUT_SPARSE_STRIPS_INT8, 1, SPARSE_INT8_VECTORS, product);
}

const strip_kernels KERNEL_TABLE(strip_kernels) = {
    .float_lanes = VEC_LANES,
    .layouts =
        {
            [LAYOUT_DENSE_STRIPS] = {multiply_dense, DENSE_ROWS, DENSE_VECTORS, VEC_LANES},
            [LAYOUT_SPARSE_STRIPS] = {multiply_sparse, SPARSE_ROWS, SPARSE_VECTORS, VEC_LANES},
            [LAYOUT_DENSE_STRIPS_INT8] = {multiply_dense_int8, DENSE_INT8_ROWS, DENSE_INT8_VECTORS,
                                          VEC_LANES},
            [LAYOUT_QUAD_STRIPS_INT8] = {multiply_quads_int8, 1, QUAD_VECTORS, VEC_LANES},
            [LAYOUT_SPARSE_STRIPS_INT8] = {multiply_sparse_int8, 1, SPARSE_INT8_VECTORS, sizeof(vec)},
            [LAYOUT_DENSE_TAP_STRIPS_INT8] = {multiply_dense_int8, DENSE_INT8_ROWS, DENSE_INT8_VECTORS,
                                              VEC_LANES},
            [LAYOUT_TAP_STRIPS_INT8] = {multiply_quads_int8, 1, QUAD_VECTORS, VEC_LANES},
        },
};
