"""Which training sites judge a method, for a choice in which the held-out site has no part."""

from shiftsweep.results.store.config import TrialConfig
from shiftsweep.results.store.records import FEWEST_JUDGING_ROWS, DataFacts

# A site's neighbours have it as theirs, so each pair shares one trial, and the trials grow as the sites do.
_NEIGHBOURS = 2
# A trial with a smaller share of the training rows says little about one with all of them.
_LEAST_LEFT = 0.2


def inner_sites(config: TrialConfig, facts: DataFacts, fewest_trained_on: int) -> list[str]:
    """Up to four sites or folds, or the latest two periods. Each leaves `fewest_trained_on` sites to train on."""
    if config.source.settings.get("test_env") is None or len(facts.train_envs) <= fewest_trained_on:
        return []
    rows = dict(zip(facts.train_envs, facts.train_rows, strict=True))
    if facts.site_folds:
        rows = {
            name: sum(rows.get(site, 0) for site in sites)
            for name, sites in facts.site_folds.items()
            if name not in facts.held_out and len(rows.keys() - {*sites}) >= fewest_trained_on
        }
    large = [name for name in rows if rows[name] >= FEWEST_JUDGING_ROWS]
    if config.source.settings.get("period"):
        return [name for name in facts.train_envs[fewest_trained_on:] if name in large][-_NEIGHBOURS:]
    ring = sorted([*large, facts.held_out[0]])
    place = ring.index(facts.held_out[0])
    near = {ring[(place + step) % len(ring)] for step in range(-_NEIGHBOURS, _NEIGHBOURS + 1)}
    return [name for name in large if name in near and rows[name] <= (1 - _LEAST_LEFT) * sum(facts.train_rows)]
