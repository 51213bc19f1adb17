"""Run some or all of the benchmarks, print their tables, and write those into docs/benchmarks.md."""

from __future__ import annotations

import argparse
import os
from pathlib import Path

from threadpoolctl import threadpool_limits

from benchmarks import (
    centring,
    chains,
    crf,
    everyday,
    fields,
    fitting,
    hard,
    kalman,
    limits,
    mean_field,
    mixed,
    networks,
    online,
    predicting,
    programs,
    ratings,
    sampling,
    scale,
    small_fits,
    starting,
    streaming,
    structure,
    topics,
)
from benchmarks.report import PAGE, rewritten, table

SUITES = {
    "marginals": networks.marginals,
    "first-answer": networks.first_answer,
    "cases": networks.cases,
    "sampling": networks.sampling,
    "loading": networks.loading,
    "chains": chains.hidden_markov,
    "everyday": everyday.everyday,
    "kalman": kalman.smoother,
    "online": online.steps,
    "ldpc": fields.decoding,
    "ising": fields.ising,
    "mean-field": mean_field.beside_scikit_learn,
    "deterministic": hard.marginals,
    "modes": hard.modes,
    "topics": topics.collapsed_sweeps,
    "nuts": sampling.beside_samplers,
    "starting": starting.from_new_process,
    "centring": centring.beside_hand_written,
    "predicting": predicting.new_rows,
    "fitting": fitting.fitting,
    "small-fits": small_fits.small_fits,
    "mixed": mixed.mixed_models,
    "crf": crf.linear_chains,
    "search": structure.search,
    "pc": structure.pc,
    "programs": programs.exact_programs,
    "pc-pgmpy": structure.pc_beside_pgmpy,
}
#: These have no peer, and make their own tables.
ALONE = {
    "scale": scale.table,
    "mean-field-growth": mean_field.growth,
    "ratings": ratings.table,
    "minimum-cut": hard.minimum_cut,
    "counts": programs.scaling,
    "refusals": limits.refusals,
    "streaming": streaming.table,
}


def _keep_to_cores(count: int) -> None:
    """Give this process, and those that it starts, so many cores and threads."""
    for variable in ("PPL_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        os.environ[variable] = str(count)
    threadpool_limits(count)
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:count])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join([*SUITES, *ALONE])}; by default all")
    parser.add_argument("--data", type=Path, default=os.environ.get("PPL_REFERENCE_DATA", "../shared/data"))
    parser.add_argument("--threads", type=int, default=1, help="how many cores both sides may use")
    parser.add_argument("--only", nargs="+", default=[], metavar="NAME", help="some rows; implies --no-write")
    parser.add_argument("--no-write", action="store_true", help="leave the page as it is")
    options = parser.parse_args()
    if unknown := set(options.suites) - {*SUITES, *ALONE}:
        parser.error(f"there is no suite {unknown.pop()}")
    _keep_to_cores(options.threads)
    for name in options.suites or [*SUITES, *ALONE]:
        lines = []
        arguments = options.data, options.threads, options.only
        for line in ALONE[name]() if name in ALONE else table(name, SUITES[name](*arguments)):
            lines.append(line)
            print(line, flush=True)
        print()
        if len(lines) > 2 and not options.only and not options.no_write:  # a suite whose peer is absent has no rows
            PAGE.write_text(rewritten(PAGE.read_text("utf-8"), name, lines), "utf-8")


if __name__ == "__main__":
    main()
