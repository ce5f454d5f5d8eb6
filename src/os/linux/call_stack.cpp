#include "os/call_stack.hpp"

#include <dlfcn.h>
#include <link.h>
#include <unwind.h>

#include <cstring>
#include <string_view>

namespace verbena::os {

CodeOwner owner_of_code(std::uintptr_t address) {
  Dl_info symbol;
  link_map* file = nullptr;
  dladdr1(reinterpret_cast<void*>(address), &symbol, reinterpret_cast<void**>(&file), RTLD_DL_LINKMAP);
  if (file == nullptr || file->l_name[0] == '\0') return CodeOwner::program;
  const char* slash = std::strrchr(file->l_name, '/');
  const std::string_view name = slash != nullptr ? slash + 1 : file->l_name;
  if (name.starts_with("libibverbs.so")) return CodeOwner::verbs;
  if (name.starts_with("librdmacm.so")) return CodeOwner::rdma_cm;
  return name.starts_with("libverbena") ? CodeOwner::other_verbena : CodeOwner::library;
}

// Not backtrace(3), which loads a library at its first call.
CallStack CallStack::capture() {
  const auto add = [](_Unwind_Context* frame, void* argument) {
    auto& stack = *static_cast<CallStack*>(argument);
    if (const std::uintptr_t next = _Unwind_GetIP(frame)) stack.addresses_[stack.size_++] = next - 1;
    return stack.size_ < stack.addresses_.size() ? _URC_NO_REASON : _URC_END_OF_STACK;
  };
  CallStack stack;
  _Unwind_Backtrace(add, &stack);
  return stack;
}

}  // namespace verbena::os
