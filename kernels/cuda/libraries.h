/* NVIDIA's libraries, opened at run time: kernels must compile where there is no driver. */
#pragma once

#include <cublasLt.h>
#include <cuda.h>
#include <cufft.h>
#include <nvrtc.h>

#ifdef KQ_HAS_CUDNN
#include <cudnn.h>
#endif

#include "common/error.h"

// clang-format off
#define KQ_DRIVER_FUNCTIONS(X)                                                                     \
    X(cuInit) X(cuGetErrorName) X(cuGetErrorString) X(cuDeviceGet) X(cuDeviceGetName)              \
    X(cuDeviceGetAttribute) X(cuDevicePrimaryCtxRetain) X(cuDeviceGetCount)                        \
    X(cuCtxSetCurrent) X(cuCtxSynchronize)                                                         \
    X(cuMemGetInfo) X(cuMemAlloc) X(cuMemFree) X(cuMemHostAlloc) X(cuMemFreeHost)                  \
    X(cuMemcpyAsync) X(cuMemsetD32Async)                                                           \
    X(cuModuleLoadData) X(cuModuleUnload) X(cuModuleGetFunction)                                   \
    X(cuFuncSetAttribute) X(cuFuncGetAttribute) X(cuLaunchKernel)                                  \
    X(cuStreamCreate) X(cuStreamDestroy) X(cuStreamSynchronize) X(cuStreamWaitEvent)               \
    X(cuStreamBeginCapture) X(cuStreamEndCapture)                                                  \
    X(cuEventCreate) X(cuEventDestroy) X(cuEventRecord) X(cuEventQuery) X(cuEventSynchronize)      \
    X(cuEventElapsedTime)                                                                          \
    X(cuGraphInstantiate) X(cuGraphGetNodes) X(cuGraphDestroy) X(cuGraphLaunch)                    \
    X(cuGraphExecDestroy)

#define KQ_NVRTC_FUNCTIONS(X)                                                                      \
    X(nvrtcVersion) X(nvrtcGetErrorString) X(nvrtcCreateProgram) X(nvrtcDestroyProgram)            \
    X(nvrtcCompileProgram) X(nvrtcGetProgramLogSize) X(nvrtcGetProgramLog)                         \
    X(nvrtcGetCUBINSize) X(nvrtcGetCUBIN)

#define KQ_BLAS_FUNCTIONS(X)                                                                       \
    X(cublasLtGetVersion) X(cublasLtGetStatusName) X(cublasLtCreate) X(cublasLtDestroy)            \
    X(cublasLtMatmulDescCreate) X(cublasLtMatmulDescSetAttribute) X(cublasLtMatmulDescDestroy)     \
    X(cublasLtMatrixLayoutCreate) X(cublasLtMatrixLayoutSetAttribute)                              \
    X(cublasLtMatrixLayoutDestroy) X(cublasLtMatmulPreferenceCreate)                               \
    X(cublasLtMatmulPreferenceSetAttribute) X(cublasLtMatmulPreferenceDestroy)                     \
    X(cublasLtMatmulAlgoGetHeuristic) X(cublasLtMatmulAlgoCheck)                                   \
    X(cublasLtMatmulAlgoConfigGetAttribute) X(cublasLtMatmul)

#define KQ_FFT_FUNCTIONS(X)                                                                        \
    X(cufftGetVersion) X(cufftCreate) X(cufftDestroy) X(cufftSetAutoAllocation)                    \
    X(cufftMakePlan1d) X(cufftSetStream) X(cufftSetWorkArea) X(cufftExecR2C) X(cufftExecC2C)

#ifdef KQ_HAS_CUDNN
#define KQ_DNN_FUNCTIONS(X)                                                                        \
    X(cudnnGetVersion) X(cudnnGetErrorString) X(cudnnCreate) X(cudnnDestroy) X(cudnnSetStream)     \
    X(cudnnBackendCreateDescriptor) X(cudnnBackendDestroyDescriptor) X(cudnnBackendSetAttribute)   \
    X(cudnnBackendGetAttribute) X(cudnnBackendFinalize) X(cudnnBackendExecute)
#else
#define KQ_DNN_FUNCTIONS(X)
#endif
// clang-format on

#define KQ_DECLARE_FUNCTION(name) __typeof__(name) *(name);

/* A library's functions are set once kq_library_load has succeeded for it. */
extern struct kq_nvidia {
    KQ_DRIVER_FUNCTIONS(KQ_DECLARE_FUNCTION)
    KQ_NVRTC_FUNCTIONS(KQ_DECLARE_FUNCTION)
    KQ_BLAS_FUNCTIONS(KQ_DECLARE_FUNCTION)
    KQ_FFT_FUNCTIONS(KQ_DECLARE_FUNCTION)
    KQ_DNN_FUNCTIONS(KQ_DECLARE_FUNCTION)
} nv;

typedef enum {
    KQ_LIBRARY_DRIVER,
    KQ_LIBRARY_NVRTC,
    KQ_LIBRARY_NVRTC_BUILTINS,
    KQ_LIBRARY_BLAS,
    KQ_LIBRARY_FFT,
    KQ_LIBRARY_DNN,
} kq_library;

/* Any thread may call it, any number of times. Fails with KQ_ERR_UNAVAILABLE. */
bool kq_library_load(kq_library library, kq_error *err);

/* The folder of the toolkit's headers, or NULL. Release with g_free. */
char *kq_toolkit_includes(void);

/* Turns a failure of the driver into "WHAT: CUDA_ERROR_NAME (its text)", with the code
 * KQ_ERR_MEMORY, KQ_ERR_INVALID if only the request was at fault, or else KQ_ERR_DEVICE. */
bool kq_cuda_ok(CUresult result, const char *what, kq_error *err);
