import subprocess
from pathlib import Path

import pytest

pytest.register_assert_rewrite("cluster")

from cluster import Cluster  # noqa: E402


@pytest.fixture(params=["one-fabric", "two-fabrics"])
def cluster(request, host):
    return Cluster(host, has_two_fabrics=request.param == "two-fabrics")


@pytest.fixture(scope="session")
def compile_program(tmp_path_factory):
    """The ordinary build does not have these programs, so that it does not need the stacks' packages."""
    def compile_with(compiler, name, *flags):
        program = tmp_path_factory.mktemp("programs") / name
        source = Path(__file__).with_name(f"{name}.cpp")
        subprocess.run([compiler, "-std=c++20", "-O1", "-Wall", "-Werror", source, "-o", program, *flags], check=True)
        return program
    return compile_with
