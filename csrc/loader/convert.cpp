#include "loader/convert.h"

#include <algorithm>

namespace folded {
namespace {

int family(DType dtype) {
  switch (dtype.kind) {
    case Kind::Bool:
      return 0;
    case Kind::Int:
    case Kind::UInt:
      return 1;
    case Kind::Complex:
      return 3;
    default:
      return 2;
  }
}

template <class T>
auto widen(T value) {
  if constexpr (std::is_same_v<T, Bool>) {
    return int64_t{value.byte != 0};
  } else if constexpr (is_complex<T>) {
    return std::complex<double>(value);
  } else if constexpr (std::is_same_v<T, uint64_t>) {
    return value;
  } else {
    return std::conditional_t<std::is_integral_v<T>, int64_t, double>(value);
  }
}

// Its arguments are values, so that no store can change them and the loop can be vectorised.
template <class From, class To>
Loss convert_all(const char* in, To* out, int64_t& count, bool exact) {
  const auto read = [in](int64_t i) {
    From value;
    std::memcpy(&value, in + i * sizeof value, sizeof value);  // Arrays need not be aligned.
    return widen(value);
  };
  const int64_t total = count;
  if constexpr (std::is_same_v<From, double> && std::is_same_v<To, float>) {
    // Only a value of 2^24 or more can be lost, and looking for one needs no branch.
    int large = 0;
    for (int64_t i = 0; i < total; ++i) {
      out[i] = float(read(i));
      large |= std::abs(out[i]) >= 0x1p24f;
    }
    if (!large) return Loss::None;
  }
  for (int64_t i = 0; i < total; ++i) {
    const Loss loss = convert_one(read(i), out[i], exact);
    if (loss == Loss::None) continue;
    count = i;
    return loss;
  }
  return Loss::None;
}

}  // namespace

DType promote(DType a, DType b) {
  if (family(a) < family(b) || (family(a) == family(b) && a.bits < b.bits)) std::swap(a, b);
  if (a.kind == Kind::Complex && b == dtype_of<double>()) return dtype_of<std::complex<double>>();
  if (family(a) != family(b) || a.kind == b.kind) return a;
  if (family(a) == 2) return a.bits > 16 ? a : dtype_of<float>();
  if (a.kind == Kind::Int && a.bits > b.bits) return a;
  return {Kind::Int, uint8_t(std::min(2 * a.bits, 64))};
}

Loss convert(const void* in, DType from, void* out, DType to, int64_t& count, bool exact) {
  if (from == to) {
    if (count) std::memcpy(out, in, count * to.size());
    return Loss::None;
  }
  Loss loss = Loss::None;
  with_type(from, [&](auto source) {
    with_type(to, [&](auto target) {
      using From = decltype(source);
      using To = decltype(target);
      loss = convert_all<From>(static_cast<const char*>(in), static_cast<To*>(out), count, exact);
    });
  });
  return loss;
}

std::string explain(const std::string& value, Loss loss, DType dtype) {
  const std::string which = value + ", which " + dtype.name();
  switch (loss) {
    case Loss::Fraction:
      return which + " cannot hold without losing its fraction";
    case Loss::Imaginary:
      return which + " cannot hold without losing its imaginary part";
    case Loss::Rounding:
      return which + " would round; pass dtype= to choose how it is stored";
    default:
      return which + " cannot hold";
  }
}

}  // namespace folded
