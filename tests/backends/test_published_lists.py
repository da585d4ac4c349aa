"""Lists in the styles in which vendors publish them."""

import pytest
import support

import onnx_rules
from onnx_rules.backends.operator_lists import read_operator_list
from onnx_rules.pipeline.options import Options
from onnx_rules.pipeline.pipeline import Pipeline

DEVICES = "## Speed\n\n| Model | Size |\n|-|-|\n| small | 3 MB |\n\n"
# Each says that Add, Not and Relu are supported and nothing else, with the words of its warning.
STYLES = {
    "remarks": (
        "|**Op**|**Remarks**|\n|-|-|\n|Add||\n|Erf|Not Supported|\n|Not|batch: 1<br />not support"
        " broadcast|\n|Relu||",
        "the column 'Remarks' says \"not supported\" of Erf",
    ),
    "other frameworks": (
        "## ONNX ops\n|Op|\n|-|\n|Add|\n|Not|\n|Relu|\n\n## TensorFlow ops\n|Op|\n|-|\n|Mean|\n|Erf|",
        "not about ONNX: 'TensorFlow ops'",
    ),
    "domains and opsets": (
        "|Operator|Opset|\n|:-:|:-:|\n|Add|ai.onnx(7-12,13+)|\n|Gelu|com.microsoft(1+)|\n"
        "|Not|ai.onnx(1+); com.ms.internal.nhwc(1+)|\n|Relu|ai.onnx(6-12, 13, 14+), my.lib(1)|",
        None,
    ),
    "importer and library": (
        "|OP|Import Support|Library Support|\n|-|-|-|\n|[Add][1]|✅|✅|\n|[Erf][2]|❌|✅|\n"
        '|[Not][3]|✅|✅|\n|Relu|✅|✅|\n\n[1]: https://example.org/Add "Add"',
        "'Import Support' counts, and not 'Library Support'",
    ),
    "empty version": (
        "|Operator|GL|\n|-|-|\n|[Add](a)|[7-12](b), [13+](c)|\n|Erf||\n|Not|1+|\n|Relu|6+|",
        "the column 'GL' has no version for Erf",
    ),
    "version none": (
        "|Op|Supported Opsets|Limitations|\n|-|-|-|\n|**Add**|6 - *|No support for int8.|\n"
        "|**Erf**|none||||\n|**Not**|6 - *||\n|**Relu**|6 - *|Training not supported.|",
        "'Supported Opsets' has no version for Erf",
    ),
    "domain column": (
        "|Domain|Name|Supported Version|Defined Version|\n|-|-|-|-|\n||Add|14, 1|14, 1|\n"
        "||Erf||13, 9|\n||Not|1|1|\n||Relu|1||\n|com.microsoft|Gelu|1|1|",
        "'Supported Version' has no version for Erf",
    ),
    "domain rows": (
        "|Op Name|OpSet Version|\n|-|-|\n|**Operator Domain:** *ai.onnx*||\n|Add|14+|\n||[7, 13]|\n"
        "|Not|1+|\n|Relu|6+|\n|**Operator Domain:** *com.microsoft*||\n|Gelu|1+|",
        None,
    ),
    "two devices": (
        "# CPU\n|Op|\n|-|\n|Add|\n|Not|\n|Relu|\n# GPU\n|Op|\n|-|\n|Add|\n|Not|",
        "for different devices",
    ),
    "in Chinese": (
        "|算子|说明|\n|-|-|\n|Add|支持|\n|Erf|不支持|\n|Not|支持|\n|Relu|支持|",
        "'说明' says",
    ),
    "versions as CSV": ("Op,Opset\nAdd,7\nErf,\nNot,1\nRelu,6", "'Opset' has no version for Erf"),
    "remarks as CSV": ("Op;Note\nAdd;\nErf;unimplemented\nNot;\nRelu;", "the column 'Note' says"),
    "implemented": (
        "|Op|Since version|Implemented|Shape inference supported|\n|-|-|-|-|\n"
        "|<a href='a'>Add</a>|7, 6|✅|✅|\n|Erf|9||✅|\n|Not|1|✅|\n|Relu|6|✅|✅|\n|Exp|6|",
        "'Shape inference supported' may mean",
    ),
    "short codes": (
        "- Legend\n\n  <details><summary>Layers</summary><div>\n  |OP|Status|\n  |:-|:-:|\n"
        "  |Add|:heavy_check_mark:|\n  |Erf|**Help wanted**|\n  |Exp|:x:|\n"
        "  |Not|:white_check_mark:|\n  |Relu|⚠️|\n\n  </div></details>",
        None,
    ),
    "struck out": (
        "|Op|Supported|\n|-|-|\n|Add|~~No~~ Yes|\n|~~Erf~~|Y|\n|<del>Exp</del>|Y|\n"
        "<!-- |Mean|Y| -->\n|Not<sup>1</sup>|Y|\n|Relu[^2]|Y|",
        None,
    ),
    "struck out in lines": ("Add\n~~Erf, Exp, Mean~~\nNot\nRelu", None),
    "html": (
        "<h2>Operators</h2>\n<table>\n<tr><th>Kind<th>Op<th>Supported\n"
        "<tr><td rowspan=2>Math</td><td><code>Add</code></td><td><img alt='yes'></td></tr>\n"
        "<tr><td>Erf</td><td>&#10060;</td></tr>\n\n"
        "<tr><td>Other</td><td><p>Not</p><p>Relu</p></td><td>Y</td></tr></table>",
        None,
    ),
    "grid of lines": (
        "+------+-----------+-------+\n| Op   | Supported | Types |\n+======+===========+=======+\n"
        "| Add  | ✅        | FP16, |\n|      |           | FP32  |\n+------+-----------+-------+\n"
        "| Erf  |           |       |\n+------+-----------+-------+\n| Not  | ✅ | |\n| Relu | ✅ | |",
        None,
    ),
    "two strips": ("|Op|OK|Op|OK|\n|-|-|-|-|\n|Add|Y|Not|Y|\n|Erf|N|Relu|Y|", None),
    "grid of names": ("| | |\n|-|-|\n|Add|Not|\n|Relu||", None),
    "layers": (
        "|No|Layer|ONNX Ops|Notes|\n|-|-|-|-|\n|1|EltLayer|Add<br>Not||\n|2|ActLayer|Relu||",
        None,
    ),
    "paragraph": (
        f"# Engine\n\n{DEVICES}## ONNX\n\nThese are implemented:\n\nAdd, Not,\nRelu, Rsqrt\n\n"
        "## TensorFlow\n\nThese are implemented:\n\nAdd, Erf, Mean",
        "not about ONNX",
    ),
    "sentence": (f"{DEVICES}It supports `Add`, `Not` and `Relu`, but not Erf or Exp.", None),
    "labels": (
        f"{DEVICES}**Supported**: Add, Not, Relu, Mean (planned)\n**Missing**: Erf, Exp",
        None,
    ),
    "page without tables": ("# Chip\n\nIt is fast, as Relu is free.\n\nAdd, Not, Relu", None),
    "bullets": (
        f"{DEVICES}## Operators\n\n- [Add](a): no broadcasting\n- Erf (not supported)\n"
        "- Logic: Not, Relu\n\n## Unsupported\n\n### Math\n\n- Exp",
        None,
    ),
    "check boxes": ("- [x] Add\n- [ ] Erf\n- [x] Not\n- [X] Relu - 3\u00d73", None),
    "marked bullets": ("* ✅ Add\n* ❌ Erf\n* Not ✔️\n* Relu :white_check_mark:", None),
    "headings over lines": ("## Supported\nAdd\nNot\nRelu\n## Unsupported\nErf", "Erf, under"),
    "headings over headings": (
        "|Op|\n|-|\n|Add|\n|Not|\n|Relu|\n# Unsupported\n## Math\n|Op|\n|-|\n|Erf|",
        None,
    ),
    # These keep the meaning that the manual gives them.
    "since": ("|Op|Since|\n|-|-|\n|Add||\n|Not|2.1|\n|Relu||", "'Since' may mean"),
    "empty types": ("|Op|Types|\n|-|-|\n|Add|int8|\n|Not||\n|Relu|int8|", "'Types' may mean"),
    "doubtful remark": ("|Op|Notes|\n|-|-|\n|Add|Not supported for int8|\n|Not, Relu||", "'Notes'"),
    "one device": (
        "|Op|CPU|GPU|\n|-|-|-|\n|Add|fp32|Not supported|\n|Not|b|b|\n|Relu|f|f|",
        "'GPU'",
    ),
    "yes wins": ("|Op|Supported|Opset|\n|-|-|-|\n|Add|Y||\n|Not|Y|1+|\n|Relu|Y|6+|", None),
    "no restrictions": ("|Op|Restrictions|\n|-|-|\n|Add|No|\n|Not|none|\n|Relu|-|", None),
    "tables win": ("|Op|\n|-|\n|Add|\n|Not|\n|Relu|\n\nErf, Exp, Mean", "only the tables count"),
    "rows alone": ("Add | Y\n\nErf | N\nNot | Y\n\n    Relu | Y", None),
    "long rows": ("|Op|\n|-|\n|Add|Y|\n|Erf|N|\n|Not|Y|\n|Relu|Y|", None),
    "comments": ("# ONNX\nAdd\n# PyTorch needs these\nNot\n# Unsupported: Erf\nRelu", None),
}


