"""A program gets the device whichever copy of rdma-core it has brought, and one without RDMA notices nothing."""
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

BUILD = Path(os.environ["TEST_BUILD_DIR"])
RPATH = "-Wl,--disable-new-dtags,-rpath,$ORIGIN"
FIND_DEVICE = """
#include <rdma/rdma_cma.h>
#include <rdma/rsocket.h>
#include <stdio.h>
int find_device(void) {
  struct ibv_device** listed = ibv_get_device_list(0);
  struct ibv_context** opened = rdma_get_devices(0);
  if (!listed || !listed[0] || !opened || !opened[0] || !ibv_alloc_pd(opened[0])) return 1;
  if (rclose(rsocket(AF_INET, SOCK_STREAM, 0)) != 0) return 2;
  return printf("%s %s\\n", ibv_get_device_name(listed[0]), ibv_get_device_name(opened[0]->device)) < 0;
}
"""
FOUND = "verbena0 verbena0\n"
MAIN = "int find_device(void); int main(void) { return find_device(); }"
CALL_IN_LIBRARY = """
#include <dlfcn.h>
#include <stdio.h>
int main(int argc, char** argv) {
  void* library = dlopen(argv[1], RTLD_NOW);
  if (!library) return puts(dlerror());
  return ((int (*)(void))dlsym(library, "find_device"))();
}
"""


def output_of(*command, **how):
    return subprocess.run(list(map(str, command)), check=True, text=True, stdout=subprocess.PIPE, **how).stdout


def compile_c(path, source, *flags):
    output_of("gcc", "-o", path, "-fPIC", "-x", "c", "-", "-x", "none", *flags, input=source)
    return path


def system_library(stem):
    return Path(output_of("gcc", f"-print-file-name={stem}.so").strip()).resolve()


@pytest.fixture(scope="module")
def conda(tmp_path_factory):
    """A folder with rdma-core's libraries, and with users of them that name it in their RPATH."""
    folder = tmp_path_factory.mktemp("conda")
    for stem in "libibverbs", "librdmacm":
        shutil.copy(system_library(stem), folder / f"{stem}.so.1")
        (folder / f"{stem}.so").symlink_to(f"{stem}.so.1")
    compile_c(folder / "program", FIND_DEVICE + MAIN, RPATH, "-lrdmacm", "-libverbs")
    compile_c(folder / "libuser.so", FIND_DEVICE, "-shared", RPATH, "-lrdmacm", "-libverbs")
    compile_c(folder / "linker", MAIN, f"-L{folder}", "-luser", f"-Wl,--enable-new-dtags,-rpath,{folder}")
    compile_c(folder / "loader", CALL_IN_LIBRARY, RPATH)
    return folder


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """A folder with a module and the renamed libraries that it needs, as auditwheel makes them."""
    folder = tmp_path_factory.mktemp("wheel")
    renamed = {f"{stem}.so.1": system_library(stem).name.replace(".so", "-1a2b3c4d.so")
               for stem in ("libibverbs", "librdmacm", "libmlx5")}
    compile_c(folder / "module.so", FIND_DEVICE, "-shared", "-Wl,--no-as-needed", "-lmlx5", "-lrdmacm", "-libverbs")
    for name, new_name in renamed.items():
        shutil.copy(system_library(name.split(".")[0]), folder / new_name)
        output_of("patchelf", "--set-soname", new_name, folder / new_name)
    for library in folder.iterdir():
        for name, new_name in renamed.items():
            output_of("patchelf", "--replace-needed", name, new_name, library)
        output_of("patchelf", "--force-rpath", "--set-rpath", "$ORIGIN", library)
    assert all(name in output_of("ldd", folder / "module.so") for name in renamed.values())
    return folder


@pytest.mark.parametrize("start", ["verbena run -- {}", "verbena run -- timeout 60 {}", 'eval "$(verbena env)"; {}'])
@pytest.mark.parametrize("program", ["program", "linker", "loader libuser.so"])
def test_an_rpath_does_not_hide_the_device(host, conda, start, program):
    assert host.start_plain("sh", "-c", start.format(conda / program)).finish() == FOUND


