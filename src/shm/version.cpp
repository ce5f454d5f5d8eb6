#include "shm/version.hpp"

#include "shm/completion_ring.hpp"
#include "shm/relay.hpp"
#include "shm/responder_record.hpp"

namespace verbena::shm {

// The sizes cover the types that come from other headers, such as rdma-core's.
std::uint32_t layout_version() {
  std::uint32_t version = VERBENA_LAYOUT_DIGEST;
  for (const std::size_t size :
       {sizeof(Presence), sizeof(Tables), sizeof(QpRecord), sizeof(ibv_qp_attr), sizeof(Path), sizeof(SrqRecord),
        sizeof(CqRecord), sizeof(KeyRecord), sizeof(LocalTables), sizeof(CompletionRing), sizeof(Relay),
        sizeof(ResponderState), sizeof(os::NotifierAddress)})
    version = version * 31 + static_cast<std::uint32_t>(size);
  return version;
}

}  // namespace verbena::shm
