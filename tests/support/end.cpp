#include "support/end.hpp"

#include <algorithm>
#include <map>

namespace verbena::test {
namespace {

using testing::AssertionFailure;
using testing::AssertionResult;
using testing::AssertionSuccess;
using testing::PrintToString;

class SharedChildren : public testing::Environment {
 public:
  Child& at(std::size_t index) {
    std::unique_ptr<Child>& child = children_[index];
    if (!child || !child->is_alive() || child->is_busy()) child = std::make_unique<Child>();
    return *child;
  }
  void TearDown() override { children_.clear(); }

 private:
  std::map<std::size_t, std::unique_ptr<Child>> children_;
};

auto* const shared_children = static_cast<SharedChildren*>(testing::AddGlobalTestEnvironment(new SharedChildren));

void expect_own_element(const ibv_async_event& event, const Node& node) {
  if (event.event_type == IBV_EVENT_CQ_ERR) {
    EXPECT_TRUE(event.element.cq == node.send_cq.get() || event.element.cq == node.recv_cq.get());
  } else if (event.event_type == IBV_EVENT_SRQ_LIMIT_REACHED) {
    EXPECT_EQ(event.element.srq, node.srq.get());
  } else {
    EXPECT_EQ(event.element.qp->context, node.context.get());
  }
}

// One character for each event, because a string can come back from a child.
std::string take_events(const Node& node, std::size_t count) {
  std::string types;
  while (is_readable(node.context->async_fd, types.size() < count ? kTimeout : kQuiet)) {
    ibv_async_event event{};
    must(ibv_get_async_event(node.context.get(), &event));
    const bool is_news = event.event_type != IBV_EVENT_GID_CHANGE;  // The host's addresses may change at any time.
    if (event.event_type == IBV_EVENT_PORT_ERR || event.event_type == IBV_EVENT_PORT_ACTIVE) {
      EXPECT_EQ(event.element.port_num, kPort);
    } else if (is_news && event.event_type != IBV_EVENT_DEVICE_FATAL) {
      expect_own_element(event, node);
    }
    if (is_news) types += static_cast<char>(event.event_type);
    ibv_ack_async_event(&event);
  }
  return types;
}

Pair join(Pair pair) {
  introduce(pair.a, pair.b);
  bring_up(pair.a, pair.b);
  return pair;
}

}  // namespace

End::End(const Options& chosen, Child* process) : options(chosen) {
  static std::uint64_t ends_made = 0;
  const Pattern whole{++ends_made};
  pattern = whole.from(Node::kMargin);
  node_ = std::make_shared<Remote<Node>>(process, options, whole);
  card = run([](Node& node) {
    Card own{.address = own_address(node.context.get()), .region = Region::of(node.mr.get())};
    if (node.xrcd) must(ibv_get_srq_num(node.srq.get(), &own.srq_num));
    return own;
  });
  adopt_qp(run([](Node& node) { return node.qp_attributes(); }));
}

End End::sibling(ibv_qp_type type) const {
  ibv_qp_init_attr_ex attributes = run([](Node& node) { return node.qp_attributes(); });
  attributes.qp_type = type;
  attributes.send_ops_flags &= operations_of(type);
  End other = *this;
  other.adopt_qp(attributes);
  return other;
}

void End::adopt_qp(const ibv_qp_init_attr_ex& attributes) {
  options.type = attributes.qp_type;
  qp = run([attributes](Node& node) {
    ibv_qp_init_attr_ex copy = attributes;
    return node.keep(ibv_create_qp_ex(node.context.get(), &copy));
  });
  card.qp_num = run([qp = qp](Node&) { return qp->qp_num; });
  card.psn = 0xff'ffff - card.qp_num % 13;  // So that most tests cross the wrap.
}

void End::destroy_qp() {
  run([qp = std::exchange(qp, nullptr)](Node& node) { node.destroy(qp); });
}

ibv_qp* End::open_xrc_qp(std::uint32_t qp_num) const {
  return run([qp_num](Node& node) {
    ibv_qp_open_attr attributes{.comp_mask = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE,
                                .qp_num = qp_num,
                                .xrcd = node.xrcd.get(),
                                .qp_type = IBV_QPT_XRC_RECV};
    ibv_qp* opened = ibv_open_qp(node.context.get(), &attributes);
    if (opened == nullptr) return opened;
    EXPECT_EQ(opened->qp_num, qp_num);
    return node.keep(opened);
  });
}

void End::aim_at(const End& other) {
  peer = other.card;
  path = {.path_mtu = IBV_MTU_1024,
          .qkey = kQkey,
          .rq_psn = peer.psn,
          .sq_psn = card.psn,
          .dest_qp_num = peer.qp_num,
          .qp_access_flags = kRemoteAccess,
          .ah_attr = peer.address,
          .alt_ah_attr = peer.address,
          .max_rd_atomic = 4,
          .max_dest_rd_atomic = 4,
          .min_rnr_timer = 1,
          .port_num = kPort,
          .timeout = 18,
          .retry_cnt = 7,
          .rnr_retry = 7,
          .alt_port_num = kPort,
          .alt_timeout = 18};
  if (options.type != IBV_QPT_UD) return;
  ah = run([address = peer.address](Node& node) {
    ibv_ah_attr attributes = address;
    return node.keep(ibv_create_ah(node.pd.get(), &attributes));
  });
}

void End::advance_to(ibv_qp_state goal) const {
  ibv_qp_attr step = path;
  for (int next = state() + 1; next <= goal; ++next) {
    step.qp_state = static_cast<ibv_qp_state>(next);
    must(modify(step, required_attributes(options.type, step.qp_state)));
  }
}

int End::modify(const ibv_qp_attr& attributes, int mask) const {
  return run([qp = qp, attributes, mask](Node&) {
    ibv_qp_attr copy = attributes;
    return ibv_modify_qp(qp, &copy, mask);
  });
}

void End::move_to(ibv_qp_state state) const { must(modify({.qp_state = state}, IBV_QP_STATE)); }

ibv_qp_attr End::query() const {
  return run([qp = qp](Node&) { return query_qp(qp); });
}

AssertionResult End::reaches(ibv_qp_state expected) const {
  if (eventually([&] { return state() == expected; })) return AssertionSuccess();
  return AssertionFailure() << "the QP is in " << PrintToString(state());
}

Request End::request(ibv_wr_opcode opcode, std::size_t length, std::uint64_t id) const {
  return {.id = id,
          .opcode = opcode,
          .sges = {sge(0, length)},
          .remote_address = peer.region.address,
          .rkey = peer.region.rkey,
          .immediate = kImmediate,
          .compare_add = 1,
          .ah = ah,
          .remote_qpn = peer.qp_num,
          .remote_qkey = kQkey,
          .remote_srqn = peer.srq_num};
}

Request End::request(ibv_wr_opcode opcode, const Region& target, std::size_t length) const {
  Request aimed = request(opcode, length);
  aimed.remote_address = target.address;
  aimed.rkey = target.rkey;
  return aimed;
}

int End::try_post(const Request& request) const {
  return run([qp = qp, request](Node& node) { return node.post(qp, request); });
}

int End::try_receive(const Receive& receive) const {
  return run([qp = qp, receive](Node& node) { return post_receives(qp, node.srq.get(), {&receive, 1}).error; });
}

void End::receive(std::uint64_t id, std::size_t offset, std::size_t length) const {
  must(try_receive({id, {sge(offset, length)}}));
}

ibv_wc_status End::perform(const Request& request) const {
  return run([qp = qp, request](Node& node) { return node.perform(qp, request); });
}

ibv_wc End::sent() const {
  return run([](Node& node) { return next_completion(node.send_cq.get()); });
}

ibv_wc End::received() const {
  return run([](Node& node) { return next_completion(node.recv_cq.get()); });
}

AssertionResult End::is_idle() const {
  const std::string found = run([](Node& node) {
    ibv_wc completion{};
    const auto polls = [&](const Owned<ibv_cq>& cq) { return ibv_poll_cq(cq.get(), 1, &completion) != 0; };
    const bool came = eventually([&] { return polls(node.send_cq) || polls(node.recv_cq); }, kQuiet);
    return came ? PrintToString(completion) : std::string{};
  });
  return found.empty() ? AssertionSuccess() : AssertionFailure() << "there is a completion, " << found;
}

Events End::events(std::size_t count) const {
  Events events;
  for (const char type : run([count](Node& node) { return take_events(node, count); })) {
    events.push_back(static_cast<ibv_event_type>(type));
  }
  std::sort(events.begin(), events.end());
  return events;
}

Region End::register_memory(std::size_t offset, std::size_t length, unsigned access) const {
  return run([=](Node& node) {
    return Region::of(node.keep(ibv_reg_mr(node.pd.get(), node.region() + offset, length, access)));
  });
}

Region End::register_in_another_pd() const {
  return run([](Node& node) {
    ibv_pd* pd = node.keep(ibv_alloc_pd(node.context.get()));
    return Region::of(node.keep(ibv_reg_mr(pd, node.region(), node.options.size, kFullAccess)));
  });
}

void End::deregister(const Region& region) const {
  run([mr = region.mr](Node& node) { mr == node.mr.get() ? node.mr.reset() : node.destroy(mr); });
}

std::string End::original(std::size_t offset, std::size_t length) const { return pattern.from(offset).bytes(length); }

std::string End::bytes(std::size_t offset, std::size_t length) const {
  return run([=](Node& node) { return std::string(node.region() + offset, length); });
}

std::uint64_t End::word(std::size_t offset) const {
  std::uint64_t word = 0;
  bytes(offset, sizeof word).copy(reinterpret_cast<char*>(&word), sizeof word);
  return word;
}

AssertionResult End::is_untouched_but(const std::vector<Patch>& patches) const {
  const std::string actual = run([](Node& node) { return std::string(node.memory->data(), node.memory->size()); });
  std::string expected = Pattern{pattern.seed}.bytes(actual.size());
  for (const Patch& patch : patches) expected.replace(Node::kMargin + patch.offset, patch.bytes.size(), patch.bytes);
  if (actual == expected) return AssertionSuccess();
  const auto first = std::mismatch(actual.begin(), actual.end(), expected.begin()).first - actual.begin();
  const auto last = actual.rend() - std::mismatch(actual.rbegin(), actual.rend(), expected.rbegin()).first - 1;
  constexpr auto kMargin = static_cast<std::ptrdiff_t>(Node::kMargin);
  return AssertionFailure() << "the memory is wrong from offset " << first - kMargin << " to " << last - kMargin;
}

Child& shared_child(std::size_t index) { return shared_children->at(index); }

void introduce(End& a, End& b) {
  a.aim_at(b);
  b.aim_at(a);
}

void bring_up(const End& a, const End& b) {
  b.advance_to(IBV_QPS_RTS);
  a.advance_to(IBV_QPS_RTS);
}

Pair unconnected(const Options& options, Child* responder, Child* requester) {
  Options theirs = options;
  if (options.type == IBV_QPT_XRC_SEND) theirs.type = IBV_QPT_XRC_RECV;
  Pair pair{End{options, requester}, End{theirs, responder}};
  introduce(pair.a, pair.b);
  return pair;
}

Pair connected(const Options& options, Child* responder, Child* requester) {
  Pair pair = unconnected(options, responder, requester);
  bring_up(pair.a, pair.b);
  return pair;
}

Pair connect_siblings(const End& a, const End& b) { return join({a.sibling(), b.sibling()}); }

Pair connect_newcomer(Child& process, const End& host) { return join({End{host.options, &process}, host.sibling()}); }

AssertionResult delivers(const End& from, const End& to) {
  to.receive();
  const ibv_wc_status status = from.perform(from.request(IBV_WR_SEND));
  if (status != IBV_WC_SUCCESS) return AssertionFailure() << "the SEND gave " << PrintToString(status);
  const ibv_wc arrival = to.received();
  if (!Completes(kReceiveId).Matches(arrival)) return AssertionFailure() << "received " << PrintToString(arrival);
  return AssertionSuccess();
}

std::string bytes_of(std::uint64_t word) { return {reinterpret_cast<const char*>(&word), sizeof word}; }

}  // namespace verbena::test
