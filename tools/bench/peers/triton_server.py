"""Triton Inference Server, which stores nothing, with dynamic batching and gRPC.

PyPI has the server only within nvidia-pytriton, and only with the Python backend. That backend runs
the model itself here, without PyTriton's relay to another process.
"""

import contextlib
import functools
import importlib.util
import os
import pickle
import shutil
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path

from peers.model_spec import ModelSpec, model_spec
from peers.producers import Pending, Submit, start_producers
from suite.processes import free_port, spawn, wait_until
from suite.setup import Failed, Settings, Setup, Skipped, require_modules
from suite.system import Run, System
from suite.works import Array, Work

SHARED_BYTES = 32 << 20  # for each instance; enough that it need not grow during a run
DTYPES = {"float32": "FP32", "uint8": "UINT8"}
# The model moves its own data to the GPU, so to Triton its instances are on the CPU.
CONFIG = """
backend: "python"
max_batch_size: {batch}
input {{ name: "x" data_type: TYPE_{dtype} dims: {shape} }}
output {{ name: "y" data_type: TYPE_FP32 dims: [{output_length}] }}
instance_group {{ count: {workers} kind: KIND_CPU }}
dynamic_batching {{ }}
"""


def _installation() -> Path:
    package = importlib.util.find_spec("pytriton")
    if not package or not package.origin:
        raise Skipped("nvidia-pytriton is not installed")
    return Path(package.origin).parent / "tritonserver"


def _link_backend(folder: Path) -> None:
    """Puts the stub for this Python beside the backend's library."""
    version = sysconfig.get_python_version()
    stub = _installation() / "python_backend_stubs" / version / "triton_python_backend_stub"
    if not stub.exists():
        raise Skipped(f"nvidia-pytriton has no backend for Python {version}")
    folder.mkdir(parents=True)
    for path in stub, *(_installation() / "backends/python").iterdir():
        (folder / path.name).symlink_to(path)


def _write_model(folder: Path, spec: ModelSpec, workers: int) -> None:
    work = spec.work
    (folder / "1").mkdir(parents=True)
    (folder / "spec.pickle").write_bytes(pickle.dumps(spec))
    shutil.copy(Path(__file__).with_name("triton_model.py"), folder / "1/model.py")
    (folder / "config.pbtxt").write_text(
        CONFIG.format(
            batch=spec.batch,
            dtype=DTYPES[work.dtype],
            shape=list(work.shape),
            output_length=work.output_length,
            workers=workers,
        )
    )


def _environment() -> dict[str, str]:
    """The backend embeds a Python of its own, which must find this one's library and packages."""
    libraries = [sysconfig.get_config_var("LIBDIR"), os.environ.get("LD_LIBRARY_PATH")]
    return os.environ | {
        "LD_LIBRARY_PATH": os.pathsep.join(filter(None, libraries)),
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
    }


def _connect(address: str, work: Work) -> Submit:
    """Builds the messages itself, which is cheaper than tritonclient's wrappers.

    Each job is a call of its own: a gRPC stream is no faster, and crashes this server under load.
    """
    import grpc
    from tritonclient.grpc import service_pb2, service_pb2_grpc

    channel = grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)])
    service = service_pb2_grpc.GRPCInferenceServiceStub(channel)
    tensor = {"name": "x", "datatype": DTYPES[work.dtype], "shape": [1, *work.shape]}
    template = service_pb2.ModelInferRequest(model_name="model", inputs=[tensor])

    def submit(inputs: Array) -> Pending:
        request = service_pb2.ModelInferRequest(raw_input_contents=[inputs.tobytes()])
        request.MergeFrom(template)
        call = service.ModelInfer.future(request)
        return lambda: bytes(call.result().raw_output_contents[0])

    return submit


def _complaints(log: Path) -> str:
    lines = (line for line in log.read_text().splitlines() if line[:1] not in "IW+|")
    return " ".join(lines)[:1000]


@contextlib.contextmanager
def _serve(folder: Path, port: int) -> Iterator[None]:
    root, log = _installation(), folder / "log"
    options = {
        "model-repository": folder / "models",
        "backend-directory": folder / "backends",
        "grpc-address": "127.0.0.1",
        "grpc-port": port,
        "allow-http": "false",
        "allow-metrics": "false",
    }
    command = [root / "bin/tritonserver", *(f"--{name}={value}" for name, value in options.items())]
    for setting in f"shm-region-prefix-name={folder.name}", f"shm-default-byte-size={SHARED_BYTES}":
        command.append(f"--backend-config=python,{setting}")
    try:
        with (
            open(log, "w") as file,
            spawn(*command, env=_environment(), stdout=file, stderr=file) as server,
        ):
            wait_until(lambda: "Started GRPCInferenceService" in log.read_text(), server)
            yield
    except Failed as error:
        raise Failed(f"{error}; Triton logged: {_complaints(log)}") from None
    finally:
        for region in Path("/dev/shm").glob(f"*{folder.name}*"):
            region.unlink()


@contextlib.contextmanager
def _start(setup: Setup, work: Work, most: Settings) -> Iterator[Run]:
    require_modules("tritonclient", "grpc")
    spec, port = model_spec(setup, work, most["batch"]), free_port()
    connect = functools.partial(_connect, f"127.0.0.1:{port}", work)
    with setup.folder() as folder:
        _link_backend(folder / "backends/python")
        _write_model(folder / "models/model", spec, most["workers"])
        with _serve(folder, port), start_producers(setup, work, most["producers"], connect) as run:
            yield run


TRITON = System("Triton, which is not durable", _start, ("workers", "batch"), length=0.5)
