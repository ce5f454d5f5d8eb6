#include "support/memory.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

#include "os/mapping.hpp"
#include "support/checks.hpp"

namespace verbena::test {
namespace {

constexpr std::size_t kWord = sizeof(std::uint64_t);

std::uint64_t word_at(std::uint64_t seed, std::uint64_t index) {
  const std::uint64_t mixed = (index + (seed << 40) + seed + 1) * 0x9e37'79b9'7f4a'7c15;
  return (mixed ^ (mixed >> 29)) * 0xbf58'476d'1ce4'e5b9 ^ (mixed >> 32);
}

// Hands `visit` the pattern a block at a time, until it returns false.
template <class Visit>
void for_each_block(const Pattern& pattern, std::size_t length, const Visit& visit) {
  std::array<std::uint64_t, 512> block;
  for (std::size_t done = 0; done < length;) {
    const std::uint64_t position = pattern.start + done;
    for (std::size_t i = 0; i < block.size(); ++i) block[i] = word_at(pattern.seed, position / kWord + i);
    const std::size_t count = std::min(sizeof block - position % kWord, length - done);
    if (!visit(done, reinterpret_cast<const char*>(block.data()) + position % kWord, count)) return;
    done += count;
  }
}

char* map(std::size_t size, int flags, int fd) {
  void* data = mmap(nullptr, size, PROT_READ | PROT_WRITE, flags, fd, 0);
  must(data == MAP_FAILED ? -1 : 0);
  return static_cast<char*>(data);
}

}  // namespace

void Pattern::fill(std::span<char> memory) const {
  for_each_block(*this, memory.size(), [memory](std::size_t offset, const char* bytes, std::size_t count) {
    std::memcpy(&memory[offset], bytes, count);
    return true;
  });
}

std::string Pattern::bytes(std::size_t length) const {
  std::string bytes(length, '\0');
  fill(bytes);
  return bytes;
}

std::optional<std::size_t> Pattern::first_difference(std::span<const char> memory) const {
  std::optional<std::size_t> difference;
  for_each_block(*this, memory.size(), [&](std::size_t offset, const char* bytes, std::size_t count) {
    if (std::memcmp(&memory[offset], bytes, count) == 0) return true;
    difference = offset + static_cast<std::size_t>(std::mismatch(bytes, bytes + count, &memory[offset]).first - bytes);
    return false;
  });
  return difference;
}

Pages::Pages(std::size_t size) : data_(map(size, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1)), size_(size) {}

Pages::Pages(std::size_t size, int fd, int map_flags) : data_(map(size, map_flags, fd)), size_(size) {
  must(ftruncate(fd, static_cast<off_t>(size)));
}

Pages::Pages(std::size_t size, const Pattern& contents) : Pages(size) { contents.fill(span()); }

Pages::~Pages() { munmap(data_, size_); }

std::size_t Pages::resident_pages() const {
  std::vector<unsigned char> pages(os::page_ceiling(size_) / os::page_size());
  must(mincore(data_, size_, pages.data()));
  return static_cast<std::size_t>(std::count_if(pages.begin(), pages.end(), [](auto page) { return page & 1; }));
}

os::Fd make_memfd() {
  os::Fd file{memfd_create("test-pages", MFD_CLOEXEC)};
  must(file ? 0 : -1);
  return file;
}

}  // namespace verbena::test
