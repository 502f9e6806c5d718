// Operands that have to be uniform but may not be. The compiler then loops over their values, and
// tests each with the predicate of R2UR.
#define T threadIdx.x

extern "C" __global__ void masks(unsigned* p, int n) {
#pragma unroll 8
  for (int i = 0; i < n; i++) {
    p[T] += __shfl_sync(p[i], p[T], 1) + __ballot_sync(p[i + 1], p[T] > 7);
    __syncwarp(p[i + 2]);
  }
}

#if __CUDA_ARCH__ >= 800
extern "C" __global__ void barriers(unsigned* p, int n) {
#pragma unroll 8
  for (int i = 0; i < n; i++) {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(p[T + i]));
    if (p[i]) asm volatile("cp.async.mbarrier.arrive.shared.b64 [%0];" ::"r"(p[T + i] + 8));
  }
}
#endif
