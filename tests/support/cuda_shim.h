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
static char stacks[WARP][1 << 20];
static double offered[2][WARP];
static int shuffles[WARP];
static bool finished[WARP], agreed;
static const long long* parameters;

static double __longlong_as_double(long long bits) {
  double value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

static double exchange(unsigned mask, double value, int source) {
  // Two buffers, as a lane may offer its next value before a later lane has read this one.
  int lane = threadIdx.x % WARP, turn = shuffles[lane]++;
  offered[turn % 2][lane] = value;
  swapcontext(&lanes[lane], &scheduler);
  agreed &= mask >> lane & mask >> source & 1;
  for (int other = 0; other < WARP; other++) agreed &= !(mask >> other & 1) || shuffles[other] > turn;
  return offered[turn % 2][source];
}

static double __shfl_xor_sync(unsigned mask, double value, int distance) {
  return exchange(mask, value, threadIdx.x % WARP ^ distance);
}

static double __shfl_sync(unsigned mask, double value, int source, int width) {
  return exchange(mask, value, threadIdx.x % WARP / width * width + source % width);
}

static void call_kernel();

static void run_lane() {
  call_kernel();
  finished[threadIdx.x % WARP] = true;
}

// Returns false if only some of the lanes that a shuffle names reach it, which is undefined on a GPU.
extern "C" bool launch(unsigned grid, unsigned threads, const long long* given) {
  parameters = given;
  agreed = true;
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
          if (finished[lane]) continue;
          threadIdx.x = first + lane;
          swapcontext(&scheduler, &lanes[lane]);
          done += finished[lane];
        }
      }
    }
  }
  return agreed;
}
