"""Matching a table's headings with the signals that are wanted from it.

A heading fits a signal if they differ at most in letter case, spaces and a bracket. Of several
that fit, one wins only if it is plainly closer; otherwise the user has to choose. So they do if
the bracket is no unit, as it may say in any language that the column is a set-point.
"""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gpcontrol.errors import Error
from gpcontrol.logs._headings import is_unit

TIME = "time"
DATE = "the date"  # A column of days beside the time of day.
_CLOCKS = ("time", "timestamp", "datetime", "date/time", "times", "elapsed", "elapsedtime", "seconds")
_LAST_RESORTS = ("t", "date", "T")  # For the clock, best first: a capital T is more often a temperature.
_NO_UNIT = r"(?!set|sp\b|ref|target|desired|demand|cmd|command|error|predict|sim|model)"
UNIT = re.compile(rf"\s*[(\[]{_NO_UNIT}([^()\[\]]*)[)\]]$|(?<=^time)[ _/](s|sec|ms|us|min|h)$", re.IGNORECASE)


def _fold(heading: str) -> str:
    return re.sub(r"[\s_#]", "", unicodedata.normalize("NFKC", heading).casefold())


@dataclass(frozen=True)
class Wanted:
    """The signals to look for, and the heading or position that the user chose for some of them."""

    required: tuple[str, ...]
    optional: tuple[str, ...]
    chosen: Mapping[str, str | int]

    def match(self, headings: Sequence[str]) -> dict[str, list[int]]:
        """Return the columns that fit each signal best; more than one means that it is ambiguous."""
        names = [*self.required, *self.optional]
        bare = {i: UNIT.sub("", heading) for i, heading in enumerate(headings) if heading}
        forms = {i: (_fold(headings[i]), _fold(short)) for i, short in bare.items()}
        found = {name: [i] for name, i in self.chosen.items() if isinstance(i, int) and 0 <= i < len(headings)}
        searches = [(name, heading.strip()) for name, heading in self.chosen.items() if isinstance(heading, str)]
        if TIME in names and TIME not in self.chosen:
            clocks = sorted(_CLOCKS, key=lambda clock: all(clock != whole for whole, _ in forms.values()))
            searches += [(TIME, spelling) for spelling in (*clocks, *_LAST_RESORTS)]
        searches += [(name, name) for name in names if name not in (TIME, *self.chosen)] + [(DATE, "date")]
        for name, spelling in searches:
            folded = _fold(spelling)
            taken = {i for columns in found.values() for i in columns}
            others = set() if name in self.chosen else set(names) - {name, *self.chosen}
            fits = [i for i, form in forms.items() if folded in form and i not in taken]
            fits = [i for i in fits if headings[i] == spelling or not others & {headings[i], bare[i]}]
            if name == TIME and spelling == "t":
                fits = [i for i in fits if "T" not in bare[i]]
            exact = [i for i in fits if headings[i] == spelling]
            # In a name of one letter the case has a meaning, so `V` is no closer to `v` than `v (m/s)` is.
            without_unit = [i for i in fits if forms[i][0] == folded and len(folded) > 1]
            if fits:
                found.setdefault(name, exact or without_unit or fits)
        return found

    def choose(self, table: str, headings: Sequence[str]) -> dict[str, int]:
        """Return each signal's column, or refuse where one is missing or ambiguous."""
        found = self.match(headings)
        for signal, columns in found.items():
            if len(columns) > 1 and signal != DATE:
                listed = " and ".join(f"{i + 1} ({headings[i]!r})" for i in columns[:5])
                raise Error(
                    f"{table}: columns {listed} could each be {signal!r}. Choose one by its position "
                    f"from 0, as in columns={{{signal!r}: {columns[0]}}}."
                )
        for signal, (column, *_) in found.items():
            heading, spelling = headings[column], self.chosen.get(signal, signal)
            if signal not in (TIME, DATE) and isinstance(spelling, str) and _fold(heading) != _fold(spelling):
                bracket = "".join(UNIT.findall(heading)[0])
                if not is_unit(bracket):
                    raise Error(
                        f"{table}: {bracket!r} in the heading {heading!r} is no known unit, so that column may hold "
                        f"something other than {signal!r}, such as its set-point. Name the right one of "
                        f"{[h[:30] for h in headings[:20]]}, as in columns={{{signal!r}: 'its heading'}}."
                    )
        if missing := [signal for signal in dict.fromkeys([*self.required, *self.chosen]) if signal not in found]:
            remedies = {
                "If a state was not recorded, name it in `unlogged`.": missing != [TIME],
                "If there is no clock and no sample is missing, give the time between rows as period=.": TIME
                in missing,
                "If there are no headings, list a name for each column as columns=[...].": not found,
                "If the headings look garbled, give the file's encoding=.": not "".join(headings).isascii(),
            }
            raise Error(
                f"{table} has no column for {missing}: its headings are {[h[:30] for h in headings[:20]]}. Name the "
                f"column, as in columns={{{missing[0]!r}: 'its heading'}}. {' '.join(filter(remedies.get, remedies))}"
            )
        return {signal: columns[0] for signal, columns in found.items()}
