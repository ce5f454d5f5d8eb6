// Makes real traffic with every opcode and CM message, and prints a line of JSON for each thing that it has asked for.
// test_dissection.py holds the packets against those lines.
#include "connections/ib_cm_party.hpp"
#include "support/tables.hpp"

namespace verbena::test {
namespace {

void declare(const char* kind, const std::map<std::string, std::uint64_t>& facts) {
  std::string line = std::string{R"({"kind": ")"} + kind + '"';
  for (const auto& [name, value] : facts) line += ", \"" + name + "\": " + std::to_string(value);
  std::puts((line + '}').c_str());
}

class VerbsSpecimens : public ServiceTest {
 protected:
  static constexpr std::size_t kMtu = 256, kWordAt = 2048;

  VerbsSpecimens() {
    a.path.path_mtu = b.path.path_mtu = IBV_MTU_256;
    a.path.rnr_retry = 0;
    b.path.min_rnr_timer = 9;
    bring_up(a, b);
  }

  std::uint32_t bind_a_window() const {
    ibv_mw* window = b.run([](Node& node) { return node.keep(ibv_alloc_mw(node.pd.get(), IBV_MW_TYPE_2)); });
    const std::uint32_t rkey = b.run([window](Node&) { return ibv_inc_rkey(window->rkey); });
    const ibv_mw_bind_info range{b.card.region.mr, b.card.region.address, 8, kRemoteAccess};
    EXPECT_EQ(b.perform({.opcode = IBV_WR_BIND_MW, .rkey = rkey, .window = window, .bind = range}), IBV_WC_SUCCESS);
    return rkey;
  }

  void perform(const char* name, ibv_wr_opcode opcode, std::size_t length, ibv_wc_status status = IBV_WC_SUCCESS) {
    Request request = a.request(opcode, length);
    request.flags |= length < kMtu ? IBV_SEND_SOLICITED : 0;
    request.remote_address += kWordAt;
    request.compare_add = 0x0102'0304'0506'0708;
    request.swap = 0x1112'1314'1516'1718;
    if (opcode == IBV_WR_SEND_WITH_INV) request.rkey = bind_a_window();
    if (status == IBV_WC_REM_ACCESS_ERR) request.rkey ^= kKeySpoiler;
    declare(name, {{"service", GetParam().type()},
                   {"status", status},
                   {"requester", a.card.qp_num},
                   {"responder", b.card.qp_num},
                   {"psn", psn_ & 0xff'ffff},
                   {"length", length},
                   {"address", request.remote_address},
                   {"rkey", request.rkey},
                   {"immediate", ntohl(request.immediate)},
                   {"compare_add", request.compare_add},
                   {"swap", request.swap},
                   {"original", b.word(kWordAt)},
                   {"qkey", kQkey}});
    psn_ += (length + kMtu - 1) / kMtu;
    const bool is_received = takes_receive(opcode) && status == IBV_WC_SUCCESS;
    if (is_received) b.receive();
    ASSERT_EQ(a.perform(request), status);
    if (is_received) {
      ASSERT_THAT(b.received(), Completes(kReceiveId));
    }
  }

  Pair pair = unconnected(GetParam().options);
  End& a = pair.a;
  End& b = pair.b;

 private:
  std::uint32_t psn_ = a.card.psn;
};

TEST_P(VerbsSpecimens, OfEachOperation) {
  for (const std::size_t length : {5, 602}) {
    if (length > kMtu && GetParam().is_datagram()) continue;
    for (const Operation& operation : kOperations) {
      if (GetParam().has(operation.opcode)) {
        perform(operation.name, operation.opcode, operation.moves_one_word() ? 8 : length);
      }
    }
    if (GetParam().is_reliable()) perform("SendInv", IBV_WR_SEND_WITH_INV, length);
  }
  if (GetParam().is_reliable()) perform("Write", IBV_WR_RDMA_WRITE, 5, IBV_WC_REM_ACCESS_ERR);
}

TEST_P(VerbsSpecimens, OfASendWithNoReceive) {
  perform("Send", IBV_WR_SEND, 5, GetParam().is_reliable() ? IBV_WC_RNR_RETRY_EXC_ERR : IBV_WC_SUCCESS);
}

INSTANTIATE_TEST_SUITE_P(, VerbsSpecimens, testing::Values(kRc, kUc, kUd), RowName{});

// The values in these messages are repeated in test_dissection.py.
class CmSpecimens : public testing::Test {
 protected:
  static constexpr std::array<std::uint8_t, 3> kData{0xd1, 0xd2, 0xd3};
  static constexpr std::array<std::uint8_t, 2> kInformation{0xa1, 0xa2};

  // The server is in this process too, but the messages between them take the wire.
  CmSpecimens() { server.listen(); }

  static ib_cm::Path odd_path() {
    const ib_cm::Path ends = path_between("127.0.0.1", "127.0.0.1");
    return {ends.local, ends.remote, 0xabcde, 0x28, 33, 5, 18};
  }

  Party server;
  Party client;
};

TEST_F(CmSpecimens, OfAConnection) {
  using namespace ib_cm;
  client.send(Req{Party::kService,
                  odd_path(),
                  {},
                  client.qp()->qp_num,
                  IBV_QPT_RC,
                  IBV_MTU_2048,
                  3,
                  4,
                  5,
                  6,
                  true,
                  false,
                  21,
                  22,
                  13,
                  {},
                  kData});
  server.expect<Req>();
  server.send(Mra{.service_timeout = 23, .private_data = kData});
  client.expect<Mra>();
  server.ready_qp();
  server.send(Rep{server.qp()->qp_num, 2, 1, 4, true, true, false, {}, kData});
  client.expect<Rep>();
  client.ready_qp();
  client.send(Rtu{kData});
  server.expect<Rtu>();
  declare("connection", {{"client", client.qp()->qp_num},
                         {"server", server.qp()->qp_num},
                         {"client_psn", query_qp(client.qp()).rq_psn},
                         {"server_psn", query_qp(server.qp()).rq_psn}});
  client.send(Lap{odd_path(), kData});
  server.expect<Lap>();
  server.send(Apr{AprStatus::rejected, kInformation, kData});
  client.expect<Apr>();
  client.send(Dreq{kData});
  server.expect<Dreq>();
  server.send(Drep{kData});
  client.expect<Drep>();
}

TEST_F(CmSpecimens, OfARefusal) {
  client.send(client.req());
  server.expect<ib_cm::Req>();
  server.send(ib_cm::Rej{ib_cm::RejectReason::invalid_mtu, kInformation, kData});
  client.expect<ib_cm::Rej>();
}

TEST_F(CmSpecimens, OfAResolution) {
  client.send(ib_cm::SidrReq{.service_id = Party::kService, .path = odd_path(), .private_data = kData});
  server.expect<ib_cm::SidrReq>();
  server.send(ib_cm::SidrRep{.qp_number = 0x123456, .qkey = 0x789abcde, .private_data = kData});
  client.expect<ib_cm::SidrRep>();
}

}  // namespace
}  // namespace verbena::test
