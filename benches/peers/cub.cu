// Usage: cub sort|scan|compress ROWS LENGTH, or cub sort 1 LENGTH LOW HIGH
// Prints the median time in microseconds to sort rows of normal f32 keys with u32 payloads, or to
// sum one such row, or to keep a random half of it. With a range, the keys are uniform i64s.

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
#include <type_traits>
#include <vector>

#define CHECK(call) require_success((call), #call)

constexpr int RUNS = 11;
constexpr int THREADS = 256;
// As in cubeops' own timing, a graph holds enough calls to last this long, which share its start.
constexpr float SAMPLE_MICROS = 2000.0f;
constexpr int MAX_CALLS = 256;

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

// SplitMix64.
__device__ uint64_t random_bits(uint64_t position) {
  uint64_t bits = (position + 1) * 0x9e3779b97f4a7c15ull;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9ull;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebull;
  return bits ^ (bits >> 31);
}

// By Box-Muller.
struct Normal {
  using Key = float;
  __device__ Key operator()(uint64_t bits) const {
    const float u = static_cast<float>((bits >> 40) + 1) / 16777216.0f;
    const float v = static_cast<float>(bits & 0xffffff) / 16777216.0f;
    return sqrtf(-2.0f * logf(u)) * cospif(2.0f * v);
  }
};

struct Uniform {
  using Key = int64_t;
  uint64_t low, span;
  __device__ Key operator()(uint64_t bits) const { return static_cast<Key>(low + bits % span); }
};

template <typename Distribution>
__global__ void draw(Distribution distribution, typename Distribution::Key* keys, uint32_t count) {
  const uint32_t i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) keys[i] = distribution(random_bits(i));
}

static int blocks(int count) { return (count - 1) / THREADS + 1; }

template <typename Distribution>
static typename Distribution::Key* random_keys(Distribution distribution, int count) {
  auto* keys = allocate<typename Distribution::Key>(count);
  draw<<<blocks(count), THREADS>>>(distribution, keys, count);
  CHECK(cudaGetLastError());
  return keys;
}

// A key's payload is its position in its row.
__global__ void number_rows(uint32_t* payloads, int* offsets, uint32_t count, uint32_t length) {
  const uint32_t i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= count) return;
  payloads[i] = i % length;
  if (i == 0) offsets[0] = 0;
  if (i % length == length - 1) offsets[i / length + 1] = static_cast<int>(i + 1);
}

