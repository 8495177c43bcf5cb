// Reading and writing images in any Format.
#include "compute/grid.cuh"
#include "detection/networks/fused/layout.py"

using Half = unsigned short;  // without CUDA's header for it

__device__ inline Half to_half(float value) {
  Half half;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(value));
  return half;
}

__device__ inline float to_float(Half half) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(half));
  return value;
}

__device__ inline float relu(float value) { return value < 0 ? 0 : value; }  // keeps NaN

// Neighbouring channels, which move in one access.
template <class T, int N>
struct alignas(N * sizeof(T)) Run {
  T at[N];
};

using Group = Run<float, GROUP>;

struct Image {
  FIELDS(Image)

  __device__ int cells() const { return rows * columns; }

  __device__ int cell_bytes() const {
    if (format == FLOAT) return channels * sizeof(float);
    if (format == HALF) return channels * sizeof(Half);
    return channels * sizeof(Half) * (format == SPLIT ? 3 : 2);
  }

  template <class T, int N>
  __device__ Run<T, N>& run(int cell, int index) const {
    return *(Run<T, N>*)(data + i64(cell) * cell_bytes() + index * sizeof(T));
  }

  __device__ Group load(int cell, int channel) const {
    if (format == FLOAT) return run<float, GROUP>(cell, channel);
    const Run<Half, GROUP> first = run<Half, GROUP>(cell, channel);
    Group values;
    for (int i = 0; i < GROUP; ++i) values.at[i] = to_float(first.at[i]);
    if (format != HALF) {
      const Run<Half, GROUP> high = run<Half, GROUP>(cell, channels + channel);
      for (int i = 0; i < GROUP; ++i)
        values.at[i] = (values.at[i] / LOW_SCALE + to_float(high.at[i])) / SPLIT_SCALE;
    }
    return values;
  }

  template <int N>
  __device__ void store(int cell, int channel, const Run<float, N>& values) const {
    if (format == FLOAT) {
      run<float, N>(cell, channel) = values;
    } else if (format == HALF) {
      Run<Half, N> rounded;
      for (int i = 0; i < N; ++i) rounded.at[i] = to_half(values.at[i]);
      run<Half, N>(cell, channel) = rounded;
    } else {
      Run<Half, N> low, high;
      for (int i = 0; i < N; ++i) {
        const float value = values.at[i] * SPLIT_SCALE;
        high.at[i] = to_half(value);
        low.at[i] = to_half((value - to_float(high.at[i])) * LOW_SCALE);
      }
      run<Half, N>(cell, channel) = low;
      run<Half, N>(cell, channels + channel) = high;
      if (format == SPLIT) run<Half, N>(cell, 2 * channels + channel) = high;
    }
  }
};
