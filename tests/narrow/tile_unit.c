// AMX's tile unit in software, as Intel's manual describes it. It aborts where that would fault.
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

static __thread struct {
  uint8_t palette, reserved[15];
  uint16_t bytes[16];
  uint8_t rows[16];
} shapes;
static __thread uint8_t tiles[8][16][64];
long products;

static void need(int condition) { if (!condition) abort(); }

void soft_sttilecfg(void* to) { memcpy(to, &shapes, 64); }
void soft_ldtilecfg(void* from) {
  memcpy(&shapes, from, 64), memset(tiles, 0, sizeof tiles);
  need(shapes.palette == 1);
  for (int n = 0; n < 16; n++)
    need(shapes.rows[n] <= 16 * (n < 8) && shapes.bytes[n] <= 64 && !shapes.rows[n] == !shapes.bytes[n]);
}
void soft_tileloadd64(uint8_t n, char* from, long pitch) {
  need(shapes.rows[n]);
  for (int row = 0; row < shapes.rows[n]; row++)
    memcpy(tiles[n][row], from + row * pitch, shapes.bytes[n]);
}
void soft_tilestored64(uint8_t n, char* to, long pitch) {
  need(shapes.rows[n]);
  for (int row = 0; row < shapes.rows[n]; row++)
    memcpy(to + row * pitch, tiles[n][row], shapes.bytes[n]);
}

static float widened(uint32_t bits) { return bits <<= 16, *(float*)&bits; }

#define MULTIPLY(name, Sum, A, B, value)                                                        \
  void soft_##name(uint8_t c, uint8_t a, uint8_t b) {                                           \
    const int depth = 4 / sizeof(A);                                                            \
    need(shapes.rows[c] == shapes.rows[a] && shapes.bytes[c] == shapes.bytes[b]);               \
    need(shapes.rows[c] && shapes.bytes[a] == 4 * shapes.rows[b]), products++;                  \
    for (int i = 0; i < shapes.rows[c]; i++)                                                    \
      for (int j = 0; j < shapes.bytes[c] / 4; j++)                                             \
        for (int k = 0; k < depth * shapes.rows[b]; k++)                                        \
          ((Sum*)tiles[c][i])[j] +=                                                             \
              value(((A*)tiles[a][i])[k]) * value(((B*)tiles[b][k / depth])[j * depth + k % depth]); \
  }
MULTIPLY(tdpbssd, int32_t, int8_t, int8_t, )
MULTIPLY(tdpbusd, int32_t, uint8_t, int8_t, )
MULTIPLY(tdpbf16ps, float, uint16_t, uint16_t, widened)
