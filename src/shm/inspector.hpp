// A process file as `verbena stat` and `verbena fault` see it, from outside the process and its fabric.
#pragma once

#include <cstdint>
#include <memory>

#include "base/function_ref.hpp"
#include "shm/records.hpp"
#include "shm/traffic.hpp"

namespace verbena::shm {

// It copies records, since mapping them would give memory to every page that is looked at. A copy of what a running
// process is writing may be a mixture of old and new.
class Inspector {
 public:
  explicit Inspector(os::Fd file) : file_(std::move(file)) {}

  std::unique_ptr<Presence> presence() const { return read<Presence>(kPresenceOffset); }
  std::unique_ptr<QpRecord> find_qp(std::uint32_t number) const;  // Null if the process has none of that number.
  void for_each_qp(FunctionRef<void(std::uint32_t number, const QpRecord&)> visit) const;
  void for_each_region(FunctionRef<void(const KeyRecord&)> visit) const;
  std::uint32_t receives_posted(const QpRecord& qp) const;
  std::unique_ptr<QpCounters> counters_of_destroyed_qps() const;
  CounterValues wire_counters() const;
  void add_counters_to(Traffic& total) const;

  // `qp` is the result of find_qp(). The QP's owner is notified through `client`.
  Status fail_qp(std::uint32_t number, const QpRecord& qp, const os::NotifierClient& client) const;
  Status cut_path(std::uint32_t number, const os::NotifierClient& client) const;

 private:
  template <class T>
  std::unique_ptr<T> read(std::uint64_t offset) const {
    auto copy = std::make_unique<T>();
    os::read_at(file_.get(), offset, std::as_writable_bytes(std::span{copy.get(), 1}));
    return copy;
  }
  template <class T>
  void for_each_touched(std::uint64_t table, std::uint32_t count, auto visit) const;
  Status change(const os::NotifierClient& client, auto through_view) const;

  os::Fd file_;
};

}  // namespace verbena::shm
