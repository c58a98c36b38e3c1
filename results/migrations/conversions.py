"""The part of a migration that needs the user's files, and so is worked out once, by a run that finds them unchanged.

The plan keeps it. Each entry is under a component's name and stored digest, with a space between them. It has today's
`digest`. It may have `own`, the fields of a user's method that format 1 stored among the general settings, or `added`,
the inherited settings of a user's model that it left out.
"""

from typing import Any

from shiftsweep.results.migrations.configurations import Json, format_1_defaults

Conversions = dict[str, dict[str, Any]]


def convert(config: Json, conversions: Conversions) -> Json:
    if not conversions:
        return config

    def converted(part: Json) -> Json:
        found = {key: conversions.get(f"{part['name']} {part.get(key)}") for key in ("code", "digest")}
        settings = (found["code"] or {}).get("added", {}) | part["settings"]
        return part | {key: entry["digest"] for key, entry in found.items() if entry} | {"settings": settings}

    method = config["method"]
    own = conversions.get(f"{method['name']} {method.get('code')}", {}).get("own", ())
    if moved := [name for name in own if name not in method["settings"]]:
        settings = method["settings"] | {name: config["train"].get(name) for name in moved}
        train = config["train"] | {
            name: format_1_defaults()["train"][name] for name in moved if name in config["train"]
        }
        config = config | {"method": method | {"settings": settings}, "train": train}
    sections = [name for name in ("method", "data", "model", "penalty", "problem") if config.get(name)]
    config = config | {name: converted(config[name]) for name in sections}
    if config.get("metrics"):
        config["metrics"] = {label: converted(metric) for label, metric in config["metrics"].items()}
    return config
