#include "kernel/panels.h"

void panels_pack(panel_source source, float *panels) {
  for (size_t first = 0; first < source.columns; first += PANEL_WIDTH) {
    size_t width = source.columns - first < PANEL_WIDTH ? source.columns - first : PANEL_WIDTH;
    for (size_t row = 0; row < source.depth; row++, panels += PANEL_WIDTH) {
      const float *values = source.data + row * source.row_stride + first * source.column_stride;
      for (size_t i = 0; i < width; i++)
        panels[i] = values[i * source.column_stride];
      for (size_t i = width; i < PANEL_WIDTH; i++)
        panels[i] = 0;
    }
  }
}

void panels_multiply(instruction_set isa, const panel_product *product) {
  KERNEL_SELECT(panel_kernels, isa)->multiply(product);
}
