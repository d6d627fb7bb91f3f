// A memory test. A word holds (scramble(its index + seed) & keep) ^ flip: with `keep` set, a value
// that no other word has, which finds address faults; with it clear, the constant `flip`.
#include "memory.cuh"

__device__ inline uint4 pattern_at(u32 vector, u32 seed, u32 keep, u32 flip) {
    const auto word = [=](u32 i) { return (scramble(4 * vector + i + seed) & keep) ^ flip; };
    return {word(0), word(1), word(2), word(3)};
}

extern "C" __global__ void __launch_bounds__(1024)
pattern_write(Stamp* stamps, u32 first_chunk, u32 chunks, u32 chunk_vectors, uint4* data, u32 seed,
              u32 keep, u32 flip) {
    Stopwatch watch(stamps);
    const u32 start = chunk_start(first_chunk, chunks, chunk_vectors);
#pragma unroll 1
    for (u32 at = start + threadIdx.x; at < start + chunk_vectors; at += blockDim.x)
        data[at] = pattern_at(at, seed, keep, flip);
    watch.stop();
}

// The checksum counts the vectors that held their value.
extern "C" __global__ void __launch_bounds__(1024)
pattern_verify(Stamp* stamps, u32 first_chunk, u32 chunks, u32 chunk_vectors, const uint4* data,
               u32 seed, u32 keep, u32 flip, u32* first_wrong) {
    Stopwatch watch(stamps);
    const u32 start = chunk_start(first_chunk, chunks, chunk_vectors);
    u32 right = 0;
#pragma unroll 1
    for (u32 at = start + threadIdx.x; at < start + chunk_vectors; at += blockDim.x) {
        if (same(load_past_l1(data + at), pattern_at(at, seed, keep, flip))) ++right;
        else atomicMin(first_wrong, at);
    }
    watch.stop_brief_block(right);
}
