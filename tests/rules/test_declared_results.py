"""The shipped `op` declarations against onnxruntime: its schemas, and the results of its runs."""

import re

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime as ort
import pytest
from onnx import helper
from onnxruntime.capi import _pybind_state as native
from support import run

from onnx_rules.dsl.shipped import shipped_file
from onnx_rules.dsl.signatures import operator_names, signature
from onnx_rules.goals.retyping import Units, retype
from onnx_rules.goals.retyping.onnxruntime_types import FLOAT_PORTS, TAKE_FLOAT16
from onnx_rules.graph.body import Body
from onnx_rules.operators.shapes import dims
from onnx_rules.rewriting.declared import Declarations
from onnx_rules.rules import ROOT
from onnx_rules.storage import from_proto

ML = "ai.onnx.ml"
DECLARED = {
    stated.signature.name: stated
    for path in (ROOT / "_operators").glob("*.rule")
    for stated in shipped_file(path).declarations
    if stated.signature.name != "Erfc"  # neither onnx nor onnxruntime has a schema to compare with
}
EXPERIMENTAL = {"Affine", "Crop", "Scale", "ImageScaler", "ScaledTanh", "ParametricSoftplus"}
SIZES = {"B": 2, "S": 3, "P": 5, "H": 9, "W": 7}
TYPES = {"f": "FLOAT", "h": "FLOAT16", "d": "DOUBLE", "u": "UINT8", "s": "INT8", "i": "INT32"}
TYPES |= {"l": "INT64", "b": "BOOL", "t": "STRING", "n": "UINT4"}

U, S = "f[] u[]", "f[] s[]"  # a scale and a zero point
TREE = """nodes_treeids=[0], nodes_nodeids=[0], nodes_featureids=[0], nodes_values=[0.0],
    nodes_modes=["LEAF"], nodes_truenodeids=[0], nodes_falsenodeids=[0]"""
VOTES = f"{TREE}, class_treeids=[0], class_nodeids=[0], class_ids=[0], class_weights=[1.0]"
LEAVES = f"{TREE}, target_treeids=[0], target_nodeids=[0], target_ids=[0], target_weights=[1.0]"
FOREST = """n_targets=3, tree_roots=[0], nodes_featureids=[0], nodes_modes=uint8[1] {0},
    nodes_splits=double[1] {0}, nodes_truenodeids=[0], nodes_trueleafs=[1], nodes_falsenodeids=[1],
    nodes_falseleafs=[1], leaf_targetids=[0, 1], leaf_weights=double[2] {1, 2}"""
GROUPS = "num_heads=4, kv_num_heads=2"
EMBEDDING_STEPS = "f[] f[] f[] f[] f[] u[] u[] u[] u[] u[]"


def ones(count):
    return [1.0] * count


def vectors(classes):
    pairs = classes * (classes - 1) // 2
    return f"""classlabels_ints={list(range(classes))}, vectors_per_class={[1] * classes},
        support_vectors={ones(2 * classes)}, coefficients={ones(2 * pairs)}, rho={ones(pairs)},
        kernel_params={ones(3)}"""


