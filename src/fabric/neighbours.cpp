#include "fabric/neighbours.hpp"

#include <algorithm>

#include "os/descriptor_keeper.hpp"
#include "os/host_network.hpp"

namespace verbena::fabric {
namespace {

constexpr std::chrono::milliseconds kBetweenReadings{100};
constexpr int kRestForEachReading = 20;  // In units of its own time, which grows with the host's sockets.

const char* option_of(Announcement::Forcing forcing) {
  constexpr std::array kOptions{"--address", "--transport roce", "--capture", "--fault"};
  return kOptions[static_cast<std::size_t>(forcing)];
}

bool has_address(const Announcement& fabric, const IpAddress& address) {
  return std::ranges::count(fabric.addresses, address) != 0;
}

// "::" takes both families, and 0.0.0.0 only its own.
bool takes(const Announcement::Listener& listener, const IpAddress& address) {
  return listener.address == address || listener.address == IpAddress{} ||
         (listener.address.is_unspecified() && address.is_ipv4());
}

// One that takes `address` if there is one, or else any for the service.
const Announcement::Listener* best_listener(const Announcement& fabric, const IpAddress& address,
                                            std::uint64_t service_id) {
  const Announcement::Listener* best = nullptr;
  for (const Announcement::Listener& listener : fabric.listeners) {
    if (listener.service_id == service_id && (best == nullptr || takes(listener, address))) best = &listener;
  }
  return best;
}

Error listens_elsewhere(const Announcement& fabric, const IpAddress& bound) {
  if (fabric.is_networked() && bound.is_loopback() && !has_address(fabric, bound)) {
    return Error{0, "the program on that port listens only on {}, which its --address leaves out; add --address {}",
                 bound, bound};
  }
  return Error{0, "the program on that port listens only on {}; connect to that, or bind it to the wildcard",
               bound.is_unspecified() ? "IPv4" : std::string_view{bound.text()}};
}

}  // namespace

void Neighbours::refresh() {
  const os::Instant start = os::Clock::now();
  if (start < next_refresh_) return;
  fabrics_ = Announcement::read_all();
  slots_.reset();
  next_refresh_ = start + std::max<os::Duration>(kBetweenReadings, kRestForEachReading * (os::Clock::now() - start));
}

// The first difference that matters. Two networked fabrics reach each other whatever their users and names.
std::optional<Error> Neighbours::difference_to(const Announcement& other, const char* program) const {
  using Forcing = Announcement::Forcing;
  if (other.is_same_fabric(own_)) return std::nullopt;
  if (other.is_shared()) {
    return Error{0, "{} runs with --share {}, and this one {}; give both the same directory", program,
                 std::string_view{other.directory}, own_.is_shared() ? "with another" : "without"};
  }
  if (own_.is_shared()) return Error{0, "{} runs without --share; give both the same directory", program};
  if (other.is_networked() != own_.is_networked()) {
    const Forcing forcing = std::max(other.forcing, own_.forcing);
    const char* cure = forcing == Forcing::none        ? "give each an --address"
                       : forcing == Forcing::transport ? "give both --transport roce"
                                                       : "that option means RoCEv2, so give the other --transport roce";
    return Error{
        0,
        other.is_networked() ? "{} runs with {}, and this one without; {}" : "{} runs without {}, unlike this one; {}",
        program, option_of(forcing), cure};
  }
  if (other.udp_port != own_.udp_port) {
    return Error{0, "{} has --udp-port {}, and this one {}; give both the same", program, other.udp_port,
                 own_.udp_port};
  }
  if (own_.is_networked()) return std::nullopt;
  if (other.user != own_.user) {
    return Error{0, "{} runs as user {}, and this one as user {}; give both the same --share DIR, or each an --address",
                 program, other.user, own_.user};
  }
  return Error{0, "{} runs with --fabric {}, unlike this one; give both the same", program,
               std::string_view{other.fabric_name()}};
}

std::optional<Error> Neighbours::explain_no_listener(const IpAddress& address, std::uint64_t service_id) {
  if (works_for_switch()) return std::nullopt;  // Most of its peers are not expected to listen.
  // A program on this host is not the one that was meant by another host's address.
  if (const auto route = os::route_to(address); !address.is_loopback() && !(route && route->stays_on_host))
    return std::nullopt;
  const std::scoped_lock lock{mutex_};
  refresh();
  std::optional<Error> less_likely;
  for (const Announcement& other : fabrics_) {
    const Announcement::Listener* listener = best_listener(other, address, service_id);
    if (listener == nullptr) continue;
    const auto difference = difference_to(other, "the program that listens on that port");
    if (!takes(*listener, address)) {
      if (!less_likely) less_likely = listens_elsewhere(other, listener->address);
    } else if (other.is_networked() && !has_address(other, address) && !other.addresses.empty()) {
      less_likely = difference ? difference
                               : Error{0, "the program that listens on that port has --address {}; connect to that",
                                       other.addresses.front()};
    } else if (difference) {
      return difference;
    }
  }
  return less_likely;
}

std::optional<Error> Neighbours::explain_refusal(const IpAddress& address, bool is_own, std::uint64_t service_id) {
  if (works_for_switch()) return std::nullopt;
  const std::scoped_lock lock{mutex_};
  refresh();
  for (const Announcement& other : fabrics_) {
    const bool has_refused =
        is_own ? other.is_same_fabric(own_) : other.udp_port == own_.udp_port && has_address(other, address);
    const Announcement::Listener* listener = has_refused ? best_listener(other, address, service_id) : nullptr;
    if (listener != nullptr && !takes(*listener, address)) return listens_elsewhere(other, listener->address);
  }
  return std::nullopt;
}

// Slots are chosen at random among a thousand, so a match is likely but not certain.
std::optional<Error> Neighbours::explain_empty_slot(std::uint32_t slot) {
  if (works_for_switch()) return std::nullopt;
  const std::scoped_lock lock{mutex_};
  if (slots_of_dead_[slot]) return std::nullopt;
  refresh();
  if (fabrics_.size() < 2) return std::nullopt;
  if (!slots_) slots_ = held_slots();
  for (const HeldSlot& held : *slots_) {
    const auto holds_it = [&](const Announcement& other) {
      return held.slot == slot && !other.is_shared() && other.user == held.user && other.key == held.key;
    };
    if (const auto other = std::ranges::find_if(fabrics_, holds_it); other != fabrics_.end()) {
      return difference_to(*other, "no process of this fabric has the peer's QP. The program that probably has it");
    }
  }
  return std::nullopt;
}

void Neighbours::note_death(std::uint32_t slot) {
  const std::scoped_lock lock{mutex_};
  slots_of_dead_.set(slot);
}

}  // namespace verbena::fabric
