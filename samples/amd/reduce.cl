// Sums an array: a loop of loads, a tree in LDS with barriers, and one atomic for each work-group.
#define GROUP 256

__attribute__((reqd_work_group_size(GROUP, 1, 1)))
kernel void reduce(global const int *values, global int *total, int count, int stride) {
    local int partial[GROUP];
    int thread = __builtin_amdgcn_workitem_id_x(), sum = 0;
    for (int i = __builtin_amdgcn_workgroup_id_x() * GROUP + thread; i < count; i += 2 * stride)
        sum += values[i] + 3 * values[i + stride];
    partial[thread] = sum;
    for (int width = GROUP / 2; width; width /= 2) {
        __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
        __builtin_amdgcn_s_barrier();
        __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
        if (thread < width) partial[thread] += partial[thread + width];
    }
    if (!thread) __atomic_fetch_add(total, partial[0], __ATOMIC_RELAXED);
}