# A node, its inputs, and for each output its rank, if every size is inferred. `4?2` leaves axis 2
# open and `?` the whole shape; a `-` before either leaves the type open. `_` is an absent value.
# An input is a letter of TYPES with a shape. It holds ones, or is a constant of what follows `=`.
RUNS = [
    ("Affine<alpha=2.0, beta=1.0>", "f[B,4]", "2"),
    ("Scale<scale=2.0>", "f[B,4]", "2"),
    ("ImageScaler<scale=2.0, bias=[1.0, 2.0]>", "f[B,2,H,W]", "4"),
    ("Crop<border=[1, 2, 0, 1]>", "f[B,2,5,4]", "4"),
    ("Crop<border=[1, 2, 0, 0], scale=[2, 3]>", "f[B,2,5,4]", "4"),
    ("ScaledTanh<alpha=2.0, beta=1.0>", "f[B,4]", "2"),
    ("ParametricSoftplus<alpha=2.0, beta=1.0>", "f[B,4]", "2"),
    ("Gelu", "f[B,S,4]", "3"),
    ("BiasGelu", "f[B,S,4] f[4]", "3"),
    ("FastGelu", "f[B,4]", "2"),
    ("FastGelu", "f[B,S,4] f[4]", "3"),
    ("QuickGelu<alpha=1.0>", "f[B]", "1"),
    ("FusedMatMul", "f[B,1,S,4] f[P,4,6]", "4"),
    ("FusedMatMul<transA=1, transB=1>", "f[B,4,S] f[6,4]", "3"),
    ("FusedMatMul<transA=1>", "f[4] f[B,4,6]", "2"),
    ("FusedMatMul<transB=1>", "f[B,S,4] f[4]", "2"),
    ("FusedMatMul<transBatchA=1>", "f[S,B,P,4] f[B,P,4,6]", "4"),
    ("FusedMatMul<transA=1, transBatchA=1, transB=1, transBatchB=1>", "f[4,B,S] f[6,B,4]", "3"),
    ("TransposeMatMul<transA=1, transB=1>", "f[B,4,S] f[6,4]", "3"),
    ('FusedGemm<activation="Relu">', "f[B,4] f[4,6]", "2"),
    ('FusedGemm<activation="Tanh", transA=1, transB=1>', "f[4,B] f[6,4] f[B,1]", "2"),
    ('FusedGemm<activation="LeakyRelu", activation_alpha=0.1>', "f[B,4] f[4,6] f[]", "2"),
    ('FusedConv<activation="Relu">', "f[B,4,H,W] f[6,4,3,2]", "4"),
    ("FusedConv<group=2, strides=[2,3], pads=[1,0,2,1], dilations=[2,1]>", "f[B,4,H,W] f[6,2,3,2] f[6]", "4"),
    ('FusedConv<auto_pad="SAME_UPPER", strides=[2]>', "f[B,4,H] f[6,4,3] _ f[B,6,5]", "3"),
    ('FusedConv<auto_pad="VALID", kernel_shape=[3]>', "h[B,4,H] h[6,4,3]", "3"),
    ("SkipLayerNormalization", "f[B,S,4] f[S,4] f[4]", "3"),
    ("SkipLayerNormalization", "f[B,S,4] f[1,S,4] f[4] f[4] f[4]", "3 3 3 3"),
    ("SkipLayerNormalization", "h[S,4] h[S,4] h[4]=1 _ h[4]=1", "2 _ _ 2"),
    ("SkipSimplifiedLayerNormalization", "f[B,S,4] f[B,S,4] f[4]", "3 _ _ 3"),
    ("SkipSimplifiedLayerNormalization", "h[S,4] h[S,4] h[4] h[4]", "2 2 2 2"),
    ("SimplifiedLayerNormalization", "f[B,S,4] f[4]", "3 3"),
    ("SimplifiedLayerNormalization<axis=1>", "h[B,3,4] h[3,4]", "3 3"),
    ("EmbedLayerNormalization", "i[B,S] _ f[9,4] f[8,4] _ f[4] f[4]", "3 1"),
    ("EmbedLayerNormalization<mask_index_type=1>", "i[B,S] i[B,S] f[9,4] f[8,4] f[2,4] f[4] f[4] i[B,S] i[1,S]", "3 1 3"),
    ("EmbedLayerNormalization<mask_index_type=0>", "i[B,S] _ f[9,4] f[8,4] _ f[4] f[4]", "3 ? 3"),
    ("MoE<k=1>", "f[B,3,8] f[6,2] f[2,16,8] _ f[2,8,16]", "3"),
    ("Trilu<upper=0>", "l[B,S,4] l[]", "3"),
    ("Inverse", "f[B,1,1]", "3"),
    ("CDist", "d[B,4] d[S,4]", "2"),

    ("Attention<num_heads=2>", "f[B,S,6] f[6,24] f[24]", "3"),
    ("Attention<num_heads=2>", "f[B,S,8] f[8,24] f[24] i[B] _ f[1,2,S,S]", "3 5"),
    ("Attention<num_heads=2, unidirectional=1>", "f[B,S,8] f[8,24] f[24] _ f[2,B,2,P,4]", "3 5"),
    ("Attention<num_heads=2, qkv_hidden_sizes=[8,8,14]>", "f[B,S,6] f[6,30] f[30]", "3 5?4"),
    ("Attention<num_heads=2, qkv_hidden_sizes=[8,8,8]>", "f[B,S,6] f[6,24] f[24]", "3 5"),
    ("QAttention<num_heads=2>", "u[B,S,6] s[6,24] f[24] f[] f[]", "3"),
    ("QAttention<num_heads=2, unidirectional=1>", "u[B,S,8] u[8,24] f[24] f[] f[] _ u[] u[] f[2,B,2,P,4]", "3 5"),
    ("MultiHeadAttention<num_heads=2>", "f[B,S,8] f[B,P,8] f[B,P,12]", "3"),
    ("MultiHeadAttention<num_heads=2>", "f[B,S,8] f[B,P,8] f[B,P,12] f[28] i[B,P] f[B,1,S,P]", "3 4 4"),
    ("MultiHeadAttention<num_heads=2>", "f[B,S,8] f[B,S,8] f[B,S,8] _ _ _ f[B,2,P,4] f[B,2,P,4]", "3 4 4"),
    ("MultiHeadAttention<num_heads=2>", "f[B,S,8] f[B,2,P,4] f[B,2,P,4]", "3 ? ?"),
    ("MultiHeadAttention<num_heads=2>", "f[B,1,8] f[B,1,8] f[B,1,8] _ _ _ f[B,2,P,4] f[B,2,P,4] i[1]=2 i[B,1,P]=0", "3 4?2 4?2"),
    (f"GroupQueryAttention<{GROUPS}>", "f[B,S,32] f[B,S,16] f[B,S,16] _ _ i[2]=2 i[]=3", "3 4?2 4?2"),
    (f"GroupQueryAttention<{GROUPS}>", "f[B,1,64] _ _ f[B,2,P,8] f[B,2,P,8] i[2]=5 i[]=6", "3 4?2 4?2"),
    (f"GroupQueryAttention<{GROUPS}, do_rotary=1, qk_output=1>", "h[B,1,64] h[B,1,32] h[B,1,32] h[B,2,P,16] h[B,2,P,16] i[2]=2 i[]=3 h[9,8] h[9,8]", "3 4?2 4?2 ?"),
    (f'GroupQueryAttention<{GROUPS}, k_quant_type="PER_TENSOR", v_quant_type="PER_TENSOR", kv_cache_bit_width=4>', "f[B,1,64] _ _ u[B,2,P,4] u[B,2,P,4] i[2]=5 i[]=6 _ _ _ _ _ f[1] f[1]", "3 4?23 4?23"),
    ("RotaryEmbedding", "f[B,S,8] l[B,S] f[9,2] f[9,2]", "3"),
    ("RotaryEmbedding<interleaved=1>", "f[B,2,S,4] l[1] f[9,2] f[9,2]", "4"),
    ("RotaryEmbedding", "f[B,2,S,4] l[B,S] f[9,2] f[9,2]", "4"),

    ("QuantizeLinear", "f[B,4] f[]", "2"),
    ("QuantizeLinear<axis=1>", "f[B,4] f[4] s[4]", "2"),
    ("DequantizeLinear", "s[B,4] f[]", "2"),
    ("DequantizeLinear<axis=1>", "u[B,4] f[4] u[4]", "2"),
    ("QLinearAdd", f"u[B,1,4] {U} u[S,1] {U} {U}", "3"),
    ("QLinearMul", f"s[4] {S} s[B,S,1] {S} {S}", "3"),
    ("QLinearWhere", f"b[B,1,1] u[S,1] {U} u[4] {U} {U}", "3"),
    ("QLinearLeakyRelu<alpha=0.1>", f"s[B,4] {S} {S}", "2"),
    ("QLinearSigmoid", "u[B,4] f[] _ f[] _", "2"),
    ("QLinearSoftmax<axis=1, opset=13>", f"u[B,4,S] {U} {U}", "3"),
    ("QLinearConcat<axis=-1>", f"{U} u[B,S] {U} u[B,4] {U} u[B,P] {U}", "2"),
    ("QLinearConv<strides=[2,1]>", f"u[B,4,H,W] {U} s[6,4,3,2] {S} {U}", "4"),
    ("QLinearConv<channels_last=1, group=2, pads=[1,0,2,1]>", f"u[B,H,W,4] {U} u[6,2,3,2] {U} {U} i[6]", "4"),
    ("QLinearAveragePool<kernel_shape=[2,3], strides=[2,2], pads=[1,0,0,1]>", f"u[B,4,H,W] {U} {U}", "4"),
    ("QLinearAveragePool<kernel_shape=[2,2], strides=[2,4], ceil_mode=1, channels_last=1>", f"s[B,H,W,4] {S} {S}", "4"),
    ("QLinearAveragePool<kernel_shape=[2], strides=[2], pads=[1,1], ceil_mode=1>", f"u[B,4,H] {U} {U}", "3"),
    ('QLinearAveragePool<kernel_shape=[3], strides=[2], auto_pad="SAME_LOWER">', f"u[B,4,H] {U} {U}", "3"),
    ("QLinearGlobalAveragePool", f"u[B,4,H,W] {U} {U}", "4"),
    ("QLinearGlobalAveragePool<channels_last=1>", f"s[B,H,4] {S} {S}", "3"),
    ("NhwcMaxPool<kernel_shape=[3,2], strides=[2,2], dilations=[2,1]>", "u[B,H,W,4]", "4"),
    ("NhwcMaxPool<kernel_shape=[2,2], strides=[2,4], pads=[1,0,1,0], ceil_mode=1>", "s[B,H,W,4]", "4"),
    ("QGemm", f"u[B,4] {U} s[4,6] {S}", "2"),
    ("QGemm<transA=1, transB=1>", f"u[4,B] {U} u[6,4] f[6] u[6] i[6] {U}", "2"),
    ("DynamicQuantizeMatMul", "f[B,S,4] s[4,6] f[]", "3"),
    ("DynamicQuantizeMatMul", "f[4] u[4,6] f[6] u[6] f[6]", "1"),
    ("MatMulIntegerToFloat", "u[B,1,S,4] s[P,4,6] f[] f[]", "4"),
    ("MatMulIntegerToFloat", "u[B,4] u[4,6] f[] f[6] u[] u[6] f[6]", "2"),
    ("DynamicQuantizeLSTM<hidden_size=6>", "f[S,B,4] u[1,4,24] u[1,6,24] _ _ _ _ _ f[1] u[1] f[1] u[1]", "4 3 3"),
    ('DynamicQuantizeLSTM<hidden_size=6, direction="bidirectional">', "f[S,B,4] s[2,4,24] s[2,6,24] f[2,48] i[B] f[2,B,6] f[2,B,6] _ f[2] s[2]=0 f[2] s[2]=0", "_ 3"),
    ("QEmbedLayerNormalization", f"i[B,S] i[B,S] u[9,4] u[8,4] u[2,4] u[4] u[4] i[B,S] {EMBEDDING_STEPS}", "3 1"),
    ("MatMulNBits<K=32, N=6, block_size=16>", "f[B,S,32] u[6,2,8]=1 f[6,2]=1", "3"),
    ("MatMulNBits<K=32, N=6, block_size=32, bits=8, accuracy_level=4>", "h[32] u[6,1,32]=1 h[6,1]=1 u[6,1]=1 _ h[6]=1", "1"),
    ("MatMulBnb4<K=32, N=6, block_size=16, quant_type=1>", "f[B,S,32] u[96] f[12]", "3"),
    ("MatMulBnb4<K=32, N=6, block_size=16, quant_type=0, transB=0>", "f[B,6] u[96] f[12]", "2"),
    ("GatherBlockQuantized<block_size=16>", "u[9,16]=1 l[B,S] f[9,2]=1", "3"),
    ("GatherBlockQuantized<block_size=16, bits=2>", "u[9,8]=1 l[] f[9,2]=1", "1"),
    ("GatherBlockQuantized<block_size=16, bits=8>", "u[9,32]=1 i[B] h[9,2]=1 u[9,2]=1", "2"),
    ("GatherBlockQuantized<block_size=16, gather_axis=-2, quantize_axis=2>", "n[4,9,32]=1 l[B,S] f[4,9,2]=1", "4"),
    ('QMoE<activation_type="swiglu", swiglu_fusion=1>', "f[B,3,16] f[6,2] u[2,32,8] f[2,32] _ u[2,16,8] f[2,16]", "3"),

    ("Binarizer", "f[B,4]", "2"),
    ("Imputer<imputed_value_int64s=[1]>", "l[B,4]", "2"),
    ("Normalizer", "d[B,4]", "2"),
    ("Normalizer", "l[4]", "1"),
    ("Scaler<offset=[1.0], scale=[2.0]>", "l[B,4]", "2"),
    ('CategoryMapper<cats_int64s=[1], cats_strings=["a"]>', "l[B,S]", "2"),
    ('CategoryMapper<cats_int64s=[1], cats_strings=["a"]>', "t[B]", "1"),
    ('LabelEncoder@1<classes_strings=["a"]>', "t[B]", "1"),
    ('LabelEncoder@1<classes_strings=["a"]>', "l[B]", "1"),
    ("LabelEncoder<keys_int64s=[1], values_int64s=[2]>", "l[B,S]", "2"),
    ('LabelEncoder<keys_strings=["a"], values_floats=[2.0]>', "t[B]", "1"),
    ('LabelEncoder<keys_floats=[1.0], values_strings=["a"]>', "f[B]", "1"),
    ("LabelEncoder@4<keys_int64s=[1], values_tensor=double[1] {2}, default_tensor=double[1] {0}>", "l[B]", "1"),
    ("OneHotEncoder<cats_int64s=[1,2,3,4]>", "l[B,S]", "3"),
    ('OneHotEncoder<cats_strings=["a"]>', "t[B]", "2"),
    ("ArrayFeatureExtractor", "d[B,S,4] l[P]", "3"),
    ("ArrayFeatureExtractor", "f[B,4] l[S,P]", "2"),
    ("ArrayFeatureExtractor", "f[B,4] l[]", "2"),
    ("ArrayFeatureExtractor", "t[4] l[P]", "?"),
    ("FeatureVectorizer<inputdimensions=[4,3]>", "l[B,4] l[B,2]", "2"),
    ("FeatureVectorizer<inputdimensions=[4]>", "f[4]", "2"),
    (f"LinearRegressor<coefficients={ones(4)}>", "f[4]", "2"),
    (f"LinearRegressor<coefficients={ones(12)}, intercepts={ones(3)}, targets=3>", "f[B,4]", "2"),
    (f"SVMRegressor<coefficients={ones(4)}, rho=[1.0], kernel_params={ones(3)}>", "f[B,4]", "2"),
    (f"TreeEnsembleRegressor<{LEAVES}, n_targets=3>", "d[B,4]", "2"),
    (f"TreeEnsembleRegressor<{LEAVES}, n_targets=1>", "f[B,4]", "2"),
    (f"TreeEnsembleRegressor@1<{LEAVES}, n_targets=2>", "f[4]", "2"),
    (f"TreeEnsemble@5<{FOREST}>", "d[B,4]", "2"),
    (f"LinearClassifier<coefficients={ones(12)}, intercepts={ones(3)}, classlabels_ints=[0,1,2]>", "d[B,4]", "1 2"),
    (f'LinearClassifier<coefficients={ones(4)}, intercepts=[1.0], classlabels_strings=["a","b"]>', "f[4]", "1 2"),
    (f"LinearClassifier<coefficients={ones(8)}, intercepts={ones(2)}, classlabels_ints=[0,1]>", "f[B,4]", "1 2"),
    (f"SVMClassifier<{vectors(2)}>", "f[B,2]", "1 2"),
    (f"SVMClassifier<{vectors(4)}>", "f[B,2]", "1 2"),
    (f"SVMClassifier<{vectors(4)}, prob_a={ones(6)}, prob_b={ones(6)}>", "f[2]", "1 2"),
    (f'SVMClassifier<coefficients={ones(8)}, rho=[1.0], kernel_params={ones(3)}, classlabels_strings=["a","b","c","d"]>', "f[B,2]", "1 2"),
    (f"TreeEnsembleClassifier<{VOTES}, classlabels_int64s=[0,1]>", "f[B,4]", "1 2"),
    (f'TreeEnsembleClassifier<{VOTES}, classlabels_strings=["a","b","c"]>', "d[B,4]", "1 2"),
]  # fmt: skip

