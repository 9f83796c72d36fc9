"""Finding out why a function cannot be traced, and where.

A function may catch the error that a symbol causes, and go on along a path that numbers never take. So symbols keep a
record of their errors, and each error's traceback shows afterwards who caught it.
"""

import dis
import linecache
import re
import traceback
from types import FrameType

from gpcontrol.expr._symbols import NumberNeededError, UntraceableError
from gpcontrol.origin import is_users_file


def was_hidden(error: Exception) -> bool:
    """Whether Python code caught this error of a symbol. Libraries may probe for attributes, and C for anything."""
    catcher = error.__traceback__
    if catcher is None or catcher.tb_next is None:
        return False
    return isinstance(error, UntraceableError) or is_users_file(catcher.tb_frame.f_code.co_filename)


def explanation(error: BaseException) -> str:
    """What follows "cannot be traced": the place in the user's code, the cause and the remedy."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    own = [depth for depth, frame in enumerate(frames) if is_users_file(frame.f_code.co_filename)]
    place, remedy = "", "Write it with NumPy's elementary functions, and a table with np.interp."
    if own:
        where = traceback.extract_tb(error.__traceback__)[own[-1]]
        line = linecache.getline(where.filename, where.lineno or 0).encode()
        code = line[where.colno : where.end_colno if where.end_lineno == where.lineno else None].decode().strip()
        place = f" at line {where.lineno} of {where.filename}" + (f", in `{code}`" if code else "")
    cause = _symbols_own(error)
    called = [frame.f_globals.get("__name__", "") for frame in frames[own[-1] + 1 if own else 0 :]]
    if any(".linalg" in name for name in called) and re.search(r"dtype\('O'\)|object array", str(error)):
        return f"{place}. Of linear algebra, only solve, inv, det and norm of np.linalg work, on what np.array built."
    if not own and isinstance(error, TypeError) and "positional argument" in str(error):
        return (
            f". It takes the wrong number of arguments: {error}. It is not given the time, and is given p as its last "
            "argument only if the plant has parameters=."
        )
    if cause is None:
        return (
            f"{place}. It raised {type(error).__name__}: {error}. It is called with one-dimensional arrays, "
            "and may use arithmetic and NumPy's or CasADi's elementary functions."
        )
    if called and not called[0].startswith(("gpcontrol.expr", "gpcontrol.plant")):
        return f"{place}. It calls {called[0].split('._')[0]}, which needs plain numbers there. {remedy}"
    if not isinstance(cause, NumberNeededError):
        return f"{place}. {cause}"
    if own:
        remedy = _instead_of_number(error, frames[own[-1]], code) or remedy
    return f"{place}. That turns a signal into a plain number. {remedy}"


def _instead_of_number(error: BaseException, frame: FrameType, code: str) -> str | None:
    """The remedy for the `code` in `frame` that needed a number. Without its source, all that it names is suspect."""
    passage = error.__traceback__
    while passage is not None and passage.tb_frame is not frame:
        passage = passage.tb_next
    if passage is not None and dis.opname[frame.f_code.co_code[passage.tb_lasti]] == "STORE_SUBSCR":
        return "An array of floats cannot hold a signal: return a list, or fill np.zeros_like(x)."
    for name in re.findall(r"\w+", code) or frame.f_code.co_names:
        if name == "math" or getattr(frame.f_globals.get(name), "__module__", None) == "math":
            return "Write NumPy's function in place of the math module's, as np.sin for math.sin."
        if name.startswith("float"):
            return "Leave out the conversion, be it float(), dtype=float or astype(float)."
        if name == "int":
            return "Write np.floor in place of int(), and np.interp to look up a table."
    return None


def _symbols_own(error: BaseException | None) -> BaseException | None:
    """The error of a symbol that led to this one, if any did."""
    while error is not None and not isinstance(error, UntraceableError):
        error = error.__cause__ or error.__context__
    return error
