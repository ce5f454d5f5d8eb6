"""`verbena run` and `verbena env`."""
import json
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

BUILD = Path(os.environ["TEST_BUILD_DIR"])
PRINT_DEVICE = """
#include <infiniband/verbs.h>
#include <stdio.h>
int main(void) {
  struct ibv_device** devices = ibv_get_device_list(0);
  if (devices == 0 || devices[0] == 0) return 1;
  struct ibv_context* context = ibv_open_device(devices[0]);
  puts(ibv_get_device_name(context->device));
  ibv_free_device_list(devices);
  return ibv_close_device(context);
}
"""


def verbena(*arguments, **variables):
    return subprocess.run(["verbena", *arguments], env={**os.environ, **variables}, capture_output=True, text=True,
                          timeout=60)


def shell(script, *arguments):
    return subprocess.run(["sh", "-ec", script, "sh", *arguments], check=True, stdout=subprocess.PIPE, text=True,
                          timeout=60).stdout


def compile_c(path, source, *flags):
    subprocess.run(["gcc", "-o", path, "-x", "c", "-", *flags], input=source, text=True, check=True)
    return path


def test_version_and_help():
    assert re.fullmatch(r"verbena \d+\.\d+\.\d+\n", verbena("--version").stdout)
    assert re.search(r"(?s)\n  run .*\n  env ", verbena("--help").stdout)
    for command in ["run", "env"]:
        assert re.findall(r"VERBENA_\w+", verbena(command, "--help").stdout) == [
            "VERBENA_FABRIC", "VERBENA_SHARE", "VERBENA_MAP", "VERBENA_LINK_LAYER", "VERBENA_ADDRESS",
            "VERBENA_TRANSPORT", "VERBENA_UDP_PORT", "VERBENA_SOCKETS", "VERBENA_SOCKETS_AFTER", "VERBENA_SOCKETS_LOG",
            "VERBENA_NO_DEVICE", "VERBENA_QUIET", "VERBENA_MUTE", "VERBENA_LOG", "VERBENA_CHECK", "VERBENA_CAPTURE",
            "VERBENA_FAULT", "VERBENA_LIKE", "VERBENA_LIMITS", "VERBENA_DEVICES"]


@pytest.mark.parametrize("separator", [["--"], [], ["--map", "never"], ["--map=never", "--"]])
def test_arguments_pass_unchanged(separator):
    arguments = ["", "two words", "--help", "--fabric", "--", "[a,b]", "run", "'\"$x", "++"]
    done = verbena("run", *separator, "/usr/bin/python3", "-c", "import json, sys; print(json.dumps(sys.argv[1:]))",
                   *arguments)
    assert json.loads(done.stdout) == arguments


def test_the_program_takes_the_place_of_the_command():
    with subprocess.Popen(["verbena", "run", "sh", "-c", "echo $$; exit 42"], stdout=subprocess.PIPE) as process:
        assert int(process.stdout.read()) == process.pid
    assert process.returncode == 42
    assert verbena("run", "sh", "-c", "kill -TERM $$").returncode == -signal.SIGTERM
    assert shell("trap '' HUP; verbena run -- grep SigIgn /proc/self/status") == shell(
        "trap '' HUP; grep SigIgn /proc/self/status")


@pytest.mark.parametrize("arguments, variables, status, message", [
    (["run"], {}, 125, "no program to run"),
    (["run", "--map"], {}, 125, "--map"),
    (["walk"], {}, 125, "walk"),
    (["run", "--colour", "true"], {}, 125, "--colour"),
    (["run", "--map", "often", "true"], {}, 125, "--map is 'often', but must be auto, always or never"),
    (["env", "--link-layer=ib"], {}, 125, "--link-layer is 'ib', but must be ethernet or infiniband"),
    (["run", "--fabric", "x" * 65, "true"], {}, 125, "must be 1 to 64 bytes"),
    (["run", "true"], {"VERBENA_MAP": "1"}, 125, "VERBENA_MAP is '1', but must be auto, always or never"),
    (["run", "--address", "0.0.0.0", "true"], {}, 125, "needs an address at which peers reach this host alone"),
    (["run", "--address", "192.0.2.99", "true"], {}, 125, "must name this host and not its peer"),
    (["run", "--address", "127.0.0.256", "true"], {}, 125, "must be an IP address or interface of this host"),
    (["run", "true"], {"VERBENA_ADDRESS": "lo,"}, 125, "VERBENA_ADDRESS has an empty item"),
    (["run", "--transport", "tcp", "true"], {}, 125, "--transport is 'tcp', but must be auto or roce"),
    (["run", "--udp-port", "65536", "true"], {}, 125, "must be a number from 1 to 65535"),
    (["env", "--transport=roce", "--link-layer=infiniband"], {}, 125, "infiniband works only within one host"),
    (["run", "--sockets=some", "true"], {}, 125, "--sockets is 'some', but must be fabric or all"),
    (["run", "--sockets-after", "1k", "true"], {}, 125, "must be a number of bytes"),
    (["run", "--no-device", "true"], {}, 125, "--no-device leaves nothing to do without --sockets"),
    (["run", "./no-such-program"], {}, 127, "cannot run ./no-such-program"),
    (["run", "/etc/passwd"], {}, 126, "Permission denied")])
