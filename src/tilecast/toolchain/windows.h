// Comes before all C that the embedded compiler builds for Windows, whose C library has printf only in its headers.

extern void *__acrt_iob_func(unsigned number);
extern int __stdio_common_vfprintf(unsigned long long options, void *stream, const char *format, void *locale,
                                   __builtin_va_list values);

static inline int printf(const char *format, ...) {
  __builtin_va_list values;
  __builtin_va_start(values, format);
  const int count = __stdio_common_vfprintf(0, __acrt_iob_func(1), format, 0, values);
  __builtin_va_end(values);
  return count;
}
