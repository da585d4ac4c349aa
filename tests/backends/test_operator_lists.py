"""Lists of supported operators, as people and vendors write them. These forms stay readable."""

import pytest

import onnx_rules
from onnx_rules.backends.operator_lists import read_operator_list

VENDOR = """
# Operator support | version 3

Softmax is listed below.

| Operator | Supported | Types | Restrictions |
|:---------|:---------:|-------|--------------|
| [Add](https://example.org/Add) | Y | FP32, FP16 | |
| `Softmax` | N | | Use Exp |
| **Not** | Yes (since 2.0) | BOOL | No broadcasting |
| Erf | | | |
| Relu | Partial | FP32 | |
"""
FORMS = {
    "lines": "Add\nNot\nRelu\n",
    "commas": "Add, Not,Relu,",
    "semicolons": "Add;Not;Relu",
    "spaces": "Add Not\tRelu",
    "comments": "# no Softmax\nAdd  # nor Erf\n\nNot\nRelu",
    "bullets": "Supported operators\n- Add\n- `Not`\n3. Relu (float only)",
    "json": '["Add", "Not", "Relu"]',
    "case and domain": "ADD\nai.onnx:Not\nonnx::relu",
    "csv": "Operator,Supported\nAdd,yes\nSoftmax,no\nNot,TRUE\nErf,\nRelu,yes",
    "csv of digits": "op;supported\nAdd;1\nSoftmax;0\nNot;1\nRelu;1",
    "vendor": VENDOR,
    "no answer column": "|Operator|Note|\n|-|-|\n|ai.onnx:Add||\n|Not, Relu|No float16.|",
    "marks": "Op | CPU\n--|--\nAdd | \u2705\nSoftmax | \u274c\nNot | \u2714\ufe0f\nRelu | \u2713",
    "two tables": "## Supported\n|Op|\n|-|\n|Add|\n|Not|\n|Relu|\n## Unsupported\n|Op|\n|-|\n|Erf|",
    "inverted": "|Op|Unsupported|\n|-|-|\n|Add|no|\n|Not|no|\n|Relu|no|\n|Erf|yes|",
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
def test_every_form_lists_the_same(tmp_path, form, encoding, newline):
    (tmp_path / "ops").write_text(FORMS[form], encoding=encoding, newline=newline)
    listed = read_operator_list(tmp_path / "ops")
    assert [op for op in ("Add", "Erf", "Exp", "Not", "Relu", "Softmax") if listed.has("", op)] == [
        "Add",
        "Not",
        "Relu",
    ]


def test_a_row_that_names_no_operator_gets_a_warning(tmp_path):
    (tmp_path / "ops").write_text("|Op|Supported|\n|-|-|\n|Add|Y|\n|All the rest|Y|")
    assert "ops:4: 'All the rest' is not" in read_operator_list(tmp_path / "ops").warnings[0]


def test_domains(tmp_path):
    (tmp_path / "ops").write_text("Gelu\nFastGelu\ncom.microsoft:QuickGelu\nSoftmx")
    listed = read_operator_list(tmp_path / "ops")
    assert listed.has("", "Gelu") and not listed.has("com.microsoft", "Gelu")
    assert listed.has("com.microsoft", "FastGelu") and listed.has("com.microsoft", "QuickGelu")
    assert any("ops:4: onnx has no Softmx; did you mean Softmax?" in w for w in listed.warnings)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "lists no supported ONNX operator"),
        ("Add\nNot supported: Erf", "ops:2: a plain list holds only what is supported"),
        ("Add\nErf is planned", "ops:2: 'is' is no operator"),
        ("|Op|Supported|\n|-|-|\n|Add|Y|\n|Erf|soon|", "ops:4: 'soon' is neither yes nor no"),
        ("|Op|CPU|NPU|\n|-|-|-|\n|Add|Y|N|", "several columns"),
    ],
)
def test_what_is_ambiguous_is_refused(tmp_path, text, message):
    (tmp_path / "ops").write_text(text)
    with pytest.raises(onnx_rules.UsageError, match=message):
        read_operator_list(tmp_path / "ops")