# These have no kernel for the CPU, so onnxruntime's own inference stands in for a run.
INFERRED = [
    ("BiasAdd", "f[B,S,4] f[4] f[B,S,4]", "3"),
    ("BiasSoftmax<is_inner_broadcast=0>", "h[B,S,4] h[1,S,4]", "3"),
    ("BiasSplitGelu", "f[B,S,8] f[8]", "3"),
    ("GemmFastGelu", "f[B,S,4] f[4,6] f[6]", "3"),
    ("GroupNorm<activation=0, groups=2>", "h[B,H,W,4] f[4] f[4]", "4"),
    ("SkipGroupNorm<activation=1, groups=2>", "h[B,H,W,4] f[4] f[4] h[B,4] h[4]", "4 4"),
    ("NhwcConv<strides=[2,1], group=2>", "f[B,H,W,4] f[6,3,2,2] f[6]", "4"),
    ("MultiHeadAttention<num_heads=2>", "h[B,S,2,3,4]", "3"),
    ("MultiHeadAttention<num_heads=2>", "h[B,S,8] h[B,P,2,2,4]", "3"),
    ("QLinearReduceMean<axes=[1], keepdims=0>", f"u[B,S,4] {U} {U}", "2"),
    ("QLinearReduceMean<axes=[-1,0], keepdims=1>", f"u[B,S,4] {U} {U}", "3"),
]

