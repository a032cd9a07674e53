"""How IAM judges one request by a list of policies. It knows nothing of calls or of moto."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any


@dataclass
class Need:
    """An action on a resource. `context` has the values of each condition key."""

    action: str
    resource: str = "*"
    context: dict[str, list[str]] = field(default_factory=dict)


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def is_like(text: str, pattern: str) -> bool:
    return re.fullmatch(re.escape(pattern).replace(r"\*", ".*").replace(r"\?", "."), text, re.DOTALL) is not None


COMPARISONS: dict[str, Callable[[str, str], bool]] = {
    "StringEquals": str.__eq__,
    "StringLike": is_like,
    "ArnLike": is_like,
    "Bool": str.__eq__,
}


def holds(operator: str, given: list[str], wanted: list[str]) -> bool:
    """An operator that is not known is an error, so that no condition is passed over."""
    if operator == "Null":
        return (not given) == (wanted == ["true"])
    quantifier, _, name = operator.rpartition(":")
    is_negated, compare = "Not" in name, COMPARISONS[name.removesuffix("IfExists").replace("Not", "")]
    results = [any(compare(value, pattern) for pattern in wanted) != is_negated for value in given]
    if quantifier == "ForAllValues":
        return all(results)
    if not given:
        return name.endswith("IfExists") or (is_negated and not quantifier)
    return any(results)


def applies(statement: dict[str, Any], need: Need) -> bool:
    context = {key.lower(): values for key, values in need.context.items()}
    conditions = statement.get("Condition", {})
    return (
        any(is_like(need.action.lower(), pattern.lower()) for pattern in as_list(statement["Action"]))
        and any(is_like(need.resource, pattern) for pattern in as_list(statement["Resource"]))
        and all(
            holds(operator, context.get(key.lower(), []), as_list(wanted))
            for operator, pairs in conditions.items()
            for key, wanted in pairs.items()
        )
    )


def is_allowed(need: Need, policies: Iterable[dict[str, Any]]) -> bool:
    """One statement must allow it, and none may deny it."""
    return {it["Effect"] for policy in policies for it in as_list(policy["Statement"]) if applies(it, need)} == {"Allow"}
