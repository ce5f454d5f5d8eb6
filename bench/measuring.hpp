// What the benchmark programs share. Each is run as `program NAME [NUMBER]` and prints one figure.
#pragma once

#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <map>
#include <string>

namespace verbena::bench {

using Clock = std::chrono::steady_clock;
using Measurements = std::map<std::string, double (*)(std::size_t)>;

inline void require(bool holds, const char* what) {
  if (holds) return;
  std::perror(what);
  std::_Exit(1);
}

template <class T>
T* made(T* object, const char* call) {
  require(object != nullptr, call);
  return object;
}

inline double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

inline constexpr double kRunSeconds = 0.3;

// The mean of as many calls of `step` as fit in a run.
double mean_time(auto step) {
  constexpr int kCallsForEachLookAtTheClock = 64;
  const auto start = Clock::now();
  double calls = 0;
  for (; seconds_since(start) < kRunSeconds; calls += kCallsForEachLookAtTheClock) {
    for (int call = 0; call < kCallsForEachLookAtTheClock; ++call) step();
  }
  return seconds_since(start) / calls;
}

inline constexpr int kBatches = 21;

// The time of one call of `step`.
double median_time(int steps_in_a_batch, auto step) {
  std::array<double, kBatches> times{};
  for (double& time : times) {
    const auto start = Clock::now();
    for (int count = 0; count < steps_in_a_batch; ++count) step();
    time = seconds_since(start) / steps_in_a_batch;
  }
  std::ranges::sort(times);
  return times[kBatches / 2];
}

inline std::size_t page_size() { return sysconf(_SC_PAGESIZE); }

inline double resident_bytes(std::size_t = 0) {
  std::size_t total_pages = 0, resident_pages = 0;
  require(static_cast<bool>(std::ifstream{"/proc/self/statm"} >> total_pages >> resident_pages), "/proc/self/statm");
  return static_cast<double>(resident_pages * page_size());
}

inline char* untouched_pages(std::size_t size) {
  void* pages = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  require(pages != MAP_FAILED, "mmap");
  return static_cast<char*>(pages);
}

inline char* touched_pages(std::size_t size) { return static_cast<char*>(std::memset(untouched_pages(size), 1, size)); }

// Keeps this thread to the first or the second of the processors that it may use.
inline void pin_to_processor(int rank) {
  cpu_set_t allowed, chosen;
  require(sched_getaffinity(0, sizeof allowed, &allowed) == 0, "sched_getaffinity");
  CPU_ZERO(&chosen);
  for (int processor = 0; processor < CPU_SETSIZE; ++processor) {
    if (CPU_ISSET(processor, &allowed) && rank-- == 0) CPU_SET(processor, &chosen);
  }
  require(sched_setaffinity(0, sizeof chosen, &chosen) == 0, "pinning to one of two processors");
}

inline int print_measurement(const Measurements& measurements, int argc, char** argv) {
  const auto chosen = argc > 1 ? measurements.find(argv[1]) : measurements.end();
  if (chosen == measurements.end()) {
    std::fprintf(stderr, "usage: %s NAME [NUMBER], where NAME is one of:\n", argv[0]);
    for (const auto& [name, measure] : measurements) std::fprintf(stderr, "  %s\n", name.c_str());
    return 2;
  }
  alarm(60);
  std::printf("%.9g\n", chosen->second(argc > 2 ? std::strtoull(argv[2], nullptr, 0) : 0));
  return 0;
}

}  // namespace verbena::bench
