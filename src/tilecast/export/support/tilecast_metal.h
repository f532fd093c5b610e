// Encodes into a Metal command buffer. A source is compiled at its first launch on a device, and kept until
// `tc_release`. This needs Metal 3.1, which came with macOS 14 and iOS 17.

#if !__has_feature(objc_arc)
#error "Compile this with -fobjc-arc."
#endif

#include "tilecast.h"

#define TC_ADDRESSES 0
#define TC_MOST_THREADS UINT32_MAX

enum { TC_SIMD_WIDTH = 32, TC_INLINE_BYTES = 4096 };

typedef __unsafe_unretained id<MTLBuffer> tc_memory;

typedef struct {
  __unsafe_unretained id<MTLCommandBuffer> commands;
} tc_target;

typedef struct {
  const char *source, *symbol;
  int threads, has_argument_buffer;
} tc_kernel;

#include "tilecast_launch.h"

// Libraries and pipelines, under keys that name the device.
TC_FUNCTION NSMutableDictionary<NSString *, id> *tc_compiled(void) {
  static NSMutableDictionary<NSString *, id> *compiled = [NSMutableDictionary new];
  return compiled;
}

TC_FUNCTION void tc_release(void) {
  @synchronized(tc_compiled()) {
    [tc_compiled() removeAllObjects];
  }
}

TC_FUNCTION void tc_open(tc_host *host, id<MTLCommandBuffer> commands) {
  host->target.commands = commands;
  if (!commands && !host->is_planning) tc_refuse(host, TILECAST_INVALID, "there is no command buffer");
}

TC_FUNCTION void tc_close(tc_host *host) { (void)host; }

TC_FUNCTION int64_t tc_capacity(tc_host *host, tc_memory memory) {
  (void)host;
  return (int64_t)memory.length;
}

// The handler keeps a buffer until the GPU has finished. A command buffer may retain nothing itself, and is not sure to
// retain a buffer that is reached by its address.
TC_FUNCTION id<MTLBuffer> tc_keep(tc_host *host, id<MTLBuffer> buffer) {
  if (!buffer) tc_refuse(host, TILECAST_FAILED, "there is no memory for scratch");
  else [host->target.commands addCompletedHandler:^(id<MTLCommandBuffer> finished) { (void)finished, (void)buffer; }];
  return buffer;
}

TC_FUNCTION id<MTLBuffer> tc_new_buffer(tc_host *host, int64_t bytes) {
  const NSUInteger length = (NSUInteger)tc_padded(host, tc_maximum(bytes, 1));
  return tc_keep(host, [host->target.commands.device newBufferWithLength:length options:MTLResourceStorageModePrivate]);
}

TC_FUNCTION void tc_provide_scratch(tc_host *host, int count, const int64_t *sizes, int64_t worker_bytes) {
  (void)worker_bytes;
  for (int k = 0; k < count && !host->is_planning; k++)
    host->slots[host->owners + k].memory = tc_new_buffer(host, sizes[k]);
}

TC_FUNCTION id<MTLComputePipelineState> tc_pipeline(tc_host *host, tc_kernel kernel) {
  id<MTLDevice> device = host->target.commands.device;
  NSMutableDictionary<NSString *, id> *compiled = tc_compiled();
  NSString *library_key = [NSString stringWithFormat:@"%p %p", device, kernel.source];
  NSString *key = [NSString stringWithFormat:@"%p %s", device, kernel.symbol];
  @synchronized(compiled) {
    if (compiled[key]) return compiled[key];
    NSError *error = nil;
    if (!compiled[library_key]) {
      MTLCompileOptions *options = [MTLCompileOptions new];
      options.languageVersion = MTLLanguageVersion3_1;
#pragma clang diagnostic push
#pragma clang diagnostic ignored "-Wdeprecated-declarations"  // its successor needs macOS 15
      options.fastMathEnabled = NO;
#pragma clang diagnostic pop
      NSString *source = [NSString stringWithUTF8String:kernel.source];
      compiled[library_key] = [device newLibraryWithSource:source options:options error:&error];
    }
    id<MTLLibrary> library = compiled[library_key];
    id<MTLFunction> function = [library newFunctionWithName:[NSString stringWithUTF8String:kernel.symbol]];
    if (function) compiled[key] = [device newComputePipelineStateWithFunction:function error:&error];
    if (!compiled[key])
      tc_refuse(host, TILECAST_FAILED, "compiling failed: %s",
                error ? error.localizedDescription.UTF8String : kernel.symbol);
    return compiled[key];
  }
}

