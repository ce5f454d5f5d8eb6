#include "cli/fault.hpp"

#include <fmt/format.h>

#include "config/identity.hpp"
#include "config/option_text.hpp"
#include "os/backoff.hpp"
#include "report/names.hpp"
#include "shm/inspector.hpp"

namespace verbena::cli {
namespace {

constexpr auto kStoppedProcessTimeout = std::chrono::seconds{5};

Result<std::vector<RunningFabric>> fabrics_in_use(const Selection& selection) {
  VERBENA_TRY_LET(fabrics, find_fabrics(selection));
  std::erase_if(fabrics, [](const RunningFabric& fabric) {
    const auto files = fabric.process_files();
    return !files || files->empty();
  });
  if (fabrics.empty()) return Error{ESRCH, "no program is using such a fabric; see `verbena stat`"};
  return std::move(fabrics);
}

Result<std::uint8_t> device_bit(const std::string& name) {
  for (std::uint32_t device = 0; device < config::kMaxDevices; ++device) {
    if (name == config::device_name(device)) return static_cast<std::uint8_t>(1U << device);
  }
  return Error{EINVAL, "--device is '{}', but must be one of verbena0 to verbena{}", std::string_view{name},
               config::kMaxDevices - 1};
}

void await_outages_applied(const shm::Inspector& process, os::Instant deadline) {
  for (os::Backoff backoff;; backoff.pause()) {
    const auto presence = process.presence();
    if (!presence->is_alive() || presence->applied_outages.load() == presence->outages.load()) return;
    if (os::Clock::now() < deadline) continue;
    return fmt::print(stderr, "verbena: warning: pid {} is stopped, and will notice when it goes on\n", presence->pid);
  }
}

Result<std::uint32_t> parse_qp_number(std::string_view text) {
  std::uint32_t number = 0;
  const bool is_hexadecimal = text.starts_with("0x") || text.starts_with("0X");
  if (parse_number(text.substr(is_hexadecimal ? 2 : 0), number, is_hexadecimal ? 16 : 10) && number <= kMask24)
    return number;
  return Error{EINVAL, "the QP is '{}', but must be a number of 24 bits, such as 0x1a2 or 418", text};
}

struct FoundQp {
  shm::Inspector process;
  std::unique_ptr<shm::QpRecord> record;
  os::NotifierClient notifier_client;
};

Result<std::vector<FoundQp>> find_qps(const Selection& selection, std::uint32_t number) {
  VERBENA_TRY_LET(fabrics, fabrics_in_use(selection));
  std::vector<FoundQp> found;
  for (const RunningFabric& fabric : fabrics) {
    VERBENA_TRY_LET(files, fabric.process_files());
    for (os::Fd& file : files) {
      shm::Inspector process{std::move(file)};
      auto record = process.find_qp(number);
      if (!record) continue;
      VERBENA_TRY_LET(client, fabric.notifier_client_for(process.presence()->id));
      found.push_back({std::move(process), std::move(record), std::move(client)});
    }
  }
  return found;
}

}  // namespace

Status inflict(const Selection& selection, DeviceFault fault, const std::string& device) {
  VERBENA_TRY_LET(bit, device_bit(device));
  VERBENA_TRY_LET(fabrics, fabrics_in_use(selection));
  if (fabrics.size() > 1)
    return Error{EINVAL, "{} fabrics are in use; choose one with --fabric or --address", fabrics.size()};
  fabric::protocol::ChangeOutages change;
  (fault == DeviceFault::removal     ? change.begin.removed
   : fault == DeviceFault::port_down ? change.begin.ports_down
                                     : change.end.ports_down) = bit;
  VERBENA_TRY(fabrics.front().agent.ask<fabric::protocol::FabricStatus>(change));
  VERBENA_TRY_LET(files, fabrics.front().process_files());
  const os::Instant deadline = os::Clock::now() + kStoppedProcessTimeout;
  for (os::Fd& file : files) await_outages_applied(shm::Inspector{std::move(file)}, deadline);
  return {};
}

Status inflict(const Selection& selection, QpFault fault, const std::string& qp_number) {
  VERBENA_TRY_LET(number, parse_qp_number(qp_number));
  VERBENA_TRY_LET(found, find_qps(selection, number));
  if (found.empty()) return Error{ENOENT, "there is no QP {x}; `verbena stat` lists them", number};
  if (found.size() > 1)
    return Error{EINVAL, "{} fabrics have a QP {x}; choose one with --fabric or --address", found.size(), number};
  const auto& [process, qp, client] = found.front();
  const shm::StateWord status = qp->status.load();
  if (fault == QpFault::path_cut ? !status.receives() : status.state == IBV_QPS_RESET) {
    return Error{EINVAL, "QP {x} is in {}, so there is nothing to break", number,
                 name_of(static_cast<ibv_qp_state>(status.state))};
  }
  return fault == QpFault::path_cut ? process.cut_path(number, client) : process.fail_qp(number, *qp, client);
}

}  // namespace verbena::cli
