// Shared by the arithmetic kernels. Each computes D = rounds * (A[0] + A[1]) * B^T with two
// multiplications a round, from operands that stay on the SM. A team is the threads that hold one
// D between them, and every team computes the same one. worker/tensor/operands.py builds the
// operands.
#pragma once
#include "stopwatch.cuh"

constexpr u32 MOST_THREADS = 512;
constexpr u32 ROW_WORDS = 8;  // every instruction takes 32 bytes of each row of A

#define PRODUCT_KERNEL(name, ...)                                                                \
    extern "C" __global__ void __launch_bounds__(MOST_THREADS, 1)                                \
    name(Stamp* stamps, u32 rounds, const u32* a, const u32* b, const u32* a_scales,             \
         const u32* b_scales, u32 metadata, u32* results, u32* block_sms) {                      \
        __VA_ARGS__({stamps, rounds, a, b, a_scales, b_scales, metadata, results, block_sms});   \
    }

struct Product {
    Stamp* stamps;
    u32 rounds;
    const u32* a;         // [2][M][ROW_WORDS]
    const u32* b;         // [N][ROW_WORDS], or twice as wide against a sparse A
    const u32* a_scales;  // [M], a byte for each block of a row
    const u32* b_scales;  // [N]
    u32 metadata;         // which places of a sparse A are filled, the same for every row
    u32* results;         // [teams in the grid][M][N], or null when the checksum is enough
    u32* block_sms;       // [blocks], with `results`
};

// The PTX manual's layout for 16 rows of A, which in words is the same at every precision: lane l
// has rows l / 4 and l / 4 + 8, and of each the words l % 4 and l % 4 + 4.
__device__ inline uint4 a_fragment(const u32* rows) {
    const u32* word = rows + threadIdx.x % 32 / 4 * ROW_WORDS + threadIdx.x % 4;
    return {word[0], word[8 * ROW_WORDS], word[4], word[8 * ROW_WORDS + 4]};
}

// Calls stretch(n) for n rounds at a time, with a sign of life in between.
template <typename Stretch>
__device__ void run_rounds(Stopwatch& watch, u32 rounds, Stretch stretch) {
    constexpr u32 ROUNDS_PER_BEAT = 32;
#pragma unroll 1
    for (u32 done = 0; done < rounds; done += ROUNDS_PER_BEAT) {
        stretch(min(ROUNDS_PER_BEAT, rounds - done));
        watch.beat();
    }
}

// Gathers a thread's elements of D into a checksum, weighted by place so that a swap shows.
template <u32 M, u32 N, u32 TEAM>
struct Results {
    u32* tile = nullptr;
    u64 checksum = 0;

    __device__ explicit Results(const Product& p) {
        if (!p.results) return;
        tile = p.results + (blockIdx.x * blockDim.x + threadIdx.x) / TEAM * M * N;
        if (threadIdx.x == 0) p.block_sms[blockIdx.x] = sm_id();
    }

    __device__ void add(u32 row, u32 column, u32 bits) {
        const u32 place = row * N + column;
        checksum += u64{bits} * (place % 251 + 1);
        if (tile) tile[place] = bits;
    }

    // The manual's layout for a 16 by 8 piece of D.
    __device__ void add_fragment(u32 first_row, u32 first_column, const u32* d) {
        const u32 row = first_row + threadIdx.x % 32 / 4;
        const u32 column = first_column + threadIdx.x % 4 * 2;
        for (u32 i = 0; i < 4; ++i) add(row + i / 2 * 8, column + i % 2, d[i]);
    }
};
