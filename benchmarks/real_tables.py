"""`compare` with its defaults on real tables, leaving one site out, as the table in docs/results.md.

python benchmarks/real_tables.py FOLDER [NAME]... [--out runs/tables]

FOLDER has the folders adult, beijing_air, bike_sharing, heart_disease, penguins, student_performance and wine_quality.
"""

import argparse
from pathlib import Path
from typing import Any

import pandas as pd
from planted import planted_table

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
}
PLANTED_ROWS = {"planted": 2000, "planted-small": 400}


def compare(name: str, folder: Path, out: Path) -> pd.DataFrame:
    if name in PLANTED_ROWS:
        options = {"env": "site", "test_env": "west", "keep_columns": 3, "ensemble": True}
        run = shiftsweep.compare(
            planted_table(PLANTED_ROWS[name], seed=0), "ill", out=out / name, quiet=True, **options
        )
    else:
        pattern, options = TABLES[name]
        run = shiftsweep.compare(sorted(folder.glob(pattern)), out=out / name, quiet=True, ensemble=True, **options)
    scores, found = run.scores(), run.site_scores(None)
    where = "(mean)" if len(found.environments) > 1 else found.environments[0]
    chosen = ", ".join(dict.fromkeys(found.chosen.values()))
    return scores[(scores.metric == found.score) & (scores.env == where)].assign(table=name, auto_chose=chosen)


def show(scores: pd.DataFrame) -> None:
    def cell(row: Any) -> str:
        scale, digits = (100, 1) if row.metric == "accuracy" else (1, 1 if row.mean >= 10 else 3)
        return f"{scale * row.mean:.{digits}f} ± {scale * row.stderr:.{digits}f}"

    methods = sorted(dict.fromkeys(scores.method), key=lambda method: method in ("auto", "ensemble"))
    print("| Table | " + " | ".join(methods) + " | auto chose |\n|" + " --- |" * (len(methods) + 2))
    for (name, metric, chosen), rows in scores.groupby(["table", "metric", "auto_chose"], sort=False):
        cells = {row.method: cell(row) for row in rows.itertuples()}
        print(f"| {name}, {metric} | " + " | ".join(cells.get(method, "") for method in methods) + f" | {chosen} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=[*TABLES, *PLANTED_ROWS])
    parser.add_argument("--out", type=Path, default=Path("runs/tables"))
    options = parser.parse_args()
    scores = pd.concat(compare(name, options.folder, options.out) for name in options.names)
    scores.round(5).to_csv(options.out / "real-tables.csv", index=False)
    show(scores)


if __name__ == "__main__":
    main()
