#include "local/cross_memory.hpp"

#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "os/random.hpp"

namespace verbena::local {
namespace {

// Whether the kernel's copies for two parts of one call become visible in order.
#if defined(__x86_64__)
constexpr bool kStoresKeepOrder = true;
#else
constexpr bool kStoresKeepOrder = false;
#endif

}  // namespace

Result<os::Mapping> CrossMemory::make_guard_page() {
  // Well below what the program maps, where a relative with the same layout has nothing either.
  constexpr std::uint64_t kSpread = std::uint64_t{1} << 37;
  VERBENA_TRY_LET(nearby, os::Mapping::anonymous(os::page_size()));
  const std::uint64_t below = kSpread + os::random_bits() % kSpread;
  const std::uint64_t hint = os::page_floor(reinterpret_cast<std::uint64_t>(nearby.data()) - below);
  VERBENA_TRY_LET(page, os::Mapping::anonymous(os::page_size(), hint));
  madvise(page.data(), page.size(), MADV_DONTFORK);
  return std::move(page);
}

CrossMemory::CrossMemory(const fabric::Presence& self, const fabric::Presence& peer, std::uint64_t guard_address)
    : is_allowed_(self.pid_namespace == peer.pid_namespace), pid_(peer.pid), guard_address_(guard_address) {}

CrossMemory::Outcome CrossMemory::copy(const Access& access, std::uint64_t remote, std::byte* local, std::uint32_t size,
                                       bool ends_message) {
  const bool reads = access.returns_data();
  const std::uint32_t tail = !reads && ends_message && size > 8 ? 8 : 0;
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

}  // namespace verbena::local
