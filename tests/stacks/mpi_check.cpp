// Point-to-point, collective and one-sided calls on two ranks or more. Every byte that arrives is checked.
#include <mpi.h>

#include <cstdint>
#include <cstdio>
#include <string_view>
#include <vector>

namespace {

using Bytes = std::vector<unsigned char>;

// On both sides of the limits of inline data, a datagram, an eager message and a heap block.
constexpr int kSizes[] = {0, 1, 60, 1000, 4097, 20'000, 300'001, (2 << 20) + 3};

int rank = 0, ranks = 0;
long sent_to_neighbour = 0;
bool names_sources = false;

int next() { return (rank + 1) % ranks; }
int previous() { return (rank + ranks - 1) % ranks; }

void expect(bool holds, const char* what, long detail = 0) {
  if (holds) return;
  std::fprintf(stderr, "rank %d: wrong result of %s (%ld)\n", rank, what, detail);
  MPI_Abort(MPI_COMM_WORLD, 1);
}

Bytes pattern(int owner, int topic, int size) {
  Bytes bytes(size);
  auto state = static_cast<std::uint32_t>(owner * 7919 + topic * 104'729 + size);
  for (unsigned char& byte : bytes) {
    state = state * 1'664'525 + 1'013'904'223;
    byte = static_cast<unsigned char>(state >> 24);
  }
  return bytes;
}

// Each buffer is new and freed at once, so a cache of registrations sees the same addresses with other pages.
void pass_round_the_ring() {
  for (int round = 0; round < 2; ++round) {
    for (const int size : kSizes) {
      const Bytes out = pattern(rank, round, size);
      Bytes in(size);
      MPI_Sendrecv(out.data(), size, MPI_BYTE, next(), 0, in.data(), size, MPI_BYTE, previous(), 0, MPI_COMM_WORLD,
                   MPI_STATUS_IGNORE);
      expect(in == pattern(previous(), round, size), "MPI_Sendrecv", size);
      sent_to_neighbour += size;
    }
  }
}

// The others send before rank 0 receives, and each one's messages must keep their order.
void flood_one_rank() {
  constexpr int kMessages = 200, kSize = 700;
  if (rank != 0) {
    std::vector<Bytes> messages(kMessages);
    std::vector<MPI_Request> requests(kMessages);
    for (int tag = 0; tag < kMessages; ++tag) {
      messages[tag] = pattern(rank, tag, kSize);
      MPI_Isend(messages[tag].data(), kSize, MPI_BYTE, 0, tag, MPI_COMM_WORLD, &requests[tag]);
    }
    MPI_Waitall(kMessages, requests.data(), MPI_STATUSES_IGNORE);
    return;
  }
  std::vector<int> received(ranks);
  for (int left = kMessages * (ranks - 1); left > 0; --left) {
    Bytes in(kSize);
    MPI_Status status;
    const int source = names_sources ? 1 + left % (ranks - 1) : MPI_ANY_SOURCE;
    MPI_Recv(in.data(), kSize, MPI_BYTE, source, MPI_ANY_TAG, MPI_COMM_WORLD, &status);
    const int tag = received[status.MPI_SOURCE]++;
    expect(status.MPI_TAG == tag && in == pattern(status.MPI_SOURCE, tag, kSize), "MPI_Recv", tag);
  }
}

void point_to_point() {
  pass_round_the_ring();
  MPI_Barrier(MPI_COMM_WORLD);
  flood_one_rank();
}

void broadcast(int size) {
  const int root = size % ranks;
  Bytes bytes = rank == root ? pattern(root, 0, size) : Bytes(size);
  MPI_Bcast(bytes.data(), size, MPI_BYTE, root, MPI_COMM_WORLD);
  expect(bytes == pattern(root, 0, size), "MPI_Bcast", size);
}

void all_reduce(int count) {
  std::vector<long> numbers(count);
  for (long index = 0; index < count; ++index) numbers[index] = (index + 1) * (rank + 1);
  MPI_Allreduce(MPI_IN_PLACE, numbers.data(), count, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
  for (long index = 0; index < count; ++index) {
    expect(numbers[index] == (index + 1) * ranks * (ranks + 1) / 2, "MPI_Allreduce", index);
  }
}

void all_to_all(int size) {
  Bytes out, expected;
  for (int peer = 0; peer < ranks; ++peer) {
    const Bytes to_peer = pattern(rank, peer, size), from_peer = pattern(peer, rank, size);
    out.insert(out.end(), to_peer.begin(), to_peer.end());
    expected.insert(expected.end(), from_peer.begin(), from_peer.end());
  }
  Bytes in(out.size());
  MPI_Alltoall(out.data(), size, MPI_BYTE, in.data(), size, MPI_BYTE, MPI_COMM_WORLD);
  expect(in == expected, "MPI_Alltoall", size);
}

void collectives() {
  for (const int size : {3, 5000, 100'001}) {
    broadcast(size);
    all_reduce(size);
    all_to_all(size);
  }
}

void put_and_get(int size) {
  Bytes exposed(size), fetched(size);
  const Bytes out = pattern(rank, 0, size);
  MPI_Win window = MPI_WIN_NULL;
  MPI_Win_create(exposed.data(), size, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
  MPI_Win_fence(0, window);
  MPI_Put(out.data(), size, MPI_BYTE, next(), 0, size, MPI_BYTE, window);
  MPI_Win_fence(0, window);
  expect(exposed == pattern(previous(), 0, size), "MPI_Put", size);
  MPI_Get(fetched.data(), size, MPI_BYTE, next(), 0, size, MPI_BYTE, window);
  MPI_Win_fence(0, window);
  expect(fetched == out, "MPI_Get", size);
  MPI_Win_free(&window);
  sent_to_neighbour += size;
}

// All ranks work on three words of rank 0's at once.
void atomics() {
  enum Word : MPI_Aint { tickets, total, winner, end };
  constexpr long kTurns = 10;
  std::vector<long> words(end);
  MPI_Win window = MPI_WIN_NULL;
  MPI_Win_create(words.data(), end * sizeof(long), sizeof(long), MPI_INFO_NULL, MPI_COMM_WORLD, &window);
  const long zero = 0, one = 1, own = rank + 1;
  long before = 0;
  MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, window);
  MPI_Compare_and_swap(&own, &zero, &before, MPI_LONG, 0, winner, window);
  for (long turn = 0; turn < kTurns; ++turn) {
    long ticket = 0;
    MPI_Fetch_and_op(&one, &ticket, MPI_LONG, 0, tickets, MPI_SUM, window);
    MPI_Win_flush(0, window);
    MPI_Accumulate(&ticket, 1, MPI_LONG, 0, total, 1, MPI_LONG, MPI_SUM, window);
    MPI_Win_flush(0, window);
  }
  MPI_Win_unlock(0, window);
  MPI_Barrier(MPI_COMM_WORLD);
  MPI_Win_free(&window);

  MPI_Bcast(words.data(), end, MPI_LONG, 0, MPI_COMM_WORLD);
  const long drawn = kTurns * ranks;
  expect(words[tickets] == drawn, "MPI_Fetch_and_op", words[tickets]);
  expect(words[total] == drawn * (drawn - 1) / 2, "MPI_Accumulate", words[total]);
  expect(words[winner] != 0 && before == (words[winner] == own ? 0 : words[winner]), "MPI_Compare_and_swap", before);
}

void one_sided() {
  for (const int size : {40, 500'001}) put_and_get(size);
  atomics();
}

void run(const char* name, void (*part)()) {
  part();
  MPI_Barrier(MPI_COMM_WORLD);
  if (rank == 0) std::printf("%s: right on %d ranks\n", name, ranks);
}

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  names_sources = argc > 1 && std::string_view{argv[1]} == "--no-any-source";
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  run("point-to-point", point_to_point);
  run("collectives", collectives);
  run("one-sided", one_sided);
  if (rank == 0) std::printf("each rank sent its neighbour %ld bytes\n", sent_to_neighbour);
  MPI_Finalize();
}
