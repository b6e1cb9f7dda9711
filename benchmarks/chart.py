"""Draw a job's contenders as bars, from the file that `python -m benchmarks --json` wrote."""

import argparse
import json
from html import escape
from pathlib import Path
from statistics import median
from typing import Any

WIDTH, LEFT, LONGEST, TOP, PITCH = 760, 190, 460, 68, 28
OURS, OTHERS, INK = "#2563eb", "#9ca3af", "#1f2937"


def rates_of(job: dict[str, Any]) -> dict[str, list[float]]:
    return {
        name: [one["rows"] / one["seconds"] for one in outcome["rounds"]]
        for name, outcome in job["outcomes"].items()
        if outcome["rounds"] and not outcome["error"]
    }


def draw(title: str, note: str, rates: dict[str, list[float]]) -> str:
    height, unit = TOP + PITCH * len(rates) + 12, LONGEST / max(map(max, rates.values()))
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" '
        f'role="img" font-family="Helvetica, Arial, sans-serif" font-size="13" fill="{INK}">',
        f"<title>{escape(title)}</title>",
        '<rect width="100%" height="100%" rx="6" fill="#fff"/>',
        f'<text x="20" y="30" font-size="16" font-weight="bold">{escape(title)}</text>',
        f'<text x="20" y="50" fill="#6b7280">{escape(note)}</text>',
    ]
    for place, name in enumerate(sorted(rates, key=lambda name: -median(rates[name]))):
        y, middle = TOP + PITCH * place, median(rates[name])
        low, high = (LEFT + unit * end(rates[name]) for end in (min, max))
        colour = OURS if name.startswith("ours") else OTHERS
        label = name.replace("ours", "datapipes", 1) if name.startswith("ours") else name
        parts += [
            f'<text x="{LEFT - 10}" y="{y + 15}" text-anchor="end">{escape(label)}</text>',
            f'<rect x="{LEFT}" y="{y}" width="{unit * middle:.1f}" height="20" fill="{colour}"/>',
            f'<path d="M{low:.1f} {y + 10}H{high:.1f}" stroke="{INK}"/>',
            f'<text x="{high + 8:.1f}" y="{y + 15}">{float(f"{middle:.3g}"):,.0f}</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.chart", description=__doc__)
    parser.add_argument("results", metavar="RESULTS.json", type=Path)
    parser.add_argument("output", metavar="OUT.svg", type=Path)
    parser.add_argument("--job", help="needed if the file holds several")
    parser.add_argument("--only", metavar="NAME,...", help="draw only these contenders")
    args = parser.parse_args()

    results = json.loads(args.results.read_text())
    jobs = {job["job"]: job for job in results.get("jobs", ()) if rates_of(job)}
    if not jobs:
        parser.error(f"{args.results} has no timed epochs. Write it with python -m benchmarks --json.")
    name = args.job or (next(iter(jobs)) if len(jobs) == 1 else None)
    if name not in jobs:
        parser.error(f"choose a --job from {', '.join(jobs)}.")
    rates = rates_of(jobs[name])
    chosen = args.only.split(",") if args.only else list(rates)
    if unknown := set(chosen) - set(rates):
        parser.error(f"no timings for {', '.join(sorted(unknown))}. Choose from {', '.join(rates)}.")
    note = (
        f"{jobs[name]['rows']:,} rows on {results['machine']['cores']} cores. "
        "Bars are medians, and lines run from the slowest round to the fastest."
    )
    svg = draw(f"Rows per second: {name}", note, {one: rates[one] for one in chosen})
    args.output.write_text(svg, encoding="utf-8")


if __name__ == "__main__":
    main()
