#include <fcntl.h>
#include <gmock/gmock.h>
#include <unistd.h>

#include <csignal>

#include "report/c_boundary.hpp"
#include "support/checks.hpp"
#include "support/child.hpp"
#include "support/stderr.hpp"

namespace verbena::test {
namespace {

TEST(Error, PutsItsValuesInPlace) {
  enum class Colour : std::uint8_t { red = 7 };
  const Error error{EINVAL, "{} {} {x} {} {} {}",       -5,         UINT64_MAX, 0xbeefU,
                    "word", IpAddress::ipv4_loopback(), Colour::red};
  EXPECT_EQ(error.code(), EINVAL);
  EXPECT_EQ(error.text(), "-5 18446744073709551615 0xbeef word 127.0.0.1 7");
}

TEST(Error, ToleratesARuleAndValuesThatDoNotMatch) {
  EXPECT_EQ((Error{0, "{} and {} {", 1}.text()), "1 and {} {");
  EXPECT_EQ((Error{0, "none", 1}.text()), "none");
}

TEST(Error, CopiesAStringViewAndCutsALongOne) {
  std::string name = "before";
  const Error error{0, "<{}>", std::string_view{name}};
  name.assign(1000, 'x');
  EXPECT_EQ(error.text(), "<before>");
  EXPECT_THAT((Error{0, "<{}>", std::string_view{name}}.text()), testing::MatchesRegex("<x{50,200}>"));
}

TEST(Error, TakesErrno) {
  errno = ENOENT;
  const Error error = Error::from_errno("open");
  EXPECT_EQ(error.code(), ENOENT);
  EXPECT_EQ(error.text(), "open failed: No such file or directory");
}

Result<std::unique_ptr<int>> half_of(int number) {
  if (number % 2 != 0) return Error{EDOM, "{} is odd", number};
  return std::make_unique<int>(number / 2);
}

Status check_multiple_of_four(int number) {
  VERBENA_TRY_LET(half, half_of(number));
  VERBENA_TRY(half_of(*half));
  return {};
}

TEST(Result, PassesTheFirstErrorUp) {
  EXPECT_TRUE(check_multiple_of_four(8));
  EXPECT_EQ(check_multiple_of_four(7).error().text(), "7 is odd");
  EXPECT_EQ(check_multiple_of_four(6).error().text(), "3 is odd");
}

TEST(IpAddress, KnowsItsKindAndItsText) {
  struct Row {
    IpAddress address;
    const char* text;
    std::array<bool, 4> ipv4_unspecified_loopback_multicast;
  };
  const std::array rows{Row{IpAddress{}, "::", {false, true, false, false}},
                        Row{IpAddress::ipv6_loopback(), "::1", {false, false, true, false}},
                        Row{IpAddress{{0xff, 2}}, "ff02::", {false, false, false, true}},
                        Row{IpAddress::ipv4(0, 0, 0, 0), "0.0.0.0", {true, true, false, false}},
                        Row{IpAddress::ipv4(127, 9, 9, 9), "127.9.9.9", {true, false, true, false}},
                        Row{IpAddress::ipv4(224, 0, 0, 0), "224.0.0.0", {true, false, false, true}},
                        Row{IpAddress::ipv4(240, 0, 0, 0), "240.0.0.0", {true, false, false, false}}};
  for (const auto& [address, text, kind] : rows) {
    EXPECT_EQ(address.text(), text);
    EXPECT_EQ((std::array{address.is_ipv4(), address.is_unspecified(), address.is_loopback(), address.is_multicast()}),
              kind)
        << text;
  }
}

// Reports are counted for the life of a process, so these tests take new ones.

TEST(Report, SumsUpARuleThatIsBrokenOften) {
  const std::string text = Child{}.run([] {
    return stderr_of([] {
      for (int i = 0; i < 100; ++i) report_refusal("call", Error{EINVAL, "again {}", i});
      report("flushed", Error{0, "subject"}, Error{0, "another rule"});
    });
  });
  EXPECT_EQ(text,
            "verbena: call failed with EINVAL [call:EINVAL]\n  again 0\n"
            "verbena: call failed with EINVAL [call:EINVAL]\n  again 1\n"
            "verbena: call failed with EINVAL [call:EINVAL]\n  again 2\n"
            "verbena: call failed with EINVAL (10 like this so far) [call:EINVAL]\n  again 9\n"
            "verbena: call failed with EINVAL (100 like this so far) [call:EINVAL]\n  again 99\n"
            "verbena: subject [flushed]\n  another rule\n");
}

TEST(Report, KeepsErrnoAndRaisesNoSigpipe) {
  Child{}.run([] {
    std::signal(SIGPIPE, SIG_DFL);
    std::array<int, 2> ends{};
    must(pipe(ends.data()));
    close(ends[0]);
    dup2(ends[1], STDERR_FILENO);
    errno = EDOM;
    report_refusal("call", Error{EINVAL, "nobody reads this"});
    EXPECT_EQ(errno, EDOM);
  });
}

TEST(CBoundary, SpeaksEachConvention) {
  int object = 0;
  const auto refuse_it = []() -> Result<int*> { return Error{EBUSY, "it is in use"}; };
  const auto grant_it = [&]() -> Result<int*> { return &object; };
  EXPECT_EQ(zero_or_errno("call", grant_it), 0);
  EXPECT_EQ(zero_or_minus_one("call", grant_it), 0);
  EXPECT_EQ(pointer_or_null("call", grant_it), &object);
  EXPECT_EQ(zero_or_errno("call", refuse_it), EBUSY);
  errno = 0;
  EXPECT_EQ(zero_or_minus_one("call", refuse_it), -1);
  EXPECT_EQ(std::exchange(errno, 0), EBUSY);
  EXPECT_EQ(pointer_or_null("call", refuse_it), nullptr);
  EXPECT_EQ(errno, EBUSY);
}

TEST(CBoundary, LetsNoExceptionOut) {
  EXPECT_EQ(zero_or_errno("call", []() -> Status { throw std::bad_alloc{}; }), ENOMEM);
  EXPECT_EQ(zero_or_errno("call", []() -> Status { throw std::logic_error{"on purpose"}; }), EIO);
}

TEST(CBoundary, HoldsCancellationOffOnlyInside) {
  const auto cancel_state = [] {
    int state = 0;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
    pthread_setcancelstate(state, nullptr);
    return state;
  };
  EXPECT_EQ(*without_exceptions([&]() -> Result<int> { return cancel_state(); }), PTHREAD_CANCEL_DISABLE);
  EXPECT_EQ(cancel_state(), PTHREAD_CANCEL_ENABLE);
}

}  // namespace
}  // namespace verbena::test
