"""python -m benchmarks.retrieval SET DIR --rankings OUT.json [--method NAME]

Prints the figures as JSON, and writes each case's nearest cases from the other folds.
SET is nodules, brain-pet, brain-tumors or marked-nodules.
Each set's module has `METHODS`, by name, and `rank(folder, method) -> Rankings`.
"""

import argparse
import json
from importlib import import_module
from pathlib import Path

from testkit.figures import figures, outcome_figures
from testkit.folds import read_labels, read_rows

MODULES = {
    "nodules": "training.nodule.cross_validation",
    "brain-pet": "benchmarks.retrieval.brain_pet",
    "brain-tumors": "benchmarks.retrieval.lesions",
    "marked-nodules": "benchmarks.retrieval.lesions",
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.retrieval")
    parser.add_argument("set", choices=MODULES)
    parser.add_argument("folder", type=Path, metavar="DIR", help="the images and their labels.csv")
    parser.add_argument("--rankings", type=Path, required=True, metavar="OUT.json")
    parser.add_argument("--method", default="default", metavar="NAME")
    parser.add_argument(
        "--diagnoses", type=Path, metavar="CSV", help="nodules only: true outcomes by patient"
    )
    arguments = parser.parse_args()
    module = import_module(MODULES[arguments.set])
    if arguments.method not in module.METHODS:
        parser.error(f"There is no method {arguments.method}. Choose from: {', '.join(module.METHODS)}.")
    if not (arguments.folder / "labels.csv").is_file():
        parser.error(f"{arguments.folder} has no labels.csv.")
    diagnoses = read_rows(arguments.diagnoses) if arguments.diagnoses else None
    rankings, labels = module.rank(arguments.folder, arguments.method), read_labels(arguments.folder)
    arguments.rankings.write_text(json.dumps(rankings))
    print(
        json.dumps(
            figures(labels, rankings) | (outcome_figures(labels, rankings, diagnoses) if diagnoses else {})
        )
    )


if __name__ == "__main__":
    main()
