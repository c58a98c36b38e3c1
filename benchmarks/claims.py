"""How often `report --against` names a winner between two equal methods, and how often its interval holds zero.

python benchmarks/claims.py [--cases 2000]

The scores are simulated. Choosing the winners and judging them is the product's own code.
"""

import argparse
from dataclasses import dataclass
from itertools import product

import numpy as np

from shiftsweep.results.run import Run
from shiftsweep.results.store.config import ComponentConfig, TrainingConfig
from shiftsweep.results.store.curves import Curves
from shiftsweep.results.store.records import Cell, Contents, DataFacts, Plan, Proposal, Study, TrialPlan, TrialRecord

_KEYS = (("train", "a", "accuracy"), ("val", "a", "accuracy"), ("test", "b", "accuracy"))
_FACTS = DataFacts("accuracy", ["a"], ["b"], has_shifted_val=False)
_NOISE = 0.01


def _config(label: str, number: int) -> TrainingConfig:
    return TrainingConfig(method=ComponentConfig(label, {"number": number}), data=ComponentConfig("none"), train={})


@dataclass(frozen=True)
class World:
    """`spread` is that of the settings' true scores, and `shift` that of what they gain on the test alone.

    Both are in units of one trial's noise. `lead` is how much better the second method truly is.
    """

    seeds: int
    proposals: int = 0
    spread: float = 0.0
    shift: float = 0.0
    repeats: int = 1
    methods: int = 2
    lead: float = 0.0

    def simulate(self, random: np.random.Generator) -> Run:
        contents = Contents(Plan("simulated", "train_domain", [], []), {}, {})
        for method in range(self.methods):
            contents.plan.cells.append(self._cell(f"method{method}", self.lead * (method == 1), contents, random))
        return Run(contents, [])

    def _cell(self, label: str, lead: float, contents: Contents, random: np.random.Generator) -> Cell:
        def train(number: int, truth: np.ndarray, seed: int) -> TrialPlan:
            plan = TrialPlan(_config(label, number), seed, label)
            # All methods meet the same data under one seed, which the pairing takes out.
            scores = 0.7 + _NOISE * (lead + truth + np.sin(seed) + random.normal(size=2))
            curves = Curves([1], _KEYS, np.array([[scores[0], *scores]]))
            contents.records[plan.trial_id] = TrialRecord(plan, "done", curves)
            return plan

        seeds, studies, config = list(range(self.seeds)), [], _config(label, 0)
        for repeat in range(self.repeats):
            number, truth = 0, np.zeros(2)
            if self.proposals:
                studies.append(Study(f"{label}-{repeat}", {}, self.proposals, [-1 - repeat], "train_domain", "", False))
                truths = self.spread * random.normal(size=(self.proposals, 1)) + np.zeros(2)
                truths[:, 1] += self.shift * random.normal(size=self.proposals)
                plans = [train(index, truths[index], -1 - repeat) for index in range(self.proposals)]
                made = {index: Proposal(index, {}, [plan.trial_id]) for index, plan in enumerate(plans)}
                contents.proposals[studies[-1].study_id] = made
                number = int(np.argmax([contents.records[plan.trial_id].curves.values[0, 1] for plan in plans]))
                truth = truths[number]
            for seed in seeds[repeat :: self.repeats]:
                train(number, truth, seed)
        return Cell(label, {}, config, seeds, _FACTS, {}, next(iter(studies), None), studies[1:], self.repeats)


def rates(world: World, cases: int, seed: int = 0) -> tuple[float, float]:
    """The share of tables that name any winner, and of intervals that hold the true difference."""
    random, named, covered = np.random.default_rng(seed), 0, 0
    for _ in range(cases):
        rows = world.simulate(random).compare_against("method0", None).contrasts[1:]
        named += any(row.verdict in ("better", "worse") for row in rows)
        assert rows[0].difference is not None
        low, high = rows[0].difference.interval
        covered += low <= _NOISE * world.lead <= high
    return named / cases, covered / cases


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cases", type=int, default=2000)
    cases = parser.parse_args().cases
    worlds = [World(3), World(10), World(5, methods=6)]
    worlds += [World(seeds, 20, *kind) for kind, seeds in product([(1, 0), (5, 0), (1, 3)], (3, 30))]
    worlds += [World(6, 20, *kind, repeats=3) for kind in [(5, 0), (1, 3)]]
    print("| Methods | Seeds | Search | Spread | Shift | A winner is named (%) | The interval covers (%) |")
    print("| --- | --- | --- | --- | --- | --- | --- |")
    for index, world in enumerate(worlds):
        search = (
            f"{world.repeats} × {world.proposals} | {world.spread} | {world.shift}" if world.proposals else "none | | "
        )
        shares = " | ".join(f"{100 * share:.1f}" for share in rates(world, cases, index))
        print(f"| {world.methods} | {world.seeds} | {search} | {shares} |", flush=True)


if __name__ == "__main__":
    main()
