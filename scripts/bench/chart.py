"""The README's chart."""

from pathlib import Path

_SERIES = {
    "stock": ("Stock tokenizer", "#9aa0a6"),
    "tokie": ("tokie (flat ids)", "#e8a33d"),
    "hf_dnatok": ("hf_dnatok", "#1a73e8"),
}


def draw(rates: dict[str, dict[str, float | None]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7.5, 3.6), layout="constrained")
    axes = figure.subplots()
    for place, (key, (label, colour)) in enumerate(_SERIES.items()):
        measured = {
            row + 0.27 * (place - 1): rate for row, found in enumerate(rates.values()) if (rate := found[key])
        }
        bars = axes.barh(list(measured), list(measured.values()), 0.25, color=colour, label=label)
        axes.bar_label(
            bars,
            [f"{rate:,.0f}" if rate >= 20 else f"{rate:.1f}" for rate in measured.values()],
            padding=3,
            fontsize=9,
        )
    axes.set_yticks(range(len(rates)), list(rates))
    axes.set(xscale="log", xlabel="Mbp/s, from 1,024 strings of 1 kb to padded tensors (log scale)")
    axes.margins(x=0.1)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(path, dpi=120, metadata={"Software": None})
