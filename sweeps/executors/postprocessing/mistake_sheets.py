"""The images that a sweep's best model gets most confidently wrong, for the report."""

import base64
import io
from statistics import fmean

import numpy as np
from PIL import Image

from shiftsweep.results.analysis.cells import CellResults
from shiftsweep.results.analysis.selection import Pick
from shiftsweep.results.analysis.summary import pick_for
from shiftsweep.results.store.attachments import Mistakes
from shiftsweep.sweeps.plan.image_samples import open_images
from shiftsweep.sweeps.plan.planning import Sweep

_SIDE, _MAX_SHEETS = 96, 12


def gather_mistakes(sweep: Sweep, cells: list[CellResults]) -> list[Mistakes]:
    """For each test environment, of the method and then the seed with the best score under the rule."""
    best: dict[str, tuple[float, CellResults, int, Pick]] = {}
    for results in cells:
        if sweep.plan.searches_ridges or results.cell.config.source.name != "images":
            continue
        found = {seed: pick_for(results, seed, sweep.plan.rule) for seed in results.seeds}
        if picks := {seed: pick for seed, pick in found.items() if isinstance(pick, Pick)}:
            merit, seed = fmean(pick.merit for pick in picks.values()), max(picks, key=lambda seed: picks[seed].merit)
            for name in results.cell.facts.test_envs:
                if name not in best or merit > best[name][0]:
                    best[name] = merit, results, seed, picks[seed]
    sheets = (_sheet(sweep, name, *chosen[1:]) for name, chosen in list(best.items())[:_MAX_SHEETS])
    return [sheet for sheet in sheets if sheet]


def _sheet(sweep: Sweep, environment: str, results: CellResults, seed: int, pick: Pick) -> Mistakes | None:
    from shiftsweep.sweeps.data.image_files.decoding import decode

    record = results.trials[seed]
    at_step = zip(record.curves.keys, record.curves.values[pick.row].tolist(), strict=True)
    noted = {key[2]: value for key, value in at_step if key[:2] == ("test", environment) and not np.isnan(value)}
    if "mistake/0/row" not in noted or not (source := open_images(sweep, record.plan.config)):
        return None
    sample, classes = source.sample, list(source.sample.target.classes)
    rows, truth = source.data.split(sample, seed)["test"][environment], sample.target.code(sample.labels)
    pictures = []
    captions: list[tuple[str, str, float, str]] = []
    while (place := noted.get(f"mistake/{len(captions)}/row", -1)) >= 0:
        row, predicted, confidence = (
            rows[int(place)],
            *(noted[f"mistake/{len(captions)}/{k}"] for k in ("class", "confidence")),
        )
        pictures.append(decode(sample.root / sample.names[row], _SIDE))
        captions.append((classes[truth[row]], classes[int(predicted)], confidence, sample.names[row]))
    buffer = io.BytesIO()
    if pictures:
        Image.fromarray(np.concatenate(pictures, axis=1)).save(buffer, format="png")
    counts = [int(value) for name, value in noted.items() if name.startswith("confusion/")]
    confusion = np.reshape(counts, (-1, len(classes))).tolist()
    title = f"{results.cell.label}, seed {seed}, step {record.curves.steps[pick.row]:,}"
    return Mistakes(environment, title, classes, confusion, base64.b64encode(buffer.getvalue()).decode(), captions)
