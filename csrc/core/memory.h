// Uninitialised, growable storage, and the limit on its size.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <new>
#include <string>
#include <utility>

namespace folded {

using Index = int64_t;

// Reaches Python as a MemoryError.
struct TooLarge : std::bad_alloc {
  std::string message;
  explicit TooLarge(std::string text) : message(std::move(text)) {}
  const char* what() const noexcept override { return message.c_str(); }
};

// The memory of the machine or of its control group, whichever is less. A container that outgrows
// its control group is killed, and no allocation fails first.
inline Index machine_memory() {
  static const Index bytes = [] {
    Index least = Index{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE), limit;
    for (const std::string file : {"memory.max", "memory/memory.limit_in_bytes"}) {
      if (std::ifstream("/sys/fs/cgroup/" + file) >> limit) least = std::min(least, limit);
    }
    return least;
  }();
  return bytes;
}

inline TooLarge overflow() { return TooLarge("its size does not fit in 64 bits"); }

inline Index add(Index a, Index b) {
  Index sum;
  if (__builtin_add_overflow(a, b, &sum)) throw overflow();
  return sum;
}

inline Index multiply(Index a, Index b) {
  Index product;
  if (__builtin_mul_overflow(a, b, &product)) throw overflow();
  return product;
}

inline void require_memory(Index bytes) {
  if (bytes > machine_memory()) {
    throw TooLarge("it needs " + std::to_string(bytes >> 20) + " MiB, and this machine has " +
                   std::to_string(machine_memory() >> 20) + " MiB");
  }
}

// Faulting in small pages costs more than filling them.
inline void prefer_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] Index bytes) {
#ifdef MADV_HUGEPAGE
  if (bytes < (Index{4} << 20)) return;
  const auto address = reinterpret_cast<uintptr_t>(data);
  const auto slack = address % sysconf(_SC_PAGESIZE);
  madvise(reinterpret_cast<void*>(address - slack), bytes + slack, MADV_HUGEPAGE);
#endif
}

// A growable array. Unlike std::vector, it does not zero new elements, and it grows by realloc,
// which moves large blocks without holding two copies.
template <class T>
class Array {
 public:
  Array() = default;
  explicit Array(Index size) {
    set_capacity(size);
    size_ = size;
  }
  Array(Array&& other) noexcept { *this = std::move(other); }
  Array& operator=(Array&& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    std::swap(capacity_, other.capacity_);
    return *this;
  }
  ~Array() { std::free(data_); }

  Index size() const { return size_; }
  T* data() { return data_; }
  const T* data() const { return data_; }
  T& operator[](Index i) { return data_[i]; }
  const T& operator[](Index i) const { return data_[i]; }
  const T& back() const { return data_[size_ - 1]; }

  // Makes room for `count` more elements and returns where they go; `commit` then counts them.
  T* reserve(Index count) {
    if (count > capacity_ - size_) grow(count);
    return data_ + size_;
  }
  void commit(Index count) { size_ += count; }
  void clear() { size_ = 0; }

  // Reserves room to grow by `factor`. That is a guess, so it never takes much of the memory.
  void expect_growth(double factor) {
    const double wanted = size_ * factor;
    if (wanted > capacity_ && wanted * sizeof(T) < machine_memory() / 16) set_capacity(wanted);
  }
  // Gives back what a wrong guess reserved.
  void trim() {
    if (capacity_ > 2 * size_ + 4096) set_capacity(size_);
  }

 private:
  void set_capacity(Index capacity) {
    const Index bytes = multiply(capacity, sizeof(T));
    require_memory(bytes);
    void* moved = std::realloc(data_, std::max<Index>(bytes, 1));
    if (!moved) throw TooLarge("allocating " + std::to_string(bytes >> 20) + " MiB failed");
    data_ = static_cast<T*>(moved);
    capacity_ = capacity;
    prefer_huge_pages(moved, bytes);
  }

  __attribute__((noinline)) void grow(Index count) {
    require_memory(count);
    const Index doubled = std::min<Index>(2 * capacity_, machine_memory() / sizeof(T));
    set_capacity(std::max<Index>({size_ + count, doubled, 512 / sizeof(T)}));
  }

  T* data_ = nullptr;
  Index size_ = 0, capacity_ = 0;
};

}  // namespace folded
