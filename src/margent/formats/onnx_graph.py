"""Models as ONNX graphs.

They use the standard operators in float64. ONNX's own SVM operators work in float32, and cover fewer models.
"""

from typing import Any

import numpy as np
import scipy.sparse as sp
from onnx import ModelProto, TensorProto, helper, numpy_helper

from margent.estimators.linear import LinearEstimator
from margent.estimators.novelty import NoveltyDetector
from margent.formats.preprocessing import Columns, SparseColumns
from margent.formats.table_model import TableModel
from margent.machines.calibration import LEAST_PAIR_PROBABILITY
from margent.machines.model import Model

_OPSET, _ML_OPSET, _IR_VERSION = 18, 3, 9
_MOST_VALUES = 2**27  # in one constant; a protobuf holds 2 GB
_FLOAT32_OFFSET = 1e3  # a column's offset over its spread, beyond which float32 input would lose digits that matter


class _Graph:
    def __init__(self) -> None:
        self.nodes, self.constants, self.inputs, self.outputs = list[Any](), list[Any](), list[Any](), list[Any]()

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Add a node, and return its value's name. Inputs that are not names become constants."""
        names = [own if isinstance(own, str) else self._constant(own) for own in inputs]
        self.nodes.append(helper.make_node(operator, names, [f"margent/value{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def _constant(self, value: Any) -> str:
        self.constants.append(numpy_helper.from_array(np.asarray(value), f"margent/constant{len(self.constants)}"))
        return self.constants[-1].name

    def input(self, name: str, kind: int, width: int) -> str:
        self.inputs.append(helper.make_tensor_value_info(name, kind, ["rows", width]))
        return name if kind == TensorProto.STRING else self("Cast", name, to=TensorProto.DOUBLE)

    def output(self, name: str, value: str, kind: int, *width: int) -> None:
        self.nodes.append(helper.make_node("Identity", [value], [name]))
        self.outputs.append(helper.make_tensor_value_info(name, kind, ["rows", *width]))

    def indicator(self, condition: str) -> str:
        return self("Cast", condition, to=TensorProto.DOUBLE)

    def row_sums(self, matrix: str) -> str:
        return self("ReduceSum", matrix, [1])


def _dense(matrix: Any) -> np.ndarray:
    if np.prod(matrix.shape, dtype=float) > _MOST_VALUES:
        raise ValueError(
            f"ONNX has no sparse operators, and a dense matrix of shape {matrix.shape} is too large for it."
        )
    return matrix.toarray() if sp.issparse(matrix) else np.asarray(matrix)


def _input_type(offsets: Any, spreads: Any) -> int:
    return TensorProto.DOUBLE if (np.abs(offsets) > _FLOAT32_OFFSET * np.asarray(spreads)).any() else TensorProto.FLOAT


def to_onnx(estimator: Any, table: TableModel | None) -> ModelProto:
    graph = _Graph()
    if table is None:
        vectors = getattr(estimator, "support_vectors_", np.empty(0))
        has_rows = not sp.issparse(vectors) and vectors.size
        kind = _input_type(vectors.mean(axis=0), vectors.std(axis=0).max()) if has_rows else TensorProto.FLOAT
        X = graph.input("X", kind, estimator.n_features_in_)
    else:
        X = _features(graph, table.columns)
    if isinstance(estimator, LinearEstimator):
        scores = graph(
            "Add", graph("MatMul", X, np.atleast_2d(_dense(estimator.coef_)).T), np.asarray(estimator.intercept_)
        )
    else:
        scores = _scores(graph, estimator._model, X)
    if hasattr(estimator, "classes_"):
        _classify(graph, estimator, scores)
    elif isinstance(estimator, NoveltyDetector):
        _detect(graph, estimator, X, scores)
    else:
        scores = scores if table is None else graph("Add", graph("Mul", scores, table.target_scale), table.target_mean)
        graph.output("prediction", graph("Reshape", scores, [-1]), TensorProto.DOUBLE)
    opsets = [helper.make_opsetid("", _OPSET), helper.make_opsetid("ai.onnx.ml", _ML_OPSET)]
    body = helper.make_graph(graph.nodes, "margent", graph.inputs, graph.outputs, graph.constants)
    return helper.make_model(body, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="margent")


def _features(graph: _Graph, columns: Columns | SparseColumns) -> str:
    if isinstance(columns, SparseColumns):
        first = min(1, int(columns.indices[0]))
        X = graph.input("X", TensorProto.FLOAT, int(columns.indices[-1]) + 1 - first)
        return graph("Div", graph("Gather", X, columns.indices - first, axis=1), columns.scales)
    if {"prediction", "scores", "probabilities"} & set(columns.names) and columns.categories:
        raise ValueError("ONNX needs inputs and outputs to differ in name, and a column is named like an output.")
    parts = []
    if columns.numbers:
        names, fills, means, scales = map(np.array, zip(*columns.numbers, strict=True))
        kind = _input_type(means, scales)
        X = (
            graph("Concat", *(graph.input(str(name), kind, 1) for name in names), axis=1)
            if columns.categories
            else graph.input("X", kind, names.size)
        )
        parts.append(graph("Div", graph("Sub", graph("Where", graph("IsNaN", X), fills, X), means), scales))
    for name, levels in columns.categories:
        keys = {
            "keys_strings": [level or "" for level in levels],
            "values_int64s": range(len(levels)),
            "default_int64": -1,
        }
        codes = graph("LabelEncoder", graph.input(name, TensorProto.STRING, 1), domain="ai.onnx.ml", **keys)
        parts.append(graph.indicator(graph("Equal", codes, np.arange(len(levels)))))
    return graph("Concat", *parts, axis=1)


def _scores(graph: _Graph, model: Model, X: str) -> str:
    if model.normals is not None:
        return graph("Add", graph("MatMul", X, _dense(model.normals).T), model.intercepts)
    if not model.support.size:
        return graph("Add", graph("Mul", graph.row_sums(X), 0.0), model.intercepts)
    kernel, (rows, machines, values) = model.kernel, model.coefficients
    if kernel.function == "precomputed":
        K = graph("Gather", X, model.support, axis=1)
    elif kernel.function == "rbf":
        centre = _dense(model.vectors).mean(axis=0)
        X, vectors = graph("Sub", X, centre), _dense(model.vectors) - centre
        norms = graph("Add", graph.row_sums(graph("Mul", X, X)), (vectors**2).sum(axis=1))
        K = graph("Exp", graph("Mul", graph("Add", norms, graph("MatMul", X, -2 * vectors.T)), -kernel.gamma))
    elif kernel.function == "laplacian":
        raise ValueError(
            "ONNX cannot express the laplacian kernel without a copy of each row for every support vector."
        )
    else:
        K = _of_scaled_products(graph, model, graph("MatMul", X, kernel.gamma * _dense(model.vectors).T))
    coefs = _dense(sp.coo_array((values, (rows, machines)), shape=(model.support.size, model.intercepts.size)))
    return graph("Add", graph("MatMul", K, coefs), model.intercepts)


def _of_scaled_products(graph: _Graph, model: Model, products: str) -> str:
    inner = graph("Add", products, model.kernel.coef0)
    return graph("Pow", inner, float(model.kernel.degree)) if model.kernel.function == "poly" else graph("Tanh", inner)


def _detect(graph: _Graph, estimator: Any, X: str, scores: str) -> None:
    boundary, model = estimator._boundary, estimator._model
    if boundary.is_ball and model.normals is not None:
        gaps = graph("Sub", X, _dense(estimator.dual_coef_ @ estimator.support_vectors_))
        scores = graph("Sub", -boundary.offset, graph.row_sums(graph("Mul", gaps, gaps)))
    elif boundary.is_ball:
        own: Any = boundary.constant_diagonal
        if not own:
            squares = graph("Mul", graph("Mul", X, model.kernel.gamma), X)
            own = _of_scaled_products(graph, model, graph.row_sums(squares))
        scores = graph("Sub", graph("Mul", scores, 2.0), own)
    is_inside = graph("GreaterOrEqual", graph("Reshape", scores, [-1]), -boundary.rounding)
    graph.output("prediction", graph("Where", is_inside, 1, -1), TensorProto.INT64)
    graph.output("scores", scores, TensorProto.DOUBLE, 1)


def _classify(graph: _Graph, estimator: Any, scores: str) -> None:
    count, has_pairs = estimator.classes_.size, getattr(estimator, "_has_pairs", False)
    sigmoids = estimator._sigmoids if isinstance(estimator, LinearEstimator) else estimator._model.sigmoids
    first, second = (np.eye(count)[side] for side in np.triu_indices(count, 1)) if has_pairs else (np.empty(0),) * 2
    if sigmoids is not None:
        if getattr(estimator, "_is_joint", False):
            raise ValueError("The ONNX export cannot express Crammer-Singer probabilities.")
        positive = graph("Add", graph("Mul", scores, sigmoids[:, 0]), sigmoids[:, 1])
        positive = graph("Reciprocal", graph("Add", graph("Exp", graph("Neg", positive)), 1.0))
        if count == 2:
            merits = graph("Concat", graph("Sub", 1.0, positive), positive, axis=1)
        else:
            merits = _coupled(graph, positive, first, second) if has_pairs else positive
            merits = graph("Div", merits, graph.row_sums(merits))
    elif has_pairs:
        wins = graph.indicator(graph("Greater", scores, 0.0))
        merits = graph("Add", graph("MatMul", wins, first - second), second.sum(axis=0))
        if estimator.break_ties:
            sums = graph("MatMul", scores, first - second)
            merits = graph("Add", merits, graph("Div", sums, graph("Mul", graph("Add", graph("Abs", sums), 1.0), 3.0)))
    else:
        merits = graph("MatMul", scores, np.array([[-1.0, 1.0]])) if count == 2 else scores
    is_last_best = count == 2 and sigmoids is None and not isinstance(estimator, LinearEstimator)
    winners = graph("ArgMax", merits, axis=1, keepdims=0, select_last_index=is_last_best)
    labels = np.array(estimator.classes_.tolist())
    labels = labels.astype({"b": bool, "i": np.int64, "u": np.int64, "f": float}.get(labels.dtype.kind, str))
    graph.output(
        "prediction",
        graph("Gather", labels, winners),
        TensorProto.STRING if labels.dtype.kind == "U" else helper.np_dtype_to_tensor_dtype(labels.dtype),
    )
    graph.output("scores", scores, TensorProto.DOUBLE, len(first) or (1 if count == 2 else count))
    if sigmoids is not None:
        graph.output("probabilities", merits, TensorProto.DOUBLE, count)


def _coupled(graph: _Graph, positive: str, first: np.ndarray, second: np.ndarray) -> str:
    """A multiple of the coupled probabilities: (Q + 11') p = 1, by Gauss-Jordan elimination."""
    count = first.shape[1]
    wins = graph("Clip", positive, LEAST_PAIR_PROBABILITY, 1 - LEAST_PAIR_PROBABILITY)
    # Each pair adds to Q the outer product of (1 - r) at its first class and -r at its second.
    factors = graph("Sub", first, graph("Mul", graph("Unsqueeze", wins, [2]), first + second))
    # Built anew, since some runtimes fuse a Transpose and a MatMul into an operator that they have only in float32.
    transposed = graph("Sub", first.T, graph("Mul", graph("Unsqueeze", wins, [1]), (first + second).T))
    system = graph("Add", graph("MatMul", transposed, graph("MatMul", factors, np.eye(count, count + 1))), 1.0)
    for k in range(count):
        row = graph("Gather", system, [k], axis=1)
        row = graph("Div", row, graph("Gather", row, [k], axis=2))
        column = graph("Sub", graph("Gather", system, [k], axis=2), np.eye(count)[:, [k]])
        system = graph("Sub", system, graph("Mul", column, row))
    return graph("Gather", system, count, axis=2)
