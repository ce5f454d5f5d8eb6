// A table of records in a process file. It is mapped a piece at a time as it is used, because the whole would take 16
// MiB of address space or more for each peer. Thread-safe.
#pragma once

#include <array>
#include <atomic>

#include "os/mapping.hpp"
#include "report/report.hpp"

namespace verbena::shm {

template <class Record, std::uint32_t kCount>
class RecordTable {
 public:
  static constexpr std::uint32_t kRecordsInAPiece = 1024;

  RecordTable(const os::Fd& file, std::uint64_t offset) : file_(file), offset_(offset) {}

  // Use this for the first access to a record, where a failure can be returned to the caller.
  Result<Record*> map(std::uint32_t index) const {
    if (Record* piece = pieces_[index / kRecordsInAPiece].load(std::memory_order_acquire))
      return piece + index % kRecordsInAPiece;
    return map_piece_of(index);
  }

  // A record that cannot be mapped is reported, and reads as one that does not exist.
  Record& operator[](std::uint32_t index) const {
    Record* piece = pieces_[index / kRecordsInAPiece].load(std::memory_order_acquire);
    if (piece == nullptr) [[unlikely]]
      return map_or_report(index);
    return piece[index % kRecordsInAPiece];
  }

 private:
  static constexpr std::size_t kPieceSize = kRecordsInAPiece * sizeof(Record);
  static_assert(kCount % kRecordsInAPiece == 0 && kPieceSize % os::kLargestPageSize == 0);

  [[gnu::noinline]] Result<Record*> map_piece_of(std::uint32_t index) const {
    const std::uint32_t number = index / kRecordsInAPiece;
    VERBENA_TRY_LET(mapping, os::Mapping::shared(file_.get(), offset_ + number * kPieceSize, kPieceSize));
    if (Record* none = nullptr; pieces_[number].compare_exchange_strong(none, mapping.template as<Record>()))
      mappings_[number] = std::move(mapping);
    return pieces_[number].load() + index % kRecordsInAPiece;
  }

  [[gnu::noinline, gnu::cold]] Record& map_or_report(std::uint32_t index) const {
    static Record absent{};
    const Result<Record*> record = map_piece_of(index);
    if (!record)
      report("out-of-resources", Error{0, "a key or queue counts as absent, since its record cannot be mapped"},
             record.error());
    return record ? **record : absent;
  }

  mutable std::array<std::atomic<Record*>, kCount / kRecordsInAPiece> pieces_{};
  mutable std::array<os::Mapping, kCount / kRecordsInAPiece> mappings_;
  const os::Fd& file_;
  std::uint64_t offset_;
};

}  // namespace verbena::shm
