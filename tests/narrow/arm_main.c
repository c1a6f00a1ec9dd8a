// Calls a kernel of two int8 matrices on one thread, and counts the results that are wrong.
#include <stdio.h>
#include <stdlib.h>
#include <tvm/ffi/c_api.h>

extern int __tvm_ffi_main(void*, const TVMFFIAny*, int32_t, TVMFFIAny*);
void TVMFFIErrorSetRaisedFromCStrParts(const char* kind, const char** parts, int32_t n) { abort(); }
void* TVMBackendAllocWorkspace(int type, int id, uint64_t size, int code, int bits) {
  return aligned_alloc(64, size + 64);
}
int TVMBackendFreeWorkspace(int type, int id, void* memory) { return free(memory), 0; }
__attribute__((weak)) void *__TVMBackendAllocWorkspace, *__TVMBackendFreeWorkspace;

int main() {
  static int8_t a[M][K], b[K][N];
  static int32_t c[M][N];
  __TVMBackendAllocWorkspace = TVMBackendAllocWorkspace;
  __TVMBackendFreeWorkspace = TVMBackendFreeWorkspace;
  for (int k = 0; k < K; k++) {
    for (int i = 0; i < M; i++) a[i][k] = i == 0 ? -128 : i == 1 ? 127 : rand();
    for (int j = 0; j < N; j++) b[k][j] = j == 0 ? -128 : j == 1 ? 127 : rand();
  }
  int64_t shapes[3][2] = {{M, K}, {K, N}, {M, N}};
  void* data[] = {a, b, c};
  DLTensor tensors[3];
  TVMFFIAny arguments[3] = {0}, result = {0};
  for (int n = 0; n < 3; n++) {
    tensors[n] = (DLTensor){data[n], {kDLCPU, 0}, 2, {kDLInt, n < 2 ? 8 : 32, 1}, shapes[n]};
    arguments[n].type_index = kTVMFFIDLTensorPtr, arguments[n].v_ptr = tensors + n;
  }
  int wrong = __tvm_ffi_main(0, arguments, 3, &result);
  for (int i = 0; i < M; i++)
    for (int j = 0; j < N; j++) {
      for (int k = 0; k < K; k++) c[i][j] -= a[i][k] * b[k][j];
      wrong += c[i][j] != 0;
    }
  printf("%d wrong\n", wrong);
}
