"""What to call a measurement or a column, for a reader who has never seen its code name."""

_ENDS = {
    "brightness": ("dark pictures", "bright pictures"),
    "contrast": ("low contrast", "high contrast"),
    "sharpness": ("blurred pictures", "sharp pictures"),
    "warmth": ("bluish pictures", "reddish pictures"),
    "tint": ("greenish pictures", "pinkish pictures"),
    "saturation": ("muted colours", "vivid colours"),
    "greyscale": ("colour pictures", "black-and-white pictures"),
    "size": ("small pictures", "large pictures"),
    "aspect ratio": ("taller pictures", "wider pictures"),
}


def plain(concept: str) -> str:
    """``pixels:contrast`` as "contrast", and ``column:site=A`` as "site A"."""
    name, _, value = concept.partition(":")[2].partition("=")
    if concept.startswith("pixels:") and value:
        return f"{value} files"
    return f"{name} {value}".strip()


def ends(concept: str) -> tuple[str, str] | None:
    """Words for a quantity's low and high values; None for what is either there or not."""
    sort, _, name = concept.partition(":")
    if sort not in ("pixels", "column") or not name or "=" in name:
        return None
    return (sort == "pixels" and _ENDS.get(name)) or (f"lower {name}", f"higher {name}")
