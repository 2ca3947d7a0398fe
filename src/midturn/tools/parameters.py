"""Reading a function's signature as a schema, and checking a model's arguments against it."""

import functools
import inspect
import types
import typing
from collections.abc import Callable
from typing import Annotated, Any, Self

import attrs
import msgspec

from midturn.core.errors import DefinitionError
from midturn.core.schema import convert, json_schema
from midturn.tools.context import ToolContext


@attrs.frozen(eq=False)
class Parameters:
    """With no `struct`, any arguments pass: the tool is elsewhere, and checks them itself."""

    schema: dict[str, Any]
    struct: type[msgspec.Struct] | None = None
    defaults: dict[str, Any] = attrs.Factory(dict)
    context_names: tuple[str, ...] = ()

    @classmethod
    def of(cls, function: Callable[..., Any], name: str) -> Self:
        try:
            return cls._read(function, name)
        except DefinitionError:
            raise
        except NameError as error:
            raise DefinitionError(
                f"The tool {name} has an annotation that cannot be resolved ({error}). "
                "Define or import that type at the top of its module."
            ) from None
        except TypeError as error:
            raise DefinitionError(
                f"The tool {name} takes a type that a model cannot write ({error}). Use JSON's "
                "types, enums, dataclasses, attrs classes, TypedDicts or pydantic models."
            ) from None

    def check(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """The arguments as their types, with defaults. Raises `msgspec.ValidationError`."""
        if self.struct is None:
            return {key: value for key, value in arguments.items() if key not in self.context_names}
        given = msgspec.structs.asdict(convert(arguments, self.struct))
        return self.defaults | {name: given[name] for name in arguments}

    @classmethod
    def _read(cls, function: Callable[..., Any], name: str) -> Self:
        fields, defaults, context_names = [], {}, []
        # What a partial has bound is not the model's to see or to change.
        bound = getattr(function, "keywords", {})
        for parameter in inspect.signature(function).parameters.values():
            is_untyped = parameter.annotation is parameter.empty
            if parameter.name in bound or (parameter.name == "self" and is_untyped):
                continue
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise DefinitionError(
                    f"The tool {name} takes {parameter.name} as {parameter.kind.description}. "
                    "Give it ordinary named parameters."
                )
            if is_untyped:
                raise DefinitionError(
                    f"The tool {name} has no type annotation on {parameter.name}. "
                    f"Add one, such as `{parameter.name}: str`."
                )
            kind = _resolved(parameter.annotation, source_of(function))
            if kind in (ToolContext, ToolContext | None):
                context_names.append(parameter.name)
                continue
            fields.append(_field(parameter, kind))
            if parameter.default is not parameter.empty:
                defaults[parameter.name] = parameter.default
        struct = msgspec.defstruct("Arguments", fields, kw_only=True, forbid_unknown_fields=True)
        schema = json_schema(struct)
        del schema["title"]
        return cls(schema, struct, defaults, tuple(context_names))


def source_of(function: Any) -> Any:
    """The plain function that holds a callable's name, docstring and globals."""
    while isinstance(function, functools.partial):
        function = function.func
    return (
        function if inspect.isroutine(function) or inspect.isclass(function) else function.__call__
    )


def _resolved(annotation: Any, source: Any) -> Any:
    holder = types.SimpleNamespace(__annotations__={"it": annotation})
    namespace = getattr(inspect.unwrap(source), "__globals__", {})
    return typing.get_type_hints(holder, namespace, include_extras=True)["it"]


def _field(parameter: inspect.Parameter, kind: Any) -> Any:
    for note in getattr(kind, "__metadata__", ()):
        if isinstance(note, str):
            kind = Annotated[kind, msgspec.Meta(description=note)]
    if parameter.default is parameter.empty:
        return parameter.name, kind
    # The real default is applied by `check`; this one is only shown to the model.
    shown = isinstance(parameter.default, str | int | float | None)
    return parameter.name, kind, parameter.default if shown else msgspec.UNSET
