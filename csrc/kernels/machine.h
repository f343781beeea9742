// Runs a kernel on several threads, with the widest vector instructions that are allowed.
#pragma once

#include <exception>
#include <type_traits>

#include "core/memory.h"

namespace folded {

enum class Vectors { Baseline, Avx2, Avx512 };

struct Machine {
  static inline Vectors vectors = Vectors::Baseline;
  // A forked child inherits its parent's OpenMP pool without the threads, and would wait for them.
  static inline bool forked = false;
};

// `flatten` inlines the whole kernel, which is thereby compiled once for each instruction set.
// Sanitized builds go without it, since they would take several times as long to compile.
#ifdef FOLDED_SANITIZED
#define FOLDED_WHOLE noinline
#else
#define FOLDED_WHOLE noinline, flatten
#endif

// A kernel takes what its loops read by value, so that stores cannot be thought to change it.
// One that uses vectors by hand also takes their size in bytes, as a third argument.
#define FOLDED_RUNNER(name, bytes, ...)                                                    \
  template <class Kernel>                                                                  \
  __attribute__((FOLDED_WHOLE, ##__VA_ARGS__)) void name(const Kernel& kernel, Index from, \
                                                         Index to) {                       \
    Kernel local = kernel;                                                                 \
    if constexpr (std::is_invocable_v<Kernel&, Index, Index>) {                            \
      local(from, to);                                                                     \
    } else {                                                                               \
      local(from, to, std::integral_constant<int, bytes>{});                               \
    }                                                                                      \
  }
FOLDED_RUNNER(run_baseline, 16)
#ifdef __x86_64__
FOLDED_RUNNER(run_avx2, 32, target("avx2,fma"))
FOLDED_RUNNER(run_avx512, 64, target("avx2,fma,avx512f,avx512bw,avx512dq,avx512vl"))
#endif
#undef FOLDED_RUNNER
#undef FOLDED_WHOLE

template <class Kernel>
void run_vectorised(const Kernel& kernel, Index from, Index to) {
#ifdef __x86_64__
  if (Machine::vectors == Vectors::Avx512) return run_avx512(kernel, from, to);
  if (Machine::vectors == Vectors::Avx2) return run_avx2(kernel, from, to);
#endif
  run_baseline(kernel, from, to);
}

// Calls `kernel(from, to)` on parts that cover `count` steps, which touch about `bytes` in all.
// With no steps it is called once, so that it can write padding.
template <class Kernel>
void run(Index count, double bytes, int threads, const Kernel& kernel) {
  constexpr double kBytesPerPart = 128 << 10;
  // More parts than threads evens out uneven rows.
  const Index parts = std::min<double>({bytes / kBytesPerPart, 4.0 * threads, double(count)});
  if (threads <= 1 || parts <= 1 || Machine::forked) return run_vectorised(kernel, 0, count);

  std::exception_ptr failure;
#pragma omp parallel for num_threads(threads) schedule(dynamic)
  for (Index part = 0; part < parts; ++part) {
    const auto bound = [=](Index i) { return count / parts * i + std::min(i, count % parts); };
    try {
      run_vectorised(kernel, bound(part), bound(part + 1));
    } catch (...) {
#pragma omp critical
      failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace folded
