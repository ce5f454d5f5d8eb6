"""Interleaves short runs, and compares only those that found the machine in the same state.

On a virtual machine the time for a cache line to cross between cores can change fourfold from one second to the next,
as the host moves the processors about. So the line is probed before and after every run.
"""
from dataclasses import dataclass
from statistics import median
from typing import Optional, Sequence

from programs import Measure

SAME_STATE = 1.5  # Probes that differ by less than this factor saw the same state.


@dataclass(frozen=True)
class Sample:
    figure: float
    probes: tuple[float, float]

    def was_in(self, state: float) -> bool:
        return all(state / SAME_STATE < probe < state * SAME_STATE for probe in self.probes)


@dataclass(frozen=True)
class Medians:
    figures: list[float]
    runs: int  # The fewest behind any of the figures. 0 if they had no state in common, and so are of all runs.
    state: Optional[float] = None


def in_commonest_state(series: Sequence[Sequence[Sample]]) -> Medians:
    def runs_in(state: float) -> list[list[Sample]]:
        return [[sample for sample in samples if sample.was_in(state)] for samples in series]

    states = [sample.probes[0] for sample in series[0]]
    kept = max(map(runs_in, states), key=lambda runs: (min(map(len, runs)), sum(map(len, runs))))
    if not all(kept):
        return Medians([median(sample.figure for sample in samples) for samples in series], 0)
    return Medians([median(sample.figure for sample in samples) for samples in kept], min(map(len, kept)),
                   median(probe for samples in kept for sample in samples for probe in sample.probes))


def interleave(measures: Sequence[Measure], rounds: int) -> Medians:
    results = [[measure() for measure in measures] for _ in range(rounds)]
    return Medians([median(figures) for figures in zip(*results)], rounds)


def interleave_in_one_state(measures: Sequence[Measure], rounds: int, probe: Measure) -> Medians:
    """Goes on for up to twice `rounds`, until more than half that many runs of each measure share a state."""
    series: list[list[Sample]] = [[] for _ in measures]
    after = probe()
    for done in range(1, 2 * rounds + 1):
        for measure, samples in zip(measures, series):
            before, figure, after = after, measure(), probe()
            samples.append(Sample(figure, (before, figure if measure is probe else after)))
        medians = in_commonest_state(series)
        if done >= rounds and medians.runs > rounds / 2:
            break
    return medians
