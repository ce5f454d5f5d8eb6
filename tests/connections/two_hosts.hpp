// A client and a server whose datagrams move only when a test carries them, on a clock that moves only when told.
#pragma once

#include <gtest/gtest.h>

#include <array>
#include <string>

#include "connections/simulated_host.hpp"
#include "support/checks.hpp"

namespace verbena::test {

inline void must(const Status& status, std::source_location where = std::source_location::current()) {
  if (!status) give_up(status.error().text(), where);
}

// "REQ", "REJ 28" and so on.
inline std::string name_of(const wire::CmMessage& message) {
  constexpr std::array kNames = {"REQ",  "MRA",      "REJ",      "REP", "RTU", "DREQ",
                                 "DREP", "SIDR_REQ", "SIDR_REP", "LAP", "APR"};
  std::string name = kNames.at(message.index());
  if (const auto* rej = std::get_if<wire::Rej>(&message)) name += " " + std::to_string(rej->reason.get());
  if (const auto* apr = std::get_if<wire::Apr>(&message)) name += " " + std::to_string(apr->status);
  if (const auto* reply = std::get_if<wire::SidrRep>(&message)) name += " " + std::to_string(reply->status);
  return name;
}

inline std::string names_of(const std::vector<cm::Datagram>& datagrams) {
  std::string names;
  for (const cm::Datagram& datagram : datagrams)
    names += (names.empty() ? "" : ", ") + name_of(datagram.packet.message);
  return names;
}

struct TwoHosts {
  static constexpr std::uint64_t kService = 0x1122'3344'5566'7788;
  static constexpr std::uint32_t kClientQp = 0x111;
  static constexpr std::uint32_t kServerQp = 0x222;

  TwoHosts() { must(server->listen(listener, kService, SimulatedHost::takes_all)); }

  ib_cm::Req req() const { return {.service_id = kService, .primary = client.path_to(server), .qp_number = kClientQp}; }
  ib_cm::SidrReq sidr_req() const { return {.service_id = kService, .path = client.path_to(server)}; }

  void client_sends(const ib_cm::Message& message) { must(client->send(active, message, now)); }
  void server_sends(const ib_cm::Message& message) { must(server->send(passive, message, now)); }

  // Delivers, through the codec, and keeps the receiver's events in `heard`.
  void deliver(const std::vector<cm::Datagram>& datagrams, SimulatedHost& to) {
    to.take_events();
    for (const auto& [source, destination, packet, traffic_class] : datagrams) {
      to->on_datagram({source, destination, *wire::decode(wire::encode(packet)), traffic_class}, now);
    }
    heard = to.take_events();
    if (!heard.empty() && heard.back().listener != cm::Handle::none) passive = heard.back().id;
  }
  std::vector<cm::Datagram> carry(SimulatedHost& from, SimulatedHost& to) {
    std::vector<cm::Datagram> datagrams = from.take_datagrams();
    deliver(datagrams, to);
    return datagrams;
  }
  std::vector<cm::Datagram> to_server(const ib_cm::Message& message) {
    client_sends(message);
    return carry(client, server);
  }
  std::vector<cm::Datagram> to_client(const ib_cm::Message& message) {
    server_sends(message);
    return carry(server, client);
  }
  void connect(const ib_cm::Req& request, const ib_cm::Rep& reply = {.qp_number = kServerQp}) {
    to_server(request);
    to_client(reply);
    to_server(ib_cm::Rtu{});
  }

  // Jumps to the host's deadline, and returns how far off that was.
  std::chrono::milliseconds expire(SimulatedHost& host) {
    const cm::Instant before = now;
    const auto deadline = host->deadline();
    if (!deadline) give_up("there is no deadline");
    now = std::max(now, *deadline);
    host->on_deadline(now);
    heard = host.take_events();
    return std::chrono::duration_cast<std::chrono::milliseconds>(now - before);
  }

  template <class Event>
  Event only_event() const {
    if (heard.size() != 1) give_up(std::to_string(heard.size()) + " events came instead of one");
    return std::get<Event>(heard.front().event());
  }

  SimulatedHost client{1};
  SimulatedHost server{2};
  cm::Handle active = client->create();
  cm::Handle listener = server->create();
  cm::Handle passive = cm::Handle::none;
  cm::Instant now;
  std::deque<cm::QueuedEvent> heard;
};

}  // namespace verbena::test
