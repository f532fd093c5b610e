// Switches between stacks, keeping the registers that a callee must keep. All stacks share the mode of float arithmetic.
#include "support.h"

#ifdef __APPLE__
#define SWITCH_LABEL ".text\n.p2align 4\n.globl _switch_stack\n.private_extern _switch_stack\n_switch_stack:\n"
#define SWITCH_END ""
#else
#define SWITCH_LABEL ".pushsection .text\n.p2align 4\n.globl switch_stack\n.hidden switch_stack\nswitch_stack:\n"
#define SWITCH_END ".popsection\n"
#endif

extern "C" __attribute__((visibility("hidden"))) void switch_stack(void** save, void* resume);

#if defined(__x86_64__) && !defined(_WIN32)
asm(SWITCH_LABEL
    "push %rbp\n push %rbx\n push %r12\n push %r13\n push %r14\n push %r15\n"
    "mov %rsp, (%rdi)\n mov %rsi, %rsp\n"
    "pop %r15\n pop %r14\n pop %r13\n pop %r12\n pop %rbx\n pop %rbp\n"
    "ret\n" SWITCH_END);
constexpr int SAVED_WORDS = 8, RETURN_WORD = 6;  // the last word stands for the return address of the first frame
constexpr unsigned long FLUSHING_MODE = 0x8040;
static unsigned long float_mode() { return __builtin_ia32_stmxcsr(); }
static void set_float_mode(unsigned long mode) { __builtin_ia32_ldmxcsr(mode); }
#elif defined(__aarch64__) && !defined(_WIN32)
asm(SWITCH_LABEL
    "sub sp, sp, #160\n"
    "stp x29, x30, [sp]\n stp x19, x20, [sp, #16]\n stp x21, x22, [sp, #32]\n stp x23, x24, [sp, #48]\n"
    "stp x25, x26, [sp, #64]\n stp x27, x28, [sp, #80]\n"
    "stp d8, d9, [sp, #96]\n stp d10, d11, [sp, #112]\n stp d12, d13, [sp, #128]\n stp d14, d15, [sp, #144]\n"
    "mov x2, sp\n str x2, [x0]\n mov sp, x1\n"
    "ldp x29, x30, [sp]\n ldp x19, x20, [sp, #16]\n ldp x21, x22, [sp, #32]\n ldp x23, x24, [sp, #48]\n"
    "ldp x25, x26, [sp, #64]\n ldp x27, x28, [sp, #80]\n"
    "ldp d8, d9, [sp, #96]\n ldp d10, d11, [sp, #112]\n ldp d12, d13, [sp, #128]\n ldp d14, d15, [sp, #144]\n"
    "add sp, sp, #160\n"
    "ret\n" SWITCH_END);
constexpr int SAVED_WORDS = 20, RETURN_WORD = 1;
constexpr unsigned long FLUSHING_MODE = 1 << 24;
static unsigned long float_mode() {
  unsigned long mode;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
static void set_float_mode(unsigned long mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#else
#error "the simulator runs on x86-64 and 64-bit Arm, under Linux or macOS"
#endif

namespace __sim {

// A stack pointer that resumes at `start`, with a null frame pointer to end every walk up the stack.
void* prepare_stack(u8* top, void (*start)()) {
  void** words = (void**)((u64)top & ~15ull) - SAVED_WORDS;
  __builtin_memset(words, 0, SAVED_WORDS * sizeof(void*));
  words[RETURN_WORD] = (void*)start;
  return words;
}

}  // namespace __sim
