"""The records agree with onnx's schemas and with the language's classes."""

import numpy as np
import onnx
import pytest

from onnx_rules.dsl.classes import CLASSES
from onnx_rules.dsl.signatures import LANGUAGE_OPSET, operator_names, signature, versions
from onnx_rules.operators import RECORDS, Trait, having, record_of
from onnx_rules.operators.computation import evaluate
from onnx_rules.operators.decline import Decline
from onnx_rules.operators.record import define


@pytest.mark.parametrize("name", RECORDS)
def test_a_record_speaks_of_what_the_operator_has(name):
    record, history = RECORDS[name], [signature("", name, opset) for opset in versions("", name)]
    parameters = {parameter for version in history for parameter in version.parameters}
    assert history and set(record.changes) <= set(versions("", name)[1:])
    assert set(record.defaults) <= parameters
    for change in record.changes.values():
        assert {*change.renamed, *change.renamed.values()} <= parameters
    for position in {record.sized_by, record.unread} - {None}:
        assert position < len(history[-1].inputs)


@pytest.mark.parametrize("name", CLASSES["elementwise"].members)
def test_every_elementwise_operator_folds_and_has_a_shape(name):
    assert RECORDS[name].kernel and RECORDS[name].shape


@pytest.mark.parametrize("key", CLASSES)
def test_a_class_is_a_trait(key):
    assert having(Trait[key.upper()]) == set(CLASSES[key].members)


def test_an_operator_has_one_record():
    with pytest.raises(AssertionError, match="Relu has a record already"):
        define("Relu")


@pytest.mark.parametrize(
    ("operator", "dtype", "operands", "in_a_model"),
    [
        ("Mul", np.float32, [3e38, 2], np.inf),
        ("Expm1", np.float32, [100], np.inf),
        ("Mul", np.float32, [1e-30, 1e-30], 0),
        ("Add", np.int8, [127, 1], -128),
        ("Mul", np.float16, [300, 300], None),
    ],
)
def test_a_result_out_of_range(operator, dtype, operands, in_a_model):
    inputs = [np.array(operand, dtype) for operand in operands]
    results = evaluate(operator, 29, inputs, {})
    assert (results and results[0]) == in_a_model
    with pytest.raises(Decline, match="flows"):
        evaluate(operator, 29, inputs, {}, is_new=True)


def test_every_standard_operator_says_how_a_changed_size_passes_it():
    schemas = onnx.defs.get_all_schemas_with_history()
    known = {s.name for s in schemas if not s.domain and s.since_version <= LANGUAGE_OPSET}
    assert sorted(name for name in known if record_of(name).sizing is None) == []


def test_configurable_holds_the_operators_with_a_default():
    found = {
        name
        for name in operator_names()
        if (operator := signature("", name)) and not operator.deprecated
        for key, attribute in operator.attributes.items()
        if attribute.default is not None or key in record_of(name).defaults
    }
    left_out = {
        "ConcatFromSequence",
        "DequantizePacked",
        "ImageDecoder",
        "LinearAttention",
        "Unpack",
    }
    assert set(CLASSES["configurable"].members) == found - left_out
