// A random mix, chosen by SEED as it compiles, of all that has a hazard on some chip.
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#define HAS(name) __has_builtin(__builtin_amdgcn_##name)
#define B(name) __builtin_amdgcn_##name
#define HALF2(x) __builtin_astype(x, half2)
#define HALF4(x, y) __builtin_astype((float2)(x, y), half4)
#define HALF8(x, y) __builtin_astype((float4)(x, y, y, x), half8)
#define INT(x) __builtin_astype(x, int)
#define FLOAT(x) __builtin_astype(x, float)

kernel void mix(global float *data, global float4 *wide, local float *shared, int count) {
    int thread = B(workitem_id_x)();
    float f[4] = {data[thread], data[thread + 64], data[thread + 128], data[thread + 192]};
    float4 small = wide[thread];
    float8 medium = (float8)(small, small);
    float16 large = (float16)(medium, medium);
    double4 precise = __builtin_convertvector(small, double4);
    for (int round = 0; round < count; round++) {
#pragma unroll
        for (uint step = 0; step < 60; step++) {
            uint hash = (SEED * 977 + step + 1) * 2654435761u;
            hash = (hash ^ hash >> 15) * 2246822519u >> 8;
            float x = f[hash & 3], y = f[hash >> 2 & 3], *out = &f[hash >> 4 & 3];
            switch ((hash >> 6) % 32) {
            case 0: *out = x * y + *out; break;
            case 1: *out = B(rcpf)(x) + y; break;
            case 2: *out = B(div_fmasf)(x, y, *out, x < y); break;
            case 3: *out += FLOAT(B(readfirstlane)(INT(x))); break;
            case 4: *out += FLOAT(B(readlane)(INT(x), B(readfirstlane)(INT(y)))); break;
            case 5: *out += data[B(readfirstlane)(INT(x)) + thread]; break;
            case 6: *out += data[INT(x)] * data[INT(y) + step]; break;
            case 7: *out += shared[INT(x)] + shared[thread + 64 * step]; break;
            case 8: shared[INT(x)] = y; break;
            case 9: wide[INT(x)] = small, small = (float4)(y, x, y, *out) * 2; break;
            case 10: if (x < y) data[thread + step] = *out, *out = x - y; break;
            case 11: *out = x < y ? x : *out; break;
            case 12: *out = FLOAT((half2)(HALF2(x).y * HALF2(y).x, HALF2(x).x + HALF2(y).y)); break;
            case 13: *out += FLOAT(B(ds_swizzle)(INT(x), 0x41f)); break;
            case 14: *out += (float)B(fcmpf)(x, y, 4); break;
            case 15: B(s_setreg)(1 | 3 << 11, step & 15), *out += B(s_getreg)(1 | 3 << 11); break;
            case 16: precise.x = precise.y * x + precise.z, *out += precise.w; break;
            case 17: *out += small.y, small.z = x, large.s3 += y; break;
            case 18: *out += large.s5 * medium.s2; break;
#if HAS(update_dpp)
            case 19: *out += FLOAT(B(update_dpp)(INT(y), INT(x), 0x111, 15, 15, false)); break;
#endif
#if HAS(fdot2)
            case 20: *out = B(fdot2)(HALF2(x), HALF2(y), *out, false); break;
#endif
#if HAS(permlane16)
            case 21: *out = FLOAT(B(permlane16)(INT(y), INT(x), count, round, false, false)); break;
#elif HAS(permlane16_swap)
            case 21: *out += FLOAT(B(permlane16_swap)(INT(x), INT(y), false, false)[1]); break;
#endif
#if HAS(mfma_f32_4x4x1f32)
            case 22: small = B(mfma_f32_4x4x1f32)(x, y, small, 0, 0, 0); break;
            case 23: small = B(mfma_f32_16x16x16f16)(HALF4(x, y), HALF4(small.x, y), small, 0, 0, 0); break;
            case 24: large = B(mfma_f32_32x32x8f16)(HALF4(x, y), HALF4(y, x), large, 0, 0, 0); break;
            case 25: large = B(mfma_f32_32x32x2f32)(x, small.x, large, 0, 0, 0); break;
            case 26: small = B(mfma_f32_4x4x4f16)(HALF4(x, y), HALF4(y, x), large.s0123, 0, 0, 0); break;
            case 27: large = B(mfma_f32_16x16x1f32)(x, y, large, 0, 0, 0); break;
#endif
#if HAS(mfma_f64_16x16x4f64) && !defined(__gfx908__)
            case 28: precise = B(mfma_f64_16x16x4f64)(x, precise.x, precise, 0, 0, 0); break;
            case 29: precise.y = B(mfma_f64_4x4x4f64)(x, y, precise.y, 0, 0, 0); break;
#endif
#if HAS(mfma_f32_16x16x32_f16)
            case 30: small = B(mfma_f32_16x16x32_f16)(HALF8(x, y), HALF8(y, x), small, 0, 0, 0); break;
#endif
#if HAS(wmma_f32_16x16x16_f16_w32_gfx12)
            case 22: case 23: medium = B(wmma_f32_16x16x16_f16_w32_gfx12)(__builtin_astype(medium.lo, half8), HALF8(x, y), medium); break;
#elif HAS(wmma_f32_16x16x16_f16_w32)
            case 22: case 23: medium = B(wmma_f32_16x16x16_f16_w32)(__builtin_astype(medium, half16), __builtin_astype(large.lo, half16), medium); break;
#endif
            }
        }
    }
    wide[thread] = small + medium.lo + medium.hi + large.lo.lo + large.hi.hi + (float4)(f[0], f[1], f[2], f[3]);
    data[thread] = precise.x + precise.y + precise.z + precise.w;
}
