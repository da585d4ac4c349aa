"""What the runners of RKNN and QNN report: their messages, options and nodes on the CPU."""

import onnx
import pytest
from back_ends import installed_targets, interpreter_of
from support import model, random_feed

import onnx_rules
from onnx_rules.backends.failures import CannotRun
from onnx_rules.errors import UsageError

INSTALLED = installed_targets()
RELU = "g (float[2,4] x) => (float[2,4] y) { y = Relu(x) }"


def needs(name):
    return pytest.mark.skipif(name not in INSTALLED, reason=f"{name} is not installed")


def on(name, *values):
    return pytest.param(name, *values, marks=needs(name))


def nodes_on_cpu(name, text, folder):
    onnx.save(proto := model(text, 18), folder / "m.onnx")
    return INSTALLED[name].runner.run(folder / "m.onnx", random_feed(proto), 120).on_cpu


def rewrite_with(name, options):
    return onnx_rules.rewrite(
        model(RELU, 18), target=name, runner_python=interpreter_of(name), target_options=options
    )


@pytest.mark.parametrize("name", [on("rknn"), on("qnn")])
def test_only_the_nodes_of_this_model_are_said_to_be_on_the_cpu(name, tmp_path):
    text = "g (float[2,4] x) => (float[2,4] y) { r = Relu(x) [odd] y = Asinh(r) }"
    assert nodes_on_cpu(name, text, tmp_path) == ("odd",)
    assert nodes_on_cpu(name, RELU, tmp_path) == ()


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        on(
            "rknn",
            "g (float[2,4] x) => (int64[2,N] y) { [odd] y = NonZero(x) }",
            r"^RuntimeError: The input 0 of NonZero\('odd'\) need to be constant",
        ),
        on(
            "qnn",
            "g (float[1,8,2,2] x) => (float[1,8,1,1] y) {"
            " [odd] y = MaxPool<kernel_shape=[5,5], strides=[5,5], ceil_mode=1>(x) }",
            "^RuntimeError: the HTP does not take the MaxPool odd",
        ),
    ],
)
def test_a_failure_names_the_node(name, text, message, tmp_path):
    with pytest.raises(CannotRun, match=message):
        nodes_on_cpu(name, text, tmp_path)


@pytest.mark.parametrize(
    ("name", "options"), [on("rknn", {"chip": "rk3576"}), on("qnn", {"soc_model": "SM8750"})]
)
def test_another_chip(name, options):
    assert [node.op_type for node in rewrite_with(name, options).graph.node] == ["Relu"]


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        on("rknn", {"chip": "rk9"}, "knows no chip 'rk9'; try rk3562"),
        on("rknn", {"chip": "rv1106"}, "runs only quantized models"),
        on("qnn", {"soc_model": "999"}, "soc_model must name a chip"),
    ],
)
def test_a_wrong_chip(name, options, message):
    with pytest.raises(UsageError, match=message):
        rewrite_with(name, options)
