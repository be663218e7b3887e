"""falconsim calibrate"""

import json
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from falconsim.cli import options
from falconsim.cli.terminal import printable, say, table


def calibrate(
    scenario: options.ScenarioFile,
    logs: Annotated[list[Path], Argument(metavar="LOG...", help="Output of nccl-tests on the scenario's cluster.")],
    output: Annotated[
        Path | None, Option("-o", "--output", metavar="OUT.toml", help="Write the scenario with the fitted keys.")
    ] = None,
    settings: options.Settings = None,
    min_size: Annotated[str, Option(metavar="SIZE", help="Leave out smaller buffers.")] = "1MiB",
    as_json: options.Json = False,
) -> None:
    """Fit the scenario's latencies and rates to nccl-tests logs."""
    from falconsim.studies.calibration import calibration
    from falconsim.units import parse_bytes

    with options.naming("--min-size", ValueError):
        least_bytes = parse_bytes(min_size)
    found = calibration(scenario, logs, output, settings or (), least_bytes, say)
    print(json.dumps(found) if as_json else "\n".join(_lines(found, output)))


def _lines(found: Mapping[str, Any], output: Path | None) -> list[str]:
    from falconsim.units import show_bytes

    keys = [[key, *(json.dumps(value).strip('"') for value in both.values())] for key, both in found["keys"].items()]
    names = [printable(f"{Path(each['log']).name}: {each['op']} on {each['gpus']} GPUs") for each in found["curves"]]
    errors = [[name, *_cells(curve["errors"])] for name, curve in zip(names, found["curves"], strict=True)]
    titles = ["Mean error", "Sizes fitted", "Before", "After", "Sizes left out", "Before", "After"]
    lines = [*table([["Key of topology.gpu", "Before", "After"], *keys]), ""]
    lines += [*table([titles, *errors, ["All", *_cells(found["errors"])]]), ""]
    if found["unfixed"]:
        lines.append(f"Left as they were, since these logs cannot fix them: {', '.join(found['unfixed'])}.")
    for name, curve in zip(names, found["curves"], strict=True):
        if departure := curve["departure"]:
            lines.append(
                f'{name}: fits algorithm = "{departure["algorithm"]}" from {show_bytes(departure["least_bytes"])}, '
                "where `auto` takes another. Jobs on such groups need that key."
            )
    for row in found["points"]:
        if row["role"] == "outlier":
            lines.append(f"{names[row['curve']]}: {show_bytes(row['size_bytes'])} is an outlier, and is not counted.")
    bases = Counter(row["basis"] for row in found["points"])
    if bases.keys() != {"simulated"}:
        lines.append(f"Of the largest sizes, {bases['draft']} ran as drafts and {bases['projected']} were projected.")
    if output:
        return [*lines, printable(f"The scenario is written to {output}.")]
    return [*lines, "-o writes the scenario with these keys."]


def _cells(errors: Mapping[str, Any]) -> list[object]:
    cells: list[object] = []
    for part in errors.values():
        cells += [part["points"], *(f"{part[when]:.1%}" if part["points"] else "-" for when in ("before", "after"))]
    return cells
