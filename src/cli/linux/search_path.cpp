#include "cli/linux/search_path.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>
#include <sstream>

namespace verbena::cli {

std::vector<std::string> find_in_path(const std::string& name) {
  if (name.find('/') != std::string::npos) return {name};
  const char* path = std::getenv("PATH");
  std::istringstream folders{std::string{path != nullptr ? path : kDefaultPath} + ':'};
  std::vector<std::string> found;
  for (std::string folder; std::getline(folders, folder, ':');) {
    std::string candidate = (folder.empty() ? "." : folder) + '/' + name;
    struct stat status {};
    if (stat(candidate.c_str(), &status) == 0 && S_ISREG(status.st_mode) && access(candidate.c_str(), X_OK) == 0) {
      found.push_back(std::move(candidate));
    }
  }
  return found;
}

}  // namespace verbena::cli
