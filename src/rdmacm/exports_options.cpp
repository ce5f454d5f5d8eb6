// rdma_set_option.
#include "rdmacm/boundary.hpp"

using namespace verbena;
using namespace verbena::rdmacm;

namespace {

template <class Value, class Argument>
Status set_as(Id& id, Status (Id::*set)(Argument), ib_cm::Bytes bytes) {
  Value value{};
  if (bytes.size() != sizeof value)
    return Error{EINVAL, "the option takes {} bytes, not {}", sizeof value, bytes.size()};
  std::memcpy(&value, bytes.data(), sizeof value);
  return (id.*set)(static_cast<Argument>(value));
}

Status set_primary_path(Id& id, ib_cm::Bytes bytes) {
  ibv_path_data entry{};
  if (bytes.size() % sizeof entry != 0) return Error{EINVAL, "{} bytes are no array of ibv_path_data", bytes.size()};
  for (; !bytes.empty(); bytes = bytes.subspan(sizeof entry)) {
    std::memcpy(&entry, bytes.data(), sizeof entry);
    if (entry.flags == kPrimaryPathFlags) return id.set_route(entry.path);
  }
  return Error{EINVAL, "none of the paths is flagged as primary, bidirectional and for management"};
}

Status set_option(Id& id, int level, int name, ib_cm::Bytes bytes) {
  if (level == RDMA_OPTION_IB && name == RDMA_OPTION_IB_PATH) return set_primary_path(id, bytes);
  if (level == RDMA_OPTION_ID) {
    switch (name) {
      case RDMA_OPTION_ID_TOS: return set_as<std::uint8_t>(id, &Id::set_type_of_service, bytes);
      case RDMA_OPTION_ID_REUSEADDR: return set_as<int>(id, &Id::set_reuse_address, bytes);
      case RDMA_OPTION_ID_AFONLY: return set_as<int>(id, &Id::set_af_only, bytes);
      case RDMA_OPTION_ID_ACK_TIMEOUT: return set_as<std::uint8_t>(id, &Id::set_ack_timeout, bytes);
      default: break;
    }
  }
  return Error{ENOSYS, "there is no option {} at level {}", name, level};
}

}  // namespace

VERBENA_EXPORT int rdma_set_option(rdma_cm_id* id, int level, int optname, void* optval, std::size_t optlen) {
  return with_id(__func__, id, [&](Id& self) -> Status {
    VERBENA_TRY(self.lock());
    if (optval == nullptr && optlen != 0) return Error{EFAULT, "optval is null, and optlen is {}", optlen};
    return set_option(self, level, optname, bytes_at(optval, optlen));
  });
}
