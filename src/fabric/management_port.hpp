// All that the connection manager needs of its process: QP1, a timer, and the ports and service ids that the agent
// allots. It lives in libibverbs.so.1 and is used from the libraries above that, hence the pure interface.
#pragma once

#include <bit>
#include <optional>
#include <span>

#include "base/result.hpp"
#include "fabric/address_table.hpp"
#include "os/clock.hpp"
#include "shm/outbox.hpp"

struct ibv_context;
struct ibv_pd;

namespace verbena::fabric {

using shm::ManagementDatagram;

// Thread-safe, and usable from a Client.
class ManagementPort {
 public:
  // Called on the service thread, with no lock of the port held.
  class Client {
   public:
    virtual void on_datagram(const ManagementDatagram& datagram) = 0;
    virtual void on_deadline() = 0;
    virtual void on_addresses_changed() = 0;
    virtual void on_outages_changed() {}

   protected:
    ~Client() = default;
  };

  // What rdma_bind_addr holds. The wildcard of a family is its unspecified address.
  struct PortBinding {
    std::uint16_t port_space = 0;
    IpAddress address;
    std::uint16_t port = 0;  // 0 asks for a free one.
    bool ipv6_only = false;
    bool reuse_address = false;
  };

  // Which REQs and SIDR_REQs a listener takes: those for its service whose private data holds `compare` at
  // `compare_offset` and, if it names a binding, whose RDMA CM header names an address of that binding.
  struct Listener {
    std::uint64_t service_id = 0;
    std::span<const std::uint8_t> compare;
    std::uint32_t compare_offset = 0;
    std::optional<std::uint64_t> binding;
  };

  struct Lease {
    std::uint64_t handle = 0;
    std::uint16_t port = 0;  // Of a binding.
  };

  static constexpr std::uint32_t kMaxTeardownMessages = shm::Outbox::kMaxTeardownMessages;

  virtual shm::ProcessId process() const = 0;  // A communication id holds its slot in the top kSlotBits bits.
  virtual std::uint64_t ca_guid() const = 0;
  virtual const AddressTable& addresses() const = 0;
  virtual bool is_networked() const = 0;
  virtual shm::Outages outages() const = 0;

  virtual void set_client(Client& client) = 0;  // Once.
  virtual void set_deadline(std::optional<os::Instant> deadline) = 0;

  // Never blocks on the agent, and keeps order. Like a wire it may lose a datagram, but within a host only while no
  // agent runs.
  virtual void send(const ManagementDatagram& datagram) = 0;

  // Leaves a datagram for the agent to send if this process dies. It only writes to shared memory.
  virtual void set_teardown_message(std::uint32_t index, const ManagementDatagram& datagram) = 0;
  virtual void clear_teardown_message(std::uint32_t index) = 0;

  // Leases end with the process, and outlive the agent.
  virtual Result<Lease> bind(const PortBinding& binding) = 0;  // EADDRINUSE or EADDRNOTAVAIL, as Linux chooses.
  virtual Result<Lease> listen(const Listener& listener) = 0;  // EADDRINUSE if another could take the same request.
  virtual void release(std::uint64_t handle) = 0;

  // Whether anyone may answer for a loopback address that the fabric does not have.
  virtual bool may_be_answered(const IpAddress& loopback) const = 0;
  // What else on the host explains a request's failure, if anything does. `was_refused` means by a consumer's REJ.
  virtual std::optional<Error> explain_failure(const IpAddress& host, std::uint64_t service_id, bool was_refused) = 0;

 protected:
  ~ManagementPort() = default;
};

// QP1 is on the first device that has not been removed.
inline std::uint32_t device_of_qp1(shm::Outages outages) { return std::countr_one(outages.removed); }

}  // namespace verbena::fabric

// These are exported by libibverbs.so.1 under the version VERBENA_PRIVATE.
//
// One port serves all contexts of a process; a forked child gets a new one. Null, with errno set, for a context
// inherited through fork.
extern "C" verbena::fabric::ManagementPort* verbena_management_port(ibv_context* context);
// Closes the process's last context, destroys the port, and ends the device's thread and descriptors. False,
// with nothing done, unless the socket switch alone has opened the device.
extern "C" bool verbena_leave_fabric(ibv_context* last);
// Whether ibv_dealloc_pd would succeed.
extern "C" bool verbena_is_pd_unused(ibv_pd* pd);
