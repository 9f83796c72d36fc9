"""The names that an export may have. A name prefixes every symbol, and names a header that lies on the include path."""

import re

from gpcontrol.errors import Error

_KEYWORDS = """alignas alignof and asm auto bool break case catch char class const constexpr continue default delete do
double else enum explicit export extern false float for friend goto if inline int long namespace new not nullptr
operator or private protected public register restrict return short signed sizeof static struct switch template this
throw true try typedef typename typeof union unsigned using virtual void volatile while xor"""
# NAME.h would be found in place of these: the headers of ISO C and of POSIX, those that they include in the usual
# C libraries, and those of FMI. Some file systems ignore case.
_HEADERS = """assert complex ctype errno fenv float inttypes iso646 limits locale math setjmp signal stdalign stdarg
stdatomic stdbit stdbool stdckdint stddef stdint stdio stdlib stdnoreturn string tgmath threads time uchar wchar wctype

aio cpio devctl dirent dlfcn endian fcntl fmtmsg fnmatch ftw glob grp iconv langinfo libgen libintl monetary mqueue ndbm
netdb nl_types poll pthread pwd regex sched semaphore spawn strings syslog termios ulimit unistd utime utmpx wordexp

alloca features syslimits xlocale ieeefp newlib picolibc reent yvals ycheck availability availabilityinternal runetype
corecrt crtdefs concurrencysal sal vadefs vcruntime malloc intrin windows

fmi2functions fmi2functiontypes fmi2typesplatform"""


def check_name(name: str) -> str:
    """Refuse a name that cannot serve as a C prefix and as the name of a header."""
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,47}", name):
        raise Error(
            f"The name {name!r} must be a C identifier: a letter, then up to 47 letters, digits or underscores."
        )
    if name.lower() in _KEYWORDS.split():
        raise Error(f"The name {name!r} is a keyword of C or C++. Choose another, such as '{name}_control'.")
    if name.lower() in _HEADERS.split():
        raise Error(
            f"The name {name!r} is that of a system header, which {name}.h would hide. "
            f"Choose another, such as '{name}_control'."
        )
    return name
