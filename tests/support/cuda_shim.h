// Runs a CUDA kernel on the host. Each lane of a warp is a coroutine that yields at shuffles.
#include <math.h>
#include <string.h>
#include <ucontext.h>

#define __global__
#define __device__
#define __launch_bounds__(threads)

static struct { unsigned x; } blockIdx, threadIdx;
static const int WARP = 32;
static ucontext_t scheduler, lanes[WARP];
static char stacks[WARP][1 << 18];
static double offered[2][WARP];
static int shuffles[WARP];
static bool finished[WARP];
static const long long* parameters;

static double __longlong_as_double(long long bits) {
  double value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

static double __shfl_xor_sync(unsigned, double value, int distance) {
  // Two buffers, as a lane may offer its next value before a later lane has read this one.
  int lane = threadIdx.x % WARP, turn = shuffles[lane]++ % 2;
  offered[turn][lane] = value;
  swapcontext(&lanes[lane], &scheduler);
  return offered[turn][lane ^ distance];
}

static void call_kernel();

static void run_lane() {
  call_kernel();
  finished[threadIdx.x % WARP] = true;
}

// Returns false if only some lanes of a warp reach a shuffle, which is undefined on a GPU.
extern "C" bool launch(unsigned grid, unsigned threads, const long long* given) {
  parameters = given;
  for (blockIdx.x = 0; blockIdx.x < grid; blockIdx.x++) {
    for (unsigned first = 0; first < threads; first += WARP) {
      for (int lane = 0; lane < WARP; lane++) {
        getcontext(&lanes[lane]);
        lanes[lane].uc_stack.ss_sp = stacks[lane];
        lanes[lane].uc_stack.ss_size = sizeof stacks[lane];
        lanes[lane].uc_link = &scheduler;
        makecontext(&lanes[lane], run_lane, 0);
        shuffles[lane] = 0;
        finished[lane] = false;
      }
      for (int done = 0; done < WARP;) {
        for (int lane = 0; lane < WARP; lane++) {
          threadIdx.x = first + lane;
          swapcontext(&scheduler, &lanes[lane]);
          done += finished[lane];
        }
        if (done % WARP) return false;
      }
    }
  }
  return true;
}
