// The InfiniBand CM of one process, without I/O: its ids, its listeners, and which connection a message is for. One
// caller at a time, and `now` never goes back. After any call, take the outputs and look at the deadline.
#pragma once

#include <functional>
#include <map>
#include <set>
#include <unordered_map>

#include "cm/connection.hpp"
#include "cm/number_source.hpp"

namespace verbena::cm {

class VERBENA_CM_PRIVATE Machine {
 public:
  // Chooses among the requests for one service by their private data.
  using Filter = std::function<bool(ib_cm::Bytes private_data)>;

  static constexpr std::size_t kMaxConnections = std::size_t{1} << 17;

  Machine(const Adapter& adapter, const NumberSource& numbers) : adapter_(adapter), numbers_(numbers) {}
  Machine(const Machine&) = delete;
  Machine& operator=(const Machine&) = delete;

  Handle create();
  void destroy(Handle id, Instant now);
  void discard(Handle id);  // Destroys without telling the peer, as if its request had been lost.

  Status listen(Handle id, std::uint64_t service_id, Filter filter);
  Status send(Handle id, const ib_cm::Message& message, Instant now);
  Status send_peer_to_peer(Handle id, const ib_cm::Req& req, Filter filter, Instant now);
  Status establish(Handle id);
  Status migrate(Handle id);

  void on_datagram(const Datagram& datagram, Instant now);
  void on_deadline(Instant now);  // Harmless if early.

  Outputs& outputs() { return outputs_; }
  std::optional<Instant> deadline() const;  // Empty when there is nothing to wait for.
  // What the peer of a connection is to be told if this process dies now.
  std::optional<Datagram> teardown_message(std::uint32_t communication_id) const;

  State state(Handle id) const;
  Result<ib_cm::QpAttributes> qp_attributes(Handle id, ibv_qp_state state) const;
  Result<ib_cm::QpAttributes> alternate_path_attributes(Handle id) const;
  const Adapter& adapter() const { return adapter_; }
  // How many entries all tables hold. Zero once every id is destroyed and no connection lingers.
  std::size_t table_entries() const;

 private:
  // Both hold the sender's address, so that one host cannot match another's entries. A SIDR_REQ has no GUID.
  struct RequestKey {
    std::uint64_t guid = 0;
    IpAddress address;
    std::uint32_t id = 0;
    auto operator<=>(const RequestKey&) const = default;
  };
  struct QpKey {
    IpAddress host;  // Zero for this fabric, whichever of its addresses it uses.
    std::uint64_t guid = 0;
    std::uint32_t qp_number = 0;
    auto operator<=>(const QpKey&) const = default;
  };

  // A connection, and the keys under which the tables hold it.
  struct Record {
    Connection connection;
    std::optional<RequestKey> request;
    std::optional<QpKey> remote_qp;
    std::optional<Instant> deadline;
  };

  struct Listener {
    Handle id;
    Filter filter;
  };
  using Listeners = std::multimap<std::uint64_t, Listener>;

  // An id with both a record and a listener is peer-to-peer, and stays so until its REQ is answered.
  struct Id {
    Record* record = nullptr;
    std::optional<Listeners::iterator> listener;
    bool receives_own_req = false;
  };

  Result<Id*> find(Handle id);
  Result<Record*> find_record(Handle id, const char* action) const;
  std::uint32_t unused_id();
  Record& open(Handle id, std::uint32_t local_id);
  void remove(Handle id, const std::function<void(Connection&)>& end);
  void stop_listening(Id& id);
  void update_tables(Record& record);
  void index_deadline(Record& record);
  void index_remote_qp(Record& record);

  Record* find_receiver(const Datagram& datagram);
  bool intercepts(Record& record, const Datagram& datagram, Instant now);
  void on_request(const Datagram& datagram, const wire::ServiceRequest& request, Instant now);
  std::optional<ib_cm::RejectReason> reason_to_reject(const Datagram& datagram, const wire::Req& req) const;
  bool ends_stale_connection(const QpKey& remote_qp, Instant now);
  const Listener* listener_for(const Datagram& datagram, const wire::ServiceRequest& request) const;
  bool stays_active(Record& own, const wire::Req& req);
  void start_passive_side(const Datagram& request, Record& record, Handle listener);
  bool is_superseded(const QpKey& remote_qp, const wire::Req& req) const;
  void reject(const Datagram& datagram, ib_cm::RejectReason reason);
  void reply(const Datagram& to, const wire::CmPacket& packet);
  QpKey qp_key(const IpAddress& address, std::uint64_t guid, std::uint32_t qp_number) const;
  static RequestKey key_of(const Datagram& request);

  const Adapter adapter_;
  NumberSource numbers_;
  RetransmitBudget retransmit_budget_;
  Outputs outputs_;
  std::uint64_t handles_ = 0;
  std::unordered_map<Handle, Id> ids_;
  std::unordered_map<std::uint32_t, Record> records_;  // By communication id.
  Listeners listeners_;                                // By service id.
  std::map<RequestKey, Record*> requests_;             // Finds the duplicates of a request.
  std::map<QpKey, Record*> remote_qps_;                // Finds stale connections.
  std::set<std::pair<Instant, std::uint32_t>> deadlines_;
};

}  // namespace verbena::cm
