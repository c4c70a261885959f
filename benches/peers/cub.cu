// Usage: cub sort|scan|compress ROWS LENGTH
// Prints the median time in microseconds to sort rows of normal f32 keys with u32 payloads, or to
// sum one such row, or to keep a random half of it.

#include <cuda_runtime.h>

#include <algorithm>
#include <climits>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>
#include <cub/device/device_segmented_sort.cuh>
#include <cub/device/device_select.cuh>
#include <string>
#include <vector>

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

// Times a call of CUB's, which given no scratch only reports how much it needs.
template <typename Call>
static float time_call(Call call) {
  size_t bytes = 0;
  CHECK(call(nullptr, bytes));
  void* scratch = allocate<char>(std::max<size_t>(bytes, 1));
  return median_micros([&] { CHECK(call(scratch, bytes)); });
}

template <typename T>
static std::vector<T> download(const T* buffer, size_t count) {
  std::vector<T> values(count);
  CHECK(cudaMemcpy(values.data(), buffer, count * sizeof(T), cudaMemcpyDeviceToHost));
  return values;
}

__global__ void flag_positive(const float* keys, bool* flags, uint32_t count) {
  const uint32_t i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) flags[i] = keys[i] > 0.0f;
}

int main(int argc, char** argv) {
  const std::string job = argc == 4 ? argv[1] : "";
  const long long rows = argc == 4 ? std::strtoll(argv[2], nullptr, 10) : 0;
  const long long length = argc == 4 ? std::strtoll(argv[3], nullptr, 10) : 0;
  const bool known = job == "sort" || (rows == 1 && (job == "scan" || job == "compress"));
  if (!known || rows < 1 || length < 1 || rows > INT_MAX / length) {
    std::fprintf(stderr, "usage: cub sort|scan|compress ROWS LENGTH, with a product below 2^31\n");
    return 2;
  }
  const int count = static_cast<int>(rows * length);
  const int blocks = (count - 1) / THREADS + 1;

  float* keys = allocate<float>(count);
  float* out = allocate<float>(count);
  uint32_t* payloads = allocate<uint32_t>(count);
  uint32_t* order = allocate<uint32_t>(count);
  uint32_t* counter = allocate<uint32_t>(1);
  int* offsets = allocate<int>(rows + 1);
  fill_rows<<<blocks, THREADS>>>(keys, payloads, offsets, count, length);
  CHECK(cudaGetLastError());

  float micros = 0.0f;
  bool right = false;
  if (job == "sort") {
    micros = time_call([&](void* scratch, size_t& bytes) {
      return rows == 1 ? cub::DeviceRadixSort::SortPairs(scratch, bytes, keys, out, payloads, order, count)
                       : cub::DeviceSegmentedSort::StableSortPairs(scratch, bytes, keys, out, payloads, order,
                                                                   count, rows, offsets, offsets + 1);
    });
    CHECK(cudaMemset(counter, 0, sizeof *counter));
    count_faults<<<blocks, THREADS>>>(keys, out, order, count, length, counter);
    CHECK(cudaGetLastError());
    right = download(counter, 1)[0] == 0;
  } else if (job == "scan") {
    micros = time_call([&](void* scratch, size_t& bytes) {
      return cub::DeviceScan::InclusiveSum(scratch, bytes, keys, out, count);
    });
    double sum = 0.0;
    for (float key : download(keys, count)) sum += key;
    right = std::abs(download(out + count - 1, 1)[0] - sum) <= 1e-3 * std::sqrt(count);
  } else {
    bool* flags = allocate<bool>(count);
    flag_positive<<<blocks, THREADS>>>(keys, flags, count);
    micros = time_call([&](void* scratch, size_t& bytes) {
      return cub::DeviceSelect::Flagged(scratch, bytes, keys, flags, out, counter, count);
    });
    std::vector<float> kept = download(keys, count);
    kept.erase(std::remove_if(kept.begin(), kept.end(), [](float key) { return !(key > 0.0f); }), kept.end());
    right = download(out, download(counter, 1)[0]) == kept;
  }
  if (!right) {
    std::fprintf(stderr, "the result is wrong\n");
    return 1;
  }
  std::printf("%.3f\n", micros);
  return 0;
}
