// C = A * B for row-major square matrices whose size is a multiple of 64. A block of 16 x 16 threads
// makes a 64 x 64 tile, and each thread 4 x 4 of it, which gives long runs of FFMA.
constexpr int TILE = 64, DEPTH = 16, EACH = 4;

extern "C" __global__ void gemm(const float* a, const float* b, float* c, int n) {
  __shared__ float a_tile[DEPTH][TILE], b_tile[DEPTH][TILE];
  const int x = threadIdx.x % 16, y = threadIdx.x / 16;
  const int row = blockIdx.y * TILE, column = blockIdx.x * TILE;
  float sum[EACH][EACH] = {};
  for (int start = 0; start < n; start += DEPTH) {
    for (int i = 0; i < EACH; i++) {
      a_tile[x][y * EACH + i] = a[(row + y * EACH + i) * n + start + x];
      b_tile[y][x * EACH + i] = b[(start + y) * n + column + x * EACH + i];
    }
    __syncthreads();
#pragma unroll
    for (int k = 0; k < DEPTH; k++)
      for (int i = 0; i < EACH; i++)
        for (int j = 0; j < EACH; j++) sum[i][j] += a_tile[k][y * EACH + i] * b_tile[k][x * EACH + j];
    __syncthreads();
  }
  for (int i = 0; i < EACH; i++)
    for (int j = 0; j < EACH; j++) c[(row + y * EACH + i) * n + column + x * EACH + j] = sum[i][j];
}
