"""Numbers, days and labels in a seller's words."""

MAX_VALUE_LENGTH = 60


def shortened(text: str) -> str:
    text = " ".join(text.split())
    text = {"true": "yes", "false": "no"}.get(text.lower(), text)
    return text if len(text) <= MAX_VALUE_LENGTH else text[: MAX_VALUE_LENGTH - 1] + "…"


def format_number(value: float, grouped: bool = True) -> str:
    if -1000 < value < 1000:
        return f"{value:.5g}" if abs(value) >= 1 else f"{value:.3g}"
    return f"{round(value):,}" if grouped or value >= 10_000 else str(round(value))


def lowered(label: str) -> str:
    return label if label[1:2].isupper() else label[:1].lower() + label[1:]


def counted(count: float, thing: str) -> str:
    return f"1 {thing}" if count == 1 else f"{round(count):,} {thing.removesuffix('s')}s"


def relative(days: float) -> str:
    if days == 0:
        return "today"
    return f"{counted(days, 'day')} ago" if days > 0 else f"in {counted(-days, 'day')}"
