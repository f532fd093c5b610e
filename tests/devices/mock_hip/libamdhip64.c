// Stands in for ROCm's runtime. Each function hands its name and its arguments, as words, to `handler`.

typedef unsigned long Word;

int (*handler)(const char *name, const Word *arguments);

#define FORWARD(name)                                                                                  \
  int name(Word a, Word b, Word c, Word d, Word e, Word f, Word g, Word h, Word i, Word j, Word k) { \
    const Word arguments[] = {a, b, c, d, e, f, g, h, i, j, k};                                        \
    return handler(#name, arguments);                                                                  \
  }

FORWARD(hipGetDeviceCount) FORWARD(hipGetDevice) FORWARD(hipSetDevice) FORWARD(hipGetDevicePropertiesR0600)
FORWARD(hipMalloc) FORWARD(hipFree) FORWARD(hipMemcpyHtoDAsync) FORWARD(hipMemcpyDtoHAsync) FORWARD(hipMemsetD8Async)
FORWARD(hipModuleLoadData) FORWARD(hipModuleGetFunction) FORWARD(hipModuleLaunchKernel)
FORWARD(hipStreamSynchronize) FORWARD(hipDeviceSynchronize) FORWARD(hipEventCreate) FORWARD(hipEventDestroy)
FORWARD(hipEventRecord) FORWARD(hipEventSynchronize) FORWARD(hipEventElapsedTime) FORWARD(hipGetLastError)
