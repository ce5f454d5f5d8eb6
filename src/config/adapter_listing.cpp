#include "config/adapter_listing.hpp"

#include <infiniband/verbs.h>

#include <algorithm>
#include <map>

namespace verbena::config {
namespace {

struct Word {
  std::string_view text;
  std::size_t line;
};

// The word after each "name:". If a name occurs twice the first counts: tag matching lists a max_sge of its own.
using Fields = std::map<std::string_view, Word>;

struct Port {
  Word number;
  Fields fields;

  bool is_active() const { return fields.contains("state:") && fields.at("state:").text == "PORT_ACTIVE"; }
};

struct ListedDevice {
  Word name;
  Fields fields;
  std::vector<Port> ports;
  Limits::OnDemandPaging odp{0, 0, 0, 0, 0};

  bool is_active() const { return std::ranges::any_of(ports, &Port::is_active); }
};

using OdpList = std::uint32_t Limits::OnDemandPaging::*;
constexpr std::array<std::pair<std::string_view, OdpList>, 5> kOdpLists{{
    {"general_odp_caps:", &Limits::OnDemandPaging::general},
    {"rc_odp_caps:", &Limits::OnDemandPaging::rc},
    {"uc_odp_caps:", &Limits::OnDemandPaging::uc},
    {"ud_odp_caps:", &Limits::OnDemandPaging::ud},
    {"xrc_odp_caps:", &Limits::OnDemandPaging::xrc},
}};
constexpr std::array<std::pair<std::string_view, std::uint32_t>, 8> kOdpFlags{{
    {"ODP_SUPPORT", IBV_ODP_SUPPORT},
    {"ODP_SUPPORT_IMPLICIT", IBV_ODP_SUPPORT_IMPLICIT},
    {"SUPPORT_SEND", IBV_ODP_SUPPORT_SEND},
    {"SUPPORT_RECV", IBV_ODP_SUPPORT_RECV},
    {"SUPPORT_WRITE", IBV_ODP_SUPPORT_WRITE},
    {"SUPPORT_READ", IBV_ODP_SUPPORT_READ},
    {"SUPPORT_ATOMIC", IBV_ODP_SUPPORT_ATOMIC},
    {"SUPPORT_SRQ", IBV_ODP_SUPPORT_SRQ_RECV},
}};
constexpr std::array<std::string_view, 3> kAtomicCaps{"ATOMIC_NONE", "ATOMIC_HCA", "ATOMIC_GLOB"};
constexpr std::array<std::string_view, 4> kRequiredLimits{"max_qp", "max_qp_wr", "max_sge", "max_cqe"};

// ibv_devinfo prints only ASCII. All else counts as a space, such as the no-break spaces of a paste from a web page.
bool is_in_word(char letter) {
  return letter > ' ' && letter < 0x7f && letter != '"' && letter != '`' && letter != '>';
}

// Splits the text into words. A colon ends a word, and is part of it.
class Words {
 public:
  explicit Words(std::string_view text) : rest_(text) {}

  std::optional<Word> next() {
    for (; !rest_.empty() && !is_in_word(rest_.front()); rest_.remove_prefix(1)) {
      if (rest_.front() == '\n' || (rest_.front() == '\r' && !rest_.starts_with("\r\n"))) ++line_;
    }
    if (rest_.empty()) return std::nullopt;
    std::size_t size = 1;
    while (size < rest_.size() && rest_[size - 1] != ':' && is_in_word(rest_[size])) ++size;
    const Word word{rest_.substr(0, size), line_};
    rest_.remove_prefix(size);
    return word;
  }

  // The word that follows `name` on the same line. Empty if there is none.
  Word value_of(const Word& name) const {
    const std::optional<Word> value = Words{*this}.next();
    return {value && value->line == name.line ? value->text : "", name.line};
  }

