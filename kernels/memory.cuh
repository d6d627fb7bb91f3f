// Shared by the kernels that move memory. A vector is 16 bytes, the widest load of a thread.
#pragma once
#include "stopwatch.cuh"

// Buffers repeat a table of this many vectors (worker/memory/pattern.py). It is a prime, so that no
// two nearby chunks or rows hold the same data.
constexpr u32 PERIOD = 61;

// Never served by L1, and with L2's ordinary policy: one that spared old lines would turn part of
// a DRAM read into cache hits.
__device__ inline uint4 load_past_l1(const uint4* address) {
    uint4 v;
    asm volatile("ld.global.cg.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
                 : "l"(address));
    return v;
}

__device__ inline u64 word_sum(uint4 v) { return u64{v.x} + v.y + v.z + v.w; }

__device__ inline bool same(uint4 a, uint4 b) {
    return a.x == b.x && a.y == b.y && a.z == b.z && a.w == b.w;
}

// A bijection on 32 bits that scatters neighbours.
__device__ inline u32 scramble(u32 x) {
    x = (x ^ x >> 16) * 0x9e3779b1u;
    x = (x ^ x >> 15) * 0x85ebca77u;
    return x ^ x >> 16;
}

// A buffer is a ring of chunks, and a launch covers a window of it, one chunk to a block. Blocks
// start in order, so a chunk comes round again only after all the others, however long the window.
__device__ inline u32 chunk_start(u32 first_chunk, u32 chunks, u32 chunk_vectors) {
    return (first_chunk + blockIdx.x) % chunks * chunk_vectors;
}
