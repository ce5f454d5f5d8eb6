// Random memory calls give the same results, bytes and attributes in a process that registers its memory as in one
// that has nothing of Verbena's loaded. TEST_SEED replays one seed.
#include <dlfcn.h>
#include <liburing.h>
#include <malloc.h>
#include <sys/wait.h>

#include <cstring>

#include "local/owner.hpp"
#include "os/mapping.hpp"
#include "support/variables.hpp"

namespace verbena::test {
namespace {

// One process's side. Both make the same random choices, and tell what they see without naming an address.
class MemoryWalk {
 public:
  MemoryWalk(std::uint64_t seed, bool registers) : random_(seed), registration_random_(seed + 1) {
    if (registers) node_.emplace();
    map({0, kPages}, MAP_PRIVATE | MAP_ANONYMOUS);
    has_ring_ = io_uring_queue_init(4, &ring_, 0) == 0;
    must(ftruncate(file_.get(), static_cast<off_t>(kPages * page_)));
  }
  ~MemoryWalk() {
    if (has_ring_) io_uring_queue_exit(&ring_);
    for (const Block& block : blocks_) std::free(block.data);
  }
  MemoryWalk(const MemoryWalk&) = delete;
  MemoryWalk& operator=(const MemoryWalk&) = delete;

  std::string step() {
    if (node_) change_registrations();
    std::string seen;
    const std::size_t dice = below(100);
    if (dice < 60) {
      seen = mapping_call();
    } else if (dice < 72) {
      seen = allocator_call();
    } else if (dice < 84) {
      std::jthread{[&] { seen = allocator_call(); }};
    } else if (dice < 96) {
      seen = pinned_io();
    } else {
      seen = seen_by_child();
    }
    return seen + '\n' + describe();
  }

  std::size_t registrations_made() const { return registrations_made_; }

 private:
  static constexpr std::size_t kPages = 48;
  struct Run {
    std::size_t first, count;
  };
  struct Block {
    char* data = nullptr;
    std::size_t size = 0;
  };

  std::size_t below(std::size_t bound) { return random_() % bound; }
  static Run pick_run(std::mt19937_64& random) {
    const std::size_t first = random() % kPages;
    return {first, 1 + random() % std::min<std::size_t>(12, kPages - first)};
  }
  char* start_of(Run run) const { return arena_ + run.first * page_; }
  std::size_t size_of(Run run) const { return run.count * page_; }
  static std::string outcome(const char* call, bool is_done) {
    return call + std::string{": "} + (is_done ? "done" : std::strerror(errno));
  }
  static std::string digest(std::string_view bytes) { return std::to_string(std::hash<std::string_view>{}(bytes)); }

  void change_registrations() {
    std::mt19937_64& random = registration_random_;
    Owned<ibv_mr>& region = regions_.at(random() % regions_.size());
    region.reset();
    const Run run = pick_run(random);
    std::span memory{start_of(run) + random() % 2 * 100, size_of(run) - 100};
    if (const Block& block = blocks_.at(random() % blocks_.size()); block.data != nullptr && random() % 3 == 0) {
      const std::uint64_t first = os::page_floor(address_of(block.data));  // Rounded out, as MPI's caches do.
      memory = {reinterpret_cast<char*>(first), os::page_ceiling(address_of(block.data) + block.size) - first};
    }
    ibv_mr* made = ibv_reg_mr(node_->pd.get(), memory.data(), memory.size(), kFullAccess);
    if (made != nullptr) region = own(made), ++registrations_made_;
  }

  std::string map(Run run, int flags, int fd = -1) {
    const auto offset = static_cast<off_t>(fd < 0 ? 0 : run.first * page_);
    const bool is_done =
        mmap(start_of(run), size_of(run), PROT_READ | PROT_WRITE,
             flags | ((flags & MAP_FIXED_NOREPLACE) == 0 ? MAP_FIXED : 0), fd, offset) == start_of(run);
    std::string seen = outcome("mmap", is_done);
    if (is_done && fd < 0) Pattern{random_()}.fill({start_of(run), size_of(run)});
    return seen;
  }

