"""What readers find in their input, and the workload that it adds up to."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import product
from math import prod
from pathlib import Path
from typing import Any, BinaryIO

from tunery.errors import InputError, UnsupportedProblem
from tunery.primitives import build_problem, problem_type
from tunery.primitives.problem import Problem
from tunery.primitives.syntax import MAX_COUNT, problem_text

MAX_EXPANSION = 200_000
# Beyond so many skipped problems, the rest are counted by reason alone.
MAX_NAMED_SKIPS = 50_000
MAX_NAMES, MAX_NAME_LENGTH = 100, 200

# A caller's option that a kind lacks, and the options of that kind that it stands for.
_STANDS_FOR = {("conv", "tag"): ("stag", "dtag"), ("reorder", "dt"): ("sdt", "ddt")}
# They allow shortcuts. A kind that has no such option takes none.
_PERMISSIONS = ("attr-fpmath", "attr-acc-mode")


@dataclass(frozen=True)
class Upload:
    """A file's content from someone else's machine. It can include no file of this one."""

    content: str | bytes
    name: str = "upload"


# A `str` is an upload with no name: usually one problem's text.
Source = str | Upload | Mapping[str, Any] | Path | BinaryIO


@dataclass(frozen=True)
class Entry:
    """A distinct problem, with the run-time values of its first mention."""

    problem: Problem
    count: int = 1
    names: tuple[str, ...] = ()

    @property
    def fields(self) -> Mapping[str, Any]:
        """As a JSON object that reads back."""
        return {"problem": self.problem.text, "count": self.count, "names": self.names}


@dataclass(frozen=True)
class Skipped:
    """A problem that Tunery doesn't cover, at the place where it first stood."""

    text: str
    reason: str
    place: str
    count: int = 1


@dataclass(frozen=True)
class Workload:
    entries: tuple[Entry, ...] = ()  # the most used first
    skipped: tuple[Skipped, ...] = ()
    notices: tuple[str, ...] = ()  # what was read other than literally

    @property
    def summary(self) -> str:
        distinct, uses = len(self.entries), sum(entry.count for entry in self.entries)
        words = f"{distinct:,} distinct problem{'s' * (distinct != 1)}"
        words += f", used {uses:,} times" * (uses != distinct)
        return words + f"; {len(self.skipped):,} skipped" * bool(self.skipped)


@dataclass(frozen=True, slots=True)
class Mention:
    """A descriptor in the input, with its options. A comma in a value separates alternatives."""

    kind: str
    options: Mapping[str, str]
    descriptor: str
    place: str
    count: int = 1  # 0 where a log shows a problem being prepared, not run
    names: tuple[str, ...] = ()
    is_logged: bool = False


@dataclass(frozen=True)
class Notice:
    text: str


Finding = Mention | Skipped | Notice


@contextmanager
def located(place: str) -> Iterator[None]:
    """Give a place to the input errors that have none."""
    try:
        yield
    except InputError as error:
        raise type(error)(error.cause, error.token, error.place or place or None) from None


@dataclass
class _Uses:
    problem: Problem
    count: int = 0
    names: dict[str, None] = field(default_factory=dict)


class Tally:
    """Adds findings up. No problem is built until `finish`, so too many are refused at once.

    `options` are the start state of written problems, and override those of logged ones.
    """

    def __init__(self, options: Mapping[str, str], kinds: Collection[str], limit: int) -> None:
        self._options, self._kinds, self._limit = options, kinds, limit
        self._mentions: list[Mention] = []
        self._expansion = 0
        self._uses: dict[str, _Uses] = {}
        self._skipped: dict[tuple[str, str], Skipped] = {}
        self._notices: dict[str, None] = {}
        self._applied: set[str] = set()
        self._misfit: InputError | None = None

    def add(self, finding: Finding) -> None:
        if isinstance(finding, Notice):
            self._notices[finding.text] = None
        elif isinstance(finding, Skipped):
            self._skip(finding)
        elif self._kinds and finding.kind not in self._kinds:
            self.add(Notice(f"{finding.kind} problems are left out, as --kind asks"))
        else:
            self._mentions.append(finding)
            lists = self._effective_options(finding).values()
            self._expansion += prod(values.count(",") + 1 for values in lists)
            if self._expansion > self._limit:
                cause = f"the input expands to over {self._limit:,} problems; split or narrow it"
                raise InputError(cause, finding.descriptor, finding.place or None)

    def finish(self) -> Workload:
        for mention in self._mentions:
            with located(mention.place):
                self._expand(mention)
        if self._misfit and not self._uses:
            raise self._misfit
        for name, value in self._options.items():
            if name not in self._applied:
                why = "the input sets it, or has no kind of problem that takes it"
                self.add(Notice(f"--{name}={value} changed nothing: {why}"))
        entries = [Entry(u.problem, max(u.count, 1), tuple(u.names)) for u in self._uses.values()]
        entries.sort(key=lambda entry: -entry.count)
        skipped = (replace(each, count=max(each.count, 1)) for each in self._skipped.values())
        return Workload(tuple(entries), tuple(skipped), tuple(self._notices))

    def _effective_options(self, mention: Mention) -> dict[str, str]:
        known = problem_type(mention.kind).option_names
        options = {
            name: value
            for name, value in mention.options.items()
            if value and (name in known or name not in _PERMISSIONS)
        }
        for name, value in self._options.items():
            for target in _STANDS_FOR.get((mention.kind, name), (name,)):
                is_free = mention.is_logged or not mention.options.get(target)
                if target in known and is_free and (target == name or target not in self._options):
                    options[target] = value
                    self._applied.add(name)
        return options

    def _expand(self, mention: Mention) -> None:
        lists = self._effective_options(mention)
        for values in product(*(value.split(",") for value in lists.values())):
            options = dict(zip(lists, values, strict=True))
            try:
                problem = build_problem(mention.kind, options, mention.descriptor)
            except InputError as error:
                if not isinstance(error, UnsupportedProblem):
                    self._excuse(mention, error)
                text = problem_text(mention.kind, options, mention.descriptor)
                self._skip(Skipped(text, error.cause, mention.place, mention.count))
                continue
            uses = self._uses.setdefault(problem.key, _Uses(problem))
            uses.count += mention.count
            if uses.count > MAX_COUNT:
                uses.count = MAX_COUNT
                self.add(Notice(f"counts that add up to more are read as {MAX_COUNT:,}"))
            for name in mention.names[: MAX_NAMES - len(uses.names)]:
                uses.names[_printable(name[:MAX_NAME_LENGTH])] = None

    def _excuse(self, mention: Mention, error: InputError) -> None:
        """Raise the error, unless it comes from an override that suits only part of a log."""
        if not (mention.is_logged and self._options):
            raise error
        alone = Tally({}, (), self._limit)
        alone.add(mention)
        alone.finish()
        self._misfit = self._misfit or error

    def _skip(self, skipped: Skipped) -> None:
        skipped = replace(skipped, text=_printable(skipped.text), reason=_printable(skipped.reason))
        is_new = (skipped.text, skipped.reason) not in self._skipped
        if is_new and len(self._skipped) >= MAX_NAMED_SKIPS:
            skipped = replace(skipped, text="other problems")
        key = skipped.text, skipped.reason
        first = self._skipped.get(key)
        self._skipped[key] = replace(first, count=first.count + skipped.count) if first else skipped


def _printable(text: str) -> str:
    """Input that is shown again mustn't steer a terminal."""
    return text if text.isprintable() else "".join(filter(str.isprintable, text))
