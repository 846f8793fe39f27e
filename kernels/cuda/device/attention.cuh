/* Attention on tensor cores, whose scores never leave the registers. A warp takes KQ_TILES tiles
 * of 16 queries through all keys in order, a band at a time, and keeps a running softmax. No sum
 * is shared between warps, so a batch changes no bit. */
#pragma once

#include "kernels/cuda/device/launch.h"
#include "kernels/math/elements.h"

#if __CUDA_ARCH__ < 800
#error "attention in 16-bit floats needs a GPU of compute capability 8.0 or more"
#endif

#define UNROLLED(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)

typedef unsigned short element;

constexpr int BAND = KQ_WIDTH > 64 ? 32 : 64; /* keys */
constexpr int PITCH = KQ_WIDTH + 8;           /* puts successive rows in different banks */
constexpr int HEIGHT = KQ_GPU_ATTENTION_BLOCK / 32 * 16 * KQ_TILES;
constexpr float LOG2_E = 1.44269504F;

typedef element band[BAND][PITCH];

/* One head's matrix. */
struct matrix {
    element *first;
    int row_stride;

    __device__ matrix(const kq_gpu_operand &operand, int stack, int head)
        : first((element *)(operand.address + blockIdx.y * operand.job_stride) +
                stack * operand.strides[0] + head * operand.strides[1]),
          row_stride(operand.strides[2])
    {
    }

    __device__ element *row(int index) const
    {
        return first + index * row_stride;
    }
};

/* A thread holds two rows of each tile, 8 apart, and two adjacent columns of every 8. */
struct tile {
    unsigned queries[KQ_WIDTH / 16][4];
    float scores[BAND / 8][4];
    float sums[KQ_WIDTH / 8][4];
    float most[2];
    float total[2];
    int top; /* the first of its rows */
};

KQ_INLINE float minus_infinity()
{
    return kq_float_of(0xff800000);
}

KQ_INLINE int own_column()
{
    return threadIdx.x % 4 * 2;
}

KQ_INLINE float power_of_two(float exponent)
{
    float power;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(exponent));
    return power;
}

