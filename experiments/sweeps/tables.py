"""A sweep's results as tables: for the terminal, Markdown and LaTeX, and as rows for CSV files."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tabulate import tabulate

Results = Mapping[str, Any]
DIFFERENCE_COLUMNS = ("row", "metric", "difference", "low", "high", "scored", "note")
_PAPERS = "Paper's"
_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda "
    "mu nu xi pi rho sigma tau phi chi psi omega"
)
_MATHS = {
    **dict(zip("αβγδεζηθικλμνξπρστφχψω", _GREEK.split(), strict=True)),
    **{"Δ": "Delta", "Σ": "Sigma", "±": "pm", "×": "times", "≤": "leq", "≥": "geq", "→": "to"},
}
_LATEX = {
    **{character: rf"$\{name}$" for character, name in _MATHS.items()},
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "[": "{[}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "*": "{*}", "−": "$-$"},
}


class Table(NamedTuple):
    """Cells as text. The first `labels` columns say what a row is, and the others have numbers."""

    title: str
    header: list[str]
    rows: list[list[str]]
    labels: int


def heading(results: Results, metric: str) -> str:
    column = results["columns"][metric]
    return f"{column['heading']} (%)" if column["in_percent"] else column["heading"]


def tables(results: Results) -> list[Table]:
    """The test scores and, where there are any, the differences and a grid's validation scores."""
    found = [_scores(results, results["title"], results["rows"])]
    if differences := results["differences"]:
        cells = {(each["row"], each["metric"]): each for each in differences}
        names, metrics = (list(dict.fromkeys(each[key] for each in differences)) for key in ("row", "metric"))
        rows = [[name, *(_difference(results, cells.get((name, m))) for m in metrics)] for name in names]
        title = f"{results['rows'][0]['name']}, minus each other row"
        found.append(Table(title, ["", *(heading(results, metric) for metric in metrics)], rows, 1))
    if results["validation"]:
        found.append(_scores(results, "The grid, on validation patients", results["validation"]))
    return found


def _scores(results: Results, title: str, rows: Sequence[Mapping[str, Any]]) -> Table:
    """The paper's figure stands beside each of ours that has one."""
    columns = {"": [row["name"] for row in rows], "Encoder": [row["encoder"] for row in rows]}
    if any(row["chosen"] for row in rows):
        columns["Chosen"] = [row["chosen"] for row in rows]
    labels = len(columns)
    for metric in rows[0]["scores"]:
        published = any(metric in row["paper"] for row in rows)
        decimals = 1 if results["columns"][metric]["in_percent"] else 3
        if published or any(row["scores"][metric] or metric in row["undefined"] for row in rows):
            columns[heading(results, metric)] = [_score(row, metric, decimals, results) for row in rows]
        if published:
            columns[f"{_PAPERS} {results['columns'][metric]['heading'].removesuffix(' (2005)')}"] = [
                " ± ".join(f"{value:.{decimals}f}" for value in row["paper"].get(metric, ())) for row in rows
            ]
    return Table(title, list(columns), [list(row) for row in zip(*columns.values(), strict=True)], labels)


def _score(row: Mapping[str, Any], metric: str, decimals: int, results: Results) -> str:
    if (score := row["scores"][metric]) is None:
        if row["seeds"]:
            return "undefined" if metric in row["undefined"] else ""
        return "skipped" if row["skipped"] else "failed"
    if score["low"] is not None and 99 <= score["mean"] < 100:  # One decimal would hide the interval.
        decimals += 1
    return _cell(score["mean"], score, decimals, results)


def _difference(results: Results, each: Mapping[str, Any] | None) -> str:
    if each is None or each["difference"] is None:
        return "undefined" if each else ""
    decimals = 2 if results["columns"][each["metric"]]["in_percent"] else 3
    return _cell(each["difference"], each, decimals, results)


def _cell(value: float, score: Mapping[str, Any], decimals: int, results: Results) -> str:
    """A value with its interval or standard deviation, and the number of its seeds if some lack it."""
    shown, low, high = f"z.{decimals}f", score["low"], score["high"]
    text = format(value, shown) if low == high else f"{value:{shown}} ({low:{shown}} to {high:{shown}})"
    if score.get("sd") is not None:
        text += f" ± {score['sd']:.{decimals}f}"
    count, seeds = len(score["values"]), len(results["seeds"])
    return f"{text} [{count} of {seeds} seeds]" if count < seeds else text


