#include "cli/stat.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <thread>

#include "cli/platform.hpp"
#include "cli/survey.hpp"
#include "fabric/announcement.hpp"
#include "os/clock.hpp"
#include "os/process.hpp"

namespace verbena::cli {
namespace {

constexpr auto kWatchInterval = std::chrono::seconds{1};
constexpr std::size_t kMaxRows = 32;  // Of each kind, for each process. --json has them all.

using Totals = std::map<std::pair<std::string, std::string>, std::uint64_t>;  // By owner and name.

// Adds "rates" beside "counters": how much each has grown per second since the last sample.
class Rates {
 public:
  void add_to(Json& fabrics) {
    const os::Instant now = os::Clock::now();
    seconds_ = std::chrono::duration<double>{now - std::exchange(last_sample_, now)}.count();
    before_ = std::exchange(totals_, {});
    for (Json& fabric : fabrics) {
      for (Json& process : fabric["processes"]) {
        const std::string owner =
            fabric["addresses"].dump() + fabric["name"].dump() + process["slot"].dump() + ' ' + process["pid"].dump();
        add_to(process, owner);
        for (Json& qp : process["qps"]) add_to(qp, owner + '/' + qp["number"].dump());
      }
    }
  }

 private:
  void add_to(Json& holder, const std::string& owner) {
    Json rates = Json::object();
    for (const auto& [name, counter] : holder["counters"].items()) {
      const std::uint64_t value = totals_[{owner, name}] = counter;
      const auto earlier = before_.find({owner, name});
      rates[name] = earlier == before_.end() || earlier->second > value
                        ? 0
                        : static_cast<double>(value - earlier->second) / seconds_;
    }
    holder["rates"] = rates;
  }

