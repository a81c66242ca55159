#!/usr/bin/env python3
"""An opdock plugin in Python, which needs only grpcio and protobuf. docs/protocol.md describes what it speaks.

It lowers `example::shrink(Tensor x, float limit=0.5)` to ONNX's Shrink, and infers `com.example::Same`.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import grpc  # type: ignore[import-untyped]
from google.protobuf import descriptor_pb2, message_factory
from google.protobuf.descriptor_pool import DescriptorPool

PROTOCOL_VERSION = 1

# The fields of plugin.proto and onnx.proto that this plugin uses; a reader passes over the others. A * marks a
# repeated field, and enums are their numbers. A larger plugin would run protoc on the two files instead.
MESSAGES = {
    "Empty": "",
    "Description": "string name=1, string version=2, *Rule rules=3",
    "Rule": "int32 kind=1, string op=2, int32 since=3, *string examples=8, string schema=10",
    "Questions": "*Question questions=2",
    "Question": "LowerQuestion lower=1, InferQuestion infer=3",
    "Answers": "*Answer answers=1",
    "Answer": "LowerAnswer lower=1, InferAnswer infer=3, Failure failure=4",
    "Failure": "int32 kind=1, string message=2",
    "Fact": "int32 kind=1, int32 type=2, bool ranked=3, *string dims=4",
    "Call": "*Argument arguments=2",
    "Argument": "string name=1, int32 kind=2, int64 int=3, double float=4",
    "LowerQuestion": "Call call=3, *Fact inputs=4",
    "LowerAnswer": "*Step steps=1, *int32 results=3",
    "Step": "*int32 inputs=1, int32 outputs=2, Node node=4",
    "Node": "string op_type=4, *Attribute attribute=5",
    "Attribute": "string name=1, float f=2, int32 type=20",
    "InferQuestion": "*Fact facts=1, *Form forms=2, *int32 nodes=3, *int32 inputs=4",
    "Form": "int32 inputs=3, int32 outputs=4",
    "InferAnswer": "int32 nodes=1, *int32 outputs=2, *Fact facts=3, Failure failure=4",
}
RULE_LOWER, RULE_SHAPE = 1, 2
DECLINED, INVALID = 1, 2
ARGUMENT_INT, ARGUMENT_FLOAT, ARGUMENT_TENSOR = 1, 2, 6
ATTRIBUTE_FLOAT = 1
FLOAT32 = 1

RULES = [
    {
        "kind": RULE_LOWER,
        "op": "example::shrink",
        "since": 9,
        "schema": "(Tensor x, float limit=0.5) -> Tensor",
        "examples": ["example::shrink(x: f32[B,4], limit=0.25)"],
    },
    {"kind": RULE_SHAPE, "op": "com.example::Same", "examples": ["com.example::Same(x: f32[B,4])"]},
]


def lower(question: Any) -> dict[str, Any]:
    """Answers for the one lowering rule."""
    # A caller may leave out the names of leading arguments, and any argument that has a default.
    given = {argument.name or ("x", "limit")[min(i, 1)]: argument for i, argument in enumerate(question.call.arguments)}
    x, limit = given.pop("x", None), given.pop("limit", None)
    if given or len(question.call.arguments) > 2 or x is None or x.kind != ARGUMENT_TENSOR:
        return {"failure": {"kind": INVALID, "message": "it takes a tensor x and a number limit"}}
    if question.inputs[x.int].type != FLOAT32:
        return {"failure": {"kind": DECLINED, "message": "x must be float32"}}
    value = 0.5 if limit is None else {ARGUMENT_INT: limit.int, ARGUMENT_FLOAT: limit.float}.get(limit.kind)
    if value is None:
        return {"failure": {"kind": DECLINED, "message": "limit must be a constant"}}
    attributes = [{"name": name, "type": ATTRIBUTE_FLOAT, "f": value} for name in ("bias", "lambd")]
    step = {"inputs": [x.int], "outputs": 1, "node": {"op_type": "Shrink", "attribute": attributes}}
    # The call's inputs are numbered first, so the step's output comes right after them.
    return {"lower": {"steps": [step], "results": [len(question.inputs)]}}


def infer(question: Any) -> dict[str, Any]:
    """Walks a region of nodes, all of the one shape rule. A node may read the outputs of those before it."""
    values = list(question.facts)
    answer: dict[str, Any] = {"nodes": 0, "outputs": [], "facts": []}
    for i, index in enumerate(question.nodes):
        form = question.forms[index]
        if (form.inputs, form.outputs) != (1, 1) or question.inputs[i] < 0:
            return {"infer": {**answer, "failure": {"kind": INVALID, "message": "it has one input and output"}}}
        like = values[question.inputs[i]]
        answer["nodes"] += 1
        answer["outputs"].append(len(values))  # Each output gets a fact of its own, after those of the question.
        # A copy without the elements, which the operator may change.
        answer["facts"].append({"kind": like.kind, "type": like.type, "ranked": like.ranked, "dims": like.dims})
        values.append(like)
    return {"infer": answer}


def describe(_request: Any) -> dict[str, Any]:
    return {"name": "shrink", "version": "1.0", "rules": RULES}


def ask(batch: Any) -> dict[str, Any]:
    return {"answers": [lower(q.lower) if q.HasField("lower") else infer(q.infer) for q in batch.questions]}


def message_classes() -> dict[str, Any]:
    """Builds a protobuf class for each entry of MESSAGES."""
    field_type = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="subset.proto", syntax="proto2")
    for message_name, fields in MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for text in filter(None, fields.split(", ")):
            kind, name, number = text.lstrip("*").replace("=", " ").split()
            label = field_type.LABEL_REPEATED if text.startswith("*") else field_type.LABEL_OPTIONAL
            field = message.field.add(name=name, number=int(number), label=label)
            if kind in MESSAGES:
                field.type, field.type_name = field_type.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = field_type.Type.Value(f"TYPE_{kind.upper()}")
    pool = DescriptorPool()
    pool.Add(file)
    return {name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in MESSAGES}


def main() -> None:
    if os.environ.get("OPDOCK_PLUGIN") != "operator-rules":
        raise SystemExit("this is a plugin, for opdock to start; try: opdock plugin check " + __file__)
    classes = message_classes()

    def method(answer: Callable[[Any], dict[str, Any]], request: str, reply: str) -> Any:
        return grpc.unary_unary_rpc_method_handler(
            lambda message, _context: classes[reply](**answer(message)),
            request_deserializer=classes[request].FromString,
            response_serializer=classes[reply].SerializeToString,
        )

    methods = {"Describe": method(describe, "Empty", "Description"), "Ask": method(ask, "Questions", "Answers")}
    server = grpc.server(
        ThreadPoolExecutor(max_workers=4),
        handlers=[grpc.method_handlers_generic_handler("opdock.v1.Plugin", methods)],
        options=[("grpc.max_receive_message_length", 256 << 20)],
    )
    socket = os.path.join(os.environ["PLUGIN_UNIX_SOCKET_DIR"], "socket")
    server.add_insecure_port(f"unix:{socket}")
    server.start()
    print(f"1|{PROTOCOL_VERSION}|unix|{socket}|grpc", flush=True)
    os.read(int(os.environ["OPDOCK_LIFELINE_FD"]), 1)  # returns when the host is gone
    os._exit(0)


if __name__ == "__main__":
    main()
