"""Every table and figure of both papers: what they will cost, their sweeps, and one page of results."""

import base64
from pathlib import Path
from typing import Any

from retinacast.console import remark, say
from retinacast.errors import InputError
from retinacast.experiments.sweeps.dry_run import DryRun
from retinacast.experiments.sweeps.experiment import find, load
from retinacast.experiments.sweeps.run import sweep, usual_processes
from retinacast.experiments.sweeps.tables import tables
from retinacast.files import write_text
from retinacast.outputs import Outputs
from retinacast.reporting.pages import render

PAGE = "papers.html"
# The data set of each. Table III takes longest by far, so it comes last.
EXPERIMENTS = {
    **{f"glim-table{number}": "sigf" for number in (2, 4, 5, 6, 7, 8)},
    **dict.fromkeys(("glim-fig5", "glim-fig6"), "sigf"),
    **dict.fromkeys(("caption-table1", "caption-table2", "caption-fig3"), "deepeyenet"),
    "glim-table3": "cifar",
}


def reproduce(
    out: Path,
    data: dict[str, Path | None],
    *,
    all_rows: bool = False,
    dry_run: bool = False,
    **arguments: Any,
) -> list[str]:
    """Return the experiments that failed; the others go on. `arguments` are those of `sweep`.

    `data` has the path of each data set of `EXPERIMENTS`. Without one, its tables use simulated data.
    """
    outputs = Outputs(out, "reproduce", overwrite=arguments.get("overwrite", False))
    outputs.add(PAGE)
    errors: dict[str, str] = {}

    def each_sweep(costs: DryRun | bool) -> dict[str, dict[str, Any]]:
        results = {}
        for name in (name for name in EXPERIMENTS if name not in errors):
            remark(f"\n{name}")
            own = {"data": data.get(EXPERIMENTS[name]), **arguments, **_as_published(name, arguments)}
            try:
                results[name] = sweep(name, out, dry_run=costs, published_only=not all_rows, **own)
            except InputError as error:
                remark(errors.setdefault(name, str(error)))
        return results

    each_sweep(costs := DryRun())
    costs.print_total(arguments.get("processes") or usual_processes())
    if dry_run:
        return list(errors)
    results = each_sweep(False)
    sections = [
        {**own, "table": tables(own)[0], "figure": _figure(out / name)} for name, own in results.items()
    ]
    source = {"simulated": False, "trained_on_simulated": False, "sees_future": False}  # Each table says.
    page = render("papers.html", title="Both papers", provenance=source, sections=sections, errors=errors)
    with outputs.writing() as staging:
        write_text(staging / PAGE, page)
    say(f"\nEvery table, beside the published one: {out / PAGE}")
    return [*errors, *(name for name, own in results.items() if own["failures"])]


def _as_published(name: str, arguments: dict[str, Any]) -> dict[str, Any]:
    """Three seeds where the paper gives a deviation. Only a captioner's table takes GloVe's file."""
    paper, settings = load(find(name)).paper, dict(arguments.get("settings") or {})
    if EXPERIMENTS[name] != "deepeyenet":
        settings.pop("glove_file", None)
    figures = [figure for row in (paper.rows.values() if paper else ()) for figure in row.values()]
    three = [0, 1, 2] if any(len(figure) == 2 for figure in figures) else None
    return {"settings": settings, "seeds": arguments.get("seeds") or three}


def _figure(folder: Path) -> str:
    path = folder / "figure.png"
    return f"data:image/png;base64,{base64.b64encode(path.read_bytes()).decode()}" if path.is_file() else ""
