#include "fabric/session.hpp"

#include <unistd.h>

#include "config/identity.hpp"
#include "fabric/agent_launcher.hpp"
#include "fabric/agent_link.hpp"
#include "fabric/agent_port.hpp"
#include "fabric/interfaces.hpp"
#include "fabric/port_share.hpp"
#include "fabric/rendezvous.hpp"
#include "fabric/service_thread.hpp"
#include "os/cancellation.hpp"
#include "os/mapping.hpp"
#include "os/process.hpp"
#include "os/random.hpp"
#include "report/c_boundary.hpp"

namespace verbena::fabric {
namespace {

Error unknown_to_agent(std::uint32_t slot) {
  return Error{EAGAIN, "the process in slot {} has not reported to the agent yet", slot};
}

class AgentSession final : public Session, private AgentLink::Listener {
 public:
  explicit AgentSession(config::Settings settings) : settings_(std::move(settings)) {}

  Status open() {
    if (settings_.is_networked()) VERBENA_TRY(initial_gid_table(settings_));  // The agent could not say what is wrong.
    VERBENA_TRY_LET(loop, os::EventLoop::create());
    loop_ = std::move(loop);
    VERBENA_TRY(join_in_a_free_slot());
    VERBENA_TRY_LET(port, AgentPort::create(presence(), settings_, *link_, *loop_));
    port_ = std::move(port);
    if (!settings_.is_networked()) return {};
    VERBENA_TRY_LET(share, PortShare::take(settings_, *link_));
    udp_port_ = std::move(share);
    return {};
  }

  Status start(Session::Observer& observer) override {
    observer_ = &observer;
    return service_thread_.start(*loop_, presence());
  }
  void stop() override { service_thread_.stop(); }

  void after_fork_in_child() override {
    if (udp_port_) udp_port_->after_fork_in_child();
    port_->after_fork_in_child();
    link_->after_fork_in_child();
    service_thread_.after_fork_in_child();
    loop_->after_fork_in_child();
    file_.reset();
    slot_.reset();
  }

  const config::Settings& settings() const override { return settings_; }
  shm::Presence& presence() override { return *presence_.as<shm::Presence>(); }
  int process_file() const override { return file_.get(); }
  os::EventLoop& loop() override { return *loop_; }
  const AddressTable& addresses() const override { return link_->addresses(); }
  ManagementPort& management_port() override { return *port_; }
  UdpPort* udp_port() override { return udp_port_.get(); }

  Result<os::Fd> open_process_file(std::uint32_t slot) override {
    const os::NoCancellation no_cancellation;
    VERBENA_TRY_LET(reply, link_->request(protocol::OpenProcessFile{slot}));
    if (reply.error == EAGAIN) return unknown_to_agent(slot);
    if (reply.error != 0) return Error{reply.error, "no process of the fabric holds slot {}", slot};
    shm::ProcessId holder;
    if (pread(reply.file.get(), &holder, sizeof holder, shm::kPresenceOffset) > 0) link_->watch_peer(holder);
    return std::move(reply.file);
  }

  Status share_file(std::uint64_t number, os::Fd file) override {
    VERBENA_TRY_LET(reply, link_->request(protocol::ShareFile{number}, std::move(file)));
    if (reply.error != 0) return Error{reply.error, "the agent has no descriptor free for a shared file"};
    return {};
  }

  void unshare_file(std::uint64_t number) override { std::ignore = link_->request(protocol::UnshareFile{number}); }

  Result<os::Fd> open_shared_file(shm::ProcessId owner, std::uint64_t number) override {
    VERBENA_TRY_LET(reply, link_->request(protocol::OpenSharedFile{owner, number}));
    if (reply.error == EAGAIN) return unknown_to_agent(owner.slot());
    if (reply.error != 0) return Error{reply.error, "the process in slot {} shares no file {}", owner.slot(), number};
    return std::move(reply.file);
  }

  Status enter_group(const GroupName& group, std::uint32_t member, GroupMust must) override {
    VERBENA_TRY_LET(reply, link_->request(protocol::EnterGroup{{.group = group, .must = must, .member = member}}));
    if (reply.error == 0) return {};
    return Error{reply.error, "the {} {} in this fabric",
                 group.kind == GroupName::Kind::multicast ? "multicast group" : "XRC domain",
                 reply.error == EEXIST ? "already exists" : "does not exist"};
  }

  void leave_group(const GroupName& group, std::uint32_t member) override {
    std::ignore = link_->request(protocol::LeaveGroup{{.group = group, .member = member}});
  }

  Result<std::vector<std::uint32_t>> group_members(const GroupName& group) override { return link_->list_group(group); }

 private:
  Status join_in_a_free_slot() {
    constexpr int kSlotsTried = 64;
    std::vector<os::Fd> names_of_others;  // Held meanwhile, so that none is drawn twice.
    for (int tried = 0; tried < kSlotsTried; ++tried, names_of_others.push_back(std::move(slot_))) {
      VERBENA_TRY(take_slot());
      auto link = AgentLink::open(
          {settings_.fabric_key(), agent_command(settings_), presence().id, file_.get(), settings_.limits.active_mtu},
          *loop_, *this);
      if (!link && link.error().code() == EBUSY) continue;
      VERBENA_TRY(link);
      link_ = std::move(*link);
      return {};
    }
    return Error{EUSERS, "fabric '{}' is at its limit of {} processes", std::string_view{settings_.fabric},
                 shm::kSlotCount - 2};
  }

  Status take_slot() {
    VERBENA_TRY_LET(file, shm::create_process_file());
    VERBENA_TRY_LET(mapping, os::Mapping::shared(file.get(), shm::kPresenceOffset, sizeof(shm::Presence)));
    VERBENA_TRY_LET(claim, claim_slot(settings_.fabric_key()));
    file_ = std::move(file);
    presence_ = std::move(mapping);
    slot_ = std::move(claim.socket);
    presence().id = {os::random_bits() << shm::kSlotBits | claim.slot};
    presence().pid_namespace = os::pid_namespace();
    presence().pid = getpid();
    return {};
  }

  void on_process_death(shm::ProcessId process) override { observer_->on_process_death(process); }

  void on_addresses_changed() override {
    observer_->on_addresses_changed();
    if (auto* client = port_->client()) client->on_addresses_changed();
  }

  void on_outages_changed() override {
    const shm::Outages outages = presence().outages.load();
    observer_->on_outages_changed();
    if (auto* client = port_->client()) client->on_outages_changed();
    presence().obeyed_outages.store(outages);
  }

  void on_datagram(const ManagementDatagram& datagram) override {
    if (auto* client = port_->client()) client->on_datagram(datagram);
  }

  void on_stray(const wire::Envelope& envelope, std::span<const std::byte> packet) override {
    if (auto* client = udp_port_->client()) client->on_forwarded(envelope, packet);
  }

  const config::Settings settings_;
  os::Fd slot_;
  os::Fd file_;
  os::Mapping presence_;
  std::unique_ptr<os::EventLoop> loop_;
  std::unique_ptr<AgentLink> link_;
  std::unique_ptr<AgentPort> port_;
  std::unique_ptr<PortShare> udp_port_;
  ServiceThread service_thread_;
  Session::Observer* observer_ = nullptr;
};

}  // namespace

Result<std::unique_ptr<Session>> Session::join(const config::Settings& settings) {
  const os::NoCancellation no_cancellation;
  auto session = std::make_unique<AgentSession>(settings);
  VERBENA_TRY(session->open());
  return std::unique_ptr<Session>{std::move(session)};
}

}  // namespace verbena::fabric
