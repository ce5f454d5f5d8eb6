// Parses the value of --fault.
#include "config/options.hpp"
#include "report/names.hpp"

namespace verbena::config {
namespace {

using namespace std::chrono_literals;

constexpr ibv_wc_status kSendErrors[] = {
    IBV_WC_LOC_LEN_ERR,       IBV_WC_LOC_QP_OP_ERR,   IBV_WC_LOC_PROT_ERR,   IBV_WC_WR_FLUSH_ERR, IBV_WC_MW_BIND_ERR,
    IBV_WC_BAD_RESP_ERR,      IBV_WC_REM_INV_REQ_ERR, IBV_WC_REM_ACCESS_ERR, IBV_WC_REM_OP_ERR,   IBV_WC_RETRY_EXC_ERR,
    IBV_WC_RNR_RETRY_EXC_ERR, IBV_WC_FATAL_ERR,       IBV_WC_GENERAL_ERR};

// In the order of their attribute ids, which are consecutive.
constexpr std::string_view kCmMessages[] = {"REQ",  "MRA",      "REJ",      "REP", "RTU", "DREQ",
                                            "DREP", "SIDR_REQ", "SIDR_REP", "LAP", "APR"};

// Whether `text` is `word`, which is in capitals, in either case. It does not depend on the program's locale.
bool is_word(std::string_view text, std::string_view word) {
  return std::ranges::equal(text, word, {}, [](char c) { return c >= 'a' && c <= 'z' ? c - 'a' + 'A' : c; });
}

// DIGITS or DIGITS.DIGITS. std::from_chars for a double would load libm into every program.
bool parse_decimal(std::string_view text, double& value) {
  const std::size_t point = std::min(text.find('.'), text.size());
  const std::string_view decimals = text.substr(std::min(point + 1, text.size()));
  std::uint64_t digits = 0;
  if (!parse_number(std::string{text.substr(0, point)}.append(decimals), digits)) return false;
  value = static_cast<double>(digits);
  for (std::size_t place = 0; place < decimals.size(); ++place) value /= 10;
  return true;
}

bool parse_probability(std::string_view text, double& probability) {
  const bool is_percent = text.ends_with('%');
  if (!parse_decimal(text.substr(0, text.size() - (is_percent ? 1 : 0)), probability)) return false;
  if (is_percent) probability /= 100;
  return probability <= 1;
}

bool parse_delay(std::string_view text, os::Duration& delay) {
  for (const auto& [suffix, unit] : {std::pair<std::string_view, os::Duration>{"us", 1us}, {"ms", 1ms}, {"s", 1s}}) {
    double count = 0;
    if (!text.ends_with(suffix) || !parse_decimal(text.substr(0, text.size() - suffix.size()), count)) continue;
    if (count * unit > 10s) return false;
    delay = std::chrono::duration_cast<os::Duration>(count * unit);
    return true;
  }
  return false;
}

bool parse_failed_request(std::string_view text, std::optional<FailedRequest>& request) {
  const std::size_t colon = text.find(':');
  std::uint64_t number = 0;
  if (colon == std::string_view::npos || !parse_number(text.substr(0, colon), number) || number == 0) return false;
  std::string_view name = text.substr(colon + 1);
  static constexpr std::string_view kPrefix = "IBV_WC_";
  if (is_word(name.substr(0, kPrefix.size()), kPrefix)) name.remove_prefix(kPrefix.size());
  const auto* found =
      std::ranges::find_if(kSendErrors, [name](auto status) { return is_word(name, short_name_of(status)); });
  if (found == std::end(kSendErrors)) return false;
  request = {number, *found};
  return true;
}

bool parse_message_kind(std::string_view text, std::optional<wire::CmAttribute>& kind) {
  const auto* found = std::ranges::find_if(kCmMessages, [text](std::string_view name) { return is_word(text, name); });
  if (found == std::end(kCmMessages)) return false;
  kind = static_cast<wire::CmAttribute>(static_cast<int>(wire::CmAttribute::req) + (found - kCmMessages));
  return true;
}

const char* what_a_fault_takes(std::string_view item) {
  if (item.starts_with("fail=")) {
    return "fail=N:STATUS, where N is from 1 and STATUS is LOC_LEN_ERR, LOC_QP_OP_ERR, LOC_PROT_ERR, WR_FLUSH_ERR, "
           "MW_BIND_ERR, BAD_RESP_ERR, REM_INV_REQ_ERR, REM_ACCESS_ERR, REM_OP_ERR, RETRY_EXC_ERR, RNR_RETRY_EXC_ERR, "
           "FATAL_ERR or GENERAL_ERR";
  }
  if (item.starts_with("lose-cm="))
    return "lose-cm=REQ, MRA, REJ, REP, RTU, DREQ, DREP, SIDR_REQ, SIDR_REP, LAP or APR";
  return "loss=SHARE, reorder=SHARE and corrupt=SHARE (as 0.01 or 1%), delay=TIME (as 500us or 2ms, up to 10s), "
         "seed=N, fail=N:STATUS and lose-cm=KIND";
}

}  // namespace

Status store_faults(OptionValue value, Settings& settings) {
  Impairments& packets = settings.wire_options.impairments;
  const auto refused = value.first_refused_item([&](std::string_view name, std::string_view text) {
    if (name == "loss") return parse_probability(text, packets.loss);
    if (name == "reorder") return parse_probability(text, packets.reorder);
    if (name == "corrupt") return parse_probability(text, packets.corrupt);
    if (name == "delay") return parse_delay(text, packets.delay);
    if (name == "seed") return parse_number(text, packets.seed);
    if (name == "fail") return parse_failed_request(text, settings.failed_request);
    return name == "lose-cm" && parse_message_kind(text, settings.lost_message);
  });
  if (!refused) return {};
  return Error{EINVAL, "{} has '{}', but takes {}", value.source, *refused, what_a_fault_takes(*refused)};
}

}  // namespace verbena::config
