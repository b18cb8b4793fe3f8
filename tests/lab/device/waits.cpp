// Endless waits under MLX's own symbol names, so that real samplers see the frames of a GPU hang.
#include <pthread.h>
#include <time.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t never = PTHREAD_COND_INITIALIZER;
static volatile unsigned fence_value;
static bool on_cuda;

namespace mlx::core {

namespace cu {
void event_wait() {
  for (timespec nap{0, 100000};;) clock_nanosleep(CLOCK_MONOTONIC, 0, &nap, nullptr);
}
struct AtomicEvent {
  static void wait() { event_wait(); }
};
}  // namespace cu

struct Stream {};

struct Event {
  static void wait() {
    if (on_cuda) cu::AtomicEvent::wait();
    pthread_mutex_lock(&mutex);
    for (;;) pthread_cond_wait(&never, &mutex);
  }
};

struct array {
  static void wait() { Event::wait(); }
};

struct Fence {
  static void wait(Stream, const array&) {
    while (!fence_value) {
    }
  }
};

namespace scheduler {
struct StreamThread {
  static void* thread_fn(void*) {
    Fence::wait(Stream{}, array{});
    return nullptr;
  }
};
}  // namespace scheduler

}  // namespace mlx::core

#define EXPORTED extern "C" __attribute__((visibility("default")))

EXPORTED void wait_for_gpu(bool cuda) {
  on_cuda = cuda;
  mlx::core::array::wait();
}

EXPORTED void spin_in_fence() {
  pthread_t thread;
  pthread_create(&thread, nullptr, mlx::core::scheduler::StreamThread::thread_fn, nullptr);
}
