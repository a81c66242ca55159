"""Runs models on one runtime. It needs only NumPy and that runtime, since some have an environment of their own.

Each line of its input is a folder with model.onnx, inputs.npz and names.json. It answers with a line once a child
process has written outputs.npz and report.json there, or has crashed or used up its CPU time. log.txt has its output.
"""

import json
import os
import re
import resource
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

CPU_SECONDS = 60
SM8650 = "57"  # Snapdragon 8 Gen 3. The chip that the compiler assumes otherwise has no floating point.
Inputs = dict[str, np.ndarray]
# Each runtime's function imports it, and returns one of these. That runs model.onnx for the named outputs.
Runner = Callable[[Inputs, list[str]], dict[str, Any]]


def qnn() -> Runner:
    import onnxruntime as ort
    import onnxruntime_qnn as plugin

    def run(inputs: Inputs, outputs: list[str]) -> dict[str, Any]:
        ort.register_execution_provider_library(plugin.EP_NAME, plugin.get_library_path())
        options = ort.SessionOptions()
        options.enable_profiling, options.intra_op_num_threads = True, 1
        devices = [device for device in ort.get_ep_devices() if device.ep_name == plugin.EP_NAME]
        options.add_provider_for_devices(devices, {"backend_path": plugin.get_qnn_htp_path(), "soc_model": SM8650})
        session = ort.InferenceSession("model.onnx", options, enable_fallback=False)
        results = session.run(outputs, inputs)
        nodes = [
            event["args"] for event in json.loads(Path(session.end_profiling()).read_text()) if event["cat"] == "Node"
        ]
        return dict(outputs=results, on_cpu=[node["op_name"] for node in nodes if node["provider"] != plugin.EP_NAME])

    return run


def rknn() -> Runner:
    from rknn.api import RKNN

    def run(inputs: Inputs, _: list[str]) -> dict[str, Any]:
        compiler = RKNN(verbose=True)
        compiler.config(target_platform="rk3588")
        if compiler.load_onnx("model.onnx") or compiler.build(do_quantization=False) or compiler.init_runtime():
            raise RuntimeError("the model does not compile")
        results = compiler.inference(list(inputs.values()), data_format=["nchw"] * len(inputs))
        sys.stdout.flush()
        layers = re.findall(r"\] \d+ +(\w+) +(\w+) +(CPU|NPU|GPU) .*? \d+/\d+/(\d+) ", Path("log.txt").read_text())
        on_cpu = [f"{op}:{kind}" for op, kind, unit, _ in layers if unit != "NPU" and not op.endswith("putOperator")]
        return dict(outputs=results, on_cpu=on_cpu, cycles=sum(int(layer[-1]) for layer in layers))

    return run


def opencv() -> Runner:
    import cv2

    def run(inputs: Inputs, outputs: list[str]) -> dict[str, Any]:
        cv2.setNumThreads(1)
        net = cv2.dnn.readNetFromONNX("model.onnx")
        for name, x in inputs.items():
            if cv2.__version__.startswith("4."):  # it has only floats, and would take three axes for an image
                x = cv2.Mat(x.astype(np.float32), wrap_channels=False)
            net.setInput(x, name)
        return dict(outputs=list(net.forward(outputs)))

    return run


def mnn() -> Runner:
    import _tools  # the converter, without the wrapper that reports its use
    import MNN

    def run(inputs: Inputs, outputs: list[str]) -> dict[str, Any]:
        _tools.mnnconvert(
            ["", "-f", "ONNX", "--modelFile", "model.onnx", "--MNNModel", "model.mnn", "--keepInputFormat=1"]
        )
        module = MNN.nn.load_module_from_file(
            "model.mnn", list(inputs), outputs, precision_mode=MNN.expr.PrecisionMode.High, thread_num=1
        )
        arrays = [x.astype(np.float32 if x.dtype.kind == "f" else np.int32) for x in inputs.values()]
        kinds = [MNN.expr.float if x.dtype.kind == "f" else MNN.expr.int for x in arrays]
        fed = [MNN.expr.const(x, list(x.shape), MNN.expr.NCHW, kind) for x, kind in zip(arrays, kinds, strict=True)]
        results = [MNN.expr.convert(y, MNN.expr.NCHW) for y in module.forward(fed)]  # they own what read() returns
        return dict(outputs=[np.array(y.read()) for y in results])

    return run


def tract() -> Runner:
    import tract

    def run(inputs: Inputs, _: list[str]) -> dict[str, Any]:
        model = tract.onnx().load("model.onnx")
        for i, x in enumerate(inputs.values()):
            kind = "bool" if x.dtype == bool else f"{x.dtype.kind}{8 * x.itemsize}"
            model.set_input_fact(i, ",".join([*map(str, x.shape), kind]))
        return dict(outputs=[y.to_numpy() for y in model.into_model().into_runnable().run(list(inputs.values()))])

    return run


def _work(run: Runner, folder: str) -> None:
    os.chdir(folder)
    log = os.open("log.txt", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    for stream in (1, 2):
        os.dup2(log, stream)
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    inputs, outputs = json.loads(Path("names.json").read_text())
    report = run(dict(zip(inputs, np.load("inputs.npz").values(), strict=True)), outputs)
    np.savez("outputs.npz", *report.pop("outputs"))
    Path("report.json").write_text(json.dumps(report))


if __name__ == "__main__":
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # some runtimes print as they are imported
    runner = globals()[sys.argv[1]]()
    for line in sys.stdin:
        if not (child := os.fork()):
            try:
                _work(runner, line.rstrip("\n"))
            except BaseException:
                traceback.print_exc()
            os._exit(0)
        print(os.waitpid(child, 0)[1], file=answers, flush=True)
