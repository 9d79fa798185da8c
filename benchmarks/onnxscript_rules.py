"""Every distinct rule in onnxscript's `rules` and `ort_fusions`, as one subject.

fusecheck certify --subject benchmarks/onnxscript_rules.py:RULES --runtime cpu --examples 0 --json rules.json
"""

import importlib
import pkgutil

import no_telemetry  # noqa: F401

from onnxscript.rewriter import RewriteRule, RewriteRuleSet, ort_fusions, rules


def found():
    for package in rules, ort_fusions:
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            for value in vars(importlib.import_module(module.name)).values() if "test" not in module.name else ():
                listed = value if isinstance(value, RewriteRuleSet | list | tuple) else [value]
                yield from (rule for rule in listed if isinstance(rule, RewriteRule))


# A rule and its copy with commuted operands share their replacement, and count once.
RULES = list({rule._replacement_pattern: rule for rule in reversed([*found()])}.values())[::-1]
