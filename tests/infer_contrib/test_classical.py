"""The operators of ai.onnx.ml, against real runs."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnxruntime import InferenceSession

from infer_contrib.cases import ML, SIZES, Case, Fed, X, f32, i64, ones, op_of, texts
from oracle.inference import dims_in

ROWS = f32("B", 2)


def ml(op, *inputs, **attributes):
    return Case(op, *inputs, domain=ML, **attributes)


def stump(leaves):
    nodes = dict(treeids=[0] * 3, nodeids=[0, 1, 2], featureids=[0] * 3, values=[0.5] * 3)
    nodes |= dict(modes=["BRANCH_LEQ", "LEAF", "LEAF"], truenodeids=[1, 0, 0], falsenodeids=[2, 0, 0])
    weights = dict(treeids=[0, 0], nodeids=[1, 2], ids=[0, 0], weights=[0.2, 0.8])
    return {f"nodes_{k}": v for k, v in nodes.items()} | {f"{leaves}_{k}": v for k, v in weights.items()}


def svm(classes, **more):
    pairs = classes * (classes - 1) // 2
    vectors = dict(vectors_per_class=[1] * classes, support_vectors=[1.0] * 2 * classes, rho=[0.0] * pairs)
    vectors |= dict(coefficients=[1.0] * classes * (classes - 1), kernel_params=[1.0, 0.0, 3.0], kernel_type="RBF")
    return ml("SVMClassifier", ROWS, classlabels_ints=range(classes), outputs="xx", **vectors, **more)


tensor = numpy_helper.from_array
CLASSICAL = [
    *(ml("ArrayFeatureExtractor", x, i64("L", 2)) for x in (X, f32("S"))),
    ml("Binarizer", X),
    ml("Imputer", ROWS, imputed_value_floats=[0.0]),
    ml("Normalizer", i64("B", 2), norm="L1"),
    ml("Scaler", i64("B", 2), offset=[0.0], scale=[1.0]),
    *(ml("CategoryMapper", x, cats_int64s=[1], cats_strings=["a"]) for x in (i64("B"), texts("B", "S"))),
    ml("LabelEncoder", texts("B"), classes_strings=["a"]),
    ml("LabelEncoder", i64("B"), version=2, keys_int64s=[1], values_floats=[1.0]),
    ml("LabelEncoder", f32("B"), version=2, keys_floats=[1.0], values_strings=["a"]),
    ml(
        "LabelEncoder",
        texts("B"),
        version=4,
        keys_strings=["a"],
        values_tensor=tensor(np.int16([1])),
        default_tensor=tensor(np.int16([0])),
    ),
    ml("FeatureVectorizer", ROWS, f32("B", 3), inputdimensions=[2, 4]),
    ml("FeatureVectorizer", f32("S"), inputdimensions=[4]),
    ml("OneHotEncoder", i64("B", "S"), cats_int64s=[0, 1, 2]),
    ml(
        "LinearClassifier",
        ROWS,
        coefficients=[1.0] * 6,
        intercepts=[0.0] * 3,
        classlabels_strings=list("abc"),
        outputs="xx",
    ),
    *(
        ml("LinearClassifier", x, coefficients=[1.0] * 2, intercepts=[0.0], classlabels_ints=[0, 1], outputs="xx")
        for x in (ROWS, f32(2))
    ),
    ml("LinearRegressor", ROWS, coefficients=[1.0] * 6, intercepts=[0.0] * 3, targets=3),
    svm(2),
    svm(4),
    svm(4, prob_a=[1.0] * 6, prob_b=[0.0] * 6),
    ml(
        "SVMClassifier",
        ROWS,
        coefficients=[1.0] * 8,
        rho=[0.0] * 4,
        kernel_params=[0.0] * 3,
        classlabels_strings=list("abcd"),
        outputs="xx",
    ),
    ml("SVMRegressor", ROWS, coefficients=[1.0] * 2, rho=[0.0], kernel_params=[0.0] * 3),
    ml("TreeEnsembleClassifier", ROWS, classlabels_int64s=[0, 1], outputs="xx", **stump("class")),
    ml("TreeEnsembleClassifier", ROWS, version=3, classlabels_strings=list("abc"), outputs="xx", **stump("class")),
    ml("TreeEnsembleRegressor", Fed(np.float64, ("B", 2)), version=3, n_targets=2, **stump("target")),
    ml(
        "TreeEnsemble",
        ROWS,
        version=5,
        n_targets=2,
        tree_roots=[0],
        nodes_featureids=[0],
        nodes_modes=tensor(np.uint8([0])),
        nodes_splits=tensor(ones(1)),
        nodes_truenodeids=[0],
        nodes_trueleafs=[1],
        nodes_falsenodeids=[1],
        nodes_falseleafs=[1],
        leaf_targetids=[0, 1],
        leaf_weights=tensor(ones(2)),
    ),
]


@pytest.mark.parametrize("case", CLASSICAL, ids=op_of)
def test_dims_hold_in_a_real_run(case, tmp_path):
    case.assert_holds(tmp_path)


SCORES = helper.make_map_type_proto(TensorProto.INT64, helper.make_tensor_type_proto(TensorProto.FLOAT, []))
FROM_MAPS = [
    ml("CastMap", SCORES, cast_to="TO_INT64", map_form="SPARSE", max_map=6),
    ml("CastMap", SCORES, cast_to="TO_STRING", outputs="?"),
    ml("DictVectorizer", SCORES, int64_vocabulary=[0, 1, 2, 3]),
]
TO_MAPS = [ml("ZipMap", ROWS, classlabels_int64s=[3, 4]), ml("ZipMap", ROWS, classlabels_strings=["a", "b"])]


@pytest.mark.parametrize("case", FROM_MAPS, ids=op_of)
def test_tensors_from_maps_hold_in_a_real_run(case, tmp_path):
    path = case.infer(tmp_path)
    graph = onnx.load(path).graph
    rows, columns = dims_in(graph, "out0")
    for scores in ({1: 0.5}, {0: 0.1, 2: 0.2, 3: 0.7}):
        (got,) = InferenceSession(path).run(None, {"in0": scores})
        assert graph.output[0].type.tensor_type.elem_type == helper.np_dtype_to_tensor_dtype(got.dtype)
        assert rows == got.shape[0]
        assert isinstance(columns, str) if case.outputs == "?" else columns == got.shape[1]


@pytest.mark.parametrize("case", TO_MAPS, ids=op_of)
def test_maps_hold_in_a_real_run(case, tmp_path):
    path = case.infer(tmp_path)
    written = onnx.load(path).graph.output[0].type.sequence_type.elem_type.map_type
    assert written.value_type.tensor_type.elem_type == TensorProto.FLOAT
    for sizes in SIZES:
        (got,) = InferenceSession(path).run(None, {"in0": ROWS.array(sizes)})
        assert {type(key) for row in got for key in row} == {
            {TensorProto.INT64: int, TensorProto.STRING: str}[written.key_type]
        }
