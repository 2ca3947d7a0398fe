"""Turning a typed function into a tool."""

import copy
import functools
import inspect
import re
import types
import typing
from collections.abc import Callable, Iterable
from typing import Annotated, Any, Generic, ParamSpec, TypeVar, overload

import attrs
import msgspec

from midturn.core.errors import ConfigError, DefinitionError
from midturn.core.schema import ToolSpec, convert, json_schema
from midturn.tools.context import ToolContext

P = ParamSpec("P")
R = TypeVar("R")

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")


class Tool(Generic[P, R]):
    """A function and what the model is told of it. Calling it calls the function."""

    def __init__(
        self, function: Callable[P, R], *, name: str | None = None, description: str | None = None
    ) -> None:
        if not callable(function):
            raise DefinitionError(f"A tool is a function, not {type(function).__name__}.")
        source = _source_of(function)
        name = name or getattr(source, "__name__", "")
        if source.__name__ == "__call__" and name == "__call__":
            name = type(function).__name__
        if not _NAME.fullmatch(name):
            raise DefinitionError(
                f"{name!r} cannot be a tool's name: models take up to 64 letters, digits, _ and -. "
                "Give it one with midturn.tool(name=...)."
            )
        if inspect.isgeneratorfunction(source) or inspect.isasyncgenfunction(source):
            raise DefinitionError(
                f"The tool {name} is a generator. Return its result, and use ToolContext.progress."
            )
        self.function = function
        self.is_async = inspect.iscoroutinefunction(source)
        self._context_names: list[str] = []
        try:
            self._arguments = self._arguments_type(name, source)
            parameters = json_schema(self._arguments)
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
        del parameters["title"]
        self.spec = ToolSpec(name, description or inspect.getdoc(source) or "", parameters)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> "Tool[..., R]":
        if instance is None:
            return self
        bound: Tool[..., R] = copy.copy(self)
        bound.function = types.MethodType(self.function, instance)
        return bound

    def __repr__(self) -> str:
        return f"<Tool {self.spec.name}>"

    def bind(
        self, arguments: dict[str, Any], context: Callable[[], ToolContext]
    ) -> Callable[[], Any]:
        """Check the model's arguments and return the call. Raises `msgspec.ValidationError`."""
        given = msgspec.structs.asdict(convert(arguments, self._arguments))
        keywords = {name: given[name] for name in arguments}
        keywords |= {name: context() for name in self._context_names}
        return functools.partial(typing.cast(Callable[..., Any], self.function), **keywords)

    def _arguments_type(self, name: str, source: Any) -> type[msgspec.Struct]:
        fields: list[Any] = []
        # What a partial has bound is not the model's to see or to change.
        bound = getattr(self.function, "keywords", {})
        for parameter in inspect.signature(self.function).parameters.values():
            if parameter.name in bound or _is_unbound_self(parameter):
                continue
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise DefinitionError(
                    f"The tool {name} takes {parameter.name} as {parameter.kind.description}. "
                    "Give it ordinary named parameters."
                )
            if parameter.annotation is parameter.empty:
                raise DefinitionError(
                    f"The tool {name} has no type annotation on {parameter.name}. "
                    f"Add one, such as `{parameter.name}: str`."
                )
            kind = _resolved(parameter.annotation, source)
            if kind in (ToolContext, ToolContext | None):
                self._context_names.append(parameter.name)
            else:
                fields.append(_field(parameter, kind))
        return msgspec.defstruct("Arguments", fields, kw_only=True, forbid_unknown_fields=True)


def _source_of(function: Any) -> Any:
    """The plain function that holds a callable's name, docstring and globals."""
    while isinstance(function, functools.partial):
        function = function.func
    return function if hasattr(function, "__name__") else function.__call__


def _is_unbound_self(parameter: inspect.Parameter) -> bool:
    return parameter.name == "self" and parameter.annotation is parameter.empty


def _resolved(annotation: Any, source: Any) -> Any:
    holder = types.SimpleNamespace(__annotations__={"it": annotation})
    namespace = getattr(inspect.unwrap(source), "__globals__", {})
    return typing.get_type_hints(holder, namespace, include_extras=True)["it"]


def _field(parameter: inspect.Parameter, kind: Any) -> tuple[Any, ...]:
    for note in getattr(kind, "__metadata__", ()):
        if isinstance(note, str):
            kind = Annotated[kind, msgspec.Meta(description=note)]
    if parameter.default is parameter.empty:
        return parameter.name, kind
    # Python applies the default itself; this one is only shown to the model.
    shown = isinstance(parameter.default, str | int | float | None)
    return parameter.name, kind, parameter.default if shown else msgspec.UNSET


@overload
def tool(
    function: Callable[P, R], /, *, name: str | None = None, description: str | None = None
) -> Tool[P, R]: ...
@overload
def tool(
    *, name: str | None = None, description: str | None = None
) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
def tool(
    function: Any = None, /, *, name: str | None = None, description: str | None = None
) -> Any:
    """Give a tool a name or description other than its function's name and docstring."""
    make = functools.partial(Tool, name=name, description=description)
    return make if function is None else make(function)


def as_tools(functions: Iterable[Callable[..., Any]]) -> tuple[Tool[..., Any], ...]:
    if callable(functions):
        raise ConfigError("Tools come in a list; write tools=[function].")
    return tuple([each if isinstance(each, Tool) else Tool(each) for each in functions])


@attrs.frozen
class ToolTable:
    """The tools that one turn may call."""

    by_name: dict[str, Tool[..., Any]]
    specs: tuple[ToolSpec, ...]

    @classmethod
    def of(cls, tools: Iterable[Tool[..., Any]]) -> "ToolTable":
        by_name: dict[str, Tool[..., Any]] = {}
        for each in tools:
            if each.spec.name in by_name:
                raise ConfigError(
                    f"Two tools are named {each.spec.name}. "
                    "Remove the duplicate, or rename one with midturn.tool(name=...)."
                )
            by_name[each.spec.name] = each
        return cls(by_name, tuple([each.spec for each in by_name.values()]))
