"""Gloo's ibverbs transport."""
import pytest

RANKS, COUNT, ROUNDS = 4, 200_001, 5


@pytest.fixture(scope="module")
def program(compile_program):
    return compile_program("g++", "gloo_allreduce", "-lgloo")


def test_all_reduce(cluster, program):
    store = cluster.folder / "store"
    store.mkdir()
    # The sides alternate, so each step of the ring goes from one to the other.
    ranks = [cluster.start(rank % 2, program, store, rank, RANKS, COUNT, ROUNDS) for rank in range(RANKS)]
    for rank in ranks:
        assert f"{COUNT} sums were right {ROUNDS} times" in rank.finish()
    cluster.assert_carried(ROUNDS * 2 * (RANKS - 1) * COUNT * 8, senders=RANKS)
