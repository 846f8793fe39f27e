/* Pipelines with users' kernels, which one suite compiles and another runs. */
#pragma once

/* Each block of a 3-D grid reports its place, through shared memory. Then come the arguments. */
#define GRID_PIPELINE                                                                              \
    "{'name': 'grid', 'dims': {'n': 64}, 'outputs': ['places', 'echo'], 'inputs': {"               \
    " 'x': {'dtype': 'int8', 'shape': ['n']}, 'wide': {'dtype': 'float64', 'shape': []},"          \
    " 'narrow': {'dtype': 'float16', 'shape': []}},"                                               \
    " 'steps': [{'op': 'Kernel', 'in': ['x', 'wide', 'narrow'], 'out': ['places', 'echo'],"        \
    "  'attrs': {'source': 'src/grid.cu', 'headers': ['src/code.cuh'], 'entry': 'grid',"           \
    "   'threads': ['2*n-1', 3, 4], 'block': [2, 1, 2], 'shared_bytes': 100000,"                   \
    "   'args': ['x', 'wide', 'narrow', '$seed', 'n+1', 'places', 'echo'],"                        \
    "   'out_types': [{'dtype': 'int32', 'shape': [2, 3, 'n']},"                                   \
    "                 {'dtype': 'float64', 'shape': [7]}]}}],"                                     \
    " 'sources': {'src/code.cuh': '__device__ int code(dim3 v) {"                                  \
    "   return 10000 * v.z + 100 * v.y + v.x; }',"                                                 \
    "  'src/grid.cu': '#include <cuda_fp16.h>\\n#include \\'code.cuh\\'\\n"                        \
    "   extern \\'C\\' __global__ void __launch_bounds__(4) grid(const signed char *x,"            \
    "     double wide, __half narrow, unsigned long long seed, int more, int *places,"             \
    "     double *__restrict__ echo) {"                                                            \
    "    extern __shared__ int board[];"                                                           \
    "    if (threadIdx.x == 1 && threadIdx.z == 1) board[24999] = code(blockIdx);"                 \
    "    __syncthreads();"                                                                         \
    "    if (threadIdx.x || threadIdx.z) return;"                                                  \
    "    places[(blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x] += board[24999];"  \
    "    if (code(blockIdx)) return;"                                                              \
    "    echo[0] = x[more - 2]; echo[1] = wide; echo[2] = (float)narrow; echo[3] = seed;"          \
    "    echo[4] = code(gridDim); echo[5] = (unsigned long long)x % 32; }'}}"

/* Counts, across jobs and launches, how often it has run. It traps if its input is negative. */
#define TALLY_PIPELINE                                                                             \
    "{'name': 'tally', 'outputs': ['y'], 'inputs': {'x': {'dtype': 'int32', 'shape': []}},"        \
    " 'steps': [{'op': 'Kernel', 'in': ['x'], 'out': ['y'], 'attrs': {'source': 't.cu',"           \
    "  'entry': 'tally', 'threads': [1], 'block': [1], 'args': ['x', 'y'],"                        \
    "  'out_types': [{'dtype': 'int32', 'shape': []}]}}],"                                         \
    " 'sources': {'t.cu': '__device__ int runs; extern \\'C\\' __global__ void tally(int x,"       \
    "  int *y) { if (x < 0) __trap(); *y = atomicAdd(&runs, 1) + 1; }'}}"
