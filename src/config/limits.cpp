#include "config/limits.hpp"

#include <bit>

namespace verbena::config {
namespace {

bool parse_size(std::string_view text, std::uint64_t& bytes) {
  constexpr std::string_view kUnits = "KMG";
  const std::size_t unit =
      text.empty() ? std::string_view::npos : kUnits.find(static_cast<char>(std::toupper(text.back())));
  const unsigned shift = unit == std::string_view::npos ? 0 : 10 * (unit + 1);
  if (!parse_number(text.substr(0, text.size() - (shift != 0 ? 1 : 0)), bytes) ||
      std::countl_zero(bytes) < static_cast<int>(shift))
    return false;
  bytes <<= shift;
  return true;
}

bool set_all(std::string_view text, std::initializer_list<std::uint64_t*> limits) {
  std::uint64_t number = 0;
  if (!parse_number(text, number) || number == 0) return false;
  for (std::uint64_t* limit : limits) *limit = number;
  return true;
}

bool override_limit(std::string_view name, std::string_view value, Limits& limits) {
  if (name == "inline") return parse_number(value, limits.max_inline_data);
  if (name == "sge") return set_all(value, {&limits.max_sge, &limits.max_sge_rd, &limits.max_srq_sge});
  if (name == "wr") return set_all(value, {&limits.max_qp_wr, &limits.max_srq_wr});
  if (name == "cqe") return set_all(value, {&limits.max_cqe});
  if (name == "locked") return parse_size(value, limits.locked_memory);
  if (name == "mtu") return parse_mtu(value, limits.max_mtu) && parse_mtu(value, limits.active_mtu);
  if (name == "device_cap_flags") return parse_limit(value, limits.device_cap_flags);
  if (name == "atomics") {
    limits.atomic_cap = value == "yes" ? 1 : 0;
    return value == "yes" || value == "no";
  }
  const auto* limit = std::ranges::find(kNumericLimits, name, &NumericLimit::name);
  return limit != kNumericLimits.end() && parse_limit(value, limits.*limit->value) &&
         (limits.*limit->value != 0 || limit->may_be_zero);
}

}  // namespace

bool parse_limit(std::string_view text, std::uint64_t& number) {
  return text.starts_with("0x") ? parse_number(text.substr(2), number, 16) : parse_number(text, number);
}

bool parse_mtu(std::string_view text, std::uint32_t& bytes) {
  return parse_number(text, bytes) && std::has_single_bit(bytes) && bytes >= 256 && bytes <= 4096;
}

Status override_limits(OptionValue value, Limits& limits) {
  const auto refused = value.first_refused_item(
      [&limits](std::string_view name, std::string_view text) { return override_limit(name, text, limits); });
  if (!refused) return {};
  return Error{
      EINVAL,
      "{} has '{}', but takes inline=BYTES, sge=N, wr=N and cqe=N (each N from 1), mtu=256|512|1024|2048|4096, "
      "locked=BYTES (as 65536, 64K, 8M or 1G), atomics=yes|no, and the limits of `ibv_devinfo -v`, as in max_qp=64",
      value.source, *refused};
}

}  // namespace verbena::config
