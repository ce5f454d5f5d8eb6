#include "cli/fabrics.hpp"

#include <algorithm>

#include "fabric/interfaces.hpp"
#include "fabric/rendezvous.hpp"

namespace verbena::cli {

Result<std::vector<os::Fd>> RunningFabric::process_files() const {
  std::vector<os::Fd> files;
  for (std::uint32_t slot = 0;;) {
    VERBENA_TRY(agent.send(fabric::protocol::NextProcess{slot}, fabric::Channel::Wait::yes));
    VERBENA_TRY_LET(received, agent.receive(fabric::Channel::Wait::yes));
    VERBENA_TRY_LET(answer, fabric::Channel::expect<fabric::protocol::Answer>(received));
    if (answer.error != 0) return files;
    if (received.file_was_lost) return Error{EMFILE, "the fabric has more processes than `ulimit -n` allows files"};
    files.push_back(std::move(received.file));
    slot = answer.value + 1;
  }
}

Result<std::vector<IpAddress>> RunningFabric::addresses() const {
  VERBENA_TRY_LET(table, agent.ask<fabric::GidTable>(fabric::protocol::QueryAddresses{}));
  std::vector<IpAddress> found;
  for (const fabric::GidEntry& entry : table.addresses()) found.push_back(entry.address);
  return found;
}

Result<std::vector<RunningFabric>> find_fabrics(const Selection& selection) {
  const std::optional<IpAddress> address = IpAddress::parse(selection.address);
  if (!selection.address.empty() && !address) {
    return Error{EINVAL, "--address is '{}', but must be an IP address", std::string_view{selection.address}};
  }
  VERBENA_TRY_LET(keys, fabric::keys_of_running_fabrics());
  std::vector<RunningFabric> fabrics;
  for (const std::string& key : keys) {
    auto agent = fabric::connect_to_agent(key);
    if (!agent) continue;  // It has just exited, or is another user's or of another version.
    const auto about = agent->ask<fabric::protocol::FabricStatus>(fabric::protocol::ChangeOutages{});
    if (!about) continue;
    RunningFabric found{about->is_networked != 0 ? key.substr(0, key.rfind('@')) : key, about->is_networked != 0,
                        std::move(*agent)};
    if (!selection.name.empty() && found.name != selection.name) continue;
    if (address) {
      const auto owned = found.addresses();
      if (!found.is_networked || !owned || std::ranges::count(*owned, *address) == 0) continue;
    }
    fabrics.push_back(std::move(found));
  }
  return fabrics;
}

}  // namespace verbena::cli
