"""The builds take nearly all the time, so those that the chosen tests need all start before the first test."""
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

import building

HAS_MICROMAMBA = shutil.which("micromamba") is not None
MAKERS = {
    "gcc": lambda folder, url: building.ship(folder, url, "-DCMAKE_CXX_COMPILER=g++"),
    "clang": lambda folder, url: building.ship(folder, url, "-DCMAKE_CXX_COMPILER=clang++-16", building.UNOPTIMISED),
    "arm64": building.ship_for_arm64,
    "newest_rdma_core": lambda folder, url: HAS_MICROMAMBA and building.fetch_from_conda_forge(folder, "rdma-core"),
    "newest_glibc": lambda folder, url: HAS_MICROMAMBA and building.fetch_newest_glibc(folder)}


@pytest.fixture(scope="session")
def under_way(request, tmp_path_factory):
    url = building.publish(tmp_path_factory.mktemp("repository"))
    needed = MAKERS.keys() & {name for item in request.session.items for name in item.fixturenames}
    with ThreadPoolExecutor(len(MAKERS)) as pool:
        yield {name: pool.submit(MAKERS[name], tmp_path_factory.mktemp(name), url) for name in needed}


@pytest.fixture(scope="session")
def gcc(under_way):
    return under_way["gcc"].result()


@pytest.fixture(scope="session")
def clang(under_way):
    return under_way["clang"].result()


@pytest.fixture(scope="session")
def arm64(under_way):
    return under_way["arm64"].result()


@pytest.fixture(scope="session")
def newest_rdma_core(under_way):
    return under_way["newest_rdma_core"].result() or pytest.skip("micromamba, which fetches it, is not installed")


@pytest.fixture(scope="session")
def newest_glibc(under_way):
    return under_way["newest_glibc"].result() or pytest.skip("micromamba, which fetches it, is not installed")
