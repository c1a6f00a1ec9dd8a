// Enough of CUDA C for TVM's kernels to run on the CPU. Each thread of a block is a coroutine.
#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#define __global__
#define __device__
#define __launch_bounds__(...)
#define __shared__ static
#define alignas(n) __attribute__((aligned(n)))
#define __expf expf
#define CUDART_INF_F INFINITY
#define rsqrtf(x) (1 / sqrtf(x))
typedef unsigned int uint;
typedef unsigned short ushort;

// The build traps on a misaligned vector, as a GPU does.
#define VECTORS(T)                                                       \
  struct alignas(2 * sizeof(T)) T##2 { T x, y; };                        \
  struct alignas(4 * sizeof(T)) T##4 { T x, y, z, w; };                  \
  inline T##2 make_##T##2(T x, T y) { return {x, y}; }                   \
  inline T##4 make_##T##4(T x, T y, T z, T w) { return {x, y, z, w}; }
VECTORS(float)
VECTORS(int)
VECTORS(uint)
VECTORS(ushort)
template <class T> T max(T a, T b) { return a < b ? b : a; }
template <class T> T min(T a, T b) { return b < a ? b : a; }

static struct { unsigned x; } blockIdx, threadIdx;
static enum State { kRunning, kWaiting, kDone } states[1024];
static ucontext_t scheduler, contexts[1024];
static double lanes[1024];

static void yield(State state) {
  states[threadIdx.x] = state;
  swapcontext(&contexts[threadIdx.x], &scheduler);
}
inline void __syncthreads() { yield(kWaiting); }
inline unsigned __activemask() { return ~0u; }

template <class T> T __shfl_sync(unsigned, T value, unsigned lane, unsigned width) {
  lanes[threadIdx.x] = value;
  yield(kRunning);
  value = lanes[threadIdx.x / width * width + lane % width];
  yield(kRunning);
  return value;
}
template <class T> T __shfl_down_sync(unsigned mask, T value, unsigned by, unsigned width) {
  unsigned lane = threadIdx.x % width;
  return __shfl_sync(mask, value, lane + by < width ? lane + by : lane, width);
}

// `mma.m16n8k8` and `m16n8k16` of bfloat16, with the fragments where the PTX manual has them.
template <int kWords> void mma(float* d[4], int a[], int b[]) {
  static int left[1024][4], right[1024][2];
  for (int n = 0; n < kWords / 2; n++) left[threadIdx.x][n] = a[n];
  for (int n = 0; n < kWords / 4; n++) right[threadIdx.x][n] = b[n];
  yield(kRunning);
  unsigned warp = threadIdx.x / 32 * 32, group = threadIdx.x % 32 / 4, place = threadIdx.x % 4;
  auto term = [](unsigned word, int k) { return word = word >> k % 2 * 16 << 16, *(float*)&word; };
  for (int n = 0; n < 4; n++) {
    unsigned row = group + n / 2 * 8, column = 2 * place + n % 2;
    for (int k = 0; k < 2 * kWords; k++)
      *d[n] += term(left[warp + row % 8 * 4 + k % 8 / 2][row / 8 + k / 8 * 2], k) *
               term(right[warp + column * 4 + k % 8 / 2][k / 8], k);
  }
  yield(kRunning);
}
template <class... Words> void ax_mma_k16_bf16(float* w, float* x, float* y, float* z, Words... rest) {
  float* sums[] = {w, x, y, z};
  int words[] = {rest...};
  mma<8>(sums, words, words + 4);
}

static void (*body)(void**);
static void** body_arguments;
static void start() { body(body_arguments), yield(kDone); }

static int run(unsigned blocks, unsigned threads, void** arguments, void (*kernel)(void**)) {
  const size_t stack = 256 << 10;
  char* stacks = (char*)malloc(threads * stack);
  body = kernel, body_arguments = arguments;
  for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++) {
    for (unsigned t = 0; t < threads; t++) {
      getcontext(&contexts[t]);
      contexts[t].uc_stack = {stacks + t * stack, 0, stack};
      makecontext(&contexts[t], start, 0);
      states[t] = kRunning;
    }
    for (bool busy = true; busy;) {
      busy = false;
      for (threadIdx.x = 0; threadIdx.x < threads; threadIdx.x++)
        if (states[threadIdx.x] == kRunning)
          busy = true, swapcontext(&scheduler, &contexts[threadIdx.x]);
      bool at_barrier = !busy;
      for (unsigned t = 0; at_barrier && t < threads; t++)
        if (states[t] == kWaiting) busy = true, states[t] = kRunning;
    }
  }
  return free(stacks), 0;
}
