"""A sweep's results as text: for the terminal, Markdown and LaTeX, and as rows for a CSV file."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from tabulate import tabulate

Results = Mapping[str, Any]
_PAPERS = "Paper's"
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"}


def parts(results: Results) -> list[Results]:
    """The table of scores and, if they were asked for, that of the differences from the first row."""
    first, *others = results["rows"]
    others = [row for row in others if row["seeds"]]
    if not (results["differences"] and first["seeds"] and others):
        return [results]
    title = f"{first['name']} (the first row), minus each other row"
    return [results, {**results, "title": title, "metrics": results["differences"], "rows": others}]


def cells(results: Results) -> tuple[list[str], list[list[str]]]:
    """The header and rows, with the paper's figure beside each of ours that has one."""
    rows, decimals = results["rows"], results["decimals"]
    header, lines = ["", "Encoder"], [[row["name"], row["encoder"]] for row in rows]
    for metric, heading in results["metrics"].items():
        published = any(metric in row["paper"] for row in rows)
        if not published and not any(row["scores"][metric] for row in rows) and any(r["seeds"] for r in rows):
            continue
        header += [heading, *[f"{_PAPERS} {heading.removesuffix(' (2005)')}"] * published]
        for row, line in zip(rows, lines, strict=True):
            line.append(_ours(row, metric, decimals, len(results["seeds"])))
            line += [
                " ± ".join(f"{value:.{decimals}f}" for value in row["paper"].get(metric, ()))
            ] * published
    return header, lines


def stacked(results: Results) -> tuple[list[str], list[list[str]]]:
    """The same with intervals and the paper's figures on lines of their own, to fit a terminal."""
    header, rows = cells(results)
    own = [n for n, heading in enumerate(header) if n > 1 and not heading.startswith(_PAPERS)]
    lines = []
    for row in rows:
        means = [row[n].partition(" (")[0] for n in own]
        intervals = [row[n].partition(" (")[2].replace(")", "") for n in own]
        papers = [row[n + 1] if n + 1 < len(row) and n + 1 not in own else "" for n in own]
        lines.append([*row[:2], *means])
        for name, texts in (("95% interval", intervals), ("paper", papers)):
            lines += [[f"  {name}", "", *texts]] * any(texts)
    return [*header[:2], *(header[n] for n in own)], lines


def _ours(row: Mapping[str, Any], metric: str, decimals: int, seeds: int) -> str:
    if (score := row["scores"][metric]) is None:
        return "skipped" if row["skipped"] else "undefined" if row["seeds"] else "failed"
    # Near 100%, one decimal would hide the interval.
    shown = f".{decimals + (score['low'] is not None and 99 <= score['mean'] < 100)}f"
    text = format(score["mean"], shown)
    if score["sd"] is not None:
        text += f" ± {score['sd']:{shown}}"
    elif score["low"] is not None and score["low"] < score["high"]:
        text += f" ({score['low']:{shown}} to {score['high']:{shown}})"
    return text + f" [{len(score['values'])} of {seeds} seeds]" * (len(score["values"]) < seeds)


def csv_rows(results: Results) -> list[dict[str, Any]]:
    """A row for each of the table's. Each says what it rests on, since rows get copied about."""
    lines = []
    for row in results["rows"]:
        line = {
            "row": row["name"],
            **row["point"],
            **{key: row[key] for key in ("model", "preset", "encoder")},
        }
        line = {key: value if isinstance(value, int | float) else str(value) for key, value in line.items()}
        for metric in (*results["metrics"], *results["differences"]):
            score, paper = row["scores"][metric] or {}, row["paper"].get(metric, ())
            line |= {f"{metric}_{part}": score.get(part) for part in ("mean", "sd", "low", "high")}
            if any(metric in other["paper"] for other in results["rows"]):
                line |= dict(
                    zip((f"paper_{metric}", f"paper_{metric}_sd"), (*paper, None, None), strict=False)
                )
        about = {
            "data": results["data"],
            "simulated": results["simulated"],
            "seeds": " ".join(map(str, row["seeds"])),
        }
        lines.append(line | about | {"notes": " ".join(results["notes"])})
    return lines


def markdown(results: Results, picture: str | None) -> str:
    blocks = []
    for heading, part in zip(("#", "##"), parts(results), strict=False):
        header, rows = cells(part)
        table = tabulate([list(map(_plain, row)) for row in rows], header, "github", disable_numparse=True)
        blocks += [f"{heading} {_plain(part['title'])}", table]
    blocks += [f"![The figure]({picture})"] * bool(picture)
    return "\n\n".join([*blocks, "\n".join(f"- {_plain(note)}" for note in results["notes"])]) + "\n"


def _plain(text: str) -> str:
    """Text in which nothing is Markdown or HTML."""
    return re.sub(r"([\\`*\[\]<>|&~$]|(?<!\w)_|_(?!\w))", r"\\\1", " ".join(text.split()))


def latex(results: Results) -> str:
    """Tables that need the packages booktabs and graphicx."""
    return "% Needs \\usepackage{booktabs,graphicx}\n" + "\n".join(map(_latex_table, parts(results)))


def _latex_table(results: Results) -> str:
    # tabulate's booktabs format would leave [, * and | to be read as LaTeX.
    def line(texts: Sequence[str]) -> str:
        return " & ".join(map(_escaped, texts)) + r" \\"

    header, rows = cells(results)
    lines = [
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{_escaped(results['title'].rstrip('.'))}. {_escaped(' '.join(results['notes']))}}}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{ll{'r' * (len(header) - 2)}}}",
        *(r"\toprule", line(header), r"\midrule", *map(line, rows), r"\bottomrule"),
        r"\end{tabular}}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def _escaped(text: str) -> str:
    return "".join(_LATEX.get(c, f"\\{c}" if c in "&%$#_{}" else c) for c in " ".join(text.split()))
