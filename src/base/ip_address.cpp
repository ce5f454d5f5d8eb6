#include "base/ip_address.hpp"

#include <arpa/inet.h>

namespace verbena {

std::string IpAddress::text() const {
  std::array<char, INET6_ADDRSTRLEN> text{};
  inet_ntop(is_ipv4() ? AF_INET : AF_INET6, &bytes[is_ipv4() ? 12 : 0], text.data(), text.size());
  return text.data();
}

}  // namespace verbena
