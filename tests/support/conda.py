"""Programs from conda-forge, which are newer than Debian's."""
import os
import shutil
import subprocess

import pytest

PLATFORM = "linux-" + os.uname().machine.replace("x86_64", "64")


def need_micromamba():
    if shutil.which("micromamba") is None:
        pytest.skip("micromamba, which fetches conda-forge's packages, is not installed")


def fetch(folder, *request):
    """Installs packages under `folder`, and returns their prefix."""
    need_micromamba()
    subprocess.run(["micromamba", "create", "--quiet", "--yes", "--override-channels", "--channel=conda-forge",
                    f"--prefix={folder}/environment", *request], check=True, stdin=subprocess.DEVNULL,
                   env={"MAMBA_ROOT_PREFIX": str(folder), **os.environ})
    return folder / "environment"