 private:
  std::string_view rest_;
  std::size_t line_ = 1;
};

std::vector<ListedDevice> split_into_devices(std::string_view text) {
  std::vector<ListedDevice> devices;
  OdpList odp_list = nullptr;
  Words words{text};
  while (const std::optional<Word> word = words.next()) {
    if (word->text.ends_with(kFirstField)) devices.push_back({words.value_of(*word)});
    if (devices.empty()) continue;
    ListedDevice& device = devices.back();
    if (word->text == "port:") {
      device.ports.push_back({words.value_of(*word)});
    } else if (word->text.ends_with("_odp_caps:")) {
      const auto* list = std::ranges::find(kOdpLists, word->text, &std::pair<std::string_view, OdpList>::first);
      odp_list = list != kOdpLists.end() ? list->second : nullptr;
    } else if (word->text.ends_with(':')) {
      (device.ports.empty() ? device.fields : device.ports.back().fields)
          .try_emplace(word->text, words.value_of(*word));
    } else if (odp_list != nullptr) {
      for (const auto& [name, flag] : kOdpFlags) device.odp.*odp_list |= word->text == name ? flag : 0;
    }
  }
  return devices;
}

Result<const ListedDevice*> choose(const std::vector<ListedDevice>& devices, std::string_view wanted) {
  if (devices.empty())
    return Error{EINVAL, "no line of the --like file has 'hca_id:', with which `ibv_devinfo -v` begins each device"};
  const ListedDevice *chosen = nullptr, *brief = nullptr;
  for (const ListedDevice& device : devices) {
    if (!wanted.empty() && device.name.text != wanted) continue;
    const bool is_verbose = std::ranges::any_of(kNumericLimits, [&](const NumericLimit& limit) {
      return device.fields.contains(std::string{limit.name} + ':');
    });
    if (!is_verbose && brief == nullptr) brief = &device;
    if (is_verbose && (chosen == nullptr || (!chosen->is_active() && device.is_active()))) chosen = &device;
  }
  if (chosen != nullptr) return chosen;
  if (brief == nullptr) return Error{EINVAL, "no line of the --like file has 'hca_id: {}'", wanted};
  return Error{EINVAL, "line {} of the --like file: {} is listed without its limits; run ibv_devinfo with -v",
               brief->name.line, brief->name.text};
}

// Turns the words of one device and port into a listing.
class Reader {
 public:
  Reader(const ListedDevice& device, const Port& port) : device_(device), port_(port) {}

  Result<AdapterListing> read() {
    listing_.name = device_.name.text.empty() ? "unnamed" : device_.name.text;
    if (device_.ports.size() > 1) listing_.port = port_.number.text;
    VERBENA_TRY(read_numbers());
    VERBENA_TRY(read_capabilities());
    VERBENA_TRY(read_link());
    return std::move(listing_);
  }

 private:
  const Word* find(std::string_view name) const {
    for (const Fields* fields : {&device_.fields, &port_.fields}) {
      if (const auto found = fields->find(std::string{name} + ':'); found != fields->end()) return &found->second;
    }
    return nullptr;
  }

  Result<const Word*> require(const char* name, const Word& heading) const {
    if (const Word* value = find(name)) return value;
    return Error{EINVAL, "line {} of the --like file: what is listed from here lacks {}; is the paste cut short?",
                 heading.line, name};
  }

  static Error refuse(const char* name, const Word& value, const char* expected) {
    return Error{EINVAL,  "line {} of the --like file: {} is '{}', but must be {}", value.line, name, value.text,
                 expected};
  }

  Status read_numbers() {
    Limits& limits = listing_.limits;
    for (const NumericLimit& limit : kNumericLimits) {
      if (std::ranges::count(kRequiredLimits, limit.name) != 0) VERBENA_TRY(require(limit.name, device_.name));
      const Word* value = find(limit.name);
      std::uint64_t number = 0;
      if (value != nullptr && !parse_limit(value->text, number)) return refuse(limit.name, *value, "a number");
      // Old drivers leave these two at 0. ibv_devinfo omits the sizes of SRQs if there are none.
      const bool is_unstated = number == 0 && (limit.value == &Limits::max_sge_rd || limit.value == &Limits::max_ah);
      const bool is_of_no_srq = limits.max_srq == 0 && std::string_view{limit.name}.starts_with("max_srq_");
      if (value == nullptr && !is_of_no_srq) {
        listing_.missing.emplace_back(limit.name);
      } else if (number != 0 || limit.may_be_zero) {
        limits.*limit.value = number;
      } else if (!is_unstated) {
        return refuse(limit.name, *value, "at least 1");
      }
    }
    return {};
  }

