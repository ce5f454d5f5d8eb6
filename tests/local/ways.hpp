#pragma once

#include <filesystem>
#include <functional>
#include <future>
#include <random>

#include "shm/records.hpp"
#include "support/tables.hpp"

namespace verbena::test {

inline constexpr const char* kAuto = "VERBENA_MAP=auto";
inline constexpr const char* kAlways = "VERBENA_MAP=always";
inline constexpr const char* kNever = "VERBENA_MAP=never";

inline constexpr const char* kPagesNeverMove = "pages never move under a sanitizer";
inline constexpr const char* kNoCrossMemory = "this machine forbids process_vm_readv and process_vm_writev";

// How a requester comes to reach the responder's memory.
struct Way {
  const char* name;
  const char* setting;
  bool memfd = false;
  // These two are denied to the mapped ways too, so that they cannot fall back on them unseen.
  bool cross_memory = false;
  bool memory_file = false;

  bool moves_pages() const { return std::string_view{setting} == kAlways; }
  bool is_mapped() const { return moves_pages() || memfd; }
  bool needs_owner() const { return !is_mapped() && !cross_memory && !memory_file; }
};

inline constexpr Way kMoved{"Moved", kAlways};
inline constexpr Way kShared{.name = "Shared", .setting = kAuto, .memfd = true};
inline constexpr Way kCrossMemory{.name = "CrossMemory", .setting = kNever, .cross_memory = true};
inline constexpr Way kMemoryFile{.name = "MemoryFile", .setting = kNever, .memory_file = true};
inline constexpr Way kPolled{.name = "Polled", .setting = "TEST_POLLS=1", .memory_file = true};
inline constexpr Way kOwnerCopies{"OwnerCopies", kNever};
inline constexpr std::array kWays{kMoved, kShared, kCrossMemory, kMemoryFile, kPolled, kOwnerCopies};

// A new process that takes a way.
class Process : public Child {
 public:
  explicit Process(const Way& way);
};

// A new requester and responder process for each test.
class WayTest : public testing::TestWithParam<Way> {
 protected:
  void SetUp() override;
  Options suited(Options options) const;
  Pair connect(const Options& options = {}) { return connected(suited(options), &responder, &requester); }

  const Way& way = GetParam();
  Process requester{way};
  Process responder{way};
};

// A second thread, for as long as this lives.
class SecondThread {
 public:
  ~SecondThread() { finish_.set_value(); }

 private:
  std::promise<void> finish_;
  std::jthread thread_{[finished = finish_.get_future()] { finished.wait(); }};
};

bool may_reach_other_processes();

// The shm::CopyMethod bits of an end's QP.
std::uint8_t methods_used(const End& end);
std::uint32_t sends_outstanding(const End& end);

// A number from a status file of /proc.
std::uint64_t status_field(const std::filesystem::path& task, const std::string& name, int base = 10);

// The part of a mapping of this process that lies in some range, and its VmFlags.
struct Area {
  std::span<char> memory;
  std::string flags;
};
std::vector<Area> areas_in(std::span<char> range);

// Whether this process has a shared mapping of a memfd at `address`, as it does where pages have moved.
bool is_on_memfd(const void* address);

// Runs `work` in a plain fork() of this process and waits for it. Its failures fail the test.
void in_forked_child(const std::function<void()>& work);

// Posts `request` and waits for it, over and over until it fails.
ibv_wc_status stream_until_failure(const Node& node, ibv_qp* qp, const Request& request);

}  // namespace verbena::test