KQ_INLINE unsigned pair_of(float low, float high)
{
    unsigned pair;
    asm("cvt.rn." KQ_PTX_TYPE "x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

KQ_INLINE void multiply_add(float (&sums)[4], const unsigned (&left)[4], const unsigned *right)
{
    asm("mma.sync.aligned.m16n8k16.row.col.f32." KQ_PTX_TYPE "." KQ_PTX_TYPE ".f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right[0]), "r"(right[1]));
}

#define LOAD_FRAGMENTS(form, parts, source)                                                        \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" form ".shared.b16 {%0, %1, %2, %3}, [%4];"        \
                 : "=r"(parts[0]), "=r"(parts[1]), "=r"(parts[2]), "=r"(parts[3])                  \
                 : "r"((unsigned)__cvta_generic_to_shared(source)))

/* Starts the copy of a band. Rows past the end become zeros. */
KQ_INLINE void fetch(band &target, const matrix &source, int first, int length)
{
    constexpr int PACKS = KQ_WIDTH / KQ_GPU_PACK;
    UNROLLED (round, (BAND * PACKS + KQ_GPU_ATTENTION_BLOCK - 1) / KQ_GPU_ATTENTION_BLOCK) {
        unsigned pack = round * KQ_GPU_ATTENTION_BLOCK + threadIdx.x;
        int row = pack / PACKS;
        int column = pack % PACKS * KQ_GPU_PACK;
        if (row < BAND)
            asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                         :
                         : "r"((unsigned)__cvta_generic_to_shared(&target[row][column])),
                           "l"(source.row(min(first + row, length - 1)) + column),
                           "r"(first + row < length ? 16 : 0)
                         : "memory");
    }
}

KQ_INLINE void begin(tile &self, const matrix &queries, int top, int height)
{
    self.top = top;
    UNROLLED (step, KQ_WIDTH / 16)
        UNROLLED (part, 4) {
            const element *row = queries.row(min(top + part % 2 * 8, height - 1));
            self.queries[step][part] =
                *(const unsigned *)&row[step * 16 + part / 2 * 8 + own_column()];
        }
    self.most[0] = self.most[1] = minus_infinity();
}

KQ_INLINE void score(tile (&tiles)[KQ_TILES], const band &keys)
{
    int lane = threadIdx.x % 32;
    UNROLLED (t, KQ_TILES)
        UNROLLED (i, BAND / 2)
            tiles[t].scores[i / 4][i % 4] = 0;
    UNROLLED (step, KQ_WIDTH / 16)
        UNROLLED (group, BAND / 16) {
            unsigned parts[4];
            LOAD_FRAGMENTS(
                "", parts,
                &keys[group * 16 + lane / 16 * 8 + lane % 8][step * 16 + lane / 8 % 2 * 8]);
            UNROLLED (t, KQ_TILES) {
                multiply_add(tiles[t].scores[2 * group], tiles[t].queries[step], parts);
                multiply_add(tiles[t].scores[2 * group + 1], tiles[t].queries[step], parts + 2);
            }
        }
}

/* With a mask, scores are scaled here. Without, that is left to the exponent. */
KQ_INLINE void hide(tile &self, const kq_gpu_attention &call, const matrix &mask, int first)
{
    if (!KQ_HAS_MASK && first + BAND <= call.length)
        return;
    UNROLLED (i, BAND / 2) {
        float &score = self.scores[i / 4][i % 4];
        int key = first + i / 4 * 8 + own_column() + i % 2;
        if (KQ_HAS_MASK) {
            const element *row = mask.row(min(self.top + i % 4 / 2 * 8, call.height - 1));
            element bias = row[min(key, call.length - 1) * call.mask.strides[3]];
            score = fmaf(score, call.scale, KQ_TYPED(kq_widen_)(bias));
        }
        score = key < call.length ? score : minus_infinity();
    }
}

/* Turns one row's scores into weights, and rescales what it has summed so far to match. */
KQ_INLINE void soften(tile &self, int row, float factor)
{
    float most = self.most[row];
    UNROLLED (i, BAND / 4)
        most = fmaxf(most, self.scores[i / 2][2 * row + i % 2]);
    most = fmaxf(most, __shfl_xor_sync(~0U, most, 1));
    most = fmaxf(most, __shfl_xor_sync(~0U, most, 2));
    float shift = most == minus_infinity() ? 0 : most;
    float decay = power_of_two((self.most[row] - shift) * factor);
    self.most[row] = most;
    self.total[row] *= decay;
    UNROLLED (i, KQ_WIDTH / 4)
        self.sums[i / 2][2 * row + i % 2] *= decay;
    UNROLLED (i, BAND / 4) {
        float &score = self.scores[i / 2][2 * row + i % 2];
        score = power_of_two(KQ_HAS_MASK ? (score - shift) * factor
                                         : fmaf(score, factor, -shift * factor));
        self.total[row] += score;
    }
}

KQ_INLINE void accumulate(tile (&tiles)[KQ_TILES], const band &values)
{
    int lane = threadIdx.x % 32;
    UNROLLED (group, BAND / 16) {
        unsigned weights[KQ_TILES][4];
        UNROLLED (t, KQ_TILES)
            UNROLLED (part, 4) {
                const float *pair = &tiles[t].scores[2 * group + part / 2][part % 2 * 2];
                weights[t][part] = pair_of(pair[0], pair[1]);
            }
        UNROLLED (step, KQ_WIDTH / 16) {
            unsigned parts[4];
            LOAD_FRAGMENTS(".trans", parts,
                           &values[group * 16 + lane % 16][step * 16 + lane / 16 * 8]);
            UNROLLED (t, KQ_TILES) {
                multiply_add(tiles[t].sums[2 * step], weights[t], parts);
                multiply_add(tiles[t].sums[2 * step + 1], weights[t], parts + 2);
            }
        }
    }
}

KQ_INLINE void end(const tile &self, int row, const kq_gpu_attention &call, const matrix &attended)
{
    float total = self.total[row];
    total += __shfl_xor_sync(~0U, total, 1);
    total += __shfl_xor_sync(~0U, total, 2);
    if (self.top + row * 8 >= call.height)
        return;
    bool is_void = (call.absorbs_empty && total == 0) || (call.absorbs_nan && isnan(total));
    float share = 1 / total;
    element *target = attended.row(self.top + row * 8) + own_column();
    UNROLLED (i, KQ_WIDTH / 8) {
        unsigned pair = pair_of(self.sums[i][2 * row] * share, self.sums[i][2 * row + 1] * share);
        *(unsigned *)&target[i * 8] = is_void ? 0 : pair;
    }
}

extern "C" __global__ void __launch_bounds__(KQ_GPU_ATTENTION_BLOCK)
    kq_main(const __grid_constant__ kq_gpu_attention call)
{
    __shared__ __align__(16) band key_bands[2];
    __shared__ __align__(16) band value_bands[2];
    if (!call.jobs[blockIdx.y].live)
        return;
    int blocks = (call.height + HEIGHT - 1) / HEIGHT;
    int stack = blockIdx.x / blocks / call.heads;
    int head = blockIdx.x / blocks % call.heads;
    int top =
        blockIdx.x % blocks * HEIGHT + threadIdx.x / 32 * 16 * KQ_TILES + threadIdx.x % 32 / 4;
    matrix keys(call.keys, stack, head);
    matrix values(call.values, stack, head);
    fetch(key_bands[0], keys, 0, call.length);
    fetch(value_bands[0], values, 0, call.length);
    tile tiles[KQ_TILES] = {};
    UNROLLED (t, KQ_TILES)
        begin(tiles[t], matrix(call.queries, stack, head), top + 16 * t, call.height);
    for (int first = 0, turn = 0; first < call.length; first += BAND, turn ^= 1) {
        asm volatile("cp.async.wait_all;" ::: "memory");
        __syncthreads();
        if (first + BAND < call.length) {
            fetch(key_bands[turn ^ 1], keys, first + BAND, call.length);
            fetch(value_bands[turn ^ 1], values, first + BAND, call.length);
        }
        score(tiles, key_bands[turn]);
        UNROLLED (t, KQ_TILES) {
            hide(tiles[t], call, matrix(call.mask, stack, head), first);
            UNROLLED (row, 2)
                soften(tiles[t], row, KQ_HAS_MASK ? LOG2_E : call.scale * LOG2_E);
        }
        accumulate(tiles, value_bands[turn]);
    }
    UNROLLED (t, KQ_TILES)
        UNROLLED (row, 2)
            end(tiles[t], row, call, matrix(call.attended, stack, head));
}
