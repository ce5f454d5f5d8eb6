#include "cli/options.hpp"

#include "config/option_text.hpp"
#include "config/settings.hpp"
#include "config/variables.hpp"
#include "fabric/interfaces.hpp"
#include "udp/tap.hpp"

namespace verbena::cli {
namespace {

using Form = Option::Form;

constexpr const char* kSocketsVariable = "VERBENA_SOCKETS";
constexpr const char* kCheckVariable = "VERBENA_CHECK";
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
  if (parse_number(text, bytes)) return {};
  return Error{EINVAL, "{} is '{}', but must be a number of bytes", source, text};
}

Status check_seed(const char* source, std::string_view text) {
  std::uint64_t seed = 0;
  if (parse_number(text, seed)) return {};
  return Error{EINVAL, "{} is '{}', but must be a number, which is the seed; 0 turns it off", source, text};
}

Status check_path(const char* source, std::string_view text) {
  if (!text.empty()) return {};
  return Error{EINVAL, "{} is empty, but must name a file", source};
}

Status check_limits(const char* source, std::string_view text) {
  config::Limits limits;
  return config::override_limits(source, text, limits);
}

constexpr Option kOptions[] = {
    {"--fabric", "NAME", config::kFabricVariable, check_with<config::parse_fabric_name>,
     "Programs share memory only with those of the same fabric."},
    {"--map", "auto|always|never", config::kMapVariable, check_with<config::parse_map_policy>,
     "Whether registration moves private memory to shared pages.\n"
     "auto (the default), never: memory stays as it is\n"
     "always: faster, but safe only on the conditions in docs/memory.md"},
    {"--link-layer", "ethernet|infiniband", config::kLinkLayerVariable, check_with<config::parse_link_layer>,
     "ethernet: a RoCEv2 port (the default)\n"
     "infiniband: a port with a LID, for programs that know no GIDs"},
    {"--address", "IP|INTERFACE", config::kAddressVariable, check_with<config::parse_addresses>,
     "Speak RoCEv2 with other hosts on this address of this host. Repeatable.\n"
     "RoCEv2 has no authentication: use it on a network that you trust.",
     Form::list},
    {"--transport", "auto|roce", config::kTransportVariable, check_with<config::parse_transport>,
     "auto: memory within the fabric, RoCEv2 beyond it (the default)\n"
     "roce: RoCEv2 always, on 127.0.0.1 unless there is an --address"},
    {"--udp-port", "PORT", config::kUdpPortVariable, check_with<config::parse_udp_port>,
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
     "With --sockets: use the system's verbs library and adapters, not verbena0.", Form::flag, "1"},
    {"--quiet", "", "VERBENA_QUIET", check_switch,
     "Do not explain refused calls and failed requests on standard error.", Form::flag, "1"},
    {"--log", "FILE", "VERBENA_LOG", check_path,
     "Append explanations to FILE instead: JSON lines if it ends in .json or .jsonl.", Form::path},
    {"--check", "", kCheckVariable, check_seed,
     "Find misuse of buffers and keys that hardware hides. Findings make the\n"
     "exit status 66. --check=SEED chooses other delays than those of seed 1.",
     Form::flag, "1"},
    {"--capture", "FILE", config::kCaptureVariable, check_path,
     "Append every packet to FILE, as pcapng. It implies --transport roce.", Form::path},
    {"--fault", "NAME=VALUE", config::kFaultVariable, check_with<config::parse_faults>,
     "Make things go wrong. Repeatable. The first four imply --transport roce.\n"
     "loss=1%, reorder=1%, corrupt=1%: of the packets that each process sends\n"
     "delay=2ms: of each packet\n"
     "seed=7: chooses which packets\n"
     "fail=5:REM_ACCESS_ERR: each process's fifth send request fails so\n"
     "lose-cm=RTU: the first such CM message of each process is lost",
     Form::list},
    {"--like", "FILE|NAME", config::kLikeVariable, check_path,
     "Take on an adapter's limits, capabilities, MTU and link layer.\n"
     "FILE: the output of ibv_devinfo -v. FILE:DEVICE chooses one of several\n"
     "NAME: connectx6, connectx6-ib, e810 or rxe"},
    {"--limits", "NAME=VALUE", config::kLimitsVariable, check_limits,
     "Set single limits of the device, also over those of --like. Repeatable.\n"
     "inline=64, sge=4, wr=256, cqe=1024, mtu=1024, locked=64K, atomics=no\n"
     "max_qp=64, and the other limits by their names in ibv_devinfo -v",
     Form::list},
    {"--devices", "N", config::kDevicesVariable, check_with<config::parse_device_count>,
     "List N devices, from verbena0 (default: 1; at most 8)."}};

}  // namespace

std::span<const Option> options() { return kOptions; }

Result<Parts> check_environment() {
  config::warn_of_unknown_variables();
  for (const Option& option : kOptions) {
    const std::string_view value = config::value_of(option.variable);
    if (!value.empty()) VERBENA_TRY(option.check(option.variable, value));
  }
  VERBENA_TRY_LET(settings, config::Settings::from_environment());
  if (settings.is_networked()) VERBENA_TRY(fabric::initial_gid_table(settings));
  VERBENA_TRY(udp::Tap::open(settings.instruments.capture));
  const Parts parts{.device = config::value_of(kNoDeviceVariable) != "1",
                    .sockets = !config::value_of(kSocketsVariable).empty(),
                    .checks = config::value_of(kCheckVariable).find_first_not_of('0') != std::string_view::npos};
  if (parts.device || parts.sockets) return parts;
  return Error{EINVAL, "--no-device leaves nothing to do without --sockets"};
}

}  // namespace verbena::cli
