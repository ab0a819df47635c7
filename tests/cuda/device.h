// Just enough of CUDA and of CuPy's headers to run translated kernels on the host, with every index checked.
#include <algorithm>
#include <tuple>
#define __device__
#define __global__
namespace STD = std;
using std::max;
using std::min;
static struct { unsigned x; } blockIdx, blockDim, threadIdx, gridDim;
struct OutOfBounds {};
template <typename T> T _floor_divide(T x, T y) { return y ? x / y - (x % y != 0 && (x < 0) != (y < 0)) : 0; }

template <typename T, int ndim, bool, bool> struct CArray {
  T *data;
  long long sizes[2];
  CArray(const long long *record) : data((T *)record[0]), sizes{record[1], record[2]} {}
  const long long *shape() const { return sizes; }
  auto get_shape() const { return std::make_pair(sizes[0], sizes[1]); }
  static long long checked(long long i, long long size) { return i >= 0 && i < size ? i : throw OutOfBounds(); }
  T &operator[](long long i) const { return data[checked(i, sizes[0])]; }
  template <typename Pair> T &_indexing(Pair at) const {
    return data[checked(at.first, sizes[0]) * sizes[1] + checked(at.second, sizes[1])];
  }
};
