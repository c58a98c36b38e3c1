"""`compare` with its defaults on real tables, leaving one site out, as the table in docs/results.md.

python benchmarks/real_tables.py FOLDER [NAME]... [--out runs/tables] [--no-ray]

FOLDER has the folders adult, beijing_air, bike_sharing, heart_disease, parkinsons, penguins, seismic_bumps,
student_performance and wine_quality.
"""

import argparse
from pathlib import Path
from typing import Any

import pandas as pd
from planted import rare_class_table, visits_table

import shiftsweep

_HEART = "age,sex,cp,trestbps,chol,fbs,restecg,thalach,exang,oldpeak,slope,ca,thal,num".split(",")  # noqa: SIM905
# The files, and only such options as say what they mean.
TABLES: dict[str, tuple[str, dict[str, Any]]] = {
    "heart": ("heart_disease/processed.*.data", {"target": "num", "threshold": 0, "columns": _HEART}),
    "penguins": ("penguins/penguins.csv", {"target": "sex", "env": "island"}),
    "wine": ("wine_quality/*.csv", {"target": "quality", "task": "regression"}),
    "students": ("student_performance/student-por.csv", {"target": "G3", "env": "Mjob", "task": "regression"}),
    "bike": ("bike_sharing/hour.csv", {"target": "cnt", "env": "season", "drop": ["instant", "casual", "registered"]}),
    "beijing": ("beijing_air/*.csv.gz", {"target": "PM2.5", "env": "station", "drop": ["No"]}),
    "adult": ("adult/adult.*", {"target": "target", "merge_labels": True}),
    "parkinsons": ("parkinsons/visits.csv", {"target": "total_UPDRS", "env": "site"}),
    "seismic": ("seismic_bumps/shifts.csv", {"target": "class", "env": "site"}),
}
GENERATED = {"rare-class": rare_class_table(1000, seed=0), "visits": visits_table(60, seed=0)}


def compare(name: str, folder: Path, out: Path, ray: bool) -> pd.DataFrame:
    """The headline metric and the one that selects."""
    if name in GENERATED:
        data, options = GENERATED[name], {"target": "ill", "env": "site"}
    else:
        data, options = sorted(folder.resolve().glob(TABLES[name][0])), TABLES[name][1]
    run = shiftsweep.compare(data, out=out / name, quiet=True, ensemble=True, ray=ray, **options)
    scores, found, answer = run.scores(), run.site_scores(None), run.answer()
    where = "(mean)" if len(found.environments) > 1 else found.environments[0]
    ships = answer.method if answer and answer.beats_constant else "nothing"
    wanted = scores.metric.isin([found.score, found.metric]) & (scores.env == where)
    return scores[wanted].assign(table=name, auto_chose=", ".join(dict.fromkeys(found.chosen.values())), ships=ships)


def show(scores: pd.DataFrame) -> None:
    def cell(row: Any) -> str:
        scale, digits = (100, 1) if row.metric == "accuracy" else (1, 1 if row.mean >= 10 else 3)
        return f"{scale * row.mean:.{digits}f} ± {scale * row.stderr:.{digits}f}"

    methods = sorted(dict.fromkeys(scores.method), key=lambda method: method in ("auto", "ensemble"))
    print("| Table | " + " | ".join(methods) + " | Exported |\n|" + " --- |" * (len(methods) + 2))
    for (name, metric, ships), rows in scores.groupby(["table", "metric", "ships"], sort=False):
        cells = {row.method: cell(row) for row in rows.itertuples()}
        print(f"| {name}, {metric} | " + " | ".join(cells.get(method, "") for method in methods) + f" | {ships} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=[*TABLES, *GENERATED])
    parser.add_argument("--out", type=Path, default=Path("runs/tables"))
    parser.add_argument("--no-ray", dest="ray", action="store_false")
    options = parser.parse_args()
    scores = pd.concat(compare(name, options.folder, options.out, options.ray) for name in options.names)
    scores.round(5).to_csv(options.out / "real-tables.csv", index=False)
    show(scores)


if __name__ == "__main__":
    main()
