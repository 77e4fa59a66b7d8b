"""An audit's results in a curator's words, for the console and the page."""

from typing import Any

MOST_NAMED = 10
FINDINGS = {  # by kind: a title, and what it means
    "not_an_image": ("Not images", "such as reports"),
    "other_modality": ("Other modalities", "their headers say so"),
    "blank": ("Blank", "of one grey value"),
    "unfamiliar": ("Unfamiliar", "unlike the usual images"),
    "pose": ("Turned or inverted", "against the usual pose"),
    "copy": ("Copies", "of another image"),
}


def label_sentences(figures: dict[str, Any]) -> list[str]:
    """What an audit found about one target, from its figures in metrics.json."""
    sentences, unchecked, n_unlabelled = [], figures["unchecked_labels"], figures["n_unlabelled"]
    if figures["n_checked"]:
        estimate, n_checked = figures["estimated_wrong_labels"], figures["n_checked"]
        sentences.append(f"About {estimate:,} of {n_checked:,} checked labels are wrong; suspects.xlsx ranks them all.")
    elif figures["n_unchecked"]:
        sentences.append("No label could be checked: the images are too few, or the model cannot learn these classes.")
    sentences += [
        f"The images cannot tell {_named(group)} apart, so none is suspected for having one in place of another."
        for group in figures["alike_labels"]
    ]
    if unchecked and figures["n_checked"]:
        sentences.append(f"Unchecked, as the model could not learn them from so few images: {_named(unchecked)}.")
    if figures["n_checked"] and n_unlabelled:
        sentences.append(f"Images without a label: {n_unlabelled:,}; suggestions for them: {figures['n_suggested']:,}.")
    elif n_unlabelled:
        sentences.append(f"Images without a label: {n_unlabelled:,}; ccm-gpu review helps to give them one.")
    return sentences


def findings_sentence(counts: dict[str, int]) -> str:
    found = [f"{FINDINGS[kind][0].lower()} {count:,}" for kind, count in counts.items() if count]
    return f"In findings.csv: {', '.join(found)}." if found else "Nothing is amiss with the files themselves."


def _named(labels: list[str]) -> str:
    """
    >>> _named(["a"]), _named(["a", "b", "c"])
    ("'a'", "'a', 'b' and 'c'")
    """
    *first, last = [
        *map(repr, labels[:MOST_NAMED]),
        *[f"{len(labels) - MOST_NAMED:,} more"] * (len(labels) > MOST_NAMED),
    ]
    return f"{', '.join(first)} and {last}" if first else last
