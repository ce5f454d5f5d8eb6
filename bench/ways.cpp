// The floors for reaching another process's private memory without replacing its pages. Times are in seconds.
#include <fcntl.h>
#include <sys/uio.h>

#include <atomic>

#include "process_pair.hpp"

namespace verbena::bench {
namespace {

// Two processes, each with a source and a target at the same addresses.
class Ends {
 public:
  explicit Ends(std::size_t size) : source_(untouched_pages(size)), target_(untouched_pages(size)) {
    std::memset(source_, pair_.is_first() ? 1 : 2, size);
    std::memset(target_, 0, size);
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);  // Or Yama would refuse the second process.
    peer_ = pair_.exchange(getpid());
    memory_file_ = open(("/proc/" + std::to_string(peer_) + "/mem").c_str(), O_RDWR);
    require(memory_file_ >= 0, "opening the memory file");
  }

  bool is_first() const { return pair_.is_first(); }
  char* source() const { return source_; }
  char* target() const { return target_; }

  void write_by_file(std::size_t size) const {
    require(pwrite(memory_file_, source_, size, reinterpret_cast<off_t>(target_)) == static_cast<ssize_t>(size),
            "pwrite");
  }
  void read_by_file(std::size_t size) const {
    require(pread(memory_file_, target_, size, reinterpret_cast<off_t>(source_)) == static_cast<ssize_t>(size),
            "pread");
  }
  void write_by_call(std::size_t size) const { call(process_vm_writev, source_, target_, size); }
  void read_by_call(std::size_t offset, std::size_t size) const {
    call(process_vm_readv, target_ + offset, source_ + offset, size);
  }

  // The time of one call of `step`, which both processes make.
  double time_of(int steps, auto step) const {
    pair_.meet();
    return median_time(steps, step);
  }

 private:
  void call(auto function, char* here, char* there, std::size_t size) const {
    const iovec local{here, size}, remote{there, size};
    require(function(peer_, &local, 1, &remote, 1, 0) == static_cast<ssize_t>(size), "a cross-memory call");
  }

  char* source_;
  char* target_;
  ProcessPair pair_;
  pid_t peer_ = 0;
  int memory_file_ = -1;
};

// Half a round trip of 8 bytes.
template <void (Ends::*Write)(std::size_t) const>
double latency(std::size_t) {
  const Ends ends{sizeof(long)};
  long& turn = *reinterpret_cast<long*>(ends.source()) = 0;
  const std::atomic_ref arrived{*reinterpret_cast<long*>(ends.target())};
  const auto round_trip = [&] {
    ++turn;
    if (ends.is_first()) (ends.*Write)(sizeof turn);
    while (arrived.load() != turn) {
    }
    if (!ends.is_first()) (ends.*Write)(sizeof turn);
  };
  return ends.time_of(2000, round_trip) / 2;
}

// The time for the first process to copy `size` bytes, while the second sleeps.
template <void (Ends::*Copy)(std::size_t) const>
double copy_time(std::size_t size) {
  const Ends ends{size};
  return ends.time_of(size < page_size() ? 2000 : 50, [&] {
    if (ends.is_first()) (ends.*Copy)(size);
  });
}

// Each process copies half, and waits for the other.
double shared_copy_time(std::size_t size) {
  void* page = mmap(nullptr, page_size(), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  require(page != MAP_FAILED, "mmap");
  const std::atomic_ref halves_done{*static_cast<long*>(page)};
  const Ends ends{size};
  long awaited = 0;
  return ends.time_of(50, [&] {
    ends.is_first() ? ends.write_by_call(size / 2) : ends.read_by_call(size / 2, size / 2);
    ++halves_done;
    for (awaited += 2; halves_done.load() < awaited;) {
    }
  });
}

}  // namespace
}  // namespace verbena::bench

int main(int argc, char** argv) {
  using namespace verbena::bench;
  return print_measurement({{"memory-file-latency", latency<&Ends::write_by_file>},
                            {"cross-memory-latency", latency<&Ends::write_by_call>},
                            {"memory-file", copy_time<&Ends::write_by_file>},
                            {"memory-file-read", copy_time<&Ends::read_by_file>},
                            {"cross-memory", copy_time<&Ends::write_by_call>},
                            {"shared-copy", shared_copy_time}},
                           argc, argv);
}
