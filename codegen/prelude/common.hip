// Integers are unsigned, so that they wrap. An op that reads a sign casts its operands.
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef signed char s8;
typedef short s16;
typedef int s32;
typedef long long s64;
typedef float f32;
typedef double f64;

#define SB_DEVICE static inline __attribute__((device, always_inline))

template <typename Signed> SB_DEVICE Signed sb_floor_divide(Signed a, Signed b) {
  const Signed quotient = a / b;
  return quotient - (quotient * b != a && (a ^ b) < 0);
}

SB_DEVICE u64 sb_power(u64 base, u64 exponent) {
  u64 product = 1;
  for (; exponent != 0; exponent >>= 1, base *= base)
    product *= exponent & 1 ? base : 1;
  return product;
}

SB_DEVICE f64 sb_maximumf(f64 a, f64 b) { return a > b || a != a ? a : b; }
SB_DEVICE f64 sb_minimumf(f64 a, f64 b) { return a < b || a != a ? a : b; }

// Read with a sign, a true bool is -1.
struct SignedBool {
  s32 value;
  __attribute__((device)) explicit SignedBool(bool bit) : value(-bit) {}
  __attribute__((device)) operator s32() const { return value; }
};

// Both sides are values by now, so this needs no branch.
template <typename T> SB_DEVICE T sb_select(bool condition, T then, T otherwise) { return condition ? then : otherwise; }
