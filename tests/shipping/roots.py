"""The root folders of other systems, made and entered without privilege."""
import shutil

import conda
from building import output_of


class Root:
    def __init__(self, folder):
        self.folder = folder
        self.visible = []

    def enter(self, *visible):
        """What goes before a program. `visible` folders of this system keep their paths."""
        binds = [word for folder in [*self.visible, *visible] for word in ("--bind", folder, folder)]
        return ["bwrap", "--bind", self.folder, "/", "--dev-bind", "/dev", "/dev", "--bind", "/proc", "/proc",
                "--ro-bind", "/sys", "/sys", "--tmpfs", "/tmp", *binds, "--chdir", "/tmp", "--setenv", "PATH",
                "/usr/bin", "--setenv", "HOME", "/tmp", "--unsetenv", "TMPDIR"]


def merge_usr(folder):
    for name in "bin", "sbin", "lib", "lib64":
        (folder / "usr" / name).mkdir(parents=True)
        (folder / name).symlink_to(f"usr/{name}")


def debian(folder, release, *packages):
    """The packages and all that they need are unpacked, and none of their scripts is run."""
    for name in "lists/partial", "archives/partial":
        (folder / name).mkdir(parents=True)
    (folder / "sources.list").write_text(
        f"deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] http://deb.debian.org/debian {release} main\n")
    apt = ["apt-get", "-qq", "-o=Acquire::Languages=none", f"-o=Dir::Etc::SourceList={folder}/sources.list",
           "-o=Dir::Etc::SourceParts=/dev/null", f"-o=Dir::State::Lists={folder}/lists", f"-o=Dir::Cache={folder}",
           "-o=Dir::State::Status=/dev/null", "-o=Debug::NoLocking=true"]
    output_of(*apt, "update")
    output_of(*apt, "install", "--download-only", "--no-install-recommends", "--yes", "bash", "dash", "coreutils",
              "sed", "gawk", *packages)
    root = folder / "root"
    merge_usr(root)
    for package in (folder / "archives").glob("*.deb"):
        output_of("bash", "-o", "pipefail", "-c",
                  'dpkg-deb --fsys-tarfile "$0" | tar -x --keep-directory-symlink -C "$1"', package, root)
    (root / "usr" / "bin" / "awk").symlink_to("gawk")
    return Root(root)


def enterprise_linux(folder, glibc):
    """The glibc of RHEL 8 or 9 as conda-forge packs it, no libstdc++, and conda-forge's programs."""
    programs = conda.fetch(folder, "bash", "coreutils", "python=3.12", "rdma-core")
    sysroot = conda.fetch(folder / "glibc", "--no-deps", f"sysroot_{conda.PLATFORM}={glibc}")
    root = Root(folder / "root")
    merge_usr(root.folder)
    for library in *next(sysroot.glob("*/sysroot/lib64")).glob("*.so.*"), programs / "lib" / "libgcc_s.so.1":
        shutil.copy(library, root.folder / "lib64")
    for program in (programs / "bin").iterdir():
        (root.folder / "bin" / program.name).symlink_to(program)
    root.visible.append(programs)
    return root
