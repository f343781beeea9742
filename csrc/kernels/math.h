// exp and log without calls or branches, so that loops over float32 vectorise.
#pragma once

#include <cmath>
#include <limits>

#include "core/dtype.h"

namespace folded {

inline double exponential(double x) { return std::exp(x); }
inline double logarithm(double x) { return std::log(x); }

// The result is within 2 ulp. Results that would be subnormal are 0.
inline float exponential(float x) {
  // Adding 1.5 * 2^23 rounds to a whole number, which is then in the low bits.
  const float shifted = x * 1.44269504f + 0x1.8p23f, twos = shifted - 0x1.8p23f;
  const float r = x - twos * 0.693145752f - twos * 1.42860682e-6f;
  float series = 1.f / 5040;
  for (float term : {1.f / 720, 1.f / 120, 1.f / 24, 1.f / 6, 0.5f, 1.f, 1.f}) {
    series = series * r + term;
  }
  const float power = bit_cast<float>((bit_cast<uint32_t>(shifted) + 127) << 23);
  const float result = x < -87.3f ? 0.f : series * power;
  return x > 88.3f ? std::numeric_limits<float>::infinity() : result;
}

// `x` must be 0, infinity, NaN or a positive normal number.
inline float logarithm(float x) {
  // x = m * 2^twos, with m between the square roots of 1/2 and of 2.
  const int32_t bits = bit_cast<int32_t>(x), twos = (bits - 0x3F3504F3) >> 23;
  const float m = bit_cast<float>(uint32_t(bits) - (uint32_t(twos) << 23));
  const float z = (m - 1) / (m + 1), zz = z * z;
  const float series = 2 + zz * (2.f / 3 + zz * (2.f / 5 + zz * (2.f / 7 + zz * (2.f / 9))));
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  const float result = x < kInfinity ? twos * 0.693147181f + z * series : x;
  return x == 0 ? -kInfinity : result;
}

}  // namespace folded
