#include "cli/survey.hpp"

#include "config/identity.hpp"
#include "os/process.hpp"
#include "report/names.hpp"
#include "shm/inspector.hpp"
#include "shm/socket_listing.hpp"

namespace verbena::cli {
namespace {

using shm::QpRecord;
namespace protocol = fabric::protocol;

void add_to(Json& totals, std::string_view name, std::uint64_t value) {
  totals[std::string{name}] = totals.value(std::string{name}, std::uint64_t{0}) + value;
}

Json methods_of(const QpRecord& qp) {
  Json methods = Json::array();
  if ((qp.methods_used & shm::kByOffer) != 0) methods.push_back("owner polls");
  if ((qp.methods_used & shm::kByMemoryFile) != 0) methods.push_back("memory file");
  if ((qp.methods_used & shm::kByCrossMemory) != 0) methods.push_back("process_vm_writev");
  if ((qp.methods_used & shm::kByRelay) != 0) methods.push_back("owner copies");
  const bool uses_memory = !qp.uses_wire || qp.type == IBV_QPT_UD;
  if (methods.empty() && uses_memory && qp.counters.requests.value != 0) methods.push_back("mapped");
  return methods;
}

Json describe_qp(const shm::Inspector& inspector, std::uint32_t number, const QpRecord& qp) {
  const shm::StateWord status = qp.status.load();
  const bool is_connected = qp.type != IBV_QPT_UD && status.state >= IBV_QPS_RTR && qp.path().as_given.port_num != 0;
  Json peer = nullptr, transport = nullptr, counters = Json::object();
  if (is_connected) {
    const shm::Route& route = qp.path().route;
    peer = {{"qp", qp.attr.dest_qp_num}, {"address", route.is_global ? Json(route.destination.text()) : Json()}};
    transport = qp.uses_wire ? "roce" : "memory";
  } else if (qp.type == IBV_QPT_UD) {
    transport = qp.uses_wire ? "by destination" : "memory";
  }
  qp.counters.for_each([&](const char* name, std::uint64_t value) { counters[name] = value; });
  return {{"number", number},
          {"device", config::device_name(qp.adapter)},
          {"type", name_of(qp.type)},
          {"state", name_of(static_cast<ibv_qp_state>(status.state))},
          {"peer", peer},
          {"transport", transport},
          {"ways", methods_of(qp)},
          {"sends_outstanding", qp.sends_outstanding.load()},
          {"max_send_wr", qp.cap.max_send_wr},
          {"receives_posted",
           status.state == IBV_QPS_ERR && qp.srq == QpRecord::kNoSrq ? 0 : inspector.receives_posted(qp)},
          {"max_recv_wr", qp.cap.max_recv_wr},
          {"has_srq", qp.srq != QpRecord::kNoSrq},
          {"counters", counters}};
}

Json describe_region(const shm::KeyRecord& region) {
  Json access = Json::array();
  for (const auto& [right, name] : {std::pair{IBV_ACCESS_LOCAL_WRITE, "local_write"},
                                    {IBV_ACCESS_REMOTE_WRITE, "remote_write"},
                                    {IBV_ACCESS_REMOTE_READ, "remote_read"},
                                    {IBV_ACCESS_REMOTE_ATOMIC, "remote_atomic"},
                                    {IBV_ACCESS_MW_BIND, "mw_bind"},
                                    {IBV_ACCESS_ON_DEMAND, "on_demand"}}) {
    if ((region.access & right) != 0) access.push_back(name);
  }
  return {{"lkey", region.lkey.load()}, {"rkey", region.rkey.load()},
          {"address", region.address},  {"length", region.length},
          {"access", access},           {"is_mapped_by_peers", region.placement.front() != 0}};
}

Json list_switched_sockets(os::Pid pid) {
  Json sockets = Json::array();
  for (const shm::SocketRecord& socket : shm::list_sockets(pid)) {
    sockets.push_back({{"local", socket.local.text()},
                       {"peer", socket.peer.text()},
                       {"qp", socket.qp_number},
                       {"rdma_sent", socket.rdma_sent},
                       {"rdma_received", socket.rdma_received}});
  }
  return sockets;
}

Json addresses_of(const shm::Presence& presence) {
  Json addresses = Json::array();
  for (const IpAddress& gid : presence.gids) {
    if (!gid.is_unspecified() && !gid.is_loopback()) addresses.push_back(gid.text());
  }
  return addresses;
}

Json describe_process(const shm::Inspector& inspector, const shm::Presence& presence) {
  // The process's pid is meaningful here only if it is in the same pid namespace.
  const bool is_visible = presence.pid_namespace == os::pid_namespace();
  Json qps = Json::array(), regions = Json::array(), counters = Json::object();
  const auto count = [&counters](std::string_view name, std::uint64_t value) { add_to(counters, name, value); };
  inspector.counters_of_destroyed_qps()->for_each(count);
  inspector.for_each_qp([&](std::uint32_t number, const QpRecord& qp) {
    qps.push_back(describe_qp(inspector, number, qp));
    qp.counters.for_each(count);
  });
  inspector.for_each_region([&](const shm::KeyRecord& region) { regions.push_back(describe_region(region)); });
  for (const auto& [name, value] : inspector.wire_counters()) count(name, value);
  Json process{{"pid", presence.pid},
               {"slot", presence.id.slot()},
               {"command", is_visible ? os::command_of(presence.pid) : ""},
               {"qps", qps},
               {"mrs", regions}};
  process["sockets"] = is_visible ? list_switched_sockets(presence.pid) : Json::array();
  process["counters"] = counters;
  return process;
}

Result<Json> list_listeners(const RunningFabric& fabric) {
  Json listeners = Json::array();
  for (std::uint32_t position = 0;; ++position) {
    VERBENA_TRY_LET(listener, fabric.agent.ask<protocol::ListenerInfo>(protocol::NextListener{position}));
    if (listener.exists == 0) return listeners;
    const bool is_bound = listener.is_bound != 0;
    listeners.push_back({{"pid", listener.pid},
                         {"service_id", listener.service_id},
                         {"address", is_bound ? Json(listener.address.text()) : Json()},
                         {"port_space", is_bound ? Json(listener.service_id >> 16 & 0xffff) : Json()},
                         {"port", is_bound ? Json(listener.service_id & 0xffff) : Json()}});
  }
}

Json devices_in(std::uint8_t set) {
  Json names = Json::array();
  for (std::uint32_t device = 0; device < config::kMaxDevices; ++device) {
    if ((set >> device & 1) != 0) names.push_back(config::device_name(device));
  }
  return names;
}

}  // namespace

Result<Json> survey(const RunningFabric& fabric) {
  VERBENA_TRY_LET(owned, fabric.addresses());
  VERBENA_TRY_LET(condition, fabric.agent.ask<protocol::FabricStatus>(protocol::ChangeOutages{}));
  VERBENA_TRY_LET(files, fabric.process_files());
  VERBENA_TRY_LET(listeners, list_listeners(fabric));
  Json addresses = Json::array(), processes = Json::array(), agent_counters = Json::object();
  for (const IpAddress& address : owned) addresses.push_back(address.text());
  for (os::Fd& file : files) {
    const shm::Inspector inspector{std::move(file)};
    const auto presence = inspector.presence();
    if (!presence->is_alive()) continue;
    processes.push_back(describe_process(inspector, *presence));
    if (fabric.is_shared) processes.back()["addresses"] = addresses_of(*presence);
  }
  std::ranges::sort(processes.get_ref<Json::array_t&>(), {},
                    [](const Json& process) { return process["pid"].get<int>(); });
  for (const auto& [name, value] : shm::Counters::named(condition.counters)) add_to(agent_counters, name, value);
  return Json{{"name", fabric.name},
              {"is_networked", fabric.is_networked},
              {"is_shared", fabric.is_shared},
              {"addresses", addresses},
              {"ports_down", devices_in(condition.outages.ports_down)},
              {"devices_removed", devices_in(condition.outages.removed)},
              {"processes", processes},
              {"listeners", listeners},
              {"agent_counters", agent_counters}};
}

}  // namespace verbena::cli
