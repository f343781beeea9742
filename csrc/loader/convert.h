// Conversions between element types that refuse to lose a value.
#pragma once

#include <cmath>
#include <limits>

#include "core/dtype.h"

namespace folded {

enum class Loss { None, Overflow, Fraction, Rounding, Imaginary };

// The dtype of values of both dtypes together.
DType promote(DType a, DType b);

// Converts `count` values, and stops at the first loss, whose number it leaves in `count`.
// Rounding is a loss only if `exact` is set. Then it is a loss for any integer, and for a float
// below 2^53 that moves by more than a half, since that float may be a time or an id.
Loss convert(const void* in, DType from, void* out, DType to, int64_t& count, bool exact);

// Rounds to the neighbour whose last bit is set, so that rounding again to fewer bits gives what
// rounding once would.
template <class Real>
float round_to_odd(Real value) {
  const float near = float(value);
  const auto bits = bit_cast<uint32_t>(near);
  // Whether the result is inexact and even is a matter of chance, so there is no branch on that.
  const uint32_t moves = (Real(near) != value) & (value == value) & ~bits & 1;
  return bit_cast<float>(bits + moves * (std::abs(Real(near)) < std::abs(value) ? 1 : -1));
}

// The same for an integer that a double cannot hold: its low bits become one that is set if any is.
template <class Number>
double odd_double(Number value) {
  if constexpr (std::is_integral_v<Number>) {
    if (std::abs(double(value)) >= 0x1p53 && value & 0x7FF)
      value = (value & ~Number{0x7FF}) | 0x800;
  }
  return double(value);
}

// `From` is int64_t, uint64_t, double or std::complex<double>, which hold every other type.
template <class To, class From>
inline Loss convert_one(From value, To& out, bool exact) {
  if constexpr (is_complex<To>) {
    typename To::value_type real{}, imaginary{};
    Loss loss;
    if constexpr (is_complex<From>) {
      loss = std::max(convert_one(value.real(), real, exact),
                      convert_one(value.imag(), imaginary, exact));
    } else {
      loss = convert_one(value, real, exact);
    }
    out = {real, imaginary};
    return loss;
  } else if constexpr (is_complex<From>) {
    return value.imag() != 0 ? Loss::Imaginary : convert_one(value.real(), out, exact);
  } else if constexpr (std::is_same_v<To, Bool>) {
    const Loss loss = convert_one(value, out.byte, exact);
    return loss == Loss::None && out.byte > 1 ? Loss::Overflow : loss;
  } else if constexpr (std::is_integral_v<To> && std::is_integral_v<From>) {
    out = To(value);
    return __int128{out} == __int128{value} ? Loss::None : Loss::Overflow;
  } else if constexpr (std::is_integral_v<To>) {
    using Limits = std::numeric_limits<To>;
    if (!(value >= double(Limits::min()) && value < 2 * double(Limits::max() / 2 + 1))) {
      return Loss::Overflow;
    }
    out = To(value);
    return double(out) == value ? Loss::None : Loss::Fraction;
  } else {
    if constexpr (is_narrow_float<To>) {
      out = To(round_to_odd(odd_double(value)));
    } else {
      out = To(value);
    }
    const double stored = out;
    if (__builtin_expect(std::abs(stored - double(value)) > 0.5, false)) {
      if (std::isinf(stored)) return Loss::Overflow;
      if (exact && std::abs(double(value)) < 0x1p53) return Loss::Rounding;
    }
    if constexpr (std::is_integral_v<From>) {
      const bool small = std::abs(stored) < 0x1p62;
      if (exact && (small ? From(stored) != value : __int128(stored) != value)) {
        return Loss::Rounding;
      }
    }
    return Loss::None;
  }
}

// Explains a loss: "300" becomes "300, which uint8 cannot hold".
std::string explain(const std::string& value, Loss loss, DType dtype);

}  // namespace folded
