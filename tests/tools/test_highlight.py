import subprocess
import sys
import tomllib
from pathlib import Path

from pygments import token

from onnx_rules.dsl.builtins import LITERALS
from onnx_rules.dsl.highlight import RuleLexer
from onnx_rules.dsl.layout import CLAUSE_KEYWORDS

TOUR = Path(__file__).with_name("tour.txt").read_text()


def kinds(text):
    return {word.strip(): kind for kind, word in RuleLexer().get_tokens(text)}


def test_every_character_of_the_grammar_is_known():
    tokens = list(RuleLexer().get_tokens(TOUR))
    assert "".join(word for _, word in tokens) == TOUR
    assert [word for kind, word in tokens if kind is token.Error] == []


def test_parts_of_a_rule():
    found = kinds('rule a:\n my.Op@2(x, s="#") => 1e-3 # why\n when const(x)\n example x: const y')
    assert found["rule"] is token.Keyword.Declaration
    assert found["a"] is token.Name.Function
    assert found["my"] is token.Name.Namespace
    assert found["Op@2"] is token.Name.Class
    assert found["x"] is token.Name
    assert found['"#"'] is token.String
    assert found["=>"] is token.Operator
    assert found["1e-3"] is token.Number
    assert found["# why"] is token.Comment.Single
    assert found["const"] is token.Keyword.Declaration
    assert kinds("const(x)")["const"] is token.Name.Builtin


def test_the_words_of_the_language_are_keywords():
    for word in (*CLAUSE_KEYWORDS, *LITERALS):
        assert kinds(word)[word] in token.Keyword, word


def test_the_entry_point_loads_without_onnx():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    [target] = project["entry-points"]["pygments.lexers"].values()
    code = (
        f"import pkgutil, sys; print(pkgutil.resolve_name({target!r}).name, 'onnx' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "ONNX rules False\n"
