// Usage: cub ROWS LENGTH
// Sorts rows of normal f32 keys with u32 payloads and prints the median time in microseconds.

#include <cuda_runtime.h>

#include <algorithm>
#include <climits>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_segmented_sort.cuh>

#define CHECK(call) require_success((call), #call)

constexpr int RUNS = 11;
constexpr int THREADS = 256;

static void require_success(cudaError_t status, const char* call) {
  if (status != cudaSuccess) {
    std::fprintf(stderr, "%s: %s\n", call, cudaGetErrorString(status));
    std::exit(1);
  }
}

// Buffers live until the process ends.
template <typename T>
static T* allocate(size_t count) {
  void* buffer = nullptr;
  CHECK(cudaMalloc(&buffer, count * sizeof(T)));
  return static_cast<T*>(buffer);
}

// SplitMix64 of the position, then Box-Muller.
__device__ float normal_key(uint64_t position) {
  uint64_t bits = (position + 1) * 0x9e3779b97f4a7c15ull;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9ull;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebull;
  bits ^= bits >> 31;
  const float u = static_cast<float>((bits >> 40) + 1) / 16777216.0f;
  const float v = static_cast<float>(bits & 0xffffff) / 16777216.0f;
  return sqrtf(-2.0f * logf(u)) * cospif(2.0f * v);
}

// A key's payload is its position in its row.
__global__ void fill_rows(float* keys, uint32_t* payloads, int* offsets, uint32_t count,
                          uint32_t length) {
  const uint32_t i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= count) return;
  keys[i] = normal_key(i);
  payloads[i] = i % length;
  if (i == 0) offsets[0] = 0;
  if (i % length == length - 1) offsets[i / length + 1] = static_cast<int>(i + 1);
}

// Counts pairs that are out of stable order, or whose payload does not lead back to their key.
__global__ void count_faults(const float* keys, const float* sorted, const uint32_t* order,
                             uint32_t count, uint32_t length, uint32_t* faults) {
  const uint32_t i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= count) return;
  const uint32_t row_start = i - i % length;
  const bool paired = order[i] < length && keys[row_start + order[i]] == sorted[i];
  const bool ordered = i == row_start || sorted[i - 1] < sorted[i] ||
                       (sorted[i - 1] == sorted[i] && order[i - 1] < order[i]);
  if (!paired || !ordered) atomicAdd(faults, 1u);
}

// The first call is a warm-up. It also keeps the device busy while the next is enqueued.
template <typename Work>
static float median_micros(Work work) {
  cudaEvent_t marks[RUNS + 1];
  for (cudaEvent_t& mark : marks) CHECK(cudaEventCreate(&mark));
  for (cudaEvent_t mark : marks) {
    work();
    CHECK(cudaEventRecord(mark));
  }
  CHECK(cudaDeviceSynchronize());
  float millis[RUNS];
  for (int i = 0; i < RUNS; ++i) CHECK(cudaEventElapsedTime(&millis[i], marks[i], marks[i + 1]));
  std::sort(millis, millis + RUNS);
  return 1000.0f * millis[RUNS / 2];
}

int main(int argc, char** argv) {
  const long long rows = argc == 3 ? std::strtoll(argv[1], nullptr, 10) : 0;
  const long long length = argc == 3 ? std::strtoll(argv[2], nullptr, 10) : 0;
  if (rows < 1 || length < 1 || rows > INT_MAX / length) {
    std::fprintf(stderr, "usage: cub ROWS LENGTH, both positive, their product below 2^31\n");
    return 2;
  }
  const int count = static_cast<int>(rows * length);
  const int blocks = (count - 1) / THREADS + 1;

  float* keys = allocate<float>(count);
  float* sorted = allocate<float>(count);
  uint32_t* payloads = allocate<uint32_t>(count);
  uint32_t* order = allocate<uint32_t>(count);
  int* offsets = allocate<int>(rows + 1);
  fill_rows<<<blocks, THREADS>>>(keys, payloads, offsets, count, length);
  CHECK(cudaGetLastError());

  // Given no scratch, CUB only reports how much it needs.
  size_t bytes = 0;
  const auto sort_pairs = [&](void* scratch) {
    if (rows == 1) {
      CHECK(cub::DeviceRadixSort::SortPairs(scratch, bytes, keys, sorted, payloads, order, count));
    } else {
      CHECK(cub::DeviceSegmentedSort::StableSortPairs(scratch, bytes, keys, sorted, payloads, order,
                                                      count, rows, offsets, offsets + 1));
    }
  };
  sort_pairs(nullptr);
  void* storage = allocate<char>(std::max<size_t>(bytes, 1));
  const float micros = median_micros([&] { sort_pairs(storage); });

  uint32_t faults = 0;
  uint32_t* device_faults = allocate<uint32_t>(1);
  CHECK(cudaMemset(device_faults, 0, sizeof faults));
  count_faults<<<blocks, THREADS>>>(keys, sorted, order, count, length, device_faults);
  CHECK(cudaGetLastError());
  CHECK(cudaMemcpy(&faults, device_faults, sizeof faults, cudaMemcpyDeviceToHost));
  if (faults != 0) {
    std::fprintf(stderr, "%u of %d pairs are out of place\n", faults, count);
    return 1;
  }
  std::printf("%.3f\n", micros);
  return 0;
}
