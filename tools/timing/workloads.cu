// Long sequences that the compiler expands by itself: they pair instructions in ways that chains of
// single operations do not. The kernels are never run.
#define KERNEL extern "C" __global__ void
#define T threadIdx.x
using u32 = unsigned;
using u64 = unsigned long long;

#define UNARY(name, type) \
  KERNEL name##_once(type* p) { p[T] = name(p[T]); } \
  KERNEL name##_twice(type* p, type x, int n) { \
    for (int i = 0; i < n; i++) p[T + i] = name(p[T] * x) + (p[i] < x ? name(p[T + 1]) : name(x + i)); \
  }
#define BOTH(name) UNARY(name, double) UNARY(name##f, float)
BOTH(exp) BOTH(log) BOTH(sin) BOTH(cospi) BOTH(tan) BOTH(atan) BOTH(sqrt) BOTH(rsqrt) BOTH(cbrt)
BOTH(erf) BOTH(erfcinv) BOTH(lgamma) BOTH(tgamma) BOTH(normcdfinv) BOTH(round) BOTH(j1) BOTH(asinh)

KERNEL binary(double* p, float* f, double x, int n) {
  for (int i = 0; i < n; i++) {
    double s, c;
    sincospi(p[T + i], &s, &c);
    p[T] = pow(s, c) + fmod(p[T], x) + atan2(c, x) + hypot(s, x) + ldexp(c, i) + s / c;
    sincos(x * i, &s, &c);
    f[T] = powf(f[T], s) + fmodf(f[T], c) + remainderf(f[i], x) + f[i] / f[T];
  }
}

template <class V> __device__ V divisions(V a, V b, V c) {
  return a / b + a % c + (a * b) % V(4294967087u) + b / 7 + c % 1000003 + a / (b + c);
}

KERNEL integers(u64* w, u32* p, u64 x, u32 y, int n) {
  for (int i = 0; i < n; i++) {
    w[T] = divisions(w[T], w[i], x) + divisions<long long>(x, i + blockIdx.x, w[T]);
    p[T] = divisions(p[T], p[i], y) + divisions<int>(y, i + blockIdx.x, n);
    unsigned __int128 product = (unsigned __int128)w[T] * w[i] + x;
    w[T + 1] = product / (x + T) + (product >> y) + __umul64hi(w[T + 2], p[T]);
  }
}

// Arrays that are indexed at run time live in local memory, here at a uniform address.
KERNEL local(u32* p, u32 n) {
  u32 table[160];
  for (u32 i = 0; i < n; i++) table[i % 160] = p[T + i];
  for (u32 i = 0; i < n; i++)
    for (u32 j = 0; j < p[i]; j++) p[T] ^= table[5 * j] & table[5 * j + 1] & table[5 * j + 4];
}
