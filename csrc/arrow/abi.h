// The structs of Arrow's C data and stream interfaces, whose layout the specification fixes.
#pragma once

#include <cstdint>

namespace folded::arrow {

struct Schema {
  const char *format, *name, *metadata;
  int64_t flags, n_children;
  Schema** children;
  Schema* dictionary;
  void (*release)(Schema*);
  void* private_data;
};

// Item `i` lies at `offset + i` in the buffers, and in the children of a struct.
struct Data {
  int64_t length, null_count, offset, n_buffers, n_children;
  const void** buffers;
  Data** children;
  Data* dictionary;
  void (*release)(Data*);
  void* private_data;
};

struct Stream {
  int (*get_schema)(Stream*, Schema*);
  int (*get_next)(Stream*, Data*);
  const char* (*get_last_error)(Stream*);
  void (*release)(Stream*);
  void* private_data;
};

// The specification lets a consumer move these structs, and has it release each one once.
template <class T>
struct Owned : T {
  Owned() : T{} {}
  Owned(Owned&& other) noexcept : T(other) { other.release = nullptr; }
  ~Owned() {
    if (this->release) this->release(this);
  }
};

}  // namespace folded::arrow
