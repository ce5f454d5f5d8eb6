#include "survival/processes.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <set>

#include "os/fd.hpp"
#include "support/checks.hpp"

namespace verbena::test {
namespace {

std::filesystem::path folder_of(pid_t pid) { return "/proc/" + std::to_string(pid); }

// Empty if the process has gone.
std::string text_of(const std::filesystem::path& file) {
  std::string text;
  std::getline(std::ifstream{file}, text, '\xff');
  return text;
}

// The tables and rings below this grow to a fixed size, because a freed index rests before it is used again.
constexpr off_t kEndOfTables = off_t{224} << 30;

std::int64_t bytes_beyond_tables(const os::Fd& file) {
  std::int64_t bytes = 0;
  for (off_t start = 0, end = kEndOfTables; (start = lseek(file.get(), end, SEEK_DATA)) >= 0;) {
    end = std::max(lseek(file.get(), start, SEEK_HOLE), start + 1);
    bytes += end - start;
  }
  return bytes;
}

}  // namespace

std::vector<pid_t> agents_of(const std::string& fabric) {
  std::vector<pid_t> agents;
  for (const auto& entry : std::filesystem::directory_iterator{"/proc"}) {
    const pid_t pid = std::atoi(entry.path().filename().c_str());
    if (pid == 0 || text_of(entry.path() / "comm") != "verbena-agent\n") continue;
    if (text_of(entry.path() / "cmdline").ends_with('\0' + fabric + '\0')) agents.push_back(pid);
  }
  return agents;
}

pid_t the_agent_of(const std::string& fabric) {
  std::vector<pid_t> agents;
  if (!eventually([&] { return (agents = agents_of(fabric)).size() == 1; })) give_up("the fabric has no one agent");
  return agents[0];
}

void kill_and_await(pid_t agent) {
  kill(agent, SIGKILL);
  if (!eventually([&] { return text_of(folder_of(agent) / "cmdline").empty(); })) give_up("the agent lives on");
}

std::int64_t count_descriptors(pid_t pid) {
  return std::distance(std::filesystem::directory_iterator{folder_of(pid) / "fd"}, {});
}

std::int64_t count_mappings(pid_t pid) { return std::ranges::count(text_of(folder_of(pid) / "maps"), '\n'); }

std::int64_t bytes_in_process_files(pid_t pid) {
  std::int64_t bytes = 0;
  std::set<ino_t> seen;
  for (const auto& entry : std::filesystem::directory_iterator{folder_of(pid) / "fd"}) {
    std::error_code closed;
    struct stat status {};
    if (!std::filesystem::read_symlink(entry, closed).string().starts_with("/memfd:verbena ")) continue;
    const os::Fd file{open(entry.path().c_str(), O_RDONLY | O_CLOEXEC)};
    if (fstat(file.get(), &status) == 0 && seen.insert(status.st_ino).second) bytes += bytes_beyond_tables(file);
  }
  return bytes;
}

}  // namespace verbena::test
