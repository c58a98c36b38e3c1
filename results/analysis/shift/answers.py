"""The findings as five answers. The terminal and the pages show these same sentences and tables."""

from collections.abc import Callable
from dataclasses import dataclass, field

from shiftsweep.names import short_names
from shiftsweep.results.analysis.shift.advice import advise, name_isolated
from shiftsweep.results.analysis.shift.findings import Findings, Loss, Relation
from shiftsweep.wording import amount, join_words, list_names

_MAX_COLUMNS, _MAX_RATES, _MAX_HEADER = 8, 30, 20
_COMPARE_DECIDES = "This analysis tries none of the methods. The command shiftsweep compare decides which model to use."


@dataclass(frozen=True)
class Grid:
    """The first and the last column are text. `shades` has a number from −1 to 1 for a row and a column."""

    headers: list[str]
    rows: list[list[str]]
    caption: str
    shades: dict[tuple[int, int], float] = field(default_factory=dict)


@dataclass(frozen=True)
class Answer:
    question: str
    finding: str
    grids: list[Grid] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)


def summarise(findings: Findings) -> str:
    rate = "their class rates" if findings.classes else "the target's mean"
    words = {"inputs": "their inputs", "rate": rate, "relation": "the relation of inputs to target"}
    found = [words[name] for name in findings.differences]
    parts = [f"The sites differ in {join_words(found)}." if found else "No difference between the sites was found."]
    if findings.is_label_shift:
        parts = ["The sites differ in their class rates, which explain their other differences."]
    if findings.unstable:
        parts.append(_state_unstable(findings))
    if findings.shortcuts:
        parts.append("The sites show a shortcut.")
    if findings.isolated:
        parts.append(f"The relation could not be compared at {name_isolated(findings)}.")
    return " ".join([*parts, f"That calls for {advise(findings).title}."])


def answer(findings: Findings, ending: str = _COMPARE_DECIDES) -> list[Answer]:
    """In a comparison's report, the `ending` says how the advice goes with the model that was chosen."""
    advice = advise(findings)
    title, remarks = f"{advice.title[0].upper()}{advice.title[1:]}.", [*advice.reasons, ending]
    method = Answer("Which kind of method does that call for?", title, remarks=remarks)
    return [_inputs(findings), _rates(findings), _relations(findings), _losses(findings), method]


def deciding_answer(findings: Findings) -> int:
    """The place, among the answers, of the one whose table shows most of what was found."""
    return 2 if findings.unstable else 1 if findings.is_label_shift or findings.differences == ["rate"] else 0


def _inputs(findings: Findings) -> Answer:
    sites, telling = findings.sites, findings.telling[:_MAX_COLUMNS]
    grids = [
        Grid(
            ["site", "AUROC", ""],
            [[site.name, f"{site.inputs.auroc:.2f}", "differs" if site.inputs.differ else ""] for site in sites],
            "The AUROC of boosted trees that tell the site from the others: 0.5 is chance, and 1 is always.",
            {(row, 1): 2 * site.inputs.auroc - 1 for row, site in enumerate(sites) if site.inputs.differ},
        )
    ]
    finding = "No, not clearly better than by chance."
    if distinct := [site for site in sites if site.inputs.differ]:
        best = max(distinct, key=lambda site: site.inputs.auroc)
        finding = f"Yes, with an AUROC of up to {best.inputs.auroc:.2f}, at {list_names([best.name])}."
    if telling:
        finding += f" The sites differ most in {list_names([column.name for column in telling[:3]])}."
        caption = (
            "Shuffling a column costs the trees little AUROC if other columns say the same. A column with 0.5 "
            "alone differs only in how it goes with others."
        )
        if hidden := len(findings.telling) - len(telling):
            caption += f" {hidden} more of the columns differ."
        rows = [[c.name, f"{c.alone:.2f}", f"{max(0.0, c.importance):.2f}", c.site] for c in telling]
        shades = {(row, 1): max(0.0, 2 * column.alone - 1) for row, column in enumerate(telling)}
        grids.append(Grid(["column", "AUROC alone", "lost if shuffled", "at site"], rows, caption, shades))
    return Answer("Can the sites be told apart by their inputs?", finding, grids)


