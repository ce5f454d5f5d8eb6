"""Builds and installs Verbena as its users do. Each function works in a folder of its own and returns what it made."""
import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import conda

SOURCE = Path(__file__).resolve().parents[2]
ARM64_TOOLCHAIN = f"--toolchain={SOURCE}/cmake/aarch64-linux-gnu.cmake"
UNOPTIMISED = "-DCMAKE_CXX_FLAGS_RELEASE=-O0"


def output_of(*command, **how):
    done = subprocess.run(list(map(str, command)), text=True, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
                          stderr=subprocess.STDOUT, **how)
    assert done.returncode == 0, f"{command} failed:\n{done.stdout[-20_000:]}"
    return done.stdout


def make(source, tree, *options, target="all"):
    output_of("cmake", "-S", source, "-B", tree, "-G", "Ninja", *options)
    output_of("cmake", "--build", tree, "--target", target,
              "--parallel", os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL", os.cpu_count()))


def publish(folder):
    """A git repository of the working tree as it is, committed or not. Returns its URL."""
    git = ["git", f"--git-dir={folder}", f"--work-tree={SOURCE}", "-c", "user.name=Test", "-c", "user.email=test"]
    output_of("git", "init", "--bare", folder)
    output_of(*git, "add", "--all")
    output_of(*git, "commit", "--no-gpg-sign", "--no-verify", "--message=The working tree")
    return folder.as_uri()


@dataclass
class Shipment:
    prefix: Path
    deb: Path
    tarball: Path
    rpm: Path | None


def shipment_in(packages, prefix):
    (deb,), (tarball,) = packages.glob("*.deb"), packages.glob("*.tar.gz")
    return Shipment(prefix, deb, tarball, next(packages.glob("*.rpm"), None))


def ship(folder, url, *options):
    """Clones, builds, installs and packs, and then deletes the clone and the build tree."""
    clone, prefix, packages = folder / "clone", folder / "prefix", folder / "packages"
    tree = clone / "build" / "release"
    output_of("git", "clone", url, clone)
    make(clone, tree, "-DVERBENA_WERROR=ON", *options, target="installed")  # As `./dev build` does.
    output_of("cmake", "--install", tree, "--prefix", prefix)
    output_of("cpack", "-B", packages, cwd=tree)
    shutil.rmtree(clone)
    return shipment_in(packages, prefix)


def ship_for_every_system(folder, url):
    """What `./dev pack` makes. The prefix is the unpacked tarball, and the compiler is gone."""
    clone, prefix, packages = folder / "clone", folder / "prefix", folder / "packages"
    conda.need_micromamba()
    output_of("git", "clone", url, clone)
    output_of(clone / "packaging" / "make_packages", packages, "-DVERBENA_WERROR=ON")
    for used in clone, *filter(Path.is_dir, packages.iterdir()):
        shutil.rmtree(used)
    shipment = shipment_in(packages, prefix)
    prefix.mkdir()
    output_of("tar", "--extract", "--strip-components=1", "--file", shipment.tarball, "--directory", prefix)
    return shipment


def build_with_oldest_tools(folder):
    """The compiler and glibc of RHEL 9, and the CMake and libraries of Ubuntu 22.04, as far as conda-forge has them."""
    tools = conda.fetch(folder, f"gxx_{conda.PLATFORM}=11", f"sysroot_{conda.PLATFORM}=2.34", "cmake=3.22")
    headers = conda.fetch(folder / "headers", "--no-deps", "fmt=8.1", "cli11=2.3", "nlohmann_json=3.10", "valgrind",
                          "libdeflate=1.10")
    copy_headers_without_atomic_write(headers / "include")
    compiler = tools / "bin" / f"{os.uname().machine}-conda-linux-gnu"
    output_of(tools / "bin" / "cmake", "-S", SOURCE, "-B", folder / "tree", "-G", "Ninja", "-DVERBENA_WERROR=ON",
              f"-DCMAKE_C_COMPILER={compiler}-gcc", f"-DCMAKE_CXX_COMPILER={compiler}-g++", UNOPTIMISED,
              f"-DCMAKE_PREFIX_PATH={headers}",
              f"-DDEFLATE_LIBRARY={output_of('gcc', '-print-file-name=libdeflate.a').strip()}")
    output_of("ninja", "-C", folder / "tree", "-j", os.cpu_count(), "installed")
    return folder / "tree"


def copy_headers_without_atomic_write(folder):
    """No package at hand has rdma-core 39. Of what Verbena uses, it lacks only this."""
    for name in "infiniband", "rdma":
        shutil.copytree(Path("/usr/include", name), folder / name)
    verbs = folder / "infiniband" / "verbs.h"
    mentions = r"(?s)static inline void ibv_wr_atomic_write.*?\n}|void \(\*wr_atomic_write.*?;|\w+_ATOMIC_WRITE\b.*?,"
    verbs.write_text(re.sub(mentions, "", verbs.read_text()))


def unpack_for_arm64(folder, package):
    """From the system's own sources, but with lists of its own: the system's packages stay as they are."""
    (folder / "lists" / "partial").mkdir(parents=True)
    apt = ["apt-get", "-qq", "-o=APT::Architecture=arm64", "-o=APT::Architectures=arm64", "-o=Acquire::Languages=none",
           f"-o=Dir::State::Lists={folder}/lists", f"-o=Dir::Cache={folder}", "-o=Dir::State::Status=/dev/null"]
    output_of(*apt, "update")
    output_of(*apt, "download", package, cwd=folder)
    output_of("dpkg-deb", "--extract", *folder.glob("*.deb"), folder)
    return folder / "usr"


def ship_for_arm64(folder, url):
    deflate = unpack_for_arm64(folder / "deflate", "libdeflate-dev")
    # Only fmt's headers are used, but its CMake package lies among the host's libraries.
    fmt = Path("/usr/lib", output_of("cc", "-print-multiarch").strip(), "cmake", "fmt")
    return ship(folder, url, ARM64_TOOLCHAIN, UNOPTIMISED, f"-DCMAKE_PREFIX_PATH={deflate}", f"-Dfmt_DIR={fmt}")


def fetch_newest_glibc(folder):
    """Returns the folder of its libraries. Without a lower bound, the solver takes none newer than the system's."""
    environment = conda.fetch(folder, "--no-deps", f"sysroot_{conda.PLATFORM}>=2.39")
    return next(environment.glob("*/sysroot/lib64"))


def build_outside_project(folder, prefix, *options):
    shutil.copytree(SOURCE / "examples", folder)
    shutil.copy(Path(__file__).parent / "outside" / "CMakeLists.txt", folder)
    make(folder, folder / "build", f"-DCMAKE_PREFIX_PATH={prefix}", *options)
    return folder / "build"
