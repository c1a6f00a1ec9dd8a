// A stand-in for libcuda and libcudart, so that TVM's real CUDA runtime can run with no GPU.
// Device memory is the heap, and a "cubin" is the path of a library that `nvcc` here has built.
// Like the real ones, it refuses a forked process, and refuses everything after a fault.
#include <dlfcn.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <string>

namespace {
const int kNotInitialised = 3, kIllegalAddress = 700;
pid_t owner = 0;
int fault = 0;

int status() {
  if (!owner) owner = getpid();
  return owner == getpid() ? fault : kNotInitialised;
}

struct LaunchConfig {
  unsigned grid[3], block[3];
};
using Kernel = int (*)(unsigned blocks, unsigned threads, void** arguments);
}  // namespace

extern "C" {
int cudaGetDeviceCount(int* count) { return *count = 1, status(); }
int cudaGetDevice(int* device) { return *device = 0, status(); }
int cudaSetDevice(int) { return status() == kNotInitialised ? kNotInitialised : 0; }
int cuDeviceGetName(char* name, int, int) { return strcpy(name, "Pretend GPU"), 0; }

int cudaDeviceGetAttribute(int* value, int attribute, int) {
  switch (attribute) {
    case 1: *value = 512; break;       // threads in a block
    case 8: *value = 32 << 10; break;  // shared memory
    case 10: *value = 32; break;       // warp
    case 16: *value = 6; break;        // multiprocessors
    case 38: *value = 1 << 20; break;  // L2 cache
    case 75: *value = 8; break;        // compute capability 8.6
    case 76: *value = 6; break;
    default: *value = 0;
  }
  return status();
}

int cudaMemGetInfo(size_t* free, size_t* total) { return *free = *total = 1ul << 32, status(); }
int cudaMalloc(void** memory, size_t size) { return posix_memalign(memory, 256, size), status(); }
int cudaFree(void* memory) { return free(memory), 0; }
int cudaMemcpyAsync(void* to, const void* from, size_t size, int, void*) {
  return memcpy(to, from, size), status();
}
int cudaStreamSynchronize(void*) { return status(); }
int cudaPeekAtLastError() { return fault; }
int cudaGetLastError() { return fault; }
const char* cudaGetErrorName(int code) {
  return code == kIllegalAddress ? "cudaErrorIllegalAddress" : "cudaErrorInitializationError";
}
const char* cudaGetErrorString(int code) { return cudaGetErrorName(code); }
int cuGetErrorName(int code, const char** name) { return *name = cudaGetErrorName(code), 0; }
int cuGetErrorString(int code, const char** name) { return cuGetErrorName(code, name); }

int cuModuleLoadData(void** module, const char* cubin) {
  *module = dlopen(strchr(cubin, '/'), RTLD_NOW);
  return *module ? status() : kNotInitialised;
}
int cuModuleUnload(void*) { return 0; }
int cuModuleGetFunction(void** function, void* module, const char* name) {
  return *function = dlsym(module, ("launch_" + std::string(name)).c_str()), status();
}

// A fault is reported by the next call, not by the launch. Deleting the file that
// PRETEND_FAULT names is how one launch claims the fault that a test has asked for.
int cuLaunchKernelEx(const LaunchConfig* config, void* function, void** arguments, void**) {
  if (int before = status()) return before;
  const char* wanted = getenv("PRETEND_FAULT");
  if (wanted && unlink(wanted) == 0) return fault = kIllegalAddress, 0;
  return reinterpret_cast<Kernel>(function)(config->grid[0], config->block[0], arguments);
}
}
