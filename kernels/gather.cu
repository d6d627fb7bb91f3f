// Reads that use only a part of what the memory system fetches. Each value is compared with the
// table that filled the buffer, and the checksum counts those that were right.
#include "memory.cuh"

constexpr u32 THREADS = 256;
constexpr u32 IN_FLIGHT = 4;

template <typename Place>
__device__ void gather(Stamp* stamps, u32 first, const uint4* data, const uint4* table,
                       Place place) {
    Stopwatch watch(stamps);
    first += blockIdx.x * THREADS * IN_FLIGHT + threadIdx.x;
    u32 at[IN_FLIGHT];
    uint4 v[IN_FLIGHT];
    for (u32 i = 0; i < IN_FLIGHT; ++i) at[i] = place(first + i * THREADS);
    for (u32 i = 0; i < IN_FLIGHT; ++i) v[i] = load_past_l1(data + at[i]);
    u32 right = 0;
    for (u32 i = 0; i < IN_FLIGHT; ++i) right += same(v[i], __ldg(table + at[i] % PERIOD));
    watch.stop_brief_block(right);
}

// One vector in every `stride`, going round the buffer's `places` such vectors.
extern "C" __global__ void __launch_bounds__(THREADS)
strided_read(Stamp* stamps, u32 first, const uint4* data, const uint4* table, u32 places,
             u32 stride) {
    gather(stamps, first, data, table, [=](u32 n) { return n % places * stride; });
}

// Each pair of threads reads one 32-byte sector, the least that the memory system moves.
extern "C" __global__ void __launch_bounds__(THREADS)
random_read(Stamp* stamps, u32 first, const uint4* data, const uint4* table, u32 sectors) {
    gather(stamps, first, data, table,
           [=](u32 n) { return 2 * __umulhi(scramble(n / 2), sectors) + n % 2; });
}
