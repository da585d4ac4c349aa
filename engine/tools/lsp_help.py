"""Hover text and completions, from the operator schemas and the file's own definitions."""

import inspect
from collections.abc import Iterator

import onnx
from lsprotocol.types import CompletionItem
from lsprotocol.types import CompletionItemKind as Kind

from onnx_rules.dsl import signatures, syntax
from onnx_rules.dsl.builtins import CONSTANTS, FUNCTIONS, LITERALS, TYPED_CONSTANT, TYPED_CONSTANTS
from onnx_rules.dsl.layout import CLAUSE_KEYWORDS
from onnx_rules.dsl.signatures import Attribute, Port, Signature

from .lsp_cursor import Cursor, Defined, operator

_ITEM_KEYWORDS = """
    rule def op pass phase include from import accept reject fallback slow runner
""".split()
_KEYWORDS = (*CLAUSE_KEYWORDS, *_ITEM_KEYWORDS, *"and or not in if else".split())


def hover(cursor: Cursor) -> str | None:
    """Markdown about the name at the cursor."""
    if (name := cursor.name) is None:
        return None
    if cursor.is_called and (own := cursor.defined.get((name.domain, name.name))):
        return _code(own.span.text, "" if isinstance(own, syntax.Import) else own.doc)
    if signature := operator(name):
        return _about_operator(signature)
    if cursor.is_called:
        builtins = dict.fromkeys(TYPED_CONSTANTS, TYPED_CONSTANT) | FUNCTIONS
        builtin = builtins.get(name.name) if name.is_plain else None
        return _code(f"{name.name}({builtin.parameters})", builtin.doc) if builtin else None
    signature = operator(cursor.callee) if cursor.callee else None
    if signature and name.name in signature.parameters:
        parameter = signature.parameters[name.name]
        return _code(_parameter(parameter), _descriptions(signature).get(name.name, ""))
    return None


def completions(cursor: Cursor) -> list[CompletionItem]:
    """All that may stand at the cursor, the likeliest first. The editor filters them."""
    if cursor.in_prose:
        return []
    domain = cursor.typed_domain
    offers = list(_callables(cursor, domain))
    if cursor.record:
        offers = [*_fields(cursor), *offers]
    if not domain:
        offers = [*_parameters(cursor), *_variables(cursor), *offers, *_words()]
    for rank, offer in enumerate(offers):
        offer.sort_text = f"{rank:05}"
    return offers


def _parameters(cursor: Cursor) -> Iterator[CompletionItem]:
    if (callee := cursor.callee) is None:
        return
    own = cursor.defined.get((callee.domain, callee.name))
    if isinstance(own, syntax.Declaration):
        for declared in own.parameters:
            yield CompletionItem(
                f"{declared.target.name}=", kind=Kind.Property, detail=declared.span.brief
            )
    elif signature := operator(callee):
        descriptions = _descriptions(signature)
        for name, parameter in signature.parameters.items():
            yield CompletionItem(
                f"{name}=",
                kind=Kind.Property,
                detail=_parameter(parameter),
                documentation=descriptions.get(name),
            )


def _fields(cursor: Cursor) -> Iterator[CompletionItem]:
    if (callee := cursor.rest_operator) and (signature := operator(callee)):
        details = {name: _parameter(attribute) for name, attribute in signature.attributes.items()}
    else:
        details = {str(entry.name): entry.span.brief for entry in cursor.fields}
    for name, detail in details.items():
        yield CompletionItem(name, kind=Kind.Field, detail=detail)


def _variables(cursor: Cursor) -> Iterator[CompletionItem]:
    others = (
        name.name for name in cursor.variables if name.span != getattr(cursor.name, "span", 0)
    )
    for name in dict.fromkeys(others):
        if name[0].islower() and name not in (*_KEYWORDS, *LITERALS, *CONSTANTS, "opset"):
            yield CompletionItem(name, kind=Kind.Variable)


def _callables(cursor: Cursor, domain: str) -> Iterator[CompletionItem]:
    prefix = f"{domain}." if domain else ""
    for (owner, name), item in cursor.defined.items():
        if (full := f"{owner}.{name}".lstrip(".")).startswith(prefix):
            yield CompletionItem(full.removeprefix(prefix), kind=Kind.Function, detail=_head(item))
    for name in signatures.operator_names("" if domain == "ai.onnx" else domain):
        if signature := signatures.signature("" if domain == "ai.onnx" else domain, name):
            yield CompletionItem(name, kind=Kind.Class, detail=_call(signature))


def _words() -> Iterator[CompletionItem]:
    for name, builtin in FUNCTIONS.items():
        detail = f"{name}({builtin.parameters})"
        yield CompletionItem(name, kind=Kind.Function, detail=detail, documentation=builtin.doc)
    yield from (CompletionItem(word, kind=Kind.Keyword) for word in _KEYWORDS)
    for word in (*LITERALS, *CONSTANTS, "opset"):
        yield CompletionItem(word, kind=Kind.Constant)


def _head(item: Defined) -> str:
    return item.span.text.split("\n")[0]


def _about_operator(signature: Signature) -> str:
    history = ", ".join(map(str, signatures.versions(signature.domain, signature.name)))
    schema = _schema(signature)
    parameters = [f"- `{name}`: {text}" for name, text in _descriptions(signature).items()]
    return _code(
        _call(signature),
        f"As of opset {signature.version}. Versions: {history}.",
        inspect.cleandoc((schema and schema.doc) or ""),
        "\n".join(parameters),
    )


def _call(signature: Signature) -> str:
    parameters = ", ".join(map(_parameter, signature.parameters.values()))
    return f"{signature}({parameters}) -> {', '.join(map(_parameter, signature.outputs))}"


def _parameter(parameter: Port | Attribute) -> str:
    """As an `op` declaration would write it."""
    name = parameter.name
    if isinstance(parameter, Port):
        return f"*{name}" if parameter.variadic else f"{name}?" if parameter.optional else name
    kind, default = parameter.type.name.lower(), parameter.default
    if default is None:
        return f"{name}{'' if parameter.required else '?'}: {kind}"
    return f"{name}: {kind} = {f'{default:g}' if isinstance(default, float) else repr(default)}"


def _schema(signature: Signature) -> onnx.defs.OpSchema | None:
    """Where the words about an operator are. An older onnx may have none."""
    try:
        return onnx.defs.get_schema(signature.name, signature.version, signature.domain)
    except onnx.defs.SchemaError:
        return None


def _descriptions(signature: Signature) -> dict[str, str]:
    if (schema := _schema(signature)) is None:
        return {}
    texts = {port.name: port.description for port in schema.inputs}
    texts |= {name: attribute.description for name, attribute in schema.attributes.items()}
    return {name: " ".join(text.split()) for name, text in texts.items()}


def _code(code: str, *paragraphs: str) -> str:
    return "\n\n".join(filter(None, [f"```rule\n{code}\n```", *paragraphs]))
