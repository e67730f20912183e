"""python -m bench.interfaces [PART...] [--protocol NAME] [--people N]"""

import tempfile
import warnings
from argparse import ArgumentParser
from pathlib import Path

import covault
from bench.interfaces import cohort, features
from bench.interfaces.page import page
from bench.interfaces.stopwatch import HEADER, Stopwatch
from bench.scaling import run_plainly

PARTS = {
    part.__name__: part
    for part in (
        features.files,
        features.terms,
        features.planning,
        features.queries,
        features.protections,
        page,
    )
}


def main():
    parser = ArgumentParser(description="Time each feature through each interface.")
    parser.add_argument("parts", nargs="*", default=PARTS, metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--protocol", default="malicious")
    parser.add_argument("--people", type=int, default=cohort.PEOPLE)
    parser.add_argument("--longest", type=float, default=20, help="skip queries estimated at more seconds")
    arguments = parser.parse_args()
    run_plainly()
    warnings.simplefilter("ignore")
    tables = cohort.tables(arguments.people)
    print(", ".join(f"{len(rows):,} {name}" for name, rows in tables.items()), HEADER, sep="\n")
    with covault.local() as vault, tempfile.TemporaryDirectory() as folder:

        def setup(name, schema, rows=(), **terms):
            terms = {"adhoc": True, "expires": "2999-12-31", "protocol": arguments.protocol} | terms
            study = vault.setup(name, schema=schema, **terms)
            for table in rows:
                study.contribute(table, rows[table])
            return study

        watch = Stopwatch(vault, Path(folder))
        for name in arguments.parts:
            PARTS[name](watch, setup, tables, arguments.longest)


main()