def read(tmp_path, text):
    (tmp_path / "ops").write_text(text, encoding="utf-8")
    return read_operator_list(tmp_path / "ops")


@pytest.mark.parametrize("style", STYLES)
def test_every_style_lists_the_same(tmp_path, style):
    text, warning = STYLES[style]
    listed = read(tmp_path, text)
    assert {name for domain, name in listed.operators if domain == ""} == {"Add", "Not", "Relu"}
    assert listed.summary.startswith("read 3 operators of ONNX")
    assert any(warning in given for given in listed.warnings) if warning else not listed.warnings


def test_a_warning_names_its_line(tmp_path):
    html = "Intro\n\n<table>\n<tr><td>Op<td>Opset\n<tr><td>Add<td>7\n<tr><td>Erf<td>\n</table>"
    assert "ops:6: the column 'Opset'" in read(tmp_path, html).warnings[0]


def test_a_page_of_what_is_missing_lists_nothing(tmp_path):
    with pytest.raises(onnx_rules.UsageError, match="lists no supported"):
        read(tmp_path, f"{DEVICES}All operators are supported except Erf, Exp and Mean.")


def judged(tmp_path, text, graph, opset):
    read(tmp_path, text)
    model = onnx_rules.storage.from_proto(support.model(graph, opset))
    return Pipeline(Options(target=str(tmp_path / "ops"), allow_partial=True)).run(model)


