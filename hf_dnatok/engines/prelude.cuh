// Everything that a translated kernel refers to. CuPy's own headers take 0.6 s longer to compile per kernel.

#ifndef CHECKED  // the tests' emulator checks every index
#define CHECKED(index, size) (index)
#endif

namespace STD {
template <class... T> struct tuple {};
template <class A, class... T> struct tuple<A, T...> { A head; tuple<T...> tail; };
template <class A, class B> using pair = tuple<A, B>;
__device__ inline tuple<> make_tuple() { return {}; }
template <class A, class... T> __device__ tuple<A, T...> make_tuple(A a, T... t) { return {a, make_tuple(t...)}; }
template <class A, class B> __device__ pair<A, B> make_pair(A a, B b) { return make_tuple(a, b); }
template <int i, class T> __device__ auto get(const T &t) { if constexpr (i) return get<i - 1>(t.tail); else return t.head; }
}

template <class T> __device__ T _floor_divide(T x, T y) { return y ? x / y - (x % y && (x < 0) != (y < 0)) : 0; }

// A contiguous array with 64-bit indices. CuPy passes its own as a struct, so the compiler must assume that any
// store changes any array. This one is built from a `__restrict__` parameter, which allows read-only loads.
template <class T, int ndim> struct Array {
  T *data;
  long long sizes[ndim];

  __device__ const long long *shape() const { return sizes; }
  __device__ auto get_shape() const { return STD::make_pair(sizes[0], sizes[1]); }
  __device__ T &operator[](long long i) const { return data[CHECKED(i, sizes[0])]; }
  template <class Pair> __device__ T &_indexing(Pair at) const {
    return data[CHECKED((long long)at.head, sizes[0]) * sizes[1] + CHECKED((long long)at.tail.head, sizes[1])];
  }
};

// `bytes_at` of kernels/fields.py. It loads two aligned words, if both lie within the text.
__device__ inline long long bytes_at(Array<unsigned char, 1> text, long long p, long long count) {
  unsigned long long word = 0;
  int skipped = (unsigned long long)(text.data + p) & 7;
  if (p >= skipped && p - skipped + 16 <= text.sizes[0]) {
    const unsigned long long *words = (const unsigned long long *)&text[p - skipped];
    word = words[0] >> 8 * skipped | words[1] << 1 << (63 - 8 * skipped);
    return count < 8 ? word & ((1ull << 8 * count) - 1) : word;
  }
#pragma unroll 1
  for (int i = 0; i < count; i++) word |= (unsigned long long)text[p + i] << 8 * i;
  return word;
}
