// Winograd's minimal filtering: a tile of TILE by TILE outputs takes SPAN * SPAN products for each
// pair of channels, where a plain sum takes 9 * TILE * TILE.

#define SPAN (TILE + 2)
#define TILES_H CEIL_DIV(OH, TILE)
#define TILES_W CEIL_DIV(OW, TILE)

DEFINE_VECTOR(Transformed, f32, VEC, TRANSFORMED_BYTES)

// With M the transform's ROWS by COLUMNS matrix, replaces the corner of `values` by M X M^T.
INLINE void transform(float values[SPAN][SPAN][VEC]) {
  const float matrix[ROWS][COLUMNS] = MATRIX;
  UNROLL for (int v = 0; v < VEC; ++v) {
    float left[ROWS][COLUMNS] = {{0.0f}};
    UNROLL for (int i = 0; i < ROWS; ++i) UNROLL for (int k = 0; k < COLUMNS; ++k) {
      if (matrix[i][k] == 0.0f) continue;
      UNROLL for (int j = 0; j < COLUMNS; ++j) left[i][j] += matrix[i][k] * values[k][j][v];
    }
    UNROLL for (int i = 0; i < ROWS; ++i) UNROLL for (int j = 0; j < ROWS; ++j) {
      float sum = 0.0f;
      UNROLL for (int k = 0; k < COLUMNS; ++k) {
        if (matrix[j][k] != 0.0f) sum += left[i][k] * matrix[j][k];
      }
      values[i][j][v] = sum;
    }
  }
}

#define FOR_SQUARE(size)                                                                           \
  UNROLL for (int i = 0; i < (size); ++i) UNROLL for (int j = 0; j < (size); ++j)
