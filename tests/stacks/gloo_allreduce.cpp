// One rank of a checked all-reduce over Gloo's ibverbs transport. The ranks meet through files in FOLDER.
//
//   gloo_allreduce FOLDER RANK RANKS COUNT ROUNDS
#include <gloo/allreduce_ring_chunked.h>
#include <gloo/rendezvous/context.h>
#include <gloo/rendezvous/file_store.h>
#include <gloo/transport/ibverbs/device.h>

#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

int main(int argc, char** argv) {
  if (argc != 6) return 2;
  const int rank = std::stoi(argv[2]), ranks = std::stoi(argv[3]);
  const int count = std::stoi(argv[4]), rounds = std::stoi(argv[5]);

  auto device = gloo::transport::ibverbs::CreateDevice({.name = "verbena0", .port = 1, .index = 0});
  gloo::rendezvous::FileStore store{argv[1]};
  const auto context = std::make_shared<gloo::rendezvous::Context>(rank, ranks);
  context->connectFullMesh(store, device);

  std::vector<long> numbers(count);
  gloo::AllreduceRingChunked<long> all_reduce{context, {numbers.data()}, count};
  for (long round = 1; round <= rounds; ++round) {
    for (long index = 0; index < count; ++index) numbers[index] = (index + round) * (rank + 1);
    all_reduce.run();
    for (long index = 0; index < count; ++index) {
      if (numbers[index] == (index + round) * ranks * (ranks + 1) / 2) continue;
      std::printf("round %ld: sum %ld is %ld\n", round, index, numbers[index]);
      return 1;
    }
  }
  std::printf("%d sums were right %d times\n", count, rounds);

  // Gloo's destructors race with its own thread, which still handles the last completions. So they do not run.
  store.set("done-" + std::to_string(rank), {'.'});
  for (int peer = 0; peer < ranks; ++peer) store.wait({"done-" + std::to_string(peer)});
  std::exit(0);
}
