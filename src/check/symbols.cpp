#include "check/symbols.hpp"

#include <cxxabi.h>
#include <fcntl.h>
#include <unistd.h>

#include <climits>
#include <cstdlib>
#include <memory>
#include <vector>

#include "base/error.hpp"
#include "os/call_stack.hpp"
#include "os/checkers.hpp"
#include "os/fd.hpp"
#include "os/linux/descriptors.hpp"

namespace verbena::check {
namespace {

constexpr std::uint64_t kLargestTable = 256 << 20;
constexpr std::size_t kLongestName = 1024;

// As many as the file has.
template <class Entry>
std::vector<Entry> read_entries(const os::Fd& file, std::uint64_t offset, std::uint64_t bytes) {
  std::vector<Entry> entries(std::min(bytes, kLargestTable) / sizeof(Entry));
  const ssize_t got = pread(file.get(), entries.data(), entries.size() * sizeof(Entry), static_cast<off_t>(offset));
  entries.resize(std::max<ssize_t>(got, 0) / sizeof(Entry));
  return entries;
}

// From the file, since dladdr knows only exported names, and a program exports none.
std::string function_at(const char* path, std::uintptr_t offset) {
  const os::Fd file = os::open_fd(path, O_RDONLY);
  const auto header = read_entries<ElfW(Ehdr)>(file, 0, sizeof(ElfW(Ehdr)));
  if (header.empty()) return {};
  const auto sections = read_entries<ElfW(Shdr)>(file, header[0].e_shoff, header[0].e_shnum * sizeof(ElfW(Shdr)));
  for (const ElfW(Shdr) & section : sections) {
    if ((section.sh_type != SHT_SYMTAB && section.sh_type != SHT_DYNSYM) || section.sh_link >= sections.size())
      continue;
    for (const ElfW(Sym) & symbol : read_entries<ElfW(Sym)>(file, section.sh_offset, section.sh_size)) {
      if (ELF64_ST_TYPE(symbol.st_info) != STT_FUNC || offset - symbol.st_value >= symbol.st_size) continue;
      const auto name = read_entries<char>(file, sections[section.sh_link].sh_offset + symbol.st_name, kLongestName);
      return {name.begin(), std::ranges::find(name, '\0')};
    }
  }
  return {};
}

std::string demangled(const std::string& name) {
  if (!name.starts_with("_Z")) return name;
  const std::unique_ptr<char, void (*)(void*)> plain{abi::__cxa_demangle(name.c_str(), nullptr, nullptr, nullptr),
                                                     std::free};
  return plain ? plain.get() : name;
}

// The main thread may have ended, but valgrind redirects only the name under /proc/self.
const char* own_program() { return is_under_valgrind() ? "/proc/self/exe" : "/proc/thread-self/exe"; }

std::string path_of_program() {
  std::string path(PATH_MAX, '\0');
  path.resize(std::max<ssize_t>(readlink(own_program(), path.data(), path.size()), 0));
  return path;
}

}  // namespace

std::string describe_call(std::uintptr_t address) {
  const link_map* module = module_of(address);
  if (module == nullptr) return Error{0, "{x}", address}.text();
  const bool is_program = module->l_name[0] == '\0';
  const std::uintptr_t offset = address - module->l_addr;
  const std::string name = demangled(function_at(is_program ? own_program() : module->l_name, offset));
  return (name.empty() ? "" : name + " at ") + (is_program ? path_of_program() : module->l_name) +
         Error{0, "+{x}", offset}.text();
}

}  // namespace verbena::check