# Nodes whose operands do not fit together.
MISFITS = [
    ("BiasGelu", "f[B,4] f[3]"),
    ("BiasGelu", "f[B,4] f[1]"),
    ("BiasGelu", "f[B,4] f[1,4]"),
    ("FastGelu", "f[B,4] f[1]"),
    ("FastGelu", "f[B,4] f[]"),
    ("FusedMatMul<transB=1>", "f[B,4] f[4,6]"),
    ("FusedMatMul", "f[2,S,4] f[3,4,6]"),
    ("TransposeMatMul<transA=1>", "f[3,4] f[4,6]"),
    ('FusedGemm<activation="Relu">', "f[B,4] f[5,6]"),
    ('FusedGemm<activation="Relu">', "f[B,S,4] f[4,6]"),
    ('FusedGemm<activation="Relu">', "f[4] f[4,6]"),
    ('FusedGemm<activation="Relu">', "f[B,4] f[4]"),
    ('FusedGemm<activation="Relu">', "f[B,4] d[4,6]"),
    ('FusedGemm<activation="Relu", beta=0.0>', "f[B,4] f[4,6] f[4]"),
    ('FusedGemm<activation="Relu">', "f[B,4] f[4,6] f[1,1,6]"),
    ("FusedConv", "f[B,4,H,W] f[6,3,3,3]"),
    ("FusedConv", "f[B,4,H] f[6,4,3] _ f[1,B,6,7]"),
    ("SkipLayerNormalization", "f[B,S,4] f[B,S,4] f[1]"),
    ("SkipLayerNormalization", "h[B,S,4] h[B,S,4] h[4]=1 h[8]=1"),
    ("SkipLayerNormalization", "f[4] f[4] f[4]"),
    ("SkipSimplifiedLayerNormalization", "f[B,B,S,4] f[B,B,S,4] f[4]"),
    ("EmbedLayerNormalization", "i[S] _ f[9,4] f[8,4] _ f[4] f[4]"),
    ("SkipLayerNormalization", "f[B,S,4] f[B,1,4] f[4]"),
    ("SkipLayerNormalization", "f[B,1,4] f[4] f[4]"),
    ("SkipSimplifiedLayerNormalization", "f[B,S,4] f[1,P,4]=1 f[4]"),
    ("EmbedLayerNormalization", "i[B,S] i[1,S] f[9,4] f[8,4] f[2,4] f[4] f[4]"),
    ("EmbedLayerNormalization", "i[B,S] _ f[9,4] f[8,4] _ f[4] f[4] i[B,P]"),
    ("EmbedLayerNormalization", "i[B,S] _ f[9,4] f[8,4] _ f[4] f[4] _ i[1,P]"),
    ("QEmbedLayerNormalization", f"i[B,S] i[B,S] u[9,4] u[8,4] u[2,4] u[4] u[4] i[1,S] {EMBEDDING_STEPS}"),
    ("Attention<num_heads=2>", "f[B,S,8] f[8,24] f[24] _ _ f[1,2,P,S]"),
    ("MultiHeadAttention<num_heads=2>", "f[B,S,8] f[B,P,8] f[B,P,8] _ _ f[1,1,P,P]"),
    ("RotaryEmbedding", "f[B,S,8] l[B,P] f[9,2] f[9,2]"),
    ("RotaryEmbedding", "f[B,2,S,4] l[B] f[9,2] f[9,2]"),
    ("CDist", "f[B,4] f[S,3]"),
    ("Attention<num_heads=2>", "f[B,S,6] f[8,24] f[24]"),
    ("QAttention<num_heads=2>", "u[S,6] s[6,24] f[24] f[] f[]"),
    ("MultiHeadAttention<num_heads=2>", "f[B,2,S,4] f[B,2,S,4] f[B,2,S,4]"),
    (f"GroupQueryAttention<{GROUPS}>", "f[S,64] _ _ _ _ i[1]=2 i[]=3"),
    ("QLinearAdd", f"u[B,4] {U} u[3] {U} {U}"),
    ("QLinearConcat<axis=0>", f"{U} u[B,4] {U} u[B,3] {U}"),
    ("QLinearConv<channels_last=1>", f"u[B,4,9,7] {U} u[6,4,3,2] {U} {U}"),
    ("QGemm", f"u[B,S,4] {U} s[4,6] {S}"),
    ("QGemm", f"u[4] {U} s[4,6] {S}"),
    ("DynamicQuantizeMatMul", "f[B,4] s[5,6] f[]"),
    ("DynamicQuantizeLSTM<hidden_size=6>", "f[S,4] u[1,4,24] u[1,6,24] _ _ _ _ _ f[1] u[1] f[1] u[1]"),
    ("MatMulNBits<K=32, N=6, block_size=16>", "f[B,30] u[6,2,8]=1 f[6,2]=1"),
    ("MatMulBnb4<K=32, N=6, block_size=16, quant_type=1, transB=0>", "f[B,32] u[96] f[12]"),
]  # fmt: skip

