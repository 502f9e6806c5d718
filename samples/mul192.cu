// The 384-bit products of 192-bit numbers, in limbs of 32 bits: chains of carries, and no loop.
constexpr int LIMBS = 6;

extern "C" __global__ void mul192(const unsigned* a, const unsigned* b, unsigned* product, int n) {
  const int index = blockIdx.x * blockDim.x + threadIdx.x;
  if (index >= n) return;
  unsigned sum[2 * LIMBS] = {};
#pragma unroll
  for (int i = 0; i < LIMBS; i++) {
    unsigned long long carry = 0;
#pragma unroll
    for (int j = 0; j < LIMBS; j++) {
      carry += (unsigned long long)a[index * LIMBS + i] * b[index * LIMBS + j] + sum[i + j];
      sum[i + j] = carry;
      carry >>= 32;
    }
    sum[i + LIMBS] = carry;
  }
  for (int i = 0; i < 2 * LIMBS; i++) product[index * 2 * LIMBS + i] = sum[i];
}