@pytest.mark.parametrize(("opset", "reasons"), [(16, 0), (20, 1)])
def test_opsets_of_a_domain_count(tmp_path, opset, reasons):
    graph = "g (float[2,2] x) => (float y) { y = Det(x) }"
    report = judged(tmp_path, "|Op|Opset|\n|-|-|\n|Det|ai.onnx(11,12-19)|", graph, opset)
    assert ["for opset 20" in item.reason for item in report.unreached] == [True] * reasons
    assert report.notices == ["read 1 operator of ONNX as supported from ops"]


@pytest.mark.parametrize(("kernel", "reasons"), [("2,2", 0), ("2,2,2", 1)])
def test_names_with_dimensions(tmp_path, kernel, reasons):
    pool = f"y = MaxPool<kernel_shape=[{kernel}]>(x)"
    graph = f"g (float[1,1,{kernel}] x) => (float[1,1,{kernel.replace('2', '1')}] y) {{ {pool} }}"
    report = judged(tmp_path, "|Op|\n|-|\n|MaxPool1d|\n|MaxPool2d|\n|Neg|", graph, 18)
    assert ["in 3-D" in item.reason for item in report.unreached] == [True] * reasons


def test_the_library_logs_what_it_guessed(tmp_path, caplog):
    read(tmp_path, "|Op|Opset|\n|-|-|\n|Relu|6+|\n|Erf||")
    model = support.model("g (float[2] x) => (float[2] y) { y = Relu(x) }")
    onnx_rules.rewrite(model, target=tmp_path / "ops")
    assert "'Opset' has no version for Erf" in caplog.text


def test_a_table_past_the_limit_is_refused(tmp_path):
    with pytest.raises(onnx_rules.UsageError, match="ops:1: a table is limited to 500 columns"):
        read(tmp_path, "|Add" * 501)