OF_MAPS = [
    ("DictVectorizer<int64_vocabulary=[1,2,3]>", "-2"),
    ("CastMap", "?"),
    ('CastMap<cast_to="TO_INT64", map_form="SPARSE", max_map=4>', "?"),
    ('CastMap<cast_to="TO_STRING">', "?"),
]


def name_of(call):
    return re.match(r"\w+", call)[0]


def build(call, inputs, outputs, symbolic=False):
    """A model of one node, whose outputs have no annotation, and a feed for it."""
    graph, feed, names = helper.make_graph([], "g", [], []), {}, []
    for index, text in enumerate(inputs.split()):
        names.append(name := "" if text == "_" else f"x{index}")
        if not name:
            continue
        letter, axes, value = re.fullmatch(r"(\w)\[(.*)\]=?(.*)", text).groups()
        dtype = ir.DataType[TYPES[letter]]
        written = [axis if axis in SIZES else int(axis) for axis in axes.split(",") if axis]
        shape = [SIZES.get(axis, axis) for axis in written]
        array = np.full(shape, "a" if letter == "t" else int(value or 1), dtype.numpy())
        if value:
            graph.initializer.append(onnx.numpy_helper.from_array(array, name))
        else:
            feed[name] = array
            graph.input.append(
                helper.make_tensor_value_info(name, dtype, written if symbolic else shape)
            )
    operator, version, attributes = re.fullmatch(r"(\w+)@?(\d*)(.*)", call, re.DOTALL).groups()
    node = onnx.parser.parse_node(f"y = {operator}{attributes}()")
    node.domain = DECLARED[operator].signature.domain
    node.input[:] = names
    node.output[:] = ["" if text == "_" else f"y{i}" for i, text in enumerate(outputs.split())]
    graph.node.append(node)
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in node.output if name)
    standard = 9 if operator in EXPERIMENTAL else 21
    opsets = {"": standard, "com.microsoft": 1, ML: int(version or 3)}
    imports = [helper.make_opsetid(*pair) for pair in opsets.items()]
    return helper.make_model(graph, opset_imports=imports, ir_version=10), feed


