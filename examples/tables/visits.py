"""Write visits.csv, with made-up patients of four clinics, and new_site.csv, with those of a fifth.

Age, blood pressure and a marker decide who is ill, in the same way everywhere. `fast_track` is a shortcut: it is the
queue that a patient was put in, and each clinic has its own habit. The fifth sends its easy cases there.
"""

import numpy as np
import pandas as pd

random = np.random.default_rng(100)


def clinic(site, agreement, rows=400):
    """`agreement` is how often the queue tells whether the patient is ill."""
    age, pressure, marker, height = random.normal(size=(4, rows))
    ill = 1.2 * age + 1.2 * pressure + 2 * marker + random.logistic(size=rows) > 0
    columns = {
        "site": site,
        "age": (55 + 12 * age).round().astype(int),
        "pressure": (130 + 15 * pressure).round().astype(int),
        "marker": (5 + marker).round(2),
        "height": (170 + 9 * height).round().astype(int),
        "fast_track": np.where(ill == (random.random(rows) < agreement), "yes", "no"),
        "ill": np.where(ill, "yes", "no"),
    }
    return pd.DataFrame(columns)


habits = {"north": 0.98, "east": 0.95, "south": 0.85, "west": 0.3}
pd.concat(clinic(site, agreement) for site, agreement in habits.items()).to_csv("visits.csv", index=False)
clinic("harbour", 0.1).to_csv("new_site.csv", index=False)
