"""How often `report --against` names a winner between two equal methods, and how often its interval holds zero.

python benchmarks/claims.py [--cases 1000]

The scores are simulated. Choosing the winners and judging them is the product's own code.
"""

import argparse
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from shiftsweep.results.analysis.claims.against import compare_against
from shiftsweep.results.report.run import Run
from shiftsweep.results.store.config import ComponentConfig, TrainingConfig
from shiftsweep.results.store.curves import Curves
from shiftsweep.results.store.records import Cell, Contents, DataFacts, Plan, Proposal, Study, TrialPlan, TrialRecord

_KEYS = (("train", "a", "accuracy"), ("val", "a", "accuracy"), ("test", "b", "accuracy"), ("test", "b", "score_stderr"))
_FACTS = DataFacts("accuracy", ["a"], ["b"], has_shifted_val=False)
_NOISE = 0.01


def _config(label: str, number: int, site: int) -> TrainingConfig:
    data = ComponentConfig("none", {"test_env": site})
    return TrainingConfig(method=ComponentConfig(label, {"number": number}), data=data, train={})


@dataclass(frozen=True)
class World:
    """`spread` is that of the settings' true scores, and `shift` that of what they gain on the test alone.

    `rows` is the error that the test rows, which all seeds share, give a method's score. `lead` is how much better the
    second method truly is. All are in units of one trial's noise, of which the last `steady` methods have a tenth.
    """

    seeds: int
    proposals: int = 0
    spread: float = 0.0
    shift: float = 0.0
    repeats: int = 1
    methods: int = 2
    lead: float = 0.0
    steady: int = 0
    rows: float = 0.0
    sites: int = 1

    def simulate(self, random: np.random.Generator) -> Run:
        contents = Contents(Plan("simulated", "train_domain", ["test_env"], []), {}, {})
        for site, method in product(range(self.sites), range(self.methods)):
            contents.plan.cells.append(self._cell(method, site, contents, random))
        return Run(contents, [])

    def _cell(self, method: int, site: int, contents: Contents, random: np.random.Generator) -> Cell:
        label, noise = f"method{method}", 1.0 if method < self.methods - self.steady else 0.1
        lead = (self.lead if method == 1 else 0.0) + np.array([0, random.normal(0, self.rows) if self.rows else 0])

        def train(number: int, truth: np.ndarray, seed: int) -> TrialPlan:
            plan = TrialPlan(_config(label, number, site), seed, label)
            # All methods meet the same data under one seed, which the pairing takes out.
            scores = 0.7 + _NOISE * (lead + truth + np.sin(seed) + noise * random.normal(size=2))
            curves = Curves([1], _KEYS, np.array([[scores[0], *scores, _NOISE * self.rows]]))
            contents.records[plan.trial_id] = TrialRecord(plan, "done", curves)
            return plan

        seeds, studies, config = list(range(self.seeds)), [], _config(label, 0, site)
        for repeat in range(self.repeats):
            number, truth = 0, np.zeros(2)
            if self.proposals:
                studies.append(
                    Study(f"{label}-{site}-{repeat}", {}, self.proposals, [-1 - repeat], "train_domain", "", False)
                )
                truths = self.spread * random.normal(size=(self.proposals, 1)) + np.zeros(2)
                truths[:, 1] += self.shift * random.normal(size=self.proposals)
                plans = [train(index, truths[index], -1 - repeat) for index in range(self.proposals)]
                made = {index: Proposal(index, {}, [plan.trial_id]) for index, plan in enumerate(plans)}
                contents.proposals[studies[-1].study_id] = made
                number = int(np.argmax([contents.records[plan.trial_id].curves.values[0, 1] for plan in plans]))
                truth = truths[number]
            for seed in seeds[repeat :: self.repeats]:
                train(number, truth, seed)
        point = {"test_env": f"site{site}"}
        return Cell(label, point, config, seeds, _FACTS, {}, next(iter(studies), None), studies[1:], self.repeats)


def rates(world: World, cases: int, seed: int = 0) -> tuple[float, float]:
    """The share of tables that name any winner, and of intervals that hold the true difference.

    With several sites, these are the rows of their mean and their worst.
    """
    random, named, covered = np.random.default_rng(seed), 0, 0
    for _ in range(cases):
        comparison = world.simulate(random).comparison(None)
        main = replace(comparison, groups=[group for group in comparison.groups if not group.is_detail])
        rows = compare_against("method0", main).contrasts[1:]
        named += any(row.verdict in ("better", "worse") for row in rows)
        assert rows[0].test is not None
        low, high = rows[0].test.difference.interval
        covered += low <= _NOISE * world.lead <= high
    return named / cases, covered / cases


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cases", type=int, default=1000)
    cases = parser.parse_args().cases
    worlds = [World(3), World(10), World(2, methods=6), World(3, methods=6)]
    worlds += [World(3, methods=3, steady=2), World(3, methods=8, steady=6)]
    worlds += [World(3, rows=0.2), World(10, rows=2), World(3, methods=3, rows=0.5, sites=2)]
    worlds += [World(3, 20, 5, 0), World(20, 20, 1, 3), World(6, 10, 1, 3, repeats=3)]
    headers = ["Methods", "Steady", "Seeds", "Sites", "Rows", "Search", "Spread", "Shift"]
    print(_line([*headers, "A winner is named (%)", "The interval covers (%)"]), _line(["---"] * 10), sep="\n")
    for index, world in enumerate(worlds):
        search = [f"{world.repeats} × {world.proposals}", world.spread, world.shift] if world.proposals else [""] * 3
        shares = [f"{100 * share:.1f}" for share in rates(world, cases, index)]
        print(_line([world.methods, world.steady or "", world.seeds, world.sites, world.rows or "", *search, *shares]))


def _line(cells: Iterable[object]) -> str:
    return f"| {' | '.join(map(str, cells))} |".replace("  ", " ")


if __name__ == "__main__":
    main()
