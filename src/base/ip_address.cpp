#include "base/ip_address.hpp"

#include <arpa/inet.h>

namespace verbena {

std::optional<IpAddress> IpAddress::parse(const std::string& text) {
  IpAddress address = ipv4(0, 0, 0, 0);
  if (inet_pton(AF_INET, text.c_str(), &address.bytes[12]) == 1) return address;
  if (inet_pton(AF_INET6, text.c_str(), address.bytes.data()) == 1) return address;
  return std::nullopt;
}

std::string IpAddress::text() const {
  std::array<char, INET6_ADDRSTRLEN> text{};
  inet_ntop(is_ipv4() ? AF_INET : AF_INET6, &bytes[is_ipv4() ? 12 : 0], text.data(), text.size());
  return text.data();
}

}  // namespace verbena
