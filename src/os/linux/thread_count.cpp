#include "os/linux/thread_count.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <unistd.h>

#include <array>
#include <string_view>

#include "base/saved_errno.hpp"
#include "os/fd.hpp"

namespace verbena::os {
namespace {

constexpr char kThreadCountName[] = "__nptl_nthreads";

template <class T>
T read_record(const Fd& file, std::uint64_t table, std::uint64_t index = 0) {
  T record{};
  return pread(file.get(), &record, sizeof record, static_cast<off_t>(table + index * sizeof record)) == sizeof record
             ? record
             : T{};
}

// The offset of the count in a library, or 0.
std::uint64_t search_symbol_table(const Fd& library) {
  const auto header = read_record<ElfW(Ehdr)>(library, 0);
  for (unsigned section = 0; section < header.e_shnum; ++section) {
    const auto symbols = read_record<ElfW(Shdr)>(library, header.e_shoff, section);
    if (symbols.sh_type != SHT_SYMTAB) continue;
    const std::uint64_t names = read_record<ElfW(Shdr)>(library, header.e_shoff, symbols.sh_link).sh_offset;
    for (std::uint64_t index = 0; index < symbols.sh_size / sizeof(ElfW(Sym)); ++index) {
      const auto symbol = read_record<ElfW(Sym)>(library, symbols.sh_offset, index);
      const bool may_be_it = ELF64_ST_TYPE(symbol.st_info) == STT_OBJECT && symbol.st_size == sizeof(unsigned);
      using Name = std::array<char, sizeof kThreadCountName>;
      if (may_be_it && read_record<Name>(library, names + symbol.st_name) == std::to_array(kThreadCountName))
        return symbol.st_value;
    }
  }
  return 0;
}

}  // namespace

unsigned* find_thread_count() {
  void* count = dlvsym(RTLD_DEFAULT, kThreadCountName, "GLIBC_PRIVATE");
  if (count != nullptr) return static_cast<unsigned*>(count);
  // Before glibc 2.34 it is a local symbol of libpthread.
  const SavedErrno saved_errno;
  dl_iterate_phdr(
      [](dl_phdr_info* object, std::size_t, void* found) {
        if (!std::string_view{object->dlpi_name}.ends_with("/libpthread.so.0")) return 0;
        const std::uint64_t offset = search_symbol_table(Fd{open(object->dlpi_name, O_RDONLY | O_CLOEXEC)});
        if (offset != 0) *static_cast<void**>(found) = reinterpret_cast<void*>(object->dlpi_addr + offset);
        return 1;
      },
      static_cast<void*>(&count));
  return static_cast<unsigned*>(count);
}

}  // namespace verbena::os
