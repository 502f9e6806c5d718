// More hidden code addresses: a table of functions, and a return address that recursion spills.
__device__ __noinline__ float square(float x) { return x * x + 1; }
__device__ __noinline__ float third(float x) { return x / 3; }
__device__ __noinline__ float both(float x) { return square(x) + 2 * third(x); }
__device__ float (*table[3])(float) = {square, third, both};

extern "C" __global__ void dispatch(const int* choices, float* values) {
  values[threadIdx.x] = table[choices[threadIdx.x] % 3](values[threadIdx.x]);
}

__device__ __noinline__ int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }

extern "C" __global__ void recurse(const int* depths, int* results) {
  results[threadIdx.x] = fibonacci(depths[threadIdx.x]);
}