def _rates(findings: Findings) -> Answer:
    rates, classes = findings.rates, findings.classes
    places = [1] if len(classes) == 2 else list(range(max(1, len(classes))))
    place = max(places, key=lambda at: max(rate.means[at] for rate in rates) - min(rate.means[at] for rate in rates))
    ordered = sorted(rates, key=lambda rate: rate.means[place])
    as_text: Callable[[float], str] = "{:.1%}".format if classes else amount
    subject = f"share of class {list_names([classes[place]])}" if classes else "mean"
    ends = [f"{as_text(rate.means[place])} at {list_names([rate.site])}" for rate in (ordered[0], ordered[-1])]
    verdict = "Yes." if "rate" in findings.differences else "Not clearly."
    shown = rates if len(rates) <= _MAX_RATES else ordered[: _MAX_RATES // 2] + ordered[-_MAX_RATES // 2 :]
    short = short_names(classes, _MAX_HEADER)
    headers = [f"class {short[at]}" for at in places] if classes else ["mean", "standard deviation"]
    rows = []
    for rate in shown:
        figures = [rate.means[at] for at in places] if classes else [*rate.means, rate.deviation]
        rows.append([rate.site, f"{rate.rows:,}", *map(as_text, figures), "differs" if rate.differs else ""])
    caption = f"These are the lowest and the highest of {len(rates)} sites." if len(shown) < len(rates) else ""
    return Answer(
        f"Does the target {list_names([findings.target])} differ between the sites?",
        f"{verdict} The {subject} runs from {ends[0]} to {ends[1]}.",
        [Grid(["site", "rows", *headers, ""], rows, caption)],
    )


def _relations(findings: Findings) -> Answer:
    question, remarks = "Does a column's relation to the target change?", []
    is_untestable = len(findings.isolated) == len(findings.sites)
    if findings.unstable:
        finding = f"Yes. {_state_unstable(findings)}"
    elif findings.shortcuts:
        finding = "Not clearly for any one column, but the test for a shortcut, which takes them together, found one."
    elif is_untestable:
        finding = "That cannot be told, since the sites have too few rows with similar inputs."
    else:
        finding = "No column's relation was found to change."
    if findings.unstable and findings.shortcuts == []:
        remarks.append("The test for a shortcut found none. It asks for more: one pattern that points to the target.")
    if levels := [site.name for site in findings.sites if site.level_differs]:
        remarks.append(f"For the same inputs, the target is higher or lower at {list_names(levels)} than elsewhere.")
        if findings.is_label_shift:
            remarks[-1] += " The different class rates explain that."
    shown = findings.relations[:_MAX_COLUMNS]
    if not shown:
        return Answer(question, finding, remarks=remarks)
    caption = "Each figure is the slope between the column alone and the target at one site, in standard deviations."
    if not all(relation.is_unstable for relation in shown):
        caption += " Where it is inconclusive, the slopes differ, but different inputs may be the cause."
    if hidden := len(findings.relations) - len(shown):
        caption += f" The slopes differ in {hidden} more of the columns."
    grid = Grid(
        ["column", *short_names((site.name for site in findings.sites), _MAX_HEADER), "relation"],
        [
            [label, *map(_signed, item.slopes), _verdict(item)]
            for label, item in zip(_labels(shown), shown, strict=True)
        ],
        caption,
        {
            (row, 1 + place): slope
            for row, item in enumerate(shown)
            for place, slope in enumerate(item.slopes)
            if slope is not None and item.is_unstable
        },
    )
    return Answer(question, finding, [grid], remarks)


def _losses(findings: Findings) -> Answer:
    losses = findings.losses
    worst, loss = max(losses.items(), key=lambda item: item[1].here - item[1].elsewhere)
    figures = f"at {list_names([worst])}, from {loss.elsewhere:.2f} to {loss.here:.2f}"
    if not findings.differences:
        finding = "No site loses clearly more through its inputs or its relation."
    elif loss.here <= loss.elsewhere:
        finding = "The loss rises at no site."
    elif loss.from_relation is None:
        finding = f"The loss rises most {figures}. Too few rows there resemble the others' to say why."
    else:
        finding = (
            f"The loss rises most {figures}. Different inputs account for {_signed(loss.from_inputs)}, and a "
            f"different relation for {_signed(loss.from_relation)}"
            + ("." if loss.relation_differs else ", which is small or within the noise.")
        )
    if not loss.relation_differs and (others := [name for name in losses if losses[name].relation_differs]):
        finding += f" A different relation changes the loss at {list_names(others)}."
    trained_on = "other sites" if len(losses) == len(findings.sites) else "earlier periods"
    headers = ["site", "loss elsewhere", "loss here", "from inputs", "from relation", "effective rows", ""]
    caption = (
        f"Boosted trees are trained on the {trained_on}. Their loss is the squared error as a share of the target's "
        "variance: 0 is perfect, and 1 is as good as always predicting the mean. The split rests on the effective "
        "rows, whose inputs could be from either side. ± is a standard error."
    )
    shades = {(row, 4): item.from_relation or 0.0 for row, item in enumerate(losses.values()) if item.relation_differs}
    grid = Grid(headers, [_loss_row(*item) for item in losses.items()], caption, shades)
    return Answer("Where does the loss at a new site come from?", finding, [grid])


def _loss_row(site: str, loss: Loss) -> list[str]:
    relation, remark = "-", "too little overlap"
    if loss.from_relation is not None:
        relation = f"{_signed(loss.from_relation)} ± {loss.relation_error:.2f}"
        remark = "relation differs" if loss.relation_differs else ""
    figures = [f"{loss.elsewhere:.2f}", f"{loss.here:.2f}", _signed(loss.from_inputs), relation]
    return [site, *figures, f"{loss.effective_rows:,}", remark]


def _state_unstable(findings: Findings) -> str:
    clauses = [
        f"{verb} for {list_names(names)}"
        for verb in ("reverses", "changes")
        if (names := [relation.column for relation in findings.unstable if _verdict(relation) == verb])
    ]
    return f"The relation {', and '.join(clauses)}."


def _labels(relations: list[Relation]) -> list[str]:
    columns = short_names((item.column for item in relations), 40)
    aspects = short_names((item.aspect for item in relations), 24)
    outcomes = short_names((item.outcome or "" for item in relations), _MAX_HEADER)
    return [
        f"{column} {aspect}".rstrip() + (outcome and f", for class {outcome}")
        for column, aspect, outcome in zip(columns, aspects, outcomes, strict=True)
    ]


def _verdict(relation: Relation) -> str:
    return "inconclusive" if not relation.is_unstable else "reverses" if relation.reverses else "changes"


def _signed(value: float | None) -> str:
    return "-" if value is None else f"{value:+z.2f}"
