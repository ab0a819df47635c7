// Just enough of CUDA and of CuPy's headers to run translated kernels on the host, with every index checked.
#include <algorithm>
#include <random>
#include <stddef.h>
#include <tuple>
#include <vector>
#define __device__
#define __global__
#define __launch_bounds__(threads)
#define CHECKED(index, size) checked(index, size)
namespace STD = std;
using std::max;
using std::min;
static struct { unsigned x; } blockIdx, threadIdx, gridDim;
struct BadAccess {};
static long long checked(long long i, long long size) { return i >= 0 && i < size ? i : throw BadAccess(); }
template <typename T> T __ldg(const T *p) { return (size_t)p % sizeof(T) ? throw BadAccess() : *p; }
template <typename T> T _floor_divide(T x, T y) { return y ? x / y - (x % y != 0 && (x < 0) != (y < 0)) : 0; }

// Like cuLaunchKernel, this reads each parameter from its cell by the size that the kernel declares.
template <typename... A, size_t... I> void call(void (*kernel)(A...), long long *cells, std::index_sequence<I...>) {
  kernel(*(A *)(cells + I)...);
}

// Whole threads, one after another, in shuffled order.
template <typename... A>
int launch(void (*kernel)(A...), unsigned grid, unsigned block, long long *cells, unsigned count, unsigned seed) {
  if (count != sizeof...(A)) return 2;
  std::vector<unsigned> order(grid * block);
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), std::minstd_rand(seed));
  gridDim.x = grid;
  try {
    for (unsigned thread : order) {
      blockIdx.x = thread / block, threadIdx.x = thread % block;
      call(kernel, cells, std::index_sequence_for<A...>());
    }
  } catch (BadAccess) { return 1; }
  return 0;
}
