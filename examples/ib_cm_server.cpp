// Accepts one connection on the InfiniBand CM and echoes one message. Start it before ib_cm_client.
#include <semaphore>

#include "ib_cm_endpoint.hpp"

int main() {
  Endpoint endpoint;
  std::counting_semaphore<> progress{0};
  cm::Id connection;

  // The id of each request starts with the listener's callback.
  auto listener = cm::Id::create(endpoint.context(), [&](const cm::IdRef& id, const cm::Event& event) {
    if (std::holds_alternative<cm::Rej>(event)) check({ECONNABORTED, "the client gave up"});
    if (std::holds_alternative<cm::Timeout>(event)) check({ETIMEDOUT, "the client did not answer"});
    if (std::holds_alternative<cm::Dreq>(event)) check(id.send(cm::Drep{}));
    if (std::holds_alternative<cm::Rtu>(event) || std::holds_alternative<cm::Dreq>(event)) progress.release();
    return cm::Status{};
  });
  check(listener.status());

  // An id that is not kept is destroyed, and that refuses its request.
  check(listener->listen(kEchoService, [&](cm::Id id, const cm::Event& request) -> cm::Status {
    if (!std::holds_alternative<cm::Req>(request) || connection != cm::Id{}) return {};
    if (cm::Status connected = endpoint.connect_qp(id); !connected) return connected;
    connection = std::move(id);
    return connection.send(cm::Rep{.qp_number = endpoint.qp_number()});
  }));
  std::puts("listening");
  std::fflush(stdout);

  progress.acquire();  // The RTU.
  const std::string text = endpoint.receive();
  std::printf("echoing: %s\n", text.c_str());
  endpoint.send(text);
  progress.acquire();  // The DREQ.
  std::puts("disconnected");
}
