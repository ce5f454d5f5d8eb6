// The `verbena` command. It only sets variables, so `run` becomes the program: arguments, signals and the exit status
// need no passing on.
#include <fmt/core.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <cstring>

#include "cli/environment.hpp"
#include "cli/program.hpp"
#include "fabric/settings.hpp"

namespace verbena::cli {
namespace {

// The statuses of env(1), which few programs use themselves.
constexpr int kOwnFailure = 125;
constexpr int kCannotRun = 126;
constexpr int kNotFound = 127;

int fail(const std::string& reason, int status = kOwnFailure) {
  fmt::print(stderr, "verbena: {}\n", reason);
  return status;
}

struct Setting {
  const char* option;
  const char* values;
  const char* variable;
  Status (*check)(const char* source, std::string_view text);
  const char* help;
};

template <auto Parse>
Status check_with(const char* source, std::string_view text) {
  VERBENA_TRY(Parse(source, text));
  return {};
}

constexpr Setting kSettings[] = {
    {"--fabric", "NAME", fabric::kFabricVariable, check_with<fabric::parse_fabric_name>,
     "Programs reach only those of the same fabric."},
    {"--map", "auto|always|never", fabric::kMapVariable, check_with<fabric::parse_map_policy>,
     "When registered memory may move to shared pages, which is faster.\n"
     "auto: while the program has one thread (the default)\n"
     "always: you promise that no thread touches a buffer being registered\n"
     "never: memory stays where it is"},
    {"--link-layer", "ethernet|infiniband", fabric::kLinkLayerVariable, check_with<fabric::parse_link_layer>,
     "ethernet: a RoCEv2 port (the default)\n"
     "infiniband: a port with a LID, for programs that know no GIDs"}};

void add_settings(CLI::App& command) {
  for (const Setting& setting : kSettings) {
    command.add_option(setting.option)
        ->description(fmt::format("{}\nThe same as setting {}.", setting.help, setting.variable))
        ->type_name(setting.values)
        ->take_last();
  }
}

Result<Variables> chosen_settings(const CLI::App& command) {
  Variables chosen;
  for (const Setting& setting : kSettings) {
    const std::vector<std::string>& given = command.get_option(setting.option)->results();
    if (given.empty()) continue;
    VERBENA_TRY(setting.check(setting.option, given.back()));
    chosen[setting.variable] = given.back();
  }
  return chosen;
}

struct Split {
  int own_count;  // Of the arguments, from the start, that are Verbena's.
  char** program;
};

// The program's arguments never pass through the parser, which would read meaning into some of them.
Split split_arguments(const CLI::App& run, int argc, char** argv) {
  if (argc < 2 || argv[1] != run.get_name()) return {argc, argv + argc};
  int at = 2;
  while (at < argc && argv[at][0] == '-') {
    if (std::strcmp(argv[at], "--") == 0) return {at, argv + at + 1};
    const CLI::Option* option = run.get_option_no_throw(argv[at]);
    at = std::min(argc, at + (option != nullptr && option->get_items_expected_min() > 0 ? 2 : 1));
  }
  return {at, argv + at};
}

// Also checks the settings that come from the environment, so that a bad one is named before any program starts.
Result<Variables> apply(const CLI::App& command, Loading loading) {
  VERBENA_TRY_LET(variables, chosen_settings(command));
  VERBENA_TRY_LET(loader, loader_variables(loading));
  variables.merge(loader);
  for (const auto& [name, value] : variables) setenv(name.c_str(), value.c_str(), 1);
  VERBENA_TRY(fabric::Settings::from_environment());
  return variables;
}

int run_program(const CLI::App& command, char** program) {
  if (program[0] == nullptr) return fail("no program to run, as in: verbena run -- ibv_devinfo");
  const ProgramTraits traits = inspect_program(program[0]);
  const auto applied = apply(command, traits.has_rpath ? Loading::by_preloading : Loading::by_search_path);
  if (!applied) return fail(applied.error().text());
  if (traits.is_static || traits.gains_privileges) {
    fmt::print(stderr, "verbena: warning: {} {}, so it will not load Verbena's libraries\n", program[0],
               traits.is_static ? "is statically linked" : "is setuid, setgid or has file capabilities");
  }
  execvp(program[0], program);
  const int error = errno;
  return fail(fmt::format("cannot run {}: {}", program[0], std::strerror(error)),
              error == ENOENT ? kNotFound : kCannotRun);
}

int print_environment(const CLI::App& command) {
  const auto applied = apply(command, Loading::by_search_path);
  if (!applied) return fail(applied.error().text());
  fmt::print("{}", shell_exports(*applied));
  return std::fflush(stdout) == 0 ? 0 : fail(Error::from_errno("write").text());
}

int run_command(int argc, char** argv) {
  CLI::App app{"RDMA for unmodified programs, with no hardware, no kernel module and no root.", "verbena"};
  app.set_version_flag("--version", "verbena " VERSION);
  app.require_subcommand(0, 1);
  app.footer(
      "Example:\n  verbena run -- rping -s -a 127.0.0.1 -C 10 &\n  verbena run -- rping -c -a 127.0.0.1 -C 10 -v");
  CLI::App& run = *app.add_subcommand("run", "Run a program on the device verbena0");
  CLI::App& env = *app.add_subcommand("env", "Print the variables that do the same for a whole shell");
  run.footer("The program and its arguments follow the options:\n  verbena run --fabric job7 -- ibv_devinfo -v");
  env.footer("Example:\n  eval \"$(verbena env)\"");
  add_settings(run);
  add_settings(env);

  const Split split = split_arguments(run, argc, argv);
  try {
    app.parse(split.own_count, argv);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    return fail(fmt::format("{} (see verbena --help)", error.what()));
  }
  if (run) return run_program(run, split.program);
  if (env) return print_environment(env);
  fmt::print(stderr, "{}", app.help());
  return kOwnFailure;
}

}  // namespace
}  // namespace verbena::cli

int main(int argc, char** argv) {
  try {
    return verbena::cli::run_command(argc, argv);
  } catch (const std::exception& exception) {
    std::fprintf(stderr, "verbena: %s\n", exception.what());
    return verbena::cli::kOwnFailure;
  }
}
