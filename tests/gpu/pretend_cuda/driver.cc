// A stand-in for libcuda and libcudart, so that TVM's real CUDA runtime can run with no GPU.
// Device memory is the heap, and a "cubin" is the path of a library that `nvcc` here has built.
// Like the real ones, it refuses a forked process, and refuses everything after a fault.
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <string>

namespace {
const int kNotInitialised = 3, kUnavailable = 46, kIllegalAddress = 700;
bool has_context = false;
pid_t owner = 0;
int fault = 0;

int status() {
  if (!owner) owner = getpid();
  return owner == getpid() ? fault : kNotInitialised;
}

int setting(const char* name, int usual) { return getenv(name) ? atoi(getenv(name)) : usual; }

// In exclusive-process mode a context is a lock on the file that PRETEND_EXCLUSIVE names.
int context() {
  if (status() == kNotInitialised) return kNotInitialised;
  const char* file = has_context ? nullptr : getenv("PRETEND_EXCLUSIVE");
  if (file && flock(open(file, O_CREAT | O_CLOEXEC, 0600), LOCK_EX | LOCK_NB)) return kUnavailable;
  return has_context = true, 0;
}

struct LaunchConfig {
  unsigned grid[3], block[3];
};
using Kernel = int (*)(unsigned blocks, unsigned threads, void** arguments);
}  // namespace

extern "C" {
int cudaGetDeviceCount(int* count) { return *count = 1, status(); }
int cudaGetDevice(int* device) { return *device = 0, status(); }
int cudaSetDevice(int) { return context(); }
int cuInit(unsigned) { return status() == kNotInitialised ? kNotInitialised : 0; }
int cuDeviceGet(int* device, int) { return *device = 0; }
int cuDriverGetVersion(int* version) { return *version = setting("PRETEND_DRIVER", 13000), 0; }
int cuDeviceGetUuid(char* uuid, int) { return memset(uuid, 7, 16), 0; }
int cuDevicePrimaryCtxGetState(int, unsigned*, int* active) { return *active = has_context, 0; }
int cuDeviceGetName(char* name, int, int) { return strcpy(name, "Pretend GPU"), 0; }

int cudaDeviceGetAttribute(int* value, int attribute, int) {
  switch (attribute) {
    case 1: *value = 512; break;       // threads in a block
    case 8: *value = 32 << 10; break;  // shared memory
    case 10: *value = 32; break;       // warp
    case 16: *value = 6; break;        // multiprocessors
    case 20: *value = getenv("PRETEND_EXCLUSIVE") ? 3 : 0; break;
    case 38: *value = 1 << 20; break;  // L2 cache
    case 75: *value = setting("PRETEND_SM", 86) / 10; break;
    case 76: *value = setting("PRETEND_SM", 86) % 10; break;
    default: *value = 0;
  }
  return status();
}

int cuDeviceGetAttribute(int* value, int attribute, int device) {
  return cudaDeviceGetAttribute(value, attribute, device);
}

int cudaMemGetInfo(size_t* free, size_t* total) { return *free = *total = 1ul << 32, status(); }
int cudaMalloc(void** memory, size_t size) {
  posix_memalign(memory, 256, size + 256);
  return *memory = (char*)*memory + setting("PRETEND_OFFSET", 0), status();
}
int cudaFree(void* memory) { return free((void*)((size_t)memory & ~255ul)), 0; }
int cudaMemcpyAsync(void* to, const void* from, size_t size, int, void*) {
  return memcpy(to, from, size), status();
}
int cudaStreamSynchronize(void*) { return status(); }
int cudaPeekAtLastError() { return fault; }
int cudaGetLastError() { return fault; }
const char* cudaGetErrorName(int code) {
  if (code == kUnavailable) return "cudaErrorDevicesUnavailable";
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
