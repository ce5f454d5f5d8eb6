// Connects to ib_cm_server on this host over the InfiniBand CM, and has one message echoed.
#include <semaphore>

#include "ib_cm_endpoint.hpp"

int main() {
  Endpoint endpoint;
  std::counting_semaphore<> progress{0};

  auto connection = cm::Id::create(endpoint.context(), [&](const cm::IdRef& id, const cm::Event& event) {
    if (const auto* rej = std::get_if<cm::Rej>(&event)) {
      check({ECONNREFUSED, "rejected with reason " + std::to_string(static_cast<int>(rej->reason))});
    }
    if (std::holds_alternative<cm::Timeout>(event)) check({ETIMEDOUT, "the server did not answer"});
    if (std::holds_alternative<cm::Rep>(event)) {
      check(endpoint.connect_qp(id));
      check(id.send(cm::Rtu{}));
    }
    if (std::holds_alternative<cm::Rep>(event) || std::holds_alternative<cm::Drep>(event)) progress.release();
    return cm::Status{};
  });
  check(connection.status());

  ibv_gid gid{};
  check({ibv_query_gid(endpoint.context(), 1, 0, &gid) == 0 ? 0 : errno, "ibv_query_gid"});
  check(connection->send(cm::Req{
      .service_id = kEchoService, .primary = {.local = gid, .remote = gid}, .qp_number = endpoint.qp_number()}));
  progress.acquire();  // The REP.

  endpoint.send("Hello, InfiniBand CM!");
  std::printf("echoed: %s\n", endpoint.receive().c_str());

  check(connection->send(cm::Dreq{}));
  progress.acquire();  // The DREP.
  std::puts("disconnected");
}
