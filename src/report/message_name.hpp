// The stable names of Verbena's messages. Each message shows its name, and --mute takes it. docs/debugging.md lists
// them, and a released name keeps its meaning.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace verbena {

enum class Topic : std::uint8_t {
  refusal,
  failure,
  drop,     // A packet or message that an adapter would discard silently.
  wait,     // Something has been waiting for kLongWait.
  probe,    // A refusal that a library provokes to learn what the device can do. It goes only to the log.
  warning,  // From --check or --like.
  finding,  // A bug that --check has found. --quiet does not silence it.
};

struct NamedTopic {
  std::string_view name;
  Topic topic;
};

// All but the refusals, which are named after their calls.
inline constexpr NamedTopic kMessageNames[] = {{"request-failed", Topic::failure},
                                               {"receive-failed", Topic::failure},
                                               {"request-refused", Topic::failure},
                                               {"flushed", Topic::failure},
                                               {"cq-overflow", Topic::failure},
                                               {"address-error", Topic::failure},
                                               {"connection-failed", Topic::failure},
                                               {"host-only", Topic::failure},
                                               {"port-taken", Topic::failure},
                                               {"would-crash", Topic::failure},
                                               {"would-hang", Topic::failure},
                                               {"packet-not-sent", Topic::failure},
                                               {"wrong-icrc", Topic::failure},
                                               {"injected-loss", Topic::failure},
                                               {"unknown-variable", Topic::failure},
                                               {"out-of-resources", Topic::failure},
                                               {"agent-lost", Topic::failure},
                                               {"stays-on-tcp", Topic::failure},
                                               {"socket-reset", Topic::failure},
                                               {"log-failed", Topic::failure},
                                               {"message-dropped", Topic::drop},
                                               {"packet-dropped", Topic::drop},
                                               {"request-waiting", Topic::wait},
                                               {"connect-waiting", Topic::wait},
                                               {"disconnect-waiting", Topic::wait},
                                               {"unacknowledged-events", Topic::wait},
                                               {"peer-stopped", Topic::wait},
                                               {"missed-event", Topic::wait},
                                               {"unlike-adapter", Topic::warning},
                                               {"not-portable", Topic::warning},
                                               {"rnr-delay", Topic::warning},
                                               {"small-cq", Topic::warning},
                                               {"leak", Topic::warning},
                                               {"send-buffer-changed", Topic::finding},
                                               {"receive-buffer-changed", Topic::finding},
                                               {"unmapped-in-use", Topic::finding},
                                               {"deregistered-in-use", Topic::finding},
                                               {"stale-key", Topic::finding},
                                               {"ah-destroyed-in-use", Topic::finding}};

// NAME, or NAME:QUALIFIER. Both are literals.
class MessageName {
 public:
  // A name that is not in the table does not compile.
  consteval MessageName(const char* name) : name_(name) {  // NOLINT(google-explicit-constructor)
    const NamedTopic* row = kMessageNames;
    while (row->name != name) ++row;
    topic_ = row->topic;
  }
  static MessageName of_refusal(const char* call, const char* error) { return {call, error, Topic::refusal}; }

  MessageName with(const char* qualifier) const { return {name_, qualifier, topic_}; }
  MessageName under(Topic topic) const { return {name_, qualifier_, topic}; }

  Topic topic() const { return topic_; }
  std::string text() const { return qualifier_ != nullptr ? std::string{name_} + ':' + qualifier_ : name_; }
  // Whether --mute has it, with its qualifier or without.
  bool is_muted() const;

 private:
  constexpr MessageName(const char* name, const char* qualifier, Topic topic)
      : name_(name), qualifier_(qualifier), topic_(topic) {}

  const char* name_;
  const char* qualifier_ = nullptr;
  Topic topic_{};
};

// config/options.hpp takes this from here, because reporting lies below it.
inline constexpr const char* kMuteVariable = "VERBENA_MUTE";

// An item of --mute without what a user may have copied along with it: spaces, and the brackets around a name.
std::string_view bare_name(std::string_view item);

}  // namespace verbena
