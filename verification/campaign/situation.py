"""Says in a sentence what is special about a case."""

import re

from fusecheck.generators.case import NEAR_MISS, OTHER_TENSORS
from fusecheck.generators.families import MUTATED
from fusecheck.generators.generic_near_misses import GENERIC_NEAR_MISSES
from fusecheck.generators.mutation.mutator import LAST_NODE, is_pruning
from fusecheck.generators.mutation.seeds import SEEDS
from fusecheck.generators.patterns import PATTERNS
from fusecheck.generators.recipes import spellings

UNSAID = ("seed", "form", "position", NEAR_MISS)


def situation(traits: dict[str, str], pattern: str) -> str:
    """What is special about a case."""
    if pattern in MUTATED or "seed" in traits:
        return _mutations(traits, SEEDS if "seed" in traits else pattern)
    name, rest = (
        traits.get(NEAR_MISS, ""),
        [f"{n}={option}" for n, option in traits.items() if n not in (NEAR_MISS, "position")],
    )
    meanings = OTHER_TENSORS | {key: each.meaning for key, each in GENERIC_NEAR_MISSES.items()}
    if pattern in PATTERNS:
        meanings |= {key: each.meaning for key, each in PATTERNS[pattern].near_misses.items()}
    opening = f"{meanings.get(name, '')} (near miss {name})" if name else "A valid variant"
    return f"{opening}, with {' '.join(rest)}." if rest else f"{opening}."


def _mutations(traits: dict[str, str], pattern: str) -> str:
    """A mutant, as it differs from its seed."""
    plain = pattern if pattern == SEEDS else spellings(MUTATED[pattern])[0]["form"]
    origin = f"The seed {traits['seed']}" if "seed" in traits else f"The graph {traits.get('form', plain)}"
    if re.fullmatch(r"example \d+", traits.get("seed", "")):
        origin = traits["seed"].capitalize()
    dropped = [name.partition(": ")[0] for name in traits if is_pruning(name) and name != LAST_NODE]
    changes = [f"{name} = {option}" for name, option in traits.items() if name not in UNSAID and not is_pruning(name)]
    clauses = [
        *([f"cut off after {traits[LAST_NODE]}"] if LAST_NODE in traits else []),
        *([f"without {' or '.join(dropped)}"] if dropped else []),
        *([f"with {'; '.join(changes)}"] if changes else []),
    ]
    change = f" {GENERIC_NEAR_MISSES[traits[NEAR_MISS]].meaning}." if NEAR_MISS in traits else ""
    return f"{', '.join([origin, *(clauses if clauses or change else ['as it is'])])}.{change}"
