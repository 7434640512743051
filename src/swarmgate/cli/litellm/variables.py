"""Turns the keys and URLs of a LiteLLM config into values for Swarmgate's, without reading the environment."""

import re

from swarmgate.cli.litellm.settings import Setting, looks_like_a_variable, reference

_TEMPLATE_PLACEHOLDER = re.compile(r"\$\{[A-Z_][A-Z0-9_]*\}")


class Variables:
    """The environment variables that the file sets, and those that stand in for values that cannot be written."""

    def __init__(self, root: Setting) -> None:
        self._set_in_file = set()
        self._stand_ins: dict[str, str] = {}  # By value, so that a key that is repeated stays one account.
        for entry in root.section("environment_variables").entries():
            self._set_in_file.add(entry.key)
            entry.leave_out("Swarmgate's config sets no variables. If it is still needed, set it in the environment.")

    def set_in_file(self, *names: str) -> str | None:
        """A reference to the first of these that `environment_variables` sets."""
        return next((reference(name) for name in names if name in self._set_in_file), None)

    def value_of(self, setting: Setting) -> str:
        """Either a literal value, or a reference to one variable."""
        if variable := setting.variable():
            return reference(variable)
        text = setting.text()
        if _TEMPLATE_PLACEHOLDER.fullmatch(text):
            setting.remark("LiteLLM takes ${NAME} literally. Swarmgate reads it from the environment.")
            return text
        if not looks_like_a_variable(text):
            return text
        stand_in = self._stand_ins.setdefault(text, f"IMPORTED_{setting.name.upper()}_{len(self._stand_ins) + 1}")
        setting.remark(f"Swarmgate would take part of this value for a variable. Put the whole value in {stand_in}.")
        return reference(stand_in)
