#include "os/cross_memory.hpp"

#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <memory>

#include "base/copy.hpp"
#include "os/random.hpp"

namespace verbena::os {

Result<Mapping> CrossMemory::make_guard_page() {
  // Far below the program's mappings, where a process with the same layout (a forked one) has nothing mapped either.
  constexpr std::uint64_t kSpread = std::uint64_t{1} << 37;
  VERBENA_TRY_LET(nearby, Mapping::anonymous(page_size()));
  const std::uint64_t below = kSpread + random_bits() % kSpread;
  const std::uint64_t hint = page_floor(reinterpret_cast<std::uint64_t>(nearby.data()) - below);
  VERBENA_TRY_LET(page, Mapping::anonymous(page_size(), hint));
  madvise(page.data(), page.size(), MADV_DONTFORK);
  return std::move(page);
}

CrossMemory::Outcome CrossMemory::copy(bool reads, std::uint64_t remote, std::byte* local, std::uint32_t size,
                                       bool ends_message) {
  const auto here = reinterpret_cast<std::uint64_t>(local);
  const bool is_slow = reads ? is_slow_to_copy(here, remote, size) : is_slow_to_copy(remote, here, size);
  return is_slow ? copy_by_way_of_buffer(reads, remote, local, size, ends_message)
                 : copy_directly(reads, remote, local, size, ends_message);
}

// For alignments at which the kernel's copy is slow: two copies at full speed are much quicker than that one.
CrossMemory::Outcome CrossMemory::copy_by_way_of_buffer(bool reads, std::uint64_t remote, std::byte* local,
                                                        std::uint32_t size, bool ends_message) {
  constexpr std::uint32_t kPart = 256 << 10, kSlack = 4096;
  static thread_local const std::unique_ptr<std::byte[]> buffer{new (std::nothrow) std::byte[kPart + kSlack]};
  if (!buffer) return copy_directly(reads, remote, local, size, ends_message);
  std::byte* staged = buffer.get() + (remote - reinterpret_cast<std::uint64_t>(buffer.get())) % kSlack;
  for (std::uint32_t done = 0; done < size;) {
    const std::uint32_t left = size - done;
    const std::uint32_t part = left <= kPart           ? left
                               : left < kPart + kSlack ? kPart - kSlack
                                                       : kPart;  // No tiny last part.
    if (!reads) copy_bytes(staged, local + done, part);
    const Outcome outcome = copy_directly(reads, remote + done, staged, part, ends_message && part == left);
    if (outcome != Outcome::done) return outcome;
    if (reads) copy_bytes(local + done, staged, part);
    done += part;
  }
  return Outcome::done;
}

CrossMemory::Outcome CrossMemory::copy_directly(bool reads, std::uint64_t remote, std::byte* local, std::uint32_t size,
                                                bool ends_message) {
  const std::uint32_t tail = !reads && ends_message && size > 8 ? 8 : 0;
  if (!kStoresKeepOrder) full_fence();  // Earlier parts of the message may have gone to mapped pages.
  if (kStoresKeepOrder || tail == 0) return call(reads, remote, local, size, tail);
  const Outcome body = call(reads, remote, local, size - tail, 0);
  full_fence();
  return body == Outcome::done ? call(reads, remote + size - tail, local + size - tail, tail, 0) : body;
}

CrossMemory::Outcome CrossMemory::call(bool reads, std::uint64_t remote, std::byte* local, std::uint32_t size,
                                       std::uint32_t tail) {
  const auto pointer = [](std::uint64_t address) { return reinterpret_cast<void*>(address); };
  std::byte guard_byte{};
  const std::array<iovec, 2> here{{{&guard_byte, 1}, {local, size}}};
  const std::array<iovec, 3> there{
      {{pointer(guard_address_), 1}, {pointer(remote), size - tail}, {pointer(remote + size - tail), tail}}};
  const long copied = syscall(reads ? SYS_process_vm_readv : SYS_process_vm_writev, pid_, here.data(), here.size(),
                              there.data(), there.size() - (tail == 0 ? 1 : 0), 0);
  if (copied == size + 1L) return Outcome::done;
  if (copied > 0) return Outcome::unmapped;
  is_allowed_.store(false);
  return Outcome::forbidden;
}

}  // namespace verbena::os
