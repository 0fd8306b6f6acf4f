"""The catalogue of rules. Each module here defines the rules of one area, as constants."""

import importlib
import pkgutil
from functools import cache

from mcp_lockstep.findings import Rule


@cache
def rules_by_area() -> dict[str, tuple[Rule, ...]]:
    modules = (importlib.import_module(f"{__name__}.{each.name}") for each in pkgutil.iter_modules(__path__))
    return {
        module.__name__.rpartition(".")[2]: tuple(v for v in vars(module).values() if isinstance(v, Rule))
        for module in modules
    }


def all_rules() -> dict[str, Rule]:
    return {rule.id: rule for rules in rules_by_area().values() for rule in rules}
