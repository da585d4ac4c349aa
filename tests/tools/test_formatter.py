import itertools
import re
import textwrap
from pathlib import Path

import pytest
from click.testing import CliRunner

from onnx_rules.cli import cli
from onnx_rules.dsl import formatter
from onnx_rules.dsl.diagnostics import RuleError
from onnx_rules.dsl.parser import parse
from onnx_rules.dsl.source import Source

TOUR = Path(__file__).with_name("tour.txt").read_text()
TOKEN = re.compile(r'#.*|"[^"]*"|=>|->|\*\*|//|[=!<>]=|\.\.\.|\d[\d.]*(?:e-?\d+)?|\w+|\S')


def formatted(text):
    return formatter.format_source(Source.of(text))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", ""),
        ("\n\n  # alone  \n\n", "# alone\n"),
        ("Neg( Neg(x ,) )=>x", "Neg(Neg(x)) => x\n"),
        ("rule a : Abs(x)=>x when not x<0", "rule a:\n    Abs(x) => x\n    when not x < 0\n"),
        ("F(x,m = 'a',n='\"')=>( x , )", 'F(x, m="a", n=\'"\') => (x,)\n'),
        ("\tA(x) => x\r\n\r\n\r\n\tB(x) => x\r\n", "A(x) => x\n\nB(x) => x\n"),
        ("pass  fold_constants", "pass fold_constants\n"),
        (
            "op a.B(x)->y pure gives y:float,[ 1,none ]",
            "op a.B(x) -> y\n    pure\n    gives y: float, [1, none]\n",
        ),
        (
            "A(x)=>x assumes x>0,'above'alias b ,c",
            'A(x) => x\n    assumes x > 0, "above"\n    alias b, c\n',
        ),
        (
            "(A(x),*[B(x,k)for k in ks if k>0])=>fold(y=x,y+k for k in ks)",
            "(A(x), *[B(x, k) for k in ks if k > 0]) => fold(y=x, y + k for k in ks)\n",
        ),
        ("A(x)=>x\nrepeat\n#doc\nB(x)=>x", "A(x) => x\n    repeat\n\n#doc\nB(x) => x\n"),
    ],
)
def test_layout(text, expected):
    assert formatted(text) == expected


def test_the_layout_does_not_depend_on_where_the_author_broke_lines():
    joined = re.sub(r"\n(?: +|(?=\)))", "  ", re.sub(r" +#.*", "", TOUR))
    without_inner_comments = re.sub(r"(?m)^ +#.*\n|  #.*", "", TOUR)
    assert formatted(joined) == formatted(without_inner_comments)


def test_the_tour_is_formatted_and_fits():
    assert formatted(TOUR) == TOUR
    assert formatted(textwrap.indent(TOUR, "  ")) == TOUR
    assert max(map(len, TOUR.split("\n"))) <= 100


def test_a_where_too_long_for_its_line_is_split():
    a, b = "a" * 50, "b" * 50
    text = formatted(f"F(x) => x where {a} = 1, {b} = 2")
    assert text == f"F(x) => x\n    where {a} = 1\n    where {b} = 2\n"


@pytest.mark.parametrize("comment", ["  # note\n    ", "\n    # note\n    "])
@pytest.mark.parametrize("stride", [1, 7])
def test_a_comment_survives_after_any_token(comment, stride):
    for item in TOUR.split("\n\n"):
        ends = [token.end() for token in TOKEN.finditer(item)]
        for first in range(stride):
            cuts = [0, *ends[first::stride], len(item)]
            text = comment.join(item[start:end] for start, end in itertools.pairwise(cuts))
            result = formatted(text)
            assert result.count("# note") == len(cuts) - 2
            assert parse(Source.of(result)) == parse(Source.of(text))
            assert formatted(result) == result


def test_a_layout_that_changes_the_tree_is_refused(monkeypatch):
    monkeypatch.setattr(formatter, "typeset", lambda boxes: ["Abs(x) => x"])
    with pytest.raises(RuleError, match="would change"):
        formatted("Neg(x) => x")


def test_runaway_nesting_is_an_error():
    with pytest.raises(RuleError, match="nests too deeply"):
        formatted("F(x) => " + "- " * 5000 + "x")


def fmt(*arguments):
    return CliRunner().invoke(cli, ["fmt", *map(str, arguments)])


def test_check_changes_nothing_and_fmt_rewrites(tmp_path):
    file = tmp_path / "deep" / "a.rule"
    file.parent.mkdir()
    file.write_bytes(b"Neg( x )=>x\r\n")
    result = fmt("--check", tmp_path)
    assert (result.exit_code, file.read_bytes()) == (1, b"Neg( x )=>x\r\n")
    assert "a.rule" in result.output
    assert (fmt(tmp_path).exit_code, file.read_bytes()) == (0, b"Neg(x) => x\r\n")
    assert fmt("--check", tmp_path).exit_code == 0


def test_a_broken_file_is_reported_and_the_others_are_formatted(tmp_path):
    (tmp_path / "a.rule").write_text("Neg(x => x")
    (tmp_path / "b.rule").write_text("Neg(x)=>x")
    result = fmt(tmp_path)
    assert result.exit_code == 2
    assert "a.rule:1:4" in result.output
    assert (tmp_path / "a.rule").read_text() == "Neg(x => x"
    assert (tmp_path / "b.rule").read_text() == "Neg(x) => x\n"


def test_a_link_stays_a_link_and_the_mode_is_kept(tmp_path):
    file, link = tmp_path / "a.txt", tmp_path / "a.rule"
    file.write_text("Neg(x)=>x")
    file.chmod(0o640)
    link.symlink_to(file)
    assert fmt(link).exit_code == 0
    assert link.is_symlink()
    assert (file.read_text(), file.stat().st_mode & 0o777) == ("Neg(x) => x\n", 0o640)


def test_nothing_to_format_is_a_wrong_call(tmp_path):
    assert fmt("--check", tmp_path).exit_code == 2
    assert fmt("--check", tmp_path / "missing.rule").exit_code == 2


def test_records_subscripts_and_phases():
    messy = "phase   late\nAbs(x)=>f( {a:x[... , 1 :: 2]@x,** r . b,c}.a**2,**{k:1} )[0] .b"
    neat = "phase late\nAbs(x) => f({a: x[..., 1::2] @ x, **r.b, c}.a ** 2, **{k: 1})[0].b\n"
    assert formatter.format_source(Source.of(messy, "a.rule")) == neat
