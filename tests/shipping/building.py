"""Builds and installs Verbena as its users do. Each function works in a folder of its own and returns what it made."""
import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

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


def ship(folder, url, *options):
    """Clones, builds, installs and packs, and then deletes the clone and the build tree."""
    clone, prefix, packages = folder / "clone", folder / "prefix", folder / "packages"
    tree = clone / "build" / "release"
    output_of("git", "clone", url, clone)
    make(clone, tree, "-DVERBENA_WERROR=ON", *options, target="installed")  # As `./dev build` does.
    output_of("cmake", "--install", tree, "--prefix", prefix)
    output_of("cpack", "-B", packages, cwd=tree)
    shutil.rmtree(clone)
    (deb,), (tarball,) = packages.glob("*.deb"), packages.glob("*.tar.gz")
    return Shipment(prefix, deb, tarball)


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


def fetch_from_conda_forge(folder, *request):
    output_of("micromamba", "create", "--quiet", "--yes", "--override-channels", "--channel=conda-forge",
              f"--prefix={folder}/environment", *request, env={"MAMBA_ROOT_PREFIX": str(folder), **os.environ})
    return folder / "environment"


def fetch_newest_glibc(folder):
    """Returns the folder of its libraries. Without a lower bound, the solver takes none newer than the system's."""
    platform = "64" if os.uname().machine == "x86_64" else os.uname().machine
    environment = fetch_from_conda_forge(folder, "--no-deps", f"sysroot_linux-{platform}>=2.39")
    return next(environment.glob("*/sysroot/lib64"))


def build_outside_project(folder, prefix, *options):
    shutil.copytree(SOURCE / "examples", folder)
    shutil.copy(Path(__file__).parent / "outside" / "CMakeLists.txt", folder)
    make(folder, folder / "build", f"-DCMAKE_PREFIX_PATH={prefix}", *options)
    return folder / "build"
