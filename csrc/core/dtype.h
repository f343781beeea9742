// Element types, in DLPack's encoding, and their C++ counterparts.
#pragma once

#include <complex>
#include <cstdint>
#include <cstring>
#include <stdexcept>
#include <string>
#include <type_traits>

namespace folded {

enum class Kind : uint8_t { Int = 0, UInt = 1, Float = 2, BFloat = 4, Complex = 5, Bool = 6 };

struct DType {
  Kind kind;
  uint8_t bits;
  uint16_t lanes = 1;

  constexpr int64_t size() const { return bits / 8 * lanes; }
  constexpr int code() const { return static_cast<int>(kind) << 8 | bits; }
  static constexpr DType from_code(int code) { return {Kind(code >> 8), uint8_t(code)}; }
  constexpr bool operator==(DType other) const { return code() == other.code(); }
  constexpr bool operator!=(DType other) const { return code() != other.code(); }

  // The name as torch spells it.
  std::string name() const {
    if (kind == Kind::Bool) return "bool";
    const char* names[] = {"int", "uint", "float", "", "bfloat", "complex"};
    return (kind < Kind::Bool ? names[int(kind)] : "float") + std::to_string(bits);
  }
};

template <class To, class From>
inline To bit_cast(From from) {
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}

// A boolean for which any byte is a valid value, unlike C++'s bool.
struct Bool {
  uint8_t byte;
};

// The 16-bit conversions have no branches, so that loops over them vectorise. They round to
// nearest, ties to even.
struct BFloat16 {
  uint16_t bits;
  BFloat16() = default;
  explicit BFloat16(float value) : bits(encode(value)) {}
  static uint16_t encode(float value) {
    const auto wide = bit_cast<uint32_t>(value);
    const uint32_t rounded = (wide + 0x7FFF + (wide >> 16 & 1)) >> 16;
    return value != value ? 0x7FC0 : rounded;
  }
  operator float() const { return bit_cast<float>(uint32_t{bits} << 16); }
};

struct Float16 {
  uint16_t bits;
  Float16() = default;
  explicit Float16(float value) : bits(encode(value)) {}
  static uint16_t encode(float value) {
    const auto wide = bit_cast<uint32_t>(value);
    const int32_t size = wide & 0x7FFFFFFF;
    // Adding 0.5 leaves the multiples of 2^-24, which are the subnormals, in the low bits.
    const int32_t tiny = bit_cast<int32_t>(bit_cast<float>(size) + 0.5f) - 0x3F000000;
    const int32_t normal = (size - (112 << 23) + 0xFFF + (size >> 13 & 1)) >> 13;
    int32_t narrow = size < (113 << 23) ? tiny : normal;
    narrow = narrow > 0x7C00 ? 0x7C00 : narrow;
    narrow = size > 0x7F800000 ? 0x7E00 : narrow;
    return narrow | (wide >> 16 & 0x8000);
  }
  operator float() const {
    const int32_t size = (bits & 0x7FFF) << 13;
    const auto tiny = bit_cast<int32_t>(bit_cast<float>(size + (113 << 23)) - 0x1p-14f);
    const int32_t normal = size + (size >= (31 << 23) ? 224 << 23 : 112 << 23);
    const uint32_t wide = size < (1 << 23) ? tiny : normal;
    return bit_cast<float>(wide | uint32_t(bits & 0x8000) << 16);
  }
};

template <class T>
constexpr bool is_narrow_float = std::is_same_v<T, Float16> || std::is_same_v<T, BFloat16>;
template <class T>
constexpr bool is_complex =
    std::is_same_v<T, std::complex<float>> || std::is_same_v<T, std::complex<double>>;

template <class T>
constexpr DType dtype_of() {
  constexpr Kind kind = std::is_same_v<T, Bool>       ? Kind::Bool
                        : std::is_same_v<T, BFloat16> ? Kind::BFloat
                        : is_complex<T>               ? Kind::Complex
                        : !std::is_integral_v<T>      ? Kind::Float
                        : std::is_signed_v<T>         ? Kind::Int
                                                      : Kind::UInt;
  return {kind, sizeof(T) * 8};
}

// Calls `function(T{})` with the one of `Types` that `dtype` names.
template <class... Types, class Function>
void with_type_among(DType dtype, Function&& function) {
  if (!((dtype == dtype_of<Types>() && (function(Types{}), true)) || ...)) {
    throw std::invalid_argument("values of dtype " + dtype.name() + " are not supported");
  }
}

template <class Function>
void with_type(DType dtype, Function&& function) {
  with_type_among<int64_t, float, Bool, double, int32_t, int16_t, int8_t, uint8_t, uint16_t,
                  uint32_t, uint64_t, Float16, BFloat16, std::complex<float>, std::complex<double>>(
      dtype, function);
}

}  // namespace folded
