// Each block of 256 threads sums its share of the values: shuffles, shared memory and a barrier.
__device__ float warp_sum(float value) {
  for (int distance = 16; distance; distance /= 2) value += __shfl_down_sync(~0u, value, distance);
  return value;
}

extern "C" __global__ void __launch_bounds__(256) reduce(const float* values, float* sums, int n) {
  __shared__ float partial[8];
  float sum = 0;
  for (int i = blockIdx.x * 256 + threadIdx.x; i < n; i += gridDim.x * 256) sum += values[i];
  sum = warp_sum(sum);
  if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = sum;
  __syncthreads();
  if (threadIdx.x >= 32) return;
  sum = warp_sum(threadIdx.x < 8 ? partial[threadIdx.x] : 0);
  if (threadIdx.x == 0) sums[blockIdx.x] = sum;
}
