// Appends packets to a pcapng file, each in one write, so that processes can share it and a crash leaves it whole.
#pragma once

#include <string>

#include "base/result.hpp"
#include "os/fd.hpp"
#include "wire/icrc.hpp"

namespace verbena::udp {

class PcapWriter {
 public:
  // With an empty path it records nothing.
  static Result<PcapWriter> open(const std::string& path);

  bool is_open() const { return static_cast<bool>(file_); }
  void record(const wire::Envelope& envelope, std::uint16_t identification, std::span<const std::byte> packet) const;

 private:
  os::Fd file_;
};

}  // namespace verbena::udp
