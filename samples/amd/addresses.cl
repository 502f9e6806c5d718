// Every way in which code holds an address: constant data, a variable, the GOT, a function that two
// kernels share, a tail call, and a table of pointers. A private array is indexed through M0.
constant float weights[8] = {1, 2, 3, 5, 8, 13, 21, 34};
global int calls;
__attribute__((visibility("default"), weak)) global int shared_total;
constant float *constant rows[2] = {weights, weights + 4};

__attribute__((noinline)) static float weigh(float value, int which) {
    calls++;
    return value * weights[which & 7];
}

__attribute__((noinline)) static float weigh_half(float value, int which) {
    return weigh(value / 2, which + 1);
}

kernel void scale(global float *values, int count) {
    for (int i = __builtin_amdgcn_workitem_id_x(); i < count; i += 64)
        values[i] = weigh(values[i], i) + rows[i & 1][1];
}

kernel void halve(global float *values) {
    int thread = __builtin_amdgcn_workitem_id_x();
    values[thread] = weigh_half(values[thread], thread);
    shared_total = thread;
}

kernel void pick(global float *values, int which, int where) {
    float16 own = ((global float16 *)values)[__builtin_amdgcn_workitem_id_x()];
    own[where & 15] = 1;
    values[__builtin_amdgcn_workitem_id_x()] = own[which & 15];
}
