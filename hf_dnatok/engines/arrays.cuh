// What a translated kernel has for an array: contiguous, with 64-bit indices.
//
// CuPy's own CArray arrives as a struct, so the compiler must assume that any store changes any array.
// These are built from `__restrict__` parameters, which lets it use the read-only cache and load ahead.

#ifndef CHECKED  // the tests' emulator checks every index
#define CHECKED(index, size) (index)
#endif

template <typename T, int ndim> struct Array {
  T *data;
  long long sizes[ndim];

  __device__ const long long *shape() const { return sizes; }
  __device__ STD::pair<long long, long long> get_shape() const { return STD::make_pair(sizes[0], sizes[1]); }
  __device__ T &operator[](long long i) const { return data[CHECKED(i, sizes[0])]; }
  template <typename Pair> __device__ T &_indexing(Pair at) const {
    return data[CHECKED((long long)at.first, sizes[0]) * sizes[1] + CHECKED((long long)at.second, sizes[1])];
  }
};

// `kernels.formats.bytes_at`, from two aligned words where both lie within the text.
__device__ inline long long bytes_at(Array<unsigned char, 1> text, long long p, long long count) {
  unsigned long long word = 0;
  int skipped = (unsigned long long)(text.data + p) & 7;
  if (p >= skipped && p - skipped + 16 <= text.sizes[0]) {
    const unsigned long long *words = (const unsigned long long *)&text[p - skipped];
    word = __ldg(words) >> 8 * skipped | __ldg(words + 1) << 1 << (63 - 8 * skipped);
    return count < 8 ? word & ((1ull << 8 * count) - 1) : word;
  }
#pragma unroll 1
  for (int i = 0; i < count; i++) word |= (unsigned long long)text[p + i] << 8 * i;
  return word;
}