  std::string mapping_call() {
    constexpr std::array kAdvice{MADV_DONTNEED, MADV_DONTNEED, MADV_REMOVE,     MADV_DONTDUMP,   MADV_DODUMP,
                                 MADV_DONTFORK, MADV_DOFORK,   MADV_WIPEONFORK, MADV_KEEPONFORK, MADV_RANDOM};
    const Run run = pick_run(random_);
    char* start = start_of(run);
    const std::size_t size = size_of(run);
    switch (below(12)) {
      case 0: return map(run, MAP_SHARED | MAP_ANONYMOUS);
      case 1: return map(run, below(2) == 0 ? MAP_SHARED : MAP_PRIVATE, file_.get());
      case 2:
      case 3: return map(run, MAP_PRIVATE | MAP_ANONYMOUS);
      case 4: {
        const std::string unmapped = outcome("munmap", munmap(start, size) == 0);
        return below(4) == 0 ? unmapped : unmapped + map(run, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE);
      }
      case 5: {
        const Run to = pick_run(random_);
        return outcome("mremap", mremap(start, size, std::min(size, size_of(to)), MREMAP_MAYMOVE | MREMAP_FIXED,
                                        start_of(to)) != MAP_FAILED);
      }
      case 6: return outcome("mlock", mlock(start, size) == 0);
      case 7: return outcome("munlock", munlock(start, size) == 0);
      case 8:
        return outcome("mprotect", mprotect(start, size, below(3) == 0 ? PROT_READ : PROT_READ | PROT_WRITE) == 0);
      default: return outcome("madvise", madvise(start, size, kAdvice.at(below(kAdvice.size()))) == 0);
    }
  }

  std::string allocator_call() {
    Block& block = blocks_.at(below(blocks_.size()));
    const std::size_t size = 1 + below(std::size_t{64} << below(15)), choice = below(4);
    std::string_view defined;
    errno = EDOM;
    if (choice == 0) {
      block.data = must(static_cast<char*>(std::realloc(block.data, size)));
      defined = {block.data, std::min(block.size, size)};
    } else {
      std::free(block.data);
      if (choice == 1) malloc_trim(0);
      EXPECT_EQ(errno, EDOM);
      block.data = must(static_cast<char*>(std::calloc(size, 1)));
      defined = {block.data, size};
    }
    std::string seen = "allocator: " + digest(defined);
    Pattern{random_()}.fill({block.data, block.size = size});
    return seen;
  }

  // A fixed buffer stays pinned over later steps, whatever they do to its address.
  std::string pinned_io() {
    if (!has_ring_) return "no io_uring";
    if (pinned_.iov_len == 0 || below(3) == 0) {
      io_uring_unregister_buffers(&ring_);
      const Run run = pick_run(random_);
      pinned_ = {start_of(run), std::min(size_of(run), 2 * page_)};
      if (io_uring_register_buffers(&ring_, &pinned_, 1) != 0) pinned_ = {};
      return "pinned " + std::to_string(pinned_.iov_len);
    }
    const bool reads = below(2) == 0;
    std::string bytes = Pattern{random_()}.bytes(pinned_.iov_len);
    EXPECT_EQ(pwrite(disk_.get(), bytes.data(), bytes.size(), 0), std::ssize(bytes));
    io_uring_sqe* entry = io_uring_get_sqe(&ring_);
    reads ? io_uring_prep_read_fixed(entry, disk_.get(), pinned_.iov_base, pinned_.iov_len, 0, 0)
          : io_uring_prep_write_fixed(entry, disk_.get(), pinned_.iov_base, pinned_.iov_len, 0, 0);
    io_uring_cqe* done = nullptr;
    io_uring_submit(&ring_);
    must(-io_uring_wait_cqe(&ring_, &done));
    EXPECT_EQ(done->res, std::ssize(bytes));
    io_uring_cqe_seen(&ring_, done);
    EXPECT_EQ(pread(disk_.get(), bytes.data(), bytes.size(), 0), std::ssize(bytes));
    return "fixed I/O: " + digest(bytes);
  }

