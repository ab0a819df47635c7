// Just enough of CUDA to run translated kernels on the host, with every index checked.
#include <algorithm>
#include <numeric>
#include <random>
#include <stddef.h>
#include <vector>
#define __device__
#define __global__
#define __launch_bounds__(threads)
#define CHECKED(index, size) checked(index, size)
using std::max;
using std::min;
static struct { unsigned x; } blockIdx, threadIdx, gridDim;
struct BadAccess {};
static long long checked(long long i, long long size) { return i >= 0 && i < size ? i : throw BadAccess(); }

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