  Totals before_, totals_;
  os::Instant last_sample_;
  double seconds_ = 0;
};

std::string joined(const Json& words, const char* if_none = "-") {
  return words.empty() ? if_none : fmt::to_string(fmt::join(words.get<std::vector<std::string>>(), ", "));
}

std::string text_of(const Json& word) { return word.is_null() ? "-" : word.get<std::string>(); }
std::uint64_t number_of(const Json& number) { return number.get<std::uint64_t>(); }

// Leaves out those that are zero.
void print_counters(const char* title, const Json& counters, const Json& rates) {
  std::vector<std::string> items;
  for (const auto& [name, value] : counters.items()) {
    const double rate = rates.is_object() ? rates[name].get<double>() : 0;
    if (value != 0)
      items.push_back(fmt::format("{} {}", name, number_of(value)) +
                      (rate != 0 ? fmt::format(" ({:.0f}/s)", rate) : ""));
  }
  if (!items.empty()) fmt::print("{}{}\n", title, fmt::join(items, ", "));
}

void print_rows(const Json& rows, const char* heading, auto print_row) {
  if (!rows.empty()) fmt::print("    {}\n", heading);
  for (std::size_t row = 0; row < std::min(rows.size(), kMaxRows); ++row) fmt::print("    {}\n", print_row(rows[row]));
  if (rows.size() > kMaxRows) fmt::print("    and {} more; see --json\n", rows.size() - kMaxRows);
}

std::string qp_row(const Json& qp) {
  const Json& peer = qp["peer"];
  const std::string way = qp["ways"].empty() ? "" : ": " + joined(qp["ways"]);
  const std::string rate = qp.contains("rates")
                               ? fmt::format("  {:.0f}/s, {:.1f} MB/s", qp["rates"]["requests"].get<double>(),
                                             qp["rates"]["request_bytes"].get<double>() / 1e6)
                               : "";
  return fmt::format(
      "{:<#9x} {:<8} {:<5} {:<25} {:<26} {:>11} {:>11} {:>10} {:>14}{}", number_of(qp["number"]), text_of(qp["type"]),
      text_of(qp["state"]),
      peer.is_null() ? "-" : fmt::format("{:#x} at {}", number_of(peer["qp"]), text_of(peer["address"])),
      text_of(qp["transport"]) + way,
      fmt::format("{}/{}", number_of(qp["sends_outstanding"]), number_of(qp["max_send_wr"])),
      fmt::format("{}/{}", number_of(qp["receives_posted"]), qp["has_srq"] == true ? "SRQ" : qp["max_recv_wr"].dump()),
      number_of(qp["counters"]["requests"]), number_of(qp["counters"]["request_bytes"]), rate);
}

void print_process(const Json& process) {
  const std::string command = text_of(process["command"]);
  const Json addresses = process.value("addresses", Json::array());
  fmt::print("  pid {}{}{}\n", number_of(process["pid"]), command.empty() ? "" : ' ' + command,
             addresses.empty() ? "" : " at " + joined(addresses));
  print_rows(process["qps"],
             "QP        type     state peer                      transport                        sends    receives   "
             "requests          bytes",
             qp_row);
  print_rows(process["mrs"], "MR lkey    rkey       address                 bytes mapped access",
             [](const Json& region) {
               return fmt::format("{:<#10x} {:<#10x} {:<#16x} {:>12} {:<6} {}", number_of(region["lkey"]),
                                  number_of(region["rkey"]), number_of(region["address"]), number_of(region["length"]),
                                  region["is_mapped_by_peers"] == true ? "yes" : "no", joined(region["access"]));
             });
  print_rows(process["sockets"], "socket                peer                  QP                  sent       received",
             [](const Json& socket) {
               return fmt::format("{:<21} {:<21} {:<#9x} {:>14} {:>14}", text_of(socket["local"]),
                                  text_of(socket["peer"]), number_of(socket["qp"]), number_of(socket["rdma_sent"]),
                                  number_of(socket["rdma_received"]));
             });
  print_counters("    ", process["counters"], process.value("rates", Json{}));
}

void print_fabric(const Json& fabric) {
  fmt::print("fabric {}: {}\n", text_of(fabric["name"]),
             fabric["is_networked"] == true ? "RoCEv2 on " + joined(fabric["addresses"])
             : fabric["is_shared"] == true  ? "shared"
                                            : "host-only");
  if (!fabric["ports_down"].empty()) fmt::print("  port down: {}\n", joined(fabric["ports_down"]));
  if (!fabric["devices_removed"].empty()) fmt::print("  removed: {}\n", joined(fabric["devices_removed"]));
  for (const Json& process : fabric["processes"]) print_process(process);
  for (const Json& listener : fabric["listeners"]) {
    fmt::print("  pid {} listens on {}\n", number_of(listener["pid"]),
               listener["port"].is_null()
                   ? fmt::format("service id {:#x}", number_of(listener["service_id"]))
                   : fmt::format("port {} of {} (port space {:#x})", number_of(listener["port"]),
                                 text_of(listener["address"]), number_of(listener["port_space"])));
  }
  print_counters("  agent: ", fabric["agent_counters"], {});
}

Result<Json> survey_all(const Selection& selection) {
  VERBENA_TRY_LET(running, find_fabrics(selection));
  Json fabrics = Json::array();
  for (const RunningFabric& fabric : running) {
    auto found = survey(fabric);
    if (!found && found.error().code() != EPIPE) return found.error();
    // An agent lingers after the last process has gone, and its empty fabric is not shown.
    if (found && !(*found)["processes"].empty()) fabrics.push_back(std::move(*found));
  }
  return fabrics;
}

void print_absence(const Selection& selection) {
  fmt::print("No program is using a fabric{}.\n", selection.name.empty() ? "" : " named " + selection.name);
  for (const fabric::Announcement& other : fabric::Announcement::read_all()) {
    if (other.is_shared() && other.directory != selection.directory) {
      fmt::print("One is shared: try --share {}.\n", other.directory);
    } else if (!other.is_shared() && other.user != os::user_id()) {
      fmt::print("User {} has fabric {}, which only that user can see.\n", other.user, other.fabric_name());
    }
  }
}

}  // namespace

Status run_stat(const StatOptions& options) {
  for (Rates rates;; std::this_thread::sleep_for(kWatchInterval)) {
    VERBENA_TRY_LET(fabrics, survey_all(options.fabrics));
    if (options.watches) rates.add_to(fabrics);
    if (options.as_json) {
      // A command's name need not be UTF-8.
      fmt::print("{}\n",
                 Json{{"fabrics", fabrics}}.dump(options.watches ? -1 : 2, ' ', false, Json::error_handler_t::replace));
    } else {
      if (options.watches) fmt::print("{}", prints_to_terminal() ? "\033[H\033[2J" : "\n");
      if (fabrics.empty()) print_absence(options.fabrics);
      for (const Json& fabric : fabrics) print_fabric(fabric);
    }
    if (std::fflush(stdout) != 0) return Error::from_errno("write");
    if (!options.watches) return {};
  }
}

}  // namespace verbena::cli