// Counts pairs that are out of stable order, or whose payload does not lead back to their key.
template <typename Key>
__global__ void count_faults(const Key* keys, const Key* sorted, const uint32_t* order,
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
static float median_micros(cudaStream_t stream, Work work) {
  cudaEvent_t marks[RUNS + 1];
  for (cudaEvent_t& mark : marks) CHECK(cudaEventCreate(&mark));
  for (cudaEvent_t mark : marks) {
    work();
    CHECK(cudaEventRecord(mark, stream));
  }
  CHECK(cudaDeviceSynchronize());
  float millis[RUNS];
  for (int i = 0; i < RUNS; ++i) CHECK(cudaEventElapsedTime(&millis[i], marks[i], marks[i + 1]));
  std::sort(millis, millis + RUNS);
  return 1000.0f * millis[RUNS / 2];
}

// Times a call of CUB's, which given no scratch only reports how much it needs. One that `waits`
// for the device cannot be in a graph, and is timed as it is.
template <typename Call>
static float time_call(bool waits, Call call) {
  cudaStream_t stream;
  CHECK(cudaStreamCreate(&stream));
  size_t bytes = 0;
  CHECK(call(nullptr, bytes, stream));
  void* scratch = allocate<char>(std::max<size_t>(bytes, 1));
  const auto run = [&] { CHECK(call(scratch, bytes, stream)); };
  const float once = median_micros(stream, run);
  if (waits) return once;

  const int calls = std::min(static_cast<int>(std::ceil(SAMPLE_MICROS / once)), MAX_CALLS);
  cudaGraph_t graph;
  cudaGraphExec_t replay;
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  for (int i = 0; i < calls; ++i) run();
  CHECK(cudaStreamEndCapture(stream, &graph));
  CHECK(cudaGraphInstantiate(&replay, graph));
  return median_micros(stream, [&] { CHECK(cudaGraphLaunch(replay, stream)); }) / calls;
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

struct Outcome {
  float micros;
  bool right;
};

template <typename Key>
static Outcome sort(const Key* keys, int rows, int length) {
  const int count = rows * length;
  Key* out = allocate<Key>(count);
  uint32_t* payloads = allocate<uint32_t>(count);
  uint32_t* order = allocate<uint32_t>(count);
  uint32_t* faults = allocate<uint32_t>(1);
  int* offsets = allocate<int>(rows + 1);
  number_rows<<<blocks(count), THREADS>>>(payloads, offsets, count, length);
  CHECK(cudaGetLastError());
  const float micros = time_call(rows > 1, [&](void* scratch, size_t& bytes, cudaStream_t stream) {
    if constexpr (std::is_same_v<Key, float>) {
      if (rows > 1) {
        return cub::DeviceSegmentedSort::StableSortPairs(scratch, bytes, keys, out, payloads, order,
                                                         count, rows, offsets, offsets + 1, stream);
      }
    }
    return cub::DeviceRadixSort::SortPairs(scratch, bytes, keys, out, payloads, order, count, 0,
                                           static_cast<int>(8 * sizeof(Key)), stream);
  });
  CHECK(cudaMemset(faults, 0, sizeof *faults));
  count_faults<<<blocks(count), THREADS>>>(keys, out, order, count, length, faults);
  CHECK(cudaGetLastError());
  return {micros, download(faults, 1)[0] == 0};
}

static Outcome scan(const float* keys, int count) {
  float* out = allocate<float>(count);
  const float micros = time_call(false, [&](void* scratch, size_t& bytes, cudaStream_t stream) {
    return cub::DeviceScan::InclusiveSum(scratch, bytes, keys, out, count, stream);
  });
  double sum = 0.0;
  for (float key : download(keys, count)) sum += key;
  return {micros, std::abs(download(out + count - 1, 1)[0] - sum) <= 1e-3 * std::sqrt(count)};
}

static Outcome compress(const float* keys, int count) {
  float* out = allocate<float>(count);
  bool* flags = allocate<bool>(count);
  uint32_t* counter = allocate<uint32_t>(1);
  flag_positive<<<blocks(count), THREADS>>>(keys, flags, count);
  CHECK(cudaGetLastError());
  const float micros = time_call(false, [&](void* scratch, size_t& bytes, cudaStream_t stream) {
    return cub::DeviceSelect::Flagged(scratch, bytes, keys, flags, out, counter, count, stream);
  });
  std::vector<float> kept = download(keys, count);
  kept.erase(std::remove_if(kept.begin(), kept.end(), [](float key) { return !(key > 0.0f); }), kept.end());
  return {micros, download(out, download(counter, 1)[0]) == kept};
}

int main(int argc, char** argv) {
  const auto number = [&](int i) { return i < argc ? std::strtoll(argv[i], nullptr, 10) : 0; };
  const std::string job = argc > 1 ? argv[1] : "";
  const long long rows = number(2), length = number(3), low = number(4), high = number(5);
  const bool uniform = argc == 6 && job == "sort" && rows == 1 && low < high;
  const bool normal = argc == 4 && (job == "sort" || (rows == 1 && (job == "scan" || job == "compress")));
  if (!(uniform || normal) || rows < 1 || length < 1 || rows > INT_MAX / length) {
    std::fprintf(stderr, "usage: cub sort|scan|compress ROWS LENGTH, or cub sort 1 LENGTH LOW HIGH, "
                         "with under 2^31 keys\n");
    return 2;
  }
  const int count = static_cast<int>(rows * length);
  const uint64_t first = low, end = high;
  const Outcome outcome = uniform         ? sort(random_keys(Uniform{first, end - first}, count), 1, count)
                          : job == "sort" ? sort(random_keys(Normal{}, count), rows, length)
                          : job == "scan" ? scan(random_keys(Normal{}, count), count)
                                          : compress(random_keys(Normal{}, count), count);
  if (!outcome.right) {
    std::fprintf(stderr, "the result is wrong\n");
    return 1;
  }
  std::printf("%.3f\n", outcome.micros);
  return 0;
}
