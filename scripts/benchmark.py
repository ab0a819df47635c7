"""Print the benchmarks as Markdown tables. Each checks the ids of what it times. See docs/benchmarks.md."""

import argparse
import importlib
import os
import sys
import warnings
from pathlib import Path

sys.path[0] = str(Path(__file__).parents[1])

SECTIONS = {
    "headline": "headline.main",
    "families": "headline.families",
    "interfaces": "interfaces.main",
    "shapes": "interfaces.shapes",
    "limits": "limits.main",
    "threads": "threads.main",
    "text": "text.main",
    "models": "models.main",
    "readers": "readers.main",
    "pipelines": "pipelines.main",
    "corpus": "corpus.main",
    "scaling": "scaling.main",
    "training": "training.main",
    "genome": "genome.main",
    "batches": "batches.main",
    "variants": "variants.main",
    "startup": "startup.main",
    "startup-kinds": "startup.kinds",
    "gpu": "gpu.main",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", default=["headline"], help=f"any of: {', '.join(SECTIONS)}")
    parser.add_argument("--chart", type=Path, help="where the headline section draws its chart")
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"no section {unknown.pop()!r}")
    os.environ.setdefault("HF_DNATOK_WAIT", "1")  # so that the kernels are timed from the first call
    from scripts.bench import chart, common

    if not common.SHARED.is_dir():
        parser.error(f"{common.SHARED} does not exist: set HF_DNATOK_SHARED to the reference data")
    warnings.filterwarnings("ignore", "This vocabulary ")
    del sys.argv[1:]  # sections that have options of their own take their defaults
    for section in options.sections:
        module, function = SECTIONS[section].split(".")
        result = getattr(importlib.import_module(f"scripts.bench.{module}"), function)()
        if section == "headline" and options.chart:
            chart.draw(result, options.chart)


if __name__ == "__main__":
    main()