def facts_of(loaded):
    facts = Body(loaded, declared=Declarations()).facts
    return [facts.of(value) for value in loaded.graph.outputs]


def assert_inferred(loaded, outputs, results):
    """`results` has the true type and shape of each output."""
    numbers = {dims.atom_of(dims.named(name)): size for name, size in SIZES.items()}
    substitute = dims.substitution(numbers.get)

    def at_sizes(size):
        return substitute(dims.by_name(size))

    stated = [text for text in outputs.split() if text != "_"]
    for text, fact, (dtype, shape) in zip(stated, facts_of(loaded), results, strict=True):
        assert not fact.invalid
        assert fact.dtype == (None if text.startswith("-") else dtype)
        text = text.removeprefix("-")
        if text == "?":
            assert fact.shape is None
            continue
        rank, _, left_open = text.partition("?")
        sizes = [size if isinstance(size, int) else None for size in map(at_sizes, fact.shape)]
        assert len(shape) == int(rank)
        assert sizes == [None if str(i) in left_open else size for i, size in enumerate(shape)]


def results_of(proto, feed):
    return [(ir.DataType.from_numpy(array.dtype), array.shape) for array in run(proto, feed)]


def cases(rows):
    return [pytest.param(*row, id=name_of(row[0])) for row in rows]


