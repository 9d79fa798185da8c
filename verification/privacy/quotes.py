"""What a report may repeat of another program's words, and of a measurement, without repeating a user's data."""

import math
import re
from decimal import ROUND_HALF_EVEN, Context
from functools import lru_cache

DIGITS = 3
HIDDEN = "..."
# Not a part of a name, a path or a version.
_START, _END = r"(?<![\w./-])", r"(?![\w/]|\.\w)"
_INTEGER = r"-?\d+"
_FRACTION = r"-?(?:\d+\.\d*|\.\d+|\d+(?=e))(?:e[-+]?\d+)?"
_VALUES = re.compile(
    "|".join(
        [
            r"\barray\([^)]*\)?|\[\[[^\0]*?(?:\]\]+|$)|\[ *-?\d+(?: +-?\d+)+ *\]",  # as NumPy prints an array
            rf"(?<!'){_START}{_FRACTION}{_END}",
            rf"(?<!'){_START}(?!8[0-9]{{7}}\b)-?\d{{5,}}{_END}",  # more than a size, and no error code of Windows
            rf"(?P<word>\b(?:idx|index|indice|indices|id|value)\b[ =:]+){_INTEGER}{_END}",
            r"(?P<conversion>could not convert .*?: |invalid literal .*?: ).*",
        ]
    ),
    re.IGNORECASE,
)
_LITERALS = re.compile(
    "|".join(
        [
            r"""(?<!\w)b?(?P<mark>['"])(?:\\.|(?!(?P=mark)).)*(?:(?P=mark)|\\?$)""",  # the text may have been cut short
            r"[\[{].*[\]}]|[\[{].*",
            rf"(?<!status )(?<![A-Za-z_\d])(?:{_FRACTION}|{_INTEGER})(?!\d|[\d.]* GB)",
        ]
    ),
    re.DOTALL,
)


@lru_cache(maxsize=64)
def without_values(complaint: str) -> str:
    """An error of a runtime, the checker or NumPy, with its names and sizes, but no element that it cites."""
    return _VALUES.sub(lambda found: (found["word"] or found["conversion"] or "") + HIDDEN, complaint)


def words_only(complaint: str) -> str:
    """An error of a program that may print anything, such as a whole tensor, without any number, list or string."""
    return re.sub(r"\.\.\.(?:[ ,]*\.\.\.)+", HIDDEN, _LITERALS.sub(HIDDEN, complaint))


def coarse(number: float, rounding: str = ROUND_HALF_EVEN) -> float:
    """With too few digits to be a user's element, should it come from one."""
    return float(Context(DIGITS, rounding).create_decimal(float(number)))


def measured(amount: float) -> float | None:
    """An error for JSON, as coarse as in a sentence: where one side gives 0, it is an element of the other."""
    return coarse(amount) if math.isfinite(amount) else None
