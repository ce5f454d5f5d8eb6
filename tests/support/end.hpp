#pragma once

#include <memory>
#include <string>
#include <vector>

#include "support/child.hpp"
#include "support/matchers.hpp"
#include "support/node.hpp"
#include "support/request.hpp"

namespace verbena::test {

// How long to watch for what must not happen.
inline constexpr std::chrono::milliseconds kQuiet{2};

inline constexpr std::uint64_t kRequestId = 0x5e4d'0000'0000'0001;
inline constexpr std::uint64_t kReceiveId = 0x4ec0'0000'0000'0002;
inline constexpr std::uint32_t kImmediate = 0x0102'0384;

// A registration, as seen from any process.
struct Region {
  ibv_mr* mr = nullptr;
  std::uint64_t address = 0;
  std::uint32_t lkey = 0;
  std::uint32_t rkey = 0;

  static Region of(ibv_mr* mr) { return {mr, address_of(mr->addr), mr->lkey, mr->rkey}; }
  ibv_sge sge(std::int64_t offset, std::size_t length) const {
    return {address + offset, static_cast<std::uint32_t>(length), lkey};
  }
};

// What an end tells its peer.
struct Card {
  ibv_ah_attr address{};
  std::uint32_t qp_num = 0;
  std::uint32_t srq_num = 0;
  std::uint32_t psn = 0;
  Region region;
};

// Bytes expected at an offset of a region.
struct Patch {
  std::size_t offset;
  std::string bytes;
};

using Events = std::vector<ibv_event_type>;

// A queue pair and its Node, in a child or in this process, and driven from this one. Pointers to its verbs objects
// mean something only there.
class End {
 public:
  explicit End(const Options& options = {}, Child* process = nullptr);
  End sibling() const { return sibling(options.type); }  // Another QP of the same Node.
  End sibling(ibv_qp_type type) const;
  void adopt_qp(const ibv_qp_init_attr_ex& attributes);  // From now on it drives a new QP, made with these.

  // Runs work(Node&) in the end's process.
  template <class Work>
  auto run(const Work& work) const {
    return (*node_)(work);
  }
  template <class Work>
  auto start(const Work& work) const {
    return node_->start(work);
  }
  Node& node() const { return node_->here(); }  // Only for an end in this process.

  // Connecting. aim_at() fills in `path`, which a test may change before advance_to() takes each step to `state`.
  void aim_at(const End& other);
  void advance_to(ibv_qp_state state) const;
  int modify(const ibv_qp_attr& attributes, int mask) const;
  void move_to(ibv_qp_state state) const;  // In one step, with no other attribute.
  ibv_qp_attr query() const;
  ibv_qp_state state() const { return query().qp_state; }
  testing::AssertionResult reaches(ibv_qp_state expected) const;
  void destroy_qp();
  ibv_qp* open_xrc_qp(std::uint32_t qp_num) const;  // In this end's domain. Null if refused.

  // A valid request from the start of this region to the start of the peer's.
  Request request(ibv_wr_opcode opcode, std::size_t length = 8, std::uint64_t id = kRequestId) const;
  // The same to the start of another region.
  Request request(ibv_wr_opcode opcode, const Region& target, std::size_t length = 8) const;
  ibv_sge sge(std::int64_t offset, std::size_t length) const { return card.region.sge(offset, length); }
  int try_post(const Request& request) const;
  int try_receive(const Receive& receive) const;
  void post(const Request& request) const { must(try_post(request)); }
  void receive(std::uint64_t id = kReceiveId, std::size_t offset = 0, std::size_t length = 4 * kKiB) const;
  ibv_wc_status perform(const Request& request) const;  // Posts it and waits for its completion.

  // The next completion of each CQ, waited for.
  ibv_wc sent() const;
  ibv_wc received() const;
  testing::AssertionResult is_idle() const;  // No completion comes on either CQ.
  // Waits for `count` asynchronous events and takes any more that are there, sorted.
  Events events(std::size_t count = 0) const;

  Region register_memory(std::size_t offset, std::size_t length, unsigned access = kFullAccess) const;
  Region register_in_another_pd() const;
  void deregister(const Region& region) const;

  std::string original(std::size_t offset, std::size_t length) const;  // What the region held at first.
  std::string bytes(std::size_t offset, std::size_t length) const;
  std::uint64_t word(std::size_t offset) const;
  // The region and its margins hold what they did at first, but for these.
  testing::AssertionResult is_untouched_but(const std::vector<Patch>& patches) const;
  testing::AssertionResult is_untouched() const { return is_untouched_but({}); }

  Options options;
  Pattern pattern;  // Of the region.
  ibv_qp* qp = nullptr;
  ibv_ah* ah = nullptr;
  Card card;
  Card peer;
  ibv_qp_attr path{};

 private:
  std::shared_ptr<Remote<Node>> node_;
};

// A requester and a responder. Between XRC ends requests go only that way.
struct Pair {
  End a;
  End b;
};

// Children that the tests of a program share, because starting one costs more than most tests.
Child& shared_child(std::size_t index = 0);

// Aimed at each other, in RESET. With the type XRC_SEND, `b` is an XRC_RECV.
Pair unconnected(const Options& options = {}, Child* responder = &shared_child(), Child* requester = nullptr);
Pair connected(const Options& options = {}, Child* responder = &shared_child(), Child* requester = nullptr);
void introduce(End& a, End& b);             // Aims each at the other.
void bring_up(const End& a, const End& b);  // Advances both to RTS.
Pair connect_siblings(const End& a, const End& b);
Pair connect_newcomer(Child& process, const End& host);  // A new end there, to a sibling of `host`.

// A SEND from one to the other completes on both.
testing::AssertionResult delivers(const End& from, const End& to);

std::string bytes_of(std::uint64_t word);

}  // namespace verbena::test
