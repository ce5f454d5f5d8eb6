"""CMake names whatever is missing or too old, all at once, and finds it once it is there."""
import subprocess

from building import SOURCE, output_of


def test_each_unmet_need_is_named_with_its_packages(tmp_path):
    old = tmp_path / "old"
    for name in "rdma/rdma_cma.h", "infiniband/verbs.h", "fmt-config.cmake":
        (old / name).parent.mkdir(parents=True, exist_ok=True)
        (old / name).touch()
    (old / "fmt-config-version.cmake").write_text("set(PACKAGE_VERSION 7.1.3)\n")
    configure = ["cmake", "-S", SOURCE, "-B", tmp_path / "tree"]
    done = subprocess.run([*configure, f"-DRDMA_CORE_INCLUDE_DIR={old}", f"-Dfmt_DIR={old}",
                           "-DCMAKE_DISABLE_FIND_PACKAGE_CLI11=ON"], text=True, capture_output=True)
    assert done.returncode != 0
    assert [line.strip() for line in done.stderr.splitlines() if "Debian" in line] == [
        "the headers of rdma-core 39 or later (Debian and Ubuntu: libibverbs-dev librdmacm-dev; RHEL: rdma-core-devel)",
        "CLI11 2.1 or later (Debian and Ubuntu: libcli11-dev; RHEL: cli11-devel)",
        "fmt 8.1 or later (Debian and Ubuntu: libfmt-dev; RHEL: fmt-devel)"]
    output_of(*configure, "-URDMA_CORE_INCLUDE_DIR", "-Ufmt_DIR", "-UCMAKE_DISABLE_FIND_PACKAGE_CLI11")
