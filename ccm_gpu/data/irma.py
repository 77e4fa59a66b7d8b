"""IRMA codes, `TTTT-DDD-AAA-BBB`, and the hierarchical error of ImageCLEF's annotation task."""

import re

_CODE = re.compile(r"[0-9a-zC]{4}(-[0-9a-zC]{3}){3}")
_N_AXES = 4


def is_irma_code(label: str) -> bool:
    return _CODE.fullmatch(label) is not None and any(character in "0123456789C" for character in label)
