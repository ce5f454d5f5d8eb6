// A library that a program loads with dlopen.
#include <infiniband/verbs.h>

extern "C" __attribute__((visibility("default"))) bool leak_pd(ibv_context* context) {
  return ibv_alloc_pd(context) != nullptr;
}
