"""The model file: tensors and one JSON header in a safetensors file. docs/model-file.md describes it."""

import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
import xxhash

from ccm_gpu.classifier.method import Method
from ccm_gpu.classifier.migration import FORMAT_VERSION, migrated
from ccm_gpu.classifier.model import Model
from ccm_gpu.data.faults import parsing, reading
from ccm_gpu.errors import require
from ccm_gpu.features.cues.pretrained.cue import PretrainedCue
from ccm_gpu.features.encoder import Encoder
from ccm_gpu.learning.calibration import Calibration
from ccm_gpu.learning.heads import Head, Scorer, Support, Term
from ccm_gpu.ops.svm.intersection import PackedCounts
from ccm_gpu.runtime.atomic import replacing
from ccm_gpu.runtime.rows import Arrays
from ccm_gpu.svm.kernels import Kernel

MODEL_FILE = "model.safetensors"
LARGEST_HEADER = 10_000_000  # bytes


def model_file(path: Path) -> Path:
    return path / MODEL_FILE if path.is_dir() else path


def save_model(model: Model, path: Path) -> None:
    cues = {name: cue.portable() for name, cue in model.method.cues.items()}
    header, tensors = flatten(replace(model, method=replace(model.method, cues=cues)))
    metadata = {"format_version": str(FORMAT_VERSION), "model": header, "checksum": _checksum(header, tensors)}
    with replacing(path) as partial_file:
        partial_file.write_bytes(safetensors.torch.save(tensors, metadata))  # a full disk is then a plain OSError


def load_model(path: Path, device: torch.device, backbone: str | None = None) -> Model:
    """`backbone` says where the pretrained weights are, if no longer where they were in training."""
    path = model_file(path)
    with reading(path, "is damaged or cut short, or is no ccm-gpu model; copy it again, or train anew"), parsing():
        with path.open("rb") as file:
            metadata = json.loads(file.read(min(int.from_bytes(file.read(8), "little"), LARGEST_HEADER)))[
                "__metadata__"
            ]
            version = int(metadata["format_version"])
            require(version <= FORMAT_VERSION, f"has format {version}, from a newer ccm-gpu; upgrade to open it")
            file.seek(0)
            tensors = safetensors.torch.load(file.read())  # not mapped, or they would change or vanish with the file
        if _checksum(metadata["model"], tensors) != metadata["checksum"]:
            raise ValueError("checksum")
        header = migrated(metadata["model"], tensors, version)
        model = restore(header, tensors, torch.device("cpu"))
    # The file is sound, so what fails from here on keeps its own cause.
    if device != model.device:
        model = restore(header, tensors, device)
    return _with_network(model, backbone)


def _with_network(model: Model, backbone: str | None) -> Model:
    method = model.method.with_backbone(backbone)
    cue = method.cues.get("pretrained")
    if not isinstance(cue, PretrainedCue):
        return model
    if cue != model.method.cues["pretrained"]:  # a copy elsewhere has its own commits; the checksum still guards it
        cue = replace(cue, revision="")
    if cue.backbone and "pretrained" in model.encoders:
        cue.load()
    return replace(model, method=replace(method, cues=method.cues | {"pretrained": cue}))


def _checksum(header: str, tensors: Arrays) -> str:
    names = sorted(tensors)
    shapes = json.dumps([[name, tensors[name].element_size(), *tensors[name].shape] for name in names])
    hasher = xxhash.xxh3_128((header + shapes).encode())
    for name in names:
        hasher.update(tensors[name].numpy().data)
    return hasher.hexdigest()


def flatten(model: Model) -> tuple[str, Arrays]:
    """The model as JSON and CPU tensors."""
    tensors = {"bias": model.scorer.bias}
    for cue, encoder in model.encoders.items():
        for number, state in enumerate(encoder.states):
            tensors |= {f"cues/{cue}/{number}/{name}": values for name, values in state.items()}
    for number, head in enumerate(model.scorer.heads):
        rows = head.support.prepared(head.term.part, head.term.kernel)
        support = rows._asdict() if isinstance(rows, PackedCounts) else {"vectors": rows}
        tensors[f"heads/{number}/coefficients"] = head.coefficients
        tensors |= {f"heads/{number}/support/{name}": values for name, values in support.items()}
    if model.calibration:
        arrays = vars(model.calibration).items()
        tensors |= {f"calibration/{name}": values for name, values in arrays if name != "sharpness"}
    header = {
        "method": model.method.to_config(),
        "classes": model.classes,
        "solver": model.solver,
        "C": model.cost,
        "synonyms": model.synonyms,
        "heads": [asdict(head.term) | {"scale": head.scale} for head in model.scorer.heads],
        "sharpness": model.calibration and model.calibration.sharpness,
    }
    return json.dumps(header), {name: values.cpu().contiguous() for name, values in tensors.items()}


def restore(header_text: str, tensors: Arrays, device: torch.device) -> Model:
    header: dict[str, Any] = json.loads(header_text)

    def under(prefix: str, device: torch.device = device) -> Arrays:
        return {name.removeprefix(prefix): t.to(device) for name, t in tensors.items() if name.startswith(prefix)}

    method = Method.from_config(header["method"])
    heads = []
    for number, head in enumerate(header["heads"]):
        term = Term(head["cue"], head["part"], Kernel(**head["kernel"]), head["weight"])
        stored = under(f"heads/{number}/support/")
        support = stored["vectors"] if "vectors" in stored else _checked(PackedCounts(**stored))
        heads.append(Head(term, head["scale"], Support(support), tensors[f"heads/{number}/coefficients"].to(device)))
    stages = {head.term.cue: method.cues[head.term.cue].stages() for head in heads}
    encoders = {cue: Encoder(own, [under(f"cues/{cue}/{n}/") for n in range(len(own))]) for cue, own in stages.items()}
    scorer = Scorer(heads, tensors["bias"].to(device), nearest=header["solver"] == "nearest")
    sharpness = header["sharpness"]
    calibration = None if sharpness is None else Calibration(sharpness, **under("calibration/", torch.device("cpu")))
    return Model(
        method, header["classes"], encoders, scorer, calibration, header["solver"], header["C"], header["synonyms"]
    )


def _checked(counts: PackedCounts) -> PackedCounts:
    """The fused kernels index with these numbers unchecked, so a file must not choose them freely."""
    starts, rows = counts.column_starts, counts.excess_rows
    sound = len(rows) == len(counts.excess) == starts[-1] and starts[0] == 0 and (starts.diff() >= 0).all()
    if not (sound and ((rows >= 0) & (rows < len(counts.low))).all() and counts.low.dtype == torch.uint8):
        raise ValueError("counts")
    return counts
