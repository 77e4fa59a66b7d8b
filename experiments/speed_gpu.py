"""The work that has a target on an H100 or H200, each timed warm, as a repeat in one process."""

from collections.abc import Iterator

from common import best_seconds, duration, print_table, run
from speed_ops import decoded, fitted, reader_of
from workload import Workload

from ccm_gpu.features.cues.cooccurrence import CooccurrenceCue
from ccm_gpu.features.encoder import encode


def gpu(work: Workload) -> None:
    def rows() -> Iterator[list[str]]:
        (train, test), decoding = work.paper_size(), best_seconds(lambda: decoded(work), 2)
        for method, target in (("ccm", 3.5), ("fusion", 4.5)):
            seconds = best_seconds(lambda m=method: run("train", train, "--test", test, f"method={m}"), 2)
            against = f"{duration(seconds)}, {seconds / decoding:.2f}x decoding alone"
            yield [f"the paper-size job, `{method}`", against, f"{duration(target)}, or 1.25x"]

        images, reader = [image.numpy() for image in decoded(work)[0]], reader_of("ccm", work.device)
        encoder = fitted(CooccurrenceCue(), reader(images[:1000]).cues["ccm"])
        seconds = best_seconds(lambda: encode(encoder.stages, encoder.states, reader(images).cues["ccm"]))
        yield [f"{len(images):,} host arrays to matrices", duration(seconds), duration(0.5)]

        nctu, some = reader_of("nctu2", work.device), images[:1000]
        yield [f"NCTU's 324 features, {len(some):,} images", duration(best_seconds(lambda: nctu(some))), duration(0.2)]

    print_table(["work", f"warm, on {work.device}", "target on an H100"], rows())
