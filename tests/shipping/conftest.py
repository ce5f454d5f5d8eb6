"""The builds take nearly all the time, so those that the chosen tests need all start before the first test."""
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

import building
import conda

CLANG = shutil.which("clang++-16") or "clang++"
MAKERS = {
    "gcc": lambda folder, url: building.ship(folder, url, "-DCMAKE_CXX_COMPILER=g++"),
    "clang": lambda folder, url: building.ship(folder, url, f"-DCMAKE_CXX_COMPILER={CLANG}", building.UNOPTIMISED),
    "arm64": building.ship_for_arm64,
    "portable": building.ship_for_every_system,
    "oldest_tools": lambda folder, url: building.build_with_oldest_tools(folder),
    "newest_rdma_core": lambda folder, url: conda.fetch(folder, "rdma-core"),
    "newest_glibc": lambda folder, url: building.fetch_newest_glibc(folder)}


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
def portable(under_way):
    return under_way["portable"].result()


@pytest.fixture(scope="session")
def oldest_tools(under_way):
    return under_way["oldest_tools"].result()


@pytest.fixture(scope="session")
def newest_rdma_core(under_way):
    return under_way["newest_rdma_core"].result()


@pytest.fixture(scope="session")
def newest_glibc(under_way):
    return under_way["newest_glibc"].result()