def test_a_wheel_finds_the_device(host, wheel):
    call = "import ctypes, sys; sys.exit(ctypes.CDLL(sys.argv[1]).find_device())"
    assert host.run("/usr/bin/python3", "-c", call, wheel / "module.so") == FOUND


@pytest.mark.parametrize("stem, function", [("libibverbs", "ibv_get_device_list"), ("librdmacm", "rdma_get_devices")])
def test_dlopen_of_any_copy_gives_the_device(host, conda, wheel, stem, function):
    count = """import ctypes, sys
for path in sys.argv[2:]:
    count = ctypes.c_int()
    getattr(ctypes.CDLL(path), sys.argv[1])(ctypes.byref(count))
    print(count.value)"""
    copies = [conda / f"{stem}.so", system_library(stem), *wheel.glob(f"{stem}-*")]
    assert host.run("/usr/bin/python3", "-c", count, function, *copies) == "1\n1\n1\n"


def test_a_folder_with_a_space_in_its_name_changes_nothing(host, conda, tmp_path):
    for part in "bin", "lib":
        shutil.copytree(BUILD / part, tmp_path / "a folder" / part, symlinks=True)
    assert host.start_plain(tmp_path / "a folder" / "bin" / "verbena", "run", conda / "program").finish() == FOUND


def test_a_library_that_cannot_be_loaded_fails_the_call_and_says_why(host, conda, tmp_path):
    for part in "bin", "lib":
        shutil.copytree(BUILD / part, tmp_path / part, symlinks=True)
    script = f"rm {tmp_path}/lib/verbena/libibverbs.so.1; {conda}/loader libuser.so"
    output = host.start_plain(tmp_path / "bin" / "verbena", "run", "sh", "-c", script).finish(status=1)
    assert re.match(r"verbena: libibverbs cannot be loaded\n  .*No such file", output)


def test_a_preloaded_wrapper_of_the_verbs_still_sees_them(host, conda, tmp_path):
    wrapper = compile_c(tmp_path / "wrapper.so", """
        #define _GNU_SOURCE
        #include <dlfcn.h>
        #include <stdio.h>
        void* ibv_alloc_pd(void* context) {
          puts("wrapped");
          return ((void* (*)(void*))dlsym(RTLD_NEXT, "ibv_alloc_pd"))(context);
        }""", "-shared")
    output = host.run(conda / "program", env={"LD_PRELOAD": str(wrapper)})
    assert "wrapped\n" in output and output.endswith(FOUND)


def test_a_library_keeps_its_own_functions_of_librdmacms_names(host, tmp_path):
    compile_c(tmp_path / "libown.so", "int rdma_connect(void) { return 3; } int rread(void) { return 4; }", "-shared")
    source = "int rdma_connect(void), rread(void); int main(void) { return rdma_connect() * rread(); }"
    host.run(compile_c(tmp_path / "program", source, f"-L{tmp_path}", "-lown", RPATH), status=12)


def test_dlopen_still_searches_its_callers_runpath(host, tmp_path):
    (tmp_path / "plugins").mkdir()
    compile_c(tmp_path / "plugins" / "libplugin.so", "int find_device(void) { return 5; }", "-shared")
    loader = compile_c(tmp_path / "loader", CALL_IN_LIBRARY, "-Wl,--enable-new-dtags,-rpath,$ORIGIN/plugins")
    host.run(loader, "libplugin.so", status=5)


def test_a_program_without_rdma_loads_only_the_preloaded_libraries(host):
    def libraries(maps):
        return {Path(path).name for path in re.findall(r"/\S+\.so\S*", maps)}
    plain = libraries(host.start_plain("cat", "/proc/self/maps").finish())
    added = libraries(host.run("cat", "/proc/self/maps")) - plain
    assert added and all(name.startswith("libverbena-") for name in added)