def test_a_mistake_is_named(arguments, variables, status, message):
    done = verbena(*arguments, **variables)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (status, "", 1)
    assert message in done.stderr


def test_an_option_beats_its_variable():
    done = verbena("run", "--map", "never", "printenv", "VERBENA_MAP", "VERBENA_FABRIC", VERBENA_MAP="bad",
                   VERBENA_FABRIC="kept")
    assert done.stdout == "never\nkept\n"


def test_addresses_add_up_and_a_log_is_named_from_anywhere():
    done = verbena("run", "--address", "127.0.0.3", "--address=lo", "--sockets-log", "log", "printenv",
                   "VERBENA_ADDRESS", "VERBENA_SOCKETS_LOG", VERBENA_ADDRESS="127.0.0.9")
    assert done.stdout == f"127.0.0.3,lo\n{Path.cwd()}/log\n"


def test_doing_it_twice_changes_nothing_and_keeps_what_was_there():
    before = "export LD_LIBRARY_PATH=/a:/b LD_PRELOAD=libm.so.6 ASAN_OPTIONS=verbosity=1;"
    show = "printenv LD_LIBRARY_PATH LD_PRELOAD ASAN_OPTIONS"
    once = shell(f"{before} verbena run -- {show}")
    assert re.fullmatch(r"[^:]+:/a:/b\n([^:]+:)+libm.so.6:[^:]+forward.so\n[^:]+:verbosity=1\n", once)
    assert shell(f"{before} verbena run -- verbena run -- {show}") == once
    assert shell(f'{before} eval "$(verbena env)"; eval "$(verbena env)"; {show}') == once


def test_a_copy_finds_its_own_libraries_wherever_it_is(tmp_path):
    prefix = tmp_path / "it's $a folder"
    for part in ["bin", "lib"]:
        shutil.copytree(BUILD / part, prefix / part, symlinks=True)
    (tmp_path / "link").symlink_to(prefix / "bin" / "verbena")
    output = shell('''eval "$("$1" env --fabric "$VERBENA_FABRIC's")"; exec 2>&1
                      ls /dev/infiniband; ibv_devinfo | grep -c PORT_ACTIVE; ldd /usr/bin/rping''', tmp_path / "link")
    assert output.startswith("rdma_cm\nuverbs0\n1\n")
    assert f"{prefix}/lib/verbena/librdmacm.so.1" in output

    (prefix / "lib" / "verbena" / "libibverbs.so.1").unlink()
    assert "libibverbs.so.1 is missing" in shell('! "$1" run true 2>&1', tmp_path / "link")


def test_warns_of_a_static_program(tmp_path):
    done = verbena("run", compile_c(tmp_path / "static", "int main(void) { return 7; }", "-static"))
    assert done.returncode == 7
    assert "is statically linked" in done.stderr
    assert verbena("run", "true").stderr == ""


def test_warns_of_a_setuid_program():
    if not os.stat(shutil.which("mount")).st_mode & 0o4000:
        pytest.skip("mount is not setuid here")
    assert "mount is setuid" in verbena("run", "mount", "--version").stderr


@pytest.mark.parametrize("sanitizer", ["address", "thread"])
def test_a_sanitized_program_works(host, tmp_path, sanitizer):
    program = compile_c(tmp_path / "program", PRINT_DEVICE, "-libverbs", f"-fsanitize={sanitizer}")
    assert host.run(program) == "verbena0\n"
