// FlashInfer's kernels on dense f32 rows, as C functions for flashinfer.py. Each enqueues its work
// on `stream`, and returns null or the text of an error.

#include <cuda_runtime.h>

#include <cstdint>
#include <flashinfer/sampling.cuh>
#include <flashinfer/topk.cuh>

namespace sampling = flashinfer::sampling;

constexpr uint32_t THREADS = 128;

static const char* error_text(cudaError_t status) {
  return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
}

static __global__ void look_up_rows(const int32_t* table, int32_t* picks, uint32_t rows,
                                    uint32_t length) {
  const uint32_t row = blockIdx.x * blockDim.x + threadIdx.x;
  if (row < rows) picks[row] = table[row * length + picks[row]];
}

// It never touches its workspace. Dependent launches are FlashInfer's default, where there are any.
extern "C" const char* peer_softmax(float* x, float* out, uint32_t rows, uint32_t length,
                                    float temperature, cudaStream_t stream) {
  int device = 0;
  int major = 0;
  cudaGetDevice(&device);
  cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device);
  return error_text(sampling::OnlineSoftmax<float>(x, out, rows, length, nullptr, temperature,
                                                   nullptr, 0, /*enable_pdl=*/major >= 9, stream));
}

// `states` starts as zeros, and each call leaves it fit for the next.
extern "C" const char* peer_top_k(float* x, float* values, int32_t* indices,
                                  sampling::RadixRowState* states, uint32_t rows, uint32_t length,
                                  uint32_t k, bool sorted, cudaStream_t stream) {
  return error_text(sampling::TopKDispatch<float, int32_t>(
      x, indices, values, rows, k, length, states, sorted, /*deterministic=*/true,
      sampling::TopKTieBreak::None, stream));
}

extern "C" const char* peer_top_p(float* probabilities, int32_t* picks, bool* valid, uint32_t rows,
                                  uint32_t length, float top_p, uint64_t seed,
                                  cudaStream_t stream) {
  return error_text(sampling::TopPSamplingFromProb<float, int32_t>(
      probabilities, picks, valid, nullptr, nullptr, rows, top_p, length, /*deterministic=*/true,
      nullptr, seed, nullptr, 0, stream));
}

// Turns each pick among a row's top k into its token.
extern "C" const char* peer_look_up(const int32_t* table, int32_t* picks, uint32_t rows,
                                    uint32_t length, cudaStream_t stream) {
  look_up_rows<<<(rows - 1) / THREADS + 1, THREADS, 0, stream>>>(table, picks, rows, length);
  return error_text(cudaGetLastError());
}