  Status read_capabilities() {
    Limits& limits = listing_.limits;
    if (const Word* flags = find("device_cap_flags"); flags == nullptr) {
      listing_.missing.emplace_back("device_cap_flags");
    } else if (!parse_limit(flags->text, limits.device_cap_flags)) {
      return refuse("device_cap_flags", *flags, "a number");
    }
    if (const Word* atomics = find("atomic_cap"); atomics == nullptr) {
      listing_.missing.emplace_back("atomic_cap");
    } else {
      limits.atomic_cap = std::ranges::find(kAtomicCaps, atomics->text) - kAtomicCaps.begin();
      if (limits.atomic_cap == kAtomicCaps.size()) return refuse("atomic_cap", *atomics, "ATOMIC_NONE, _HCA or _GLOB");
    }
    limits.odp = device_.odp;
    limits.has_timestamps = find("timestamp_mask") != nullptr || find("completion_timestamp_mask") != nullptr;
    return {};
  }

  Status read_link() {
    Limits& limits = listing_.limits;
    VERBENA_TRY_LET(active, require("active_mtu", port_.number));
    if (!parse_mtu(active->text, limits.active_mtu)) return refuse("active_mtu", *active, kMtus);
    limits.max_mtu = limits.active_mtu;
    if (const Word* most = find("max_mtu"); most != nullptr && !parse_mtu(most->text, limits.max_mtu))
      return refuse("max_mtu", *most, kMtus);
    limits.active_mtu = std::min(limits.active_mtu, limits.max_mtu);

    VERBENA_TRY_LET(layer, require("link_layer", port_.number));
    listing_.is_infiniband = layer->text == "InfiniBand" || layer->text == "IB";
    if (!listing_.is_infiniband && layer->text != "Ethernet" && layer->text != "Unspecified" &&
        layer->text != "Unknown")
      return refuse("link_layer", *layer, "Ethernet or InfiniBand");
    if (const Word* transport = find("transport"); transport != nullptr && transport->text != "InfiniBand")
      listing_.foreign_transport = transport->text;
    return {};
  }

  static constexpr const char* kMtus = "256, 512, 1024, 2048 or 4096";

  const ListedDevice& device_;
  const Port& port_;
  AdapterListing listing_;
};

}  // namespace

Result<AdapterListing> parse_listing(std::string_view text, std::string_view wanted) {
  if (const std::size_t zero = text.find('\0'); zero != text.npos) {
    return Error{
        EINVAL, "line {} of the --like file has a zero byte; if it is UTF-16, as PowerShell saves it, save it as UTF-8",
        std::ranges::count(text.substr(0, zero), '\n') + 1};
  }
  const std::vector<ListedDevice> devices = split_into_devices(text);
  VERBENA_TRY_LET(device, choose(devices, wanted));
  if (device->ports.empty())
    return Error{EINVAL, "line {} of the --like file: {} is listed without a port; is the paste cut short?",
                 device->name.line, device->name.text};
  const auto active = std::ranges::find_if(device->ports, &Port::is_active);
  VERBENA_TRY_LET(listing, (Reader{*device, active != device->ports.end() ? *active : device->ports.front()}.read()));
  for (const ListedDevice& other : devices) {
    if (wanted.empty() && other.name.text != device->name.text) listing.others.emplace_back(other.name.text);
  }
  return std::move(listing);
}

std::string condense(const AdapterListing& listing) {
  const Limits& limits = listing.limits;
  std::string text = std::string{kFirstField} + ' ' + listing.name;
  const auto add = [&text](std::string_view word) { (text += ' ') += word; };
  const auto add_number = [&](const std::string& name, std::uint64_t number) {
    add(name + ": " + std::to_string(number));
  };
  for (const NumericLimit& limit : kNumericLimits) add_number(limit.name, limits.*limit.value);
  add_number("device_cap_flags", limits.device_cap_flags);
  add("atomic_cap:");
  add(kAtomicCaps.at(limits.atomic_cap));
  for (const auto& [heading, list] : kOdpLists) {
    add(heading);
    for (const auto& [name, flag] : kOdpFlags) {
      if ((limits.odp.*list & flag) != 0 && name.starts_with("ODP") == (list == kOdpLists.front().second)) add(name);
    }
  }
  if (limits.has_timestamps) add("timestamp_mask: 1");
  add("port: 1");
  add_number("max_mtu", limits.max_mtu);
  add_number("active_mtu", limits.active_mtu);
  add(listing.is_infiniband ? "link_layer: InfiniBand" : "link_layer: Ethernet");
  return text;
}

}  // namespace verbena::config
