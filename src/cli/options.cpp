#include "cli/options.hpp"

#include <charconv>

#include "fabric/interfaces.hpp"
#include "fabric/settings.hpp"

namespace verbena::cli {
namespace {

using Form = Option::Form;

constexpr const char* kSocketsVariable = "VERBENA_SOCKETS";
constexpr const char* kNoDeviceVariable = "VERBENA_NO_DEVICE";

template <auto Parse>
Status check_with(const char* source, std::string_view text) {
  VERBENA_TRY(Parse(source, text));
  return {};
}

Status check_reach(const char* source, std::string_view text) {
  if (text == "fabric" || text == "all") return {};
  return Error{EINVAL, "{} is '{}', but must be fabric or all", source, text};
}

Status check_switch(const char* source, std::string_view text) {
  if (text == "0" || text == "1") return {};
  return Error{EINVAL, "{} is '{}', but must be 0 or 1", source, text};
}

Status check_bytes(const char* source, std::string_view text) {
  std::uint64_t bytes = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), bytes);
  if (error == std::errc{} && end == text.end()) return {};
  return Error{EINVAL, "{} is '{}', but must be a number of bytes", source, text};
}

Status check_path(const char* source, std::string_view text) {
  if (!text.empty()) return {};
  return Error{EINVAL, "{} is empty, but must name a file", source};
}

constexpr Option kOptions[] = {
    {"--fabric", "NAME", fabric::kFabricVariable, check_with<fabric::parse_fabric_name>,
     "Programs share memory only with those of the same fabric."},
    {"--map", "auto|always|never", fabric::kMapVariable, check_with<fabric::parse_map_policy>,
     "When registered memory may move to shared pages, which is faster.\n"
     "auto: while the program has one thread (the default)\n"
     "always: you promise that no thread touches a buffer being registered\n"
     "never: memory stays where it is"},
    {"--link-layer", "ethernet|infiniband", fabric::kLinkLayerVariable, check_with<fabric::parse_link_layer>,
     "ethernet: a RoCEv2 port (the default)\n"
     "infiniband: a port with a LID, for programs that know no GIDs"},
    {"--address", "IP|INTERFACE", fabric::kAddressVariable, check_with<fabric::parse_addresses>,
     "Speak RoCEv2 with other hosts on this address of this host. Repeatable.\n"
     "RoCEv2 has no authentication: use it on a network that you trust.",
     Form::list},
    {"--transport", "auto|roce", fabric::kTransportVariable, check_with<fabric::parse_transport>,
     "auto: memory within the fabric, RoCEv2 beyond it (the default)\n"
     "roce: RoCEv2 always, on 127.0.0.1 unless there is an --address"},
    {"--udp-port", "PORT", fabric::kUdpPortVariable, check_with<fabric::parse_udp_port>,
     "The port of RoCEv2, the same on every host (default: 4791)."},
    {"--sockets", "", kSocketsVariable, check_reach,
     "Move the program's TCP connections onto RDMA where both ends can.\n"
     "--sockets: those within the fabric\n"
     "--sockets=all: also those to other hosts, which are then trusted",
     Form::flag, "fabric"},
    {"--sockets-after", "BYTES", "VERBENA_SOCKETS_AFTER", check_bytes,
     "Move a connection after this much traffic (default: 64 calls or 1 MiB)."},
    {"--sockets-log", "FILE", "VERBENA_SOCKETS_LOG", check_path,
     "Append a JSON line to FILE when a TCP connection moves, returns or closes.", Form::path},
    {"--no-device", "", kNoDeviceVariable, check_switch,
     "With --sockets: use the system's verbs library and adapters, not verbena0.", Form::flag, "1"}};

}  // namespace

std::span<const Option> options() { return kOptions; }

Result<Parts> check_environment() {
  for (const Option& option : kOptions) {
    const std::string_view value = fabric::value_of(option.variable);
    if (!value.empty()) VERBENA_TRY(option.check(option.variable, value));
  }
  VERBENA_TRY_LET(settings, fabric::Settings::from_environment());
  if (settings.is_networked()) VERBENA_TRY(fabric::initial_gid_table(settings));
  const Parts parts{.device = fabric::value_of(kNoDeviceVariable) != "1",
                    .sockets = !fabric::value_of(kSocketsVariable).empty()};
  if (parts.device || parts.sockets) return parts;
  return Error{EINVAL, "--no-device leaves nothing to do without --sockets"};
}

}  // namespace verbena::cli