@pytest.mark.parametrize(("call", "inputs", "outputs"), cases(RUNS))
def test_a_run_gives_what_is_inferred(call, inputs, outputs):
    results = results_of(*build(call, inputs, outputs, symbolic=True))
    for symbolic in (False, True):
        assert_inferred(ir.from_proto(build(call, inputs, outputs, symbolic)[0]), outputs, results)


@pytest.mark.parametrize(("call", "inputs", "outputs"), cases(INFERRED))
def test_onnxruntime_infers_the_same(call, inputs, outputs):
    proto = build(call, inputs, outputs)[0]
    # Not initialized, a session has resolved its graph and has not yet looked for kernels.
    session = native.InferenceSession(ort.SessionOptions(), proto.SerializeToString(), False, False)
    results = [(ir.DataType[y.type[7:-1].upper()], y.shape) for y in session.outputs_meta]
    for symbolic in (False, True):
        assert_inferred(ir.from_proto(build(call, inputs, outputs, symbolic)[0]), outputs, results)


@pytest.mark.parametrize(("call", "outputs"), cases(OF_MAPS))
def test_operators_that_read_a_map(call, outputs):
    proto = build(call, "f[]", outputs)[0]
    kind = proto.graph.input[0].type
    kind.CopyFrom(helper.make_map_type_proto(onnx.TensorProto.INT64, kind))
    results = results_of(proto, {"x0": {1: 0.5, 2: 1.5}})
    assert_inferred(from_proto(proto), outputs, results)