// Arrays are bound in order, and then a struct of the scalars, each at a multiple of its size. An argument buffer is
// that struct alone, with the arrays' addresses in it.
TC_FUNCTION void tc_bind(tc_host *host, id<MTLComputeCommandEncoder> encoder, bool has_argument_buffer, int count,
                         const tc_argument *arguments) {
  unsigned char packed[8 * TC_ARGUMENTS] = {0};
  NSUInteger bound = 0, length = 0;
  for (const tc_argument *each = arguments; each < arguments + count; each++) {
    int64_t bits = each->bits;
    NSUInteger size = (NSUInteger)each->size;
    if (each->kind == TC_POINTER) {
      // Only an empty array has no buffer or starts outside it, and Metal refuses that even if nothing is read.
      const tc_array *array = &host->slots[each->slot];
      id<MTLBuffer> buffer = array->memory ? array->memory : tc_new_buffer(host, 0);
      const NSUInteger offset = bits >= 0 && (NSUInteger)bits < buffer.length ? (NSUInteger)bits : 0;
      if (!has_argument_buffer) {
        [encoder setBuffer:buffer offset:offset atIndex:bound++];
        continue;
      }
      const bool is_written = array->is_written || each->slot >= host->owners;
      [encoder useResource:tc_keep(host, buffer)
                     usage:is_written ? MTLResourceUsageRead | MTLResourceUsageWrite : MTLResourceUsageRead];
      bits = (int64_t)(buffer.gpuAddress + offset);
      size = sizeof bits;
    }
    length += -length % size;
    memcpy(packed + length, &bits, size);
    length += size;
  }
  length += -length % 8;
  if (length >= TC_INLINE_BYTES) {
    id<MTLDevice> device = host->target.commands.device;
    id<MTLBuffer> buffer = [device newBufferWithBytes:packed length:length options:MTLResourceStorageModeShared];
    [encoder setBuffer:tc_keep(host, buffer) offset:0 atIndex:bound];
  } else if (length > 0) {
    [encoder setBytes:packed length:length atIndex:bound];
  }
}

TC_FUNCTION void tc_launch(tc_host *host, tc_kernel kernel, int64_t blocks, int count, const tc_argument *arguments) {
  if (host->status != TILECAST_OK || blocks <= 0) return;
  @autoreleasepool {
    id<MTLComputePipelineState> pipeline = tc_pipeline(host, kernel);
    if (!pipeline) return;
    if (pipeline.threadExecutionWidth != TC_SIMD_WIDTH ||
        pipeline.maxTotalThreadsPerThreadgroup < (NSUInteger)kernel.threads) {
      tc_refuse(host, TILECAST_FAILED, "the GPU cannot run %d threads in SIMDs of %d", kernel.threads, TC_SIMD_WIDTH);
      return;
    }
    id<MTLComputeCommandEncoder> encoder = [host->target.commands computeCommandEncoder];
    if (!encoder) tc_refuse(host, TILECAST_FAILED, "the command buffer gives no encoder");
    [encoder setComputePipelineState:pipeline];
    tc_bind(host, encoder, kernel.has_argument_buffer, count, arguments);
    if (host->status == TILECAST_OK)
      [encoder dispatchThreadgroups:MTLSizeMake((NSUInteger)blocks, 1, 1)
              threadsPerThreadgroup:MTLSizeMake((NSUInteger)kernel.threads, 1, 1)];
    [encoder endEncoding];
  }
}
