"""`{{ expression }}` in a config's values. Configs come from other people, so it is arithmetic only."""

import json
import re
from collections.abc import Callable
from functools import cache
from typing import Any

from agentbench.core.errors import Keys, Refusal
from agentbench.core.mistakes import Mistakes, together

MAX_EXPRESSION_CHARACTERS, MAX_RANGE = 300, 4096

_EXPRESSION = re.compile(r"\{\{(.*?)\}\}", re.DOTALL)
_FOREIGN_TEMPLATES = ("chat-template", "chat_template")  # the engine's own Jinja
_FILTERS = ("abs", "first", "int", "last", "list", "max", "min")


def literal(text: str) -> str:
    """What `fill` turns into this text."""
    return re.sub(r"\{(?=[{%])", "{{ '{' }}", text)


def fill(value: Any, variables: dict[str, Any], keys: Keys, mistakes: Mistakes | None = None) -> Any:
    """A string that is one expression becomes its value, of whatever type.

    With `mistakes`, a mapping's keys that fail are noted there and left out.
    """
    if isinstance(value, dict):
        filled = {}
        with together(mistakes) as found:
            for key, item in value.items():
                with found.noted():
                    filled[key] = fill(item, variables, (*keys, key))
        return filled
    if isinstance(value, list):
        return [fill(item, variables, keys) for item in value]
    if not isinstance(value, str | int | float | None):
        raise Refusal(f"YAML reads this value as a {type(value).__name__}. Put it in quotes.", *keys)
    if not isinstance(value, str) or keys[-1] in _FOREIGN_TEMPLATES or not re.search(r"\{[{%]", value):
        return value
    if re.search(r"\{[{%]", _EXPRESSION.sub("", value)):
        raise Refusal(
            "Only whole {{ expressions }} are filled in. Close it, or write `A if TEST else B`.", *keys
        )
    try:
        first = _EXPRESSION.search(value)
        if first and first[0] == value.strip():
            return _evaluate(first[1], variables)
        return _EXPRESSION.sub(lambda found: str(_evaluate(found[1], variables)), value)
    except Exception as error:  # Jinja's own, or any that arithmetic raises
        raise Refusal(f"The expression fails: {error}. It may use {', '.join(variables)}.", *keys) from None


def _evaluate(source: str, variables: dict[str, Any]) -> Any:
    # Through JSON: what is undefined then fails here, and what is left can go into a command.
    value = json.loads(json.dumps(_compile(source)(**variables), default=_undefined, allow_nan=False))
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _undefined(value: Any) -> None:
    raise ValueError(f"{str(value)[:40]} is not a value")  # str() of an undefined name says which


def _range(*limits: int) -> list[int]:
    if len(numbers := range(*limits)) > MAX_RANGE:
        raise ValueError(f"a range may hold {MAX_RANGE} numbers")
    return list(numbers)


@cache
def _compile(source: str) -> Callable[..., Any]:
    from jinja2 import StrictUndefined
    from jinja2.sandbox import SandboxedEnvironment

    class Arithmetic(SandboxedEnvironment):
        # The sandbox alone lets these fill the memory: 9**9**9, "x" * 10**10, "%9999999999d" % 1.
        intercepted_binops = frozenset(("*", "%", "**"))

        def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
            if operator == "**" or not (isinstance(left, int | float) and isinstance(right, int | float)):
                raise ValueError("* and % take numbers, and ** is not allowed")
            return super().call_binop(context, operator, left, right)

        def is_safe_attribute(self, *_: Any, **__: Any) -> bool:
            return False

    if len(source) > MAX_EXPRESSION_CHARACTERS:
        raise ValueError(f"it is longer than {MAX_EXPRESSION_CHARACTERS} characters")
    environment = Arithmetic(undefined=StrictUndefined)
    environment.filters = {name: environment.filters[name] for name in _FILTERS}
    environment.globals = {"range": _range}
    environment.tests = {}
    return environment.compile_expression(source, undefined_to_none=False)
