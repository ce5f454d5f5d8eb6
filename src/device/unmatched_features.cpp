#include "device/unmatched_features.hpp"

#include "device/attributes.hpp"
#include "report/report.hpp"

namespace verbena::device {
namespace {

using config::AdapterListing;
using config::Limits;
using Lines = std::vector<std::string>;

// Only the capabilities that a program can act on.
constexpr std::array<std::pair<std::uint32_t, const char*>, 7> kCapabilityNames{{
    {IBV_DEVICE_RESIZE_MAX_WR, "resizing of QPs"},
    {IBV_DEVICE_RAW_MULTI, "raw multicast"},
    {IBV_DEVICE_MEM_WINDOW_TYPE_2A, "windows of type 2A"},
    {IBV_DEVICE_UD_IP_CSUM, "checksum offload on UD"},
    {IBV_DEVICE_RC_IP_CSUM, "checksum offload on RC"},
    {IBV_DEVICE_RAW_IP_CSUM, "checksum offload on raw QPs"},
    {IBV_DEVICE_MANAGED_FLOW_STEERING, "flow steering"},
}};

void add_list(Lines& lines, std::string line, const Lines& items) {
  constexpr std::size_t kMostItems = 24;
  for (std::size_t i = 0; i < std::min(items.size(), kMostItems); ++i) line += (i == 0 ? " " : ", ") + items[i];
  if (!items.empty()) lines.push_back(line + (items.size() > kMostItems ? ", ..." : ""));
}

void describe_choice(const AdapterListing& listing, Lines& lines) {
  if (!listing.port.empty()) lines.push_back("it is port " + listing.port + " of that device");
  add_list(lines, "--like FILE:DEVICE takes another of the file's devices:", listing.others);
  add_list(lines, "not in the listing, and so left as they are:", listing.missing);
}

void describe_shortfalls(const Limits& asked, Lines& lines) {
  const Limits given = limits_in_force(asked);
  Lines lower, lacking;
  for (const config::NumericLimit& limit : config::kNumericLimits) {
    if (asked.*limit.value != Limits::kNone && given.*limit.value < asked.*limit.value)
      lower.push_back(std::string{limit.name} + ' ' + std::to_string(given.*limit.value));
  }
  for (const auto& [flag, name] : kCapabilityNames) {
    if (asked.device_cap_flags != Limits::kNone && asked.has(flag) && !given.has(flag)) lacking.emplace_back(name);
  }
  add_list(lines, "limits that are lower here:", lower);
  add_list(lines, "capabilities that are missing here:", lacking);
  if (given.odp.general != 0) lines.emplace_back("on-demand paging works for more operations than are reported");
  if (asked.max_inline_data == Limits::kNone)
    lines.emplace_back("a listing has no limit for inline data; give it with --limits inline=BYTES");
}

}  // namespace

void report_unmatched_features(const config::Settings& settings) {
  if (!settings.like) return;
  const AdapterListing& listing = *settings.like;
  Lines lines;
  describe_choice(listing, lines);
  if (!listing.foreign_transport.empty())
    lines.push_back("its transport is " + listing.foreign_transport + ", but the device keeps InfiniBand's rules");
  if (listing.is_infiniband && settings.is_networked())
    lines.emplace_back("its link layer is InfiniBand, but RoCEv2 needs Ethernet");
  describe_shortfalls(settings.limits, lines);
  report("unlike-adapter", Error{0, "the device cannot imitate all of {}", std::string_view{listing.name}},
         Error{0, "it keeps its own name, vendor, speed and GID table, and has no vendor extensions. Besides:"}, lines);
}

}  // namespace verbena::device
