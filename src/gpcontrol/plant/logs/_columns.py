"""Matching a table's headings with the signals that are wanted from it."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

TIME = "time"
_TIME_HEADINGS = ("time", "timestamp", "datetime", "t", "times", "elapsed", "elapsedtime", "seconds", "date")
_UNIT = re.compile(r"\s*[(\[]([^()\[\]]*)[)\]]\s*$")


def unit(heading: str) -> str:
    """Return the unit in a heading such as `Time (ms)`, or an empty string."""
    found = _UNIT.search(heading)
    return found.group(1).strip() if found else ""


def _fold(heading: str) -> str:
    return re.sub(r"[\s_#]", "", unicodedata.normalize("NFKC", heading).casefold())


@dataclass(frozen=True)
class Wanted:
    """The signals to look for, and the columns that the user chose for some of them."""

    names: tuple[str, ...]
    chosen: Mapping[str, str | int]

    def match(self, headings: Sequence[str]) -> dict[str, list[int]]:
        """Return the columns that fit each signal; more than one means that it is ambiguous.

        The closest spelling wins, so that `t` and `T` can be different signals.
        """
        found = {
            name: [column]
            for name, column in self.chosen.items()
            if isinstance(column, int) and 0 <= column < len(headings)
        }
        searches = [(name, spelling) for name in self.names for spelling in self._spellings(name)]
        for on_heading, on_name in (
            (str.strip, str.strip),
            (lambda heading: _UNIT.sub("", heading).strip(), str.strip),
            (_fold, _fold),
            (lambda heading: _fold(_UNIT.sub("", heading)), _fold),
        ):
            forms = [on_heading(heading) for heading in headings]
            # The time's many spellings come last, so that they take no signal's column.
            for name, spelling in sorted(searches, key=lambda search: search[0] == TIME):
                taken = {column for columns in found.values() for column in columns}
                columns = [i for i, form in enumerate(forms) if form == on_name(spelling) and i not in taken]
                if columns and name not in found:
                    found[name] = columns
        return found

    def _spellings(self, name: str) -> tuple[str, ...]:
        chosen = self.chosen.get(name)
        if chosen is None:
            return _TIME_HEADINGS if name == TIME else (name,)
        return (chosen,) if isinstance(chosen, str) else ()
