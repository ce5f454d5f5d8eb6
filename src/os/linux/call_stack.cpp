#include "os/call_stack.hpp"

#include <dlfcn.h>
#include <unwind.h>

#include <cstring>

namespace verbena {

const link_map* module_of(std::uintptr_t address) {
  Dl_info symbol;
  void* module = nullptr;
  dladdr1(reinterpret_cast<void*>(address), &symbol, &module, RTLD_DL_LINKMAP);
  return static_cast<const link_map*>(module);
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

std::span<const std::uintptr_t> CallStack::calls() const {
  const link_map* own = module_of(addresses_.front());
  std::span calls{addresses_.data(), size_};
  while (!calls.empty() && module_of(calls.front()) == own) calls = calls.subspan(1);
  return calls;
}

bool CallStack::begins_in_library() const {
  for (const std::uintptr_t call : std::span{addresses_.data(), size_}) {
    const link_map* module = module_of(call);
    if (module == nullptr || module->l_name[0] == '\0') return false;
    const auto is = [module](const char* name) { return std::strstr(module->l_name, name) != nullptr; };
    if (!is("/libibverbs.so") && !is("/librdmacm.so")) return true;
  }
  return false;
}

}  // namespace verbena