  std::string seen_by_child() {
    std::array<int, 2> ends{};
    must(pipe(ends.data()));
    const os::Fd reading{ends[0]};
    os::Fd writing{ends[1]};
    const pid_t child = fork();
    if (child == 0) {
      const std::string seen = allocator_call() + describe();
      munmap(arena_, kPages * page_);
      _exit(write(writing.get(), seen.data(), seen.size()) == std::ssize(seen) ? 0 : 1);
    }
    writing.reset();
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
    std::string seen(64 * kKiB, '\0');
    seen.resize(std::max<ssize_t>(0, read(reading.get(), seen.data(), seen.size())));
    return "fork: " + seen;
  }

  std::string describe() const {
    std::string seen;
    for (const Area& area : areas_in({arena_, kPages * page_})) {
      seen += std::to_string((area.memory.data() - arena_) / page_) + '+' + std::to_string(area.memory.size() / page_) +
              area.flags + digest({area.memory.data(), area.memory.size()}) + '\n';
    }
    return seen;
  }

  const std::size_t page_ = os::page_size();
  // Far from all else, so that no other mapping falls into its holes or merges with its ends.
  char* const arena_ = reinterpret_cast<char*>(os::page_floor(address_of(sbrk(0))) + 16 * kGiB);
  std::mt19937_64 random_;
  std::mt19937_64 registration_random_;
  std::array<Block, 6> blocks_;
  os::Fd file_ = make_memfd();
  os::Fd disk_ = make_memfd();
  io_uring ring_{};
  bool has_ring_ = false;
  iovec pinned_{};
  std::optional<Node> node_;
  std::array<Owned<ibv_mr>, 6> regions_;
  std::size_t registrations_made_ = 0;
};

void compare_walks(std::uint64_t seed, const std::string& allocator) {
  constexpr int kSteps = 400;
  Child with{{"VERBENA_QUIET=1", "LD_PRELOAD=libverbena-memory.so " + allocator}}, without{{"LD_PRELOAD=" + allocator}};
  const Remote<MemoryWalk> ours{&with, seed, true}, plain{&without, seed, false};
  const auto step = [](MemoryWalk& walk) { return walk.step(); };
  for (int number = 1; number <= kSteps; ++number) {
    const auto expected = plain.start(step);
    const std::string seen = ours(step);
    ASSERT_EQ(seen, expected.get()) << "step " << number << " of TEST_SEED=" << seed;
  }
  EXPECT_GT(ours([](MemoryWalk& walk) { return walk.registrations_made(); }), kSteps / 4);
}

class MemoryCalls : public testing::Test {
 protected:
  void SetUp() override {
    if (kSanitized) GTEST_SKIP() << "a sanitizer has its own allocator, and its own plan of the address space";
  }
};

TEST_F(MemoryCalls, DoTheSameWithRegistrationsAsWithout) {
  for (const std::uint64_t seed : {1, 2}) compare_walks(number_in("TEST_SEED", seed), "");
}

TEST_F(MemoryCalls, DoTheSameUnderJemalloc) {
  const auto is_loaded = [] { return dlsym(RTLD_DEFAULT, "mallctl") != nullptr; };
  if (!Child{{"LD_PRELOAD=libjemalloc.so.2"}}.run(is_loaded)) GTEST_SKIP() << "jemalloc is not installed";
  compare_walks(number_in("TEST_SEED", 3), "libjemalloc.so.2");
}

// Registration caches patch the code that dlsym finds. If that were a wrapper, they would miss what `free` unmaps.
TEST_F(MemoryCalls, AreFoundInLibcByThoseWhoLookThemUp) {
  const auto library_of = [](const void* code) {
    Dl_info found{.dli_fname = ""};
    dladdr(code, &found);
    return std::string{found.dli_fname};
  };
  ASSERT_THAT(library_of(dlsym(RTLD_DEFAULT, "verbena_set_memory_listener")), testing::HasSubstr("libverbena-memory"));
  for (const char* name : {"mmap", "munmap", "mremap", "madvise", "shmat", "shmdt", "brk", "sbrk", "free", "realloc"}) {
    // Before glibc 2.36, RTLD_NEXT finds a hidden version too. A library that looks comes after the hooks.
    void* const from = __GLIBC_PREREQ(2, 36) ? RTLD_NEXT : RTLD_DEFAULT;
    EXPECT_THAT(library_of(dlsym(from, name)), testing::HasSubstr("libc.so")) << name;
  }
}

}  // namespace
}  // namespace verbena::test
