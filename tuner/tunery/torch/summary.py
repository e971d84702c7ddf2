"""What was swapped into a model, and what that gained."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    """One kind of work. Times are the device's, in microseconds for one call."""

    layers: tuple[str, ...]  # one name for each call in a pass
    problems: tuple[str, ...]
    is_swapped: bool
    reason: str | None = None  # why it stays PyTorch's
    torch_us: float | None = None
    tunery_us: float | None = None

    @property
    def saved_us(self) -> float:
        """In one pass, over all its calls."""
        if not self.is_swapped or self.torch_us is None or self.tunery_us is None:
            return 0.0
        return len(self.layers) * (self.torch_us - self.tunery_us)


@dataclass(frozen=True)
class Report:
    rows: tuple[Row, ...]

    @property
    def saved_us(self) -> float:
        return sum(row.saved_us for row in self.rows)

    def __str__(self) -> str:
        lines = ["calls  PyTorch µs  Tunery µs  first layer, verdict and problems"]
        for row in sorted(self.rows, key=lambda row: (not row.is_swapped, -row.saved_us)):
            theirs, ours = (
                "-" if us is None else f"{us:,.1f}" for us in (row.torch_us, row.tunery_us)
            )
            verdict = "swapped" if row.is_swapped else f"stays PyTorch's: {row.reason}"
            start = f"{len(row.layers):>5}  {theirs:>10}  {ours:>9}  "
            lines.append(f"{start}{row.layers[0] or 'the model'}: {verdict}")
            lines += [" " * len(start) + f"  {text}" for text in row.problems]
        swapped = sum(row.is_swapped for row in self.rows)
        saved = f"{self.saved_us / 1e3:,.2f} ms of device time"
        return "\n".join([*lines, f"{swapped} of {len(self.rows)} swapped, saving about {saved}"])
