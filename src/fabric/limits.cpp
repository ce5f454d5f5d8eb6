#include "fabric/limits.hpp"

#include <bit>

#include "base/option_text.hpp"

namespace verbena::fabric {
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

bool parse_positive(std::string_view text, std::uint32_t& number) { return parse_number(text, number) && number != 0; }

}  // namespace

Result<Limits> parse_limits(const char* source, std::string_view text) {
  Limits limits;
  const auto refused = first_refused_item(text, [&limits](std::string_view name, std::string_view value) {
    if (name == "inline") return parse_number(value, limits.inline_data);
    if (name == "sge") return parse_positive(value, limits.sge);
    if (name == "wr") return parse_positive(value, limits.wr);
    if (name == "cqe") return parse_positive(value, limits.cqe);
    if (name == "locked") return parse_size(value, limits.locked_memory);
    if (name == "mtu")
      return parse_number(value, limits.mtu) && std::has_single_bit(limits.mtu) && limits.mtu >= 256 &&
             limits.mtu <= 4096;
    if (name == "atomics") limits.has_atomics = value == "yes";
    return name == "atomics" && (value == "yes" || value == "no");
  });
  if (!refused) return limits;
  return Error{
      EINVAL,
      "{} has '{}', but takes inline=BYTES, sge=N, wr=N and cqe=N (each N from 1), mtu=256|512|1024|2048|4096, "
      "locked=BYTES (as 65536, 64K, 8M or 1G) and atomics=yes|no",
      source, *refused};
}

}  // namespace verbena::fabric
