"""Rerun the papers' tables on any DATA: by cross-validation, or on the images of --test.

setia: table 2.  nctu: table 1.  variants: Setia's other variants.  parameters: his studies, with a plot.
"""

from pathlib import Path

from common import duration, error_of, parse, print_table, run

from ccm_gpu.cli.methods import config_names
from ccm_gpu.report.pictures import draw_curves

# The error rates that the papers report for the 1,000 test images of IRMA 2005.
PUBLISHED = {
    "setia": {
        "method=ccm": 8.1,
        "experiment=ccm_600_points": 8.9,
        "experiment=ccm_15_clusters": 9.1,
        "method=nearest": 36.8,
    },
    "nctu": {f"method=nctu{run}": error for run, error in enumerate((24.7, 24.9, 31.8, 28.5, 33.8), start=1)},
}
STUDIES = {
    "ccm.n_points": (125, 250, 500, 1000, 2000),
    "ccm.n_clusters": (5, 10, 15, 20, 30, 40),
    "ccm.n_distances": (1, 3, 5, 10, 20),
    "ccm.n_angles": (1, 2, 3, 4, 6, 8),
}


def main() -> None:
    only = {"nargs": "+", "help": "rows to run, such as experiment=ccm_fuzzy"}
    plot = {"type": Path, "default": Path("parameters.png")}
    arguments, words = parse(__doc__, [*PUBLISHED, "variants", "parameters"], test={"type": Path}, plot=plot, only=only)
    command = ["train", arguments.data, "--test", arguments.test] if arguments.test else ["crossval", arguments.data]

    if arguments.table == "parameters":
        results = {
            key: [run(*command, "method=ccm", f"{key}={value}", "cache.enabled=true", *words) for value in values]
            for key, values in STUDIES.items()
        }
        cells = {
            key: [f"{x}: {error_of(m)}" for x, m in zip(STUDIES[key], results[key], strict=True)] for key in STUDIES
        }
        print_table(["key", "value: our error (95% interval)"], ([f"`{key}`", "; ".join(cells[key])] for key in cells))
        curves = {
            key: zip(*((m["error_rate"], *m["error_interval"]) for m in results[key]), strict=True) for key in STUDIES
        }
        arguments.plot.write_bytes(draw_curves({key: (STUDIES[key], *curves[key]) for key in STUDIES}, "Error"))
        return

    variants = {f"experiment={name}" for name in config_names("experiment")} - set(PUBLISHED["setia"])
    settings = PUBLISHED.get(arguments.table) or dict.fromkeys(sorted(variants))

    def row(setting: str) -> list[str]:
        metrics, published = run(*command, setting, *words), settings[setting]
        figures = [error_of(metrics), f"{metrics['balanced_accuracy']:.2f}", duration(sum(metrics["seconds"].values()))]
        return [f"`{setting}`", *figures, f"{published}%" if published else "none"]

    header = ["setting", "our error (95% interval)", "balanced accuracy", "time", "published, on IRMA 2005"]
    print_table(header, map(row, arguments.only or settings))


if __name__ == "__main__":
    main()
