"""Writing and printing a sweep's results."""

from pathlib import Path

from retinacast.console import print_table, say
from retinacast.experiments.sweeps import tables
from retinacast.files import write_csv, write_json, write_text

_PICTURE = "figure.png"


def write_outputs(results: tables.Results, folder: Path) -> None:
    from retinacast.experiments.sweeps.figures import draw  # Matplotlib is slow to import.

    if not (drawn := draw(results, folder / _PICTURE)):
        (folder / _PICTURE).unlink(missing_ok=True)
    write_json(folder / "results.json", results)
    rows = tables.csv_rows(results)
    write_csv(folder / "table.csv", list(rows[0]), rows)
    write_text(folder / "table.tex", tables.latex(results))
    write_text(folder / "table.md", tables.markdown(results, _PICTURE if drawn else None))

    for part in tables.parts(results):
        print_table(part["title"], *tables.stacked(part))
    say("\n" + "\n".join(results["notes"]))
    for failure in results["failures"]:
        say(f"The log of {failure['row']}, seed {failure['seed']}: {failure['log']}")
    say(f"\n{folder} has table.md, table.csv, table.tex{f', {_PICTURE}' * drawn} and results.json.")
