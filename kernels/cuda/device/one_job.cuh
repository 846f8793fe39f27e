/* Makes a user's kernel a device function that sees one job's grid. source.c then calls it.
 *
 * Jobs run along the grid's z. If the kernel needs z itself (KQ_USES_Z), they lie end to end
 * along x. */
#pragma once

#include "kernels/cuda/device/launch.h"

#if KQ_USES_Z
static __shared__ unsigned kq_grid_width;

static __device__ __forceinline__ unsigned kq_enter_job(unsigned grid_width)
{
    if (threadIdx.x == 0 && threadIdx.y == 0 && threadIdx.z == 0)
        kq_grid_width = grid_width;
    __syncthreads();
    return blockIdx.x / grid_width;
}

static __device__ __forceinline__ uint3 kq_block_index()
{
    return uint3{blockIdx.x % kq_grid_width, blockIdx.y, blockIdx.z};
}

static __device__ __forceinline__ dim3 kq_grid_size()
{
    return dim3(kq_grid_width, gridDim.y, gridDim.z);
}
#else
static __device__ __forceinline__ unsigned kq_enter_job(unsigned)
{
    return blockIdx.z;
}

static __device__ __forceinline__ uint3 kq_block_index()
{
    return uint3{blockIdx.x, blockIdx.y, 0};
}

static __device__ __forceinline__ dim3 kq_grid_size()
{
    return dim3(gridDim.x, gridDim.y, 1);
}
#endif

/* Becomes whichever pointer the kernel declares. */
struct kq_pointer {
    char *address;

    __device__ kq_pointer(kq_gpu_arg arg, unsigned job)
        : address((char *)arg.value + job * arg.job_stride)
    {
    }

    template <typename T> __device__ operator T *() const
    {
        return (T *)address;
    }
};

/* Becomes whichever 16-bit float type the kernel declares. */
struct kq_short_float {
    unsigned short bits;

    template <typename T> __device__ operator T() const
    {
        static_assert(sizeof(T) == sizeof bits, "declare it as __half or __nv_bfloat16");
        return *(const T *)&bits;
    }
};

/* The real kernel, which must spell out what the macros below no longer say. */
#define KQ_CALLER(threads, arg_count)                                                              \
    extern "C" __attribute__((global, launch_bounds(threads))) void kq_main(                       \
        const kq_gpu_job *kq_jobs, unsigned kq_width, kq_list<kq_gpu_arg, arg_count> kq_args)

#undef __global__
#undef __launch_bounds__
#undef __grid_constant__
#define __global__ __device__ __forceinline__
#define __launch_bounds__(...)
#define __grid_constant__
#define blockIdx (kq_block_index())
#define gridDim (kq_grid_size())
