"""Options as a function's parameters, for `help` and for completion in a notebook."""

from collections.abc import Callable
from inspect import Parameter, Signature, signature

from rivalry.settings.base import Options


def shows_options[F: Callable](options: type[Options]) -> Callable[[F], F]:
    """They stay `**options` in the code, since one that is left out must differ from one at its default."""

    def show(function: F) -> F:
        declared = signature(function)
        named = [each for each in declared.parameters.values() if each.kind is Parameter.KEYWORD_ONLY]
        fields = [
            Parameter(name, Parameter.KEYWORD_ONLY, default=Parameter.empty if field.is_required() else field.default)
            for name, field in options.model_fields.items()
        ]
        vars(function)["__signature__"] = Signature([*fields, *named], return_annotation=declared.return_annotation)
        return function

    return show
