#include "fabric/replay_state.hpp"

namespace verbena::fabric {

void ReplayState::record(const protocol::Message& request, const protocol::Answer& answer, os::Fd file) {
  if (const auto* share = std::get_if<protocol::ShareFile>(&request)) {
    files_[share->number] = std::move(file);
  } else if (const auto* enter = std::get_if<protocol::EnterGroup>(&request)) {
    memberships_.emplace(enter->group, enter->member);
  } else if (const auto* listen = std::get_if<protocol::Listen>(&request)) {
    leases_.emplace(listen->handle, *listen);
  } else if (const auto* bind = std::get_if<protocol::Bind>(&request)) {
    protocol::Bind granted = *bind;
    granted.port = static_cast<std::uint16_t>(answer.value);
    leases_.emplace(granted.handle, granted);
  }
}

void ReplayState::withdraw(const protocol::Message& request) {
  if (const auto* unshare = std::get_if<protocol::UnshareFile>(&request)) {
    files_.erase(unshare->number);
  } else if (const auto* leave = std::get_if<protocol::LeaveGroup>(&request)) {
    memberships_.erase({leave->group, leave->member});
  } else if (const auto* release = std::get_if<protocol::Release>(&request)) {
    leases_.erase(release->handle);
  } else if (const auto* report = std::get_if<protocol::ReportAddresses>(&request)) {
    assigned_addresses_ = report->assigned;
  }
}

Status ReplayState::replay_to(const Channel& agent) const {
  const auto replay = [&](const auto& message) { return agent.send(message, Channel::Wait::yes); };
  if (assigned_addresses_) VERBENA_TRY(replay(protocol::ReportAddresses{*assigned_addresses_}));
  if (udp_port_) VERBENA_TRY(agent.send(protocol::ShareUdpPort{}, Channel::Wait::yes, udp_port_.get()));
  if (outboxes_) VERBENA_TRY(agent.send(protocol::OpenOutbox{}, Channel::Wait::yes, outboxes_.get()));
  for (const auto& [number, file] : files_)
    VERBENA_TRY(agent.send(protocol::ShareFile{number}, Channel::Wait::yes, file.get()));
  for (const auto& [handle, lease] : leases_) VERBENA_TRY(std::visit(replay, lease));
  for (const auto& [group, member] : memberships_) {
    VERBENA_TRY(replay(protocol::EnterGroup{{.group = group, .member = member}}));
  }
  for (const shm::ProcessId process : watched_peers_) VERBENA_TRY(replay(protocol::WatchPeer{process}));
  return {};
}

}  // namespace verbena::fabric
