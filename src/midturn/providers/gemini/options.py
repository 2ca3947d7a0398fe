"""Everything in a Gemini request but its history."""

from midturn.providers.gemini.models import Traits
from midturn.providers.protocol import Request
from midturn.providers.wire import Json, added_tools, present


def options(request: Request, traits: Traits) -> Json:
    extra = dict(request.settings.extra)
    extra.pop("tools", None)
    added = added_tools(request.settings)
    tools = _declarations(request) + added
    generation = _generation_config(request, traits, has_tools=bool(tools))
    if isinstance(extra.get("generationConfig"), dict):
        generation |= extra.pop("generationConfig")
    fields = {
        "systemInstruction": {"parts": [{"text": request.system}]} if request.system else None,
        "tools": tools or None,
        "toolConfig": _tool_config(request, traits, mixed=bool(added)) or None,
        "generationConfig": present(generation) or None,
    }
    return present(fields | extra)


def _declarations(request: Request) -> list[Json]:
    functions = [
        {
            "name": tool.name,
            "description": tool.description,
            "parametersJsonSchema": tool.parameters,
        }
        for tool in request.tools
    ]
    return [{"functionDeclarations": functions}] if functions else []


def _forces_a_call(request: Request) -> bool:
    return bool(request.tools) and request.settings.tool_choice not in (None, "auto", "none")


def _tool_config(request: Request, traits: Traits, *, mixed: bool) -> Json:
    if not request.tools:
        return {}
    config: Json = {}
    choice = request.settings.tool_choice
    # "auto" is the default, and naming it is refused beside Gemini's own tools.
    if choice == "none":
        config["functionCallingConfig"] = {"mode": "NONE"}
    elif _forces_a_call(request):
        names = {} if choice == "required" else {"allowedFunctionNames": [choice]}
        config["functionCallingConfig"] = {"mode": "ANY", **names}
    if mixed and not (traits.before_3 or traits.on_vertex):
        config["includeServerSideToolInvocations"] = True  # Without it, the mix is refused.
    return config


def _generation_config(request: Request, traits: Traits, *, has_tools: bool) -> Json:
    settings = request.settings
    config: Json = {
        "maxOutputTokens": settings.max_tokens,
        "temperature": settings.temperature,
        "topP": settings.top_p,
        "thinkingConfig": traits.thinking(settings.reasoning) if settings.reasoning else None,
    }
    # Where a schema is refused, the note in the prompt has to do.
    refuses_schema = _forces_a_call(request) or (has_tools and traits.before_3)
    if request.output_schema is not None and not refuses_schema:
        config["responseMimeType"] = "application/json"
        config["responseJsonSchema"] = request.output_schema
    return config