@pytest.mark.parametrize(("call", "inputs"), cases(MISFITS))
def test_what_does_not_fit_does_not_run(call, inputs):
    proto, feed = build(call, inputs, "? ?" if "EmbedLayer" in call else "?")
    assert facts_of(ir.from_proto(proto))[0].invalid
    with pytest.raises((native.Fail, native.InvalidArgument, native.RuntimeException)):
        run(proto, feed)


def test_every_declaration_has_a_case():
    assert {name_of(row[0]) for row in [*RUNS, *INFERRED, *OF_MAPS]} == set(DECLARED)


def test_every_operator_of_ai_onnx_ml_that_gives_a_tensor_is_declared():
    assert set(operator_names(ML)) - set(DECLARED) == {"ZipMap"}


@pytest.mark.parametrize(("call", "inputs", "outputs"), cases([*RUNS, *INFERRED]))
def test_inputs_of_unknown_rank_are_no_misfit_and_keep_the_type(call, inputs, outputs):
    loaded = ir.from_proto(build(call, inputs, outputs)[0])
    types = [fact.dtype for fact in facts_of(loaded)]
    for value in loaded.graph.inputs:
        value.shape = None
        assert [(fact.dtype, fact.invalid) for fact in facts_of(loaded)] == [
            (t, False) for t in types
        ]


SCHEMAS = {(schema.domain, schema.name): schema for schema in native.get_all_operator_schema()}


@pytest.mark.parametrize("name", sorted(DECLARED))
def test_signature(name):
    ours = DECLARED[name].signature
    if ours.domain == ML:
        theirs = signature(ML, name)
        assert ours.attributes.items() <= theirs.attributes.items()
        assert (len(ours.inputs), len(ours.outputs)) == (len(theirs.inputs), len(theirs.outputs))
        return
    schema = SCHEMAS[ours.domain, name]
    assert DECLARED[name].pure
    for ports, formals in ((ours.inputs, schema.inputs), (ours.outputs, schema.outputs)):
        options = [
            "Variadic" if p.variadic else "Optional" if p.optional else "Single" for p in ports
        ]
        assert options == [formal.option.name for formal in formals]
    assert ours.attributes.keys() == schema.attributes.keys()
    for key, formal in schema.attributes.items():
        attribute, stored = (
            ours.attributes[key],
            onnx.AttributeProto.FromString(formal._default_value),
        )
        assert (attribute.type.name, attribute.required) == (formal.type.name, formal.required)
        if attribute.default is None:
            assert not stored.type
        else:
            written = helper.make_attribute(key, attribute.default)
            assert helper.get_attribute_value(written) == helper.get_attribute_value(stored)


@pytest.mark.parametrize("name", sorted(n for n, d in DECLARED.items() if d.signature.domain != ML))
def test_the_ports_that_take_float16(name):
    ours = DECLARED[name].signature
    schema = SCHEMAS[ours.domain, name]
    pairs = zip((*ours.inputs, *ours.outputs), (*schema.inputs, *schema.outputs), strict=True)
    floats = {port.name: formal.types for port, formal in pairs if "tensor(float)" in formal.types}
    halves = {port for port, types in floats.items() if "tensor(float16)" in types}
    assert halves == (floats.keys() - FLOAT_PORTS if str(ours) in TAKE_FLOAT16 else set())


def is_convertible(call, inputs, outputs):
    """With transB=0, the CPU kernel of MatMulBnb4 leaves most of its result unwritten."""
    name = str(DECLARED[name_of(call)].signature)
    return name in TAKE_FLOAT16 and re.search(r"[fh]\[", inputs) and "transB=0" not in call


@pytest.mark.parametrize(
    ("call", "inputs", "outputs"), cases(row for row in RUNS if is_convertible(*row))
)
def test_a_node_computes_the_same_in_the_other_float_type(call, inputs, outputs):
    proto, feed = build(call, inputs, outputs)
    types = [ir.DataType.FLOAT, ir.DataType.FLOAT16]
    old, new = reversed(types) if "h[" in inputs else types
    loaded = ir.from_proto(proto)
    units = Units(loaded, old, new, Declarations())
    assert len(units) == 1 and retype(units, list(units)) > 0
    got, want = (run(model, feed)[0] for model in (ir.to_proto(loaded), proto))
    assert got.dtype == want.dtype
    np.testing.assert_allclose(got, want, rtol=1e-2, atol=1e-3)
