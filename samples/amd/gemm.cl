// One tile of a matrix product, with MFMA or WMMA where the chip has them.
#pragma OPENCL EXTENSION cl_khr_fp16 : enable

#if __has_builtin(__builtin_amdgcn_mfma_f32_16x16x16f16)
typedef half4 factor;
typedef float4 tile;
#define MULTIPLY(a, b, c) __builtin_amdgcn_mfma_f32_16x16x16f16(a, b, c, 0, 0, 0)
#elif __has_builtin(__builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12)
typedef half8 factor;
typedef float8 tile;
#define MULTIPLY __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12
#elif __has_builtin(__builtin_amdgcn_wmma_f32_16x16x16_f16_w32)
typedef half16 factor;
typedef float8 tile;
#define MULTIPLY __builtin_amdgcn_wmma_f32_16x16x16_f16_w32
#else
typedef float4 factor;
typedef float4 tile;
#define MULTIPLY(a, b, c) (a.x * b + a.y * b.wzyx + c)
#endif

kernel void gemm(global const factor *a, global const factor *b, global tile *c, int depth, float scale) {
    int thread = __builtin_amdgcn_workitem_id_x();
    tile left = 0, right = 0;
    for (int k = 0; k < depth; k++) {
        factor row = a[k * 64 + thread], first = b[k * 128 + thread], second = b[k * 128 + 64 + thread];
        left = MULTIPLY(row, first, left);
        right = MULTIPLY(row, second, right);
    }
    c[thread] = left * scale;
    c[thread + 64] = right * scale;
}