def stacked(table: Table) -> tuple[list[str], list[list[str]]]:
    """The header and rows with intervals and the paper's figures on lines of their own, to fit a terminal."""
    header, labels, lines = table.header, table.labels, []
    own = [n for n in range(labels, len(header)) if not header[n].startswith(_PAPERS)]
    for row in table.rows:
        intervals = [row[n].partition(" (")[2].replace(")", "") for n in own]
        papers = [row[n + 1] if n + 1 < len(row) and n + 1 not in own else "" for n in own]
        lines.append([*row[:labels], *(row[n].partition(" (")[0] for n in own)])
        for name, texts in (("95% interval", intervals), ("paper", papers)):
            if any(texts):
                lines.append([f"  {name}", *[""] * (labels - 1), *texts])
    return [*header[:labels], *(header[n] for n in own)], lines


def csv_rows(results: Results) -> list[dict[str, Any]]:
    """A row for each of the table's. Each says what it rests on, since rows get copied about."""
    lines, validation = [], {row["name"]: row["scores"] for row in results["validation"]}
    for row in results["rows"]:
        line = {"row": row["name"], **({"chosen": row["chosen"]} if results["select"] else row["point"])}
        line |= {key: row[key] for key in ("model", "preset", "encoder")}
        line = {key: value if isinstance(value, int | float) else str(value) for key, value in line.items()}
        for metric in results["metrics"]:
            score, paper = row["scores"][metric] or {}, [*row["paper"].get(metric, ()), None, None]
            line |= {f"{metric}_{part}": score.get(part) for part in ("mean", "sd", "low", "high")}
            if validation and not results["select"]:
                line[f"val_{metric}_mean"] = (validation.get(row["name"], {}).get(metric) or {}).get("mean")
            if any(metric in other["paper"] for other in results["rows"]):
                line |= {f"paper_{metric}": paper[0], f"paper_{metric}_sd": paper[1]}
        line |= {key: results[key] for key in ("data", "simulated")}
        lines.append(line | {"seeds": " ".join(map(str, row["seeds"])), "notes": " ".join(results["notes"])})
    return lines


def markdown(results: Results, pictures: Mapping[str, str]) -> str:
    """`pictures` has the caption of each figure."""
    blocks: list[str] = []
    for table in tables(results):
        rows = [list(map(_plain, row)) for row in table.rows]
        title = f"{'##' if blocks else '#'} {_plain(table.title)}"
        blocks += [title, tabulate(rows, table.header, "github", disable_numparse=True)]
    for name, caption in pictures.items():
        blocks += [f"![The figure]({name}.png)", _plain(caption)]
    return "\n\n".join([*blocks, "\n".join(f"- {_plain(note)}" for note in results["notes"])]) + "\n"


def _plain(text: str) -> str:
    """Text in which nothing is Markdown or HTML."""
    return re.sub(r"([\\`*\[\]<>|&~$]|(?<!\w)_|_(?!\w))", r"\\\1", " ".join(text.split()))


def latex(results: Results) -> str:
    head = "% Needs \\usepackage{booktabs,graphicx}, and LuaLaTeX for names in other scripts.\n"
    return head + "\n".join(_latex_table(table, results["data"]) for table in tables(results))


def _latex_table(table: Table, data: str) -> str:
    # tabulate's booktabs format would leave [, * and | to be read as LaTeX.
    def line(texts: Sequence[str]) -> str:
        numbers = (re.sub(r"-(?=\d)", "−", text) for text in texts[table.labels :])
        return " & ".join(map(_escaped, [*texts[: table.labels], *numbers])) + r" \\"

    title = table.title if table.title[-1] in ".?" else f"{table.title}."
    lines = [
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{_escaped(f'{title} Data: {data}.')}}}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{'l' * table.labels}{'r' * (len(table.header) - table.labels)}}}",
        *(r"\toprule", " & ".join(map(_escaped, table.header)) + r" \\", r"\midrule"),
        *map(line, table.rows),
        *(r"\bottomrule", r"\end{tabular}}", r"\end{table}"),
    ]
    return "\n".join(lines) + "\n"


def _escaped(text: str) -> str:
    return "".join(_LATEX.get(character, character) for character in " ".join(text.split()))
