// Copies a file over NetworkDirect. The sender lends each piece through a memory window; the receiver reads it and
// gives it back by invalidating the window.
//
//   nd_copy receive 127.0.0.1 7471 copy.bin &
//   nd_copy send 127.0.0.1 7471 original.bin
#include <array>
#include <cerrno>
#include <string_view>

#include "nd_link.hpp"

namespace {

constexpr SIZE_T kPieces = 4;  // In flight.
constexpr SIZE_T kPieceSize = 1 << 20;
constexpr SIZE_T kSlotSize = kPieceSize + 64;  // A piece, and then room for its descriptor.

ND_RESULT& next_result(Link& link) {
  ND_RESULT* result = link.next_result();
  if (result == nullptr) fail("the copy is incomplete", "the peer has gone");
  return *result;
}

struct Loan;
struct LoanResult : ND_RESULT {
  Loan* loan;
};

// One of the sender's pieces. It is free again once its three results have come.
struct Loan {
  char* bytes = nullptr;
  Ptr<INDMemoryWindow> window;
  LoanResult bound{{}, this}, offered{{}, this}, invalidated{{}, this}, returned{{}, this};
  int awaited = 0;
};

// False at the end of the file.
bool lend(Link& link, Loan& loan, std::FILE* file, std::uintmax_t& total) {
  const SIZE_T size = std::fread(loan.bytes, 1, kPieceSize, file);
  if (std::ferror(file) != 0) fail("reading the file", std::strerror(errno));
  if (size == 0) return false;
  ND_MW_DESCRIPTOR descriptor;
  const ND_SGE offer{&descriptor, sizeof descriptor, nullptr};
  link.endpoint->StartRequestBatch();
  check(link.endpoint->Receive(&loan.returned, nullptr, 0), "Receive");
  check(link.endpoint->Bind(&loan.bound, link.region, loan.window.get(), loan.bytes, size,
                            ND_OP_FLAG_ALLOW_READ | ND_OP_FLAG_SILENT_SUCCESS, &descriptor),
        "Bind");
  check(link.endpoint->Send(&loan.offered, &offer, 1, 0), "Send");
  link.endpoint->SubmitRequestBatch();
  loan.awaited = 3;
  total += size;
  return true;
}

std::uintmax_t send_file(Link& link, std::FILE* file) {
  std::array<Loan, kPieces> loans;
  std::uintmax_t total = 0;
  SIZE_T lent = 0;
  link.connect();
  for (SIZE_T index = 0; index < kPieces; ++index) {
    Loan& loan = loans[index];
    loan.bytes = link.memory() + index * kSlotSize;
    check(link.adapter->CreateMemoryWindow(&loan.invalidated, loan.window.put()), "CreateMemoryWindow");
    lent += lend(link, loan, file, total) ? 1 : 0;
  }
  while (lent != 0) {
    Loan& loan = *static_cast<LoanResult&>(next_result(link)).loan;
    if (--loan.awaited == 0 && !lend(link, loan, file, total)) --lent;
  }
  // An empty message says that this was all, and an empty answer that the file is written.
  ND_RESULT ended, answered;
  check(link.endpoint->Receive(&answered, nullptr, 0), "Receive");
  check(link.endpoint->Send(&ended, nullptr, 0, ND_OP_FLAG_SILENT_SUCCESS), "Send");
  next_result(link);
  std::fclose(file);
  return total;
}

std::uintmax_t receive_file(Link& link, std::FILE* file) {
  std::array<ND_RESULT, kPieces> offered, read, returned;
  const auto piece = [&](SIZE_T index) { return link.memory() + index * kSlotSize; };
  const auto descriptor = [&](SIZE_T index) { return reinterpret_cast<ND_MW_DESCRIPTOR*>(piece(index) + kPieceSize); };
  const auto expect_offer = [&](SIZE_T index) {
    const ND_SGE room{descriptor(index), sizeof(ND_MW_DESCRIPTOR), link.region};
    check(link.endpoint->Receive(&offered[index], &room, 1), "Receive");
  };
  for (SIZE_T index = 0; index < kPieces; ++index) expect_offer(index);
  link.accept();

  // Offers arrive in order, and so do the results of the Reads.
  std::uintmax_t total = 0;
  for (SIZE_T to_read = 0, to_write = 0;;) {
    const ND_RESULT& result = next_result(link);
    if (&result == &offered[to_read]) {
      if (result.BytesTransferred == 0) break;
      const ND_SGE room{piece(to_read), be64toh(descriptor(to_read)->Length), link.region};
      if (room.Length > kPieceSize) fail("the copy is incomplete", "the peer offers too large a piece");
      check(link.endpoint->Read(&read[to_read], &room, 1, descriptor(to_read), 0, 0), "Read");
      to_read = (to_read + 1) % kPieces;
    } else if (&result == &read[to_write]) {
      const ND_MW_DESCRIPTOR window = *descriptor(to_write);
      if (std::fwrite(piece(to_write), result.BytesTransferred, 1, file) != 1)
        fail("writing the file", std::strerror(errno));
      total += result.BytesTransferred;
      expect_offer(to_write);
      check(link.endpoint->SendAndInvalidate(&returned[to_write], nullptr, 0, &window, 0), "SendAndInvalidate");
      to_write = (to_write + 1) % kPieces;
    }
  }
  if (std::fclose(file) != 0) fail("writing the file", std::strerror(errno));
  ND_RESULT answered;
  check(link.endpoint->Send(&answered, nullptr, 0, 0), "Send");
  while (link.next_result() != nullptr) {  // The sender disconnects once it has the answer.
  }
  return total;
}

}  // namespace

int main(int argc, char** argv) {
  const std::string_view role = argc == 5 ? argv[1] : "";
  const bool sends = role == "send";
  if (!sends && role != "receive") fail("usage", "nd_copy send|receive ADDRESS PORT FILE");
  std::FILE* file = std::fopen(argv[4], sends ? "rb" : "wb");
  if (file == nullptr) fail(argv[4], std::strerror(errno));
  Link link{argv[2], argv[3], kPieces * kSlotSize};
  std::printf("copied %ju bytes\n", sends ? send_file(link, file) : receive_file(link, file));
}
