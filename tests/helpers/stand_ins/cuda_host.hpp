// What the CUDA kernels of backend gpu need, on the host build's threads.
#include <bit>
#include <cmath>

#define __global__
#define __forceinline__ inline
#define __device__
#define __shared__ static
#define __launch_bounds__(...)
#define __int_as_float std::bit_cast<float, int>
#define __float_as_int std::bit_cast<int, float>
#define __longlong_as_double std::bit_cast<double, long long>
#define __double_as_longlong std::bit_cast<long long, double>

struct Coordinate { unsigned x; };
#define threadIdx (Coordinate{(unsigned)mma_host::thread})
#define blockIdx (Coordinate{(unsigned)mma_host::group})
#define blockDim (Coordinate{(unsigned)mma_host::thread_count})

static void __syncthreads() { mma_host::wait(mma_host::BARRIER); }
static int __syncthreads_or(int vote) {
    static int votes;
    votes |= vote;
    __syncthreads();
    const int result = votes;
    __syncthreads();
    votes = 0;
    __syncthreads();
    return result;
}
static void atomicMin(int* at, int x) { if (x < *at) *at = x; }
static void atomicMax(int* at, int x) { if (x > *at) *at = x; }
