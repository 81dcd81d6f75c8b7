"""`tfhost serve`. Its flags are spelled as TensorFlow Serving's are."""

from __future__ import annotations

import gc
import logging
import os
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from tfhost.cli.options import F, checkpoint_option, comma_separated, precision_option
from tfhost.collector import collector_paused
from tfhost.environment import PASSES_VARIABLE
from tfhost.errors import Error, UnimplementedError, redacted
from tfhost.fs import uri as uris
from tfhost.host import Host, environment_of
from tfhost.terminal import printable

if TYPE_CHECKING:
    from tfhost.fs.router import Router
    from tfhost.graph.protos.serving_pb2 import ModelConfig
    from tfhost.serve.config import Tls

_PORTS = {"rest_api_port": 8501, "port": 8500}
# Serving's flags that mean nothing here. Its command lines work all the same.
_IGNORED = """
    allow_version_labels_for_unavailable_models enable_grpc_healthcheck_service
    enable_per_model_batching_parameters enable_profiler enable_serialization_as_tensor_content
    enable_signature_method_name_check flush_filesystem_caches grpc_max_threads mixed_precision
    num_load_threads num_request_iterations_for_warmup num_tflite_interpreters_per_pool
    num_tflite_pools num_unload_threads per_process_gpu_memory_fraction platform_config_file
    prefer_tflite_model remove_unused_fields_from_bundle_metagraph rest_api_num_threads
    skip_initialize_tpu tensorflow_inter_op_parallelism tensorflow_session_config_file
    thread_pool_factory_config_file use_saved_model xla_cpu_compilation_enabled
    xla_gpu_compilation_enabled
""".split()  # noqa: SIM905


class _ServingCommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Serving's switches are written `--name` or `--name=false`, where click takes one form."""
        switches = {p.opts[0] for p in self.params if p.metavar == "true|false"}
        ignored = {f"--{name}" for name in _IGNORED}
        joined: list[str] = []
        for arg in args:
            is_value = re.fullmatch(r"(?i)true|false|[\d.]+", arg)
            if is_value and joined and joined[-1] in switches | ignored:
                joined[-1] += f"={arg}"
            else:
                joined.append(arg)
        kept = []
        for arg in joined:
            if (name := arg.partition("=")[0]) in ignored:
                click.echo(f"warning: {name} does not apply to tfhost, and is ignored", err=True)
            else:
                kept.append(f"{arg}=true" if arg in switches else arg)
        return super().parse_args(ctx, kept)


def _flag(*names: str, default: Any, help: str, **settings: Any) -> Callable[[F], F]:
    if isinstance(default, bool):
        settings |= {"type": click.BOOL, "is_flag": False, "metavar": "true|false"}
    return click.option(*names, default=default, show_default=bool(default), help=help, **settings)


def _file(name: str, help: str) -> Callable[[F], F]:
    return click.option(name, metavar="FILE", help=help)


def _arguments(_: click.Context, __: click.Parameter, text: str) -> dict[str, int | str]:
    pairs = [item.partition("=") for item in text.split(",") if item]
    if not all(key and equals for key, equals, _value in pairs):
        raise click.BadParameter(f"{text!r} is not KEY=VALUE,KEY=VALUE")
    return {k: int(v) if v.removeprefix("-").isdecimal() else v for k, _equals, v in pairs}


_PORT = click.IntRange(0, 65535)


@click.command("serve", cls=_ServingCommand)
@click.argument("model", required=False)
@click.option("--model_name", metavar="NAME", help="By default, the name of MODEL's file.")
@click.option("--model_base_path", metavar="URI", help="A folder of numbered versions to watch.")
@_file("--model_config_file", "Several models, with their version policies and labels.")
@_flag("--model_config_file_poll_wait_seconds", default=0.0, help="How often to read it again.")
@_flag("--enable_reload_config", default=False, help="Let gRPC clients load models from any path.")
@_flag("--file_system_poll_wait_seconds", default=1.0, help="How often to look for new versions.")
@_flag("--max_num_load_retries", default=5, help="For a broken version that does not change.")
@_flag("--load_retry_interval_micros", default=60_000_000, help="The time between those tries.")
@_flag("--enable_model_warmup", default=True, help="Run each version before it is offered.")
@_flag("--host", default="127.0.0.1", metavar="ADDRESS", help="0.0.0.0 admits other machines.")
@click.option("--rest_api_port", type=_PORT, help="8501 by default; 0 turns REST off.")
@click.option("--port", type=_PORT, help="For gRPC: 8500 by default; 0 turns it off.")
@_file("--grpc_socket_path", "Serve gRPC on this Unix socket too.")
@_flag(
    "--grpc_channel_arguments",
    default="",
    metavar="K=V,K=V",
    callback=_arguments,
    help="For grpcio.",
)
@_flag("--rest_api_timeout_in_ms", default=30_000, help="A REST request's deadline; 0 for none.")
@_flag("--rest_api_enable_cors_support", default=False, help="Answer web pages of any origin.")
@_flag(
    "--max_request_bytes",
    default=64 << 20,
    type=click.IntRange(1, (1 << 31) - 1),
    help="The largest request.",
)
@_flag("--enable_batching", default=False, help="Run waiting requests as one batch.")
@_file("--batching_parameters_file", "The sizes and times of those batches.")
@_file("--monitoring_config_file", "Move the Prometheus metrics, or turn them off.")
@_file("--tls_cert", "A PEM certificate, for TLS on both ports.")
@_file("--tls_key", "Its key.")
@_file("--tls_client_ca", "Admit only clients with a certificate that this one signed.")
@_file("--ssl_config_file", "TLS for gRPC alone, in Serving's format.")
@click.option(
    "--saved_model_tags",
    "--tags",
    metavar="A,B",
    callback=comma_separated,
    help="Which graph of a SavedModel to use.",
)
@click.option(
    "--outputs",
    metavar="A,B",
    callback=comma_separated,
    help="Serve these tensors, and not the model's signatures.",
)
@checkpoint_option
@click.option(
    "--passes",
    metavar="plugins|A,B|none",
    default="plugins",
    envvar=PASSES_VARIABLE,
    help=f"Passes to apply to the graphs.  [default: ${PASSES_VARIABLE}, or plugins]",
)
@click.option(
    "--threads",
    "--tensorflow_intra_op_parallelism",
    "--tensorflow_session_parallelism",
    type=click.IntRange(min=0),
    metavar="N",
    help="Threads for each run.",
)
@precision_option
@click.option(
    "--no-native", "native", flag_value=False, default=True, help="Use NumPy kernels only."
)
@click.option("--allow-io", is_flag=True, help="Let the models' ops read and write any file.")
@click.pass_obj
def command(host: Host, /, **flags: Any) -> None:
    """Serve models over TensorFlow Serving's REST and gRPC APIs.

    MODEL is anything that `run` takes, or a folder of numbered versions.
    """
    try:
        with collector_paused():
            from tfhost.serve import config, log, server
            from tfhost.serve.servable import LoadOptions
            from tfhost.serve.versions import Retries
    except ModuleNotFoundError as error:
        raise UnimplementedError(
            f"serving needs the package {error.name}: install tfhost with the extra `serve`"
        ) from None

    # The modules live for ever, so the collection after each unload need not search them.
    gc.freeze()
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter())
    log.addHandler(handler)
    log.setLevel(logging.INFO)

    environment = environment_of(host)
    files = environment.router
    models = _models(files, flags)
    queueing = config.Queueing()
    if flags["enable_batching"]:
        queueing = config.read_batching(files, flags["batching_parameters_file"])
    elif flags["batching_parameters_file"]:
        raise click.UsageError("--batching_parameters_file needs --enable_batching")
    session = {name: flags[name] for name in ("passes", "native", "allow_io", "precision")}
    monitoring = flags["monitoring_config_file"]
    rest_port, grpc_port = _ports(flags)
    rest_tls, grpc_tls = _tls(files, flags)
    if grpc_tls and rest_port and not rest_tls:
        config.notice("--ssl_config_file covers only gRPC; for REST too, use --tls_cert")
    settings = server.Settings(
        models=models,
        needs_models=bool(flags["model"]),
        config_file=flags["model_config_file"],
        config_poll_seconds=flags["model_config_file_poll_wait_seconds"],
        allows_reload=flags["enable_reload_config"],
        load=LoadOptions(
            tags=flags["saved_model_tags"] or None,
            checkpoint=flags["checkpoint"],
            outputs=flags["outputs"],
            session={**session, "threads": flags["threads"] or None},
            queueing=queueing,
            warms_up=flags["enable_model_warmup"],
        ),
        retries=Retries(flags["max_num_load_retries"], flags["load_retry_interval_micros"] / 1e6),
        poll_seconds=flags["file_system_poll_wait_seconds"],
        host=flags["host"],
        max_request_bytes=flags["max_request_bytes"],
        rest_port=rest_port,
        rest_tls=rest_tls,
        rest_timeout=max(0, flags["rest_api_timeout_in_ms"]) / 1000 or None,
        allows_cors=flags["rest_api_enable_cors_support"],
        metrics_path=config.read_metrics_path(files, monitoring)
        if monitoring
        else config.METRICS_PATH,
        grpc_port=grpc_port,
        grpc_socket=flags["grpc_socket_path"],
        grpc_tls=grpc_tls,
        grpc_arguments=flags["grpc_channel_arguments"],
    )
    server.serve(environment, settings, click.echo)


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        level = f"{record.levelname.lower()}: " if record.levelno > logging.INFO else ""
        return f"{self.formatTime(record)} {level}{printable(record.getMessage())}"


def _models(files: Router, flags: dict[str, Any]) -> list[ModelConfig]:
    from tfhost.graph.protos.serving_pb2 import ModelConfig
    from tfhost.serve.config import read_models

    model, base, listed = flags["model"], flags["model_base_path"], flags["model_config_file"]
    if bool(model) == bool(base or listed):
        raise click.UsageError("give one of MODEL, --model_base_path and --model_config_file")
    # Serving's image always passes a name and a path, which a config file overrides.
    if listed:
        return read_models(files, listed)
    name = "default"
    if model:
        # Clients see the name, so it must hold no part of a password or a signed query.
        name = uris.file_name(redacted(model) if "://" in model else os.path.abspath(model))
        name = name.partition("?")[0].removesuffix(".pb").removesuffix(".pbtxt")
    return [ModelConfig(name=flags["model_name"] or name or "default", base_path=model or base)]


def _ports(flags: dict[str, Any]) -> list[int]:
    """REST's and gRPC's. A default one that is in use is left out, if the other was asked for."""
    from tfhost.serve.config import notice
    from tfhost.serve.listeners import check_port

    asked = [flags[name] for name in _PORTS if flags[name]]
    if len(set(asked)) < len(asked):
        raise click.UsageError("--port and --rest_api_port must differ")
    ports = []
    for name, default in _PORTS.items():
        port = flags[name] if flags[name] is not None else 0 if default in asked else default
        try:
            if port:
                check_port(flags["host"], port)
        except Error as error:
            if flags[name] or not asked:
                raise error.within(f"--{name}") from None
            notice(f"{error}; going on without it, as --{name} was not given")
            port = 0
        ports.append(port)
    if not (any(ports) or flags["grpc_socket_path"]):
        raise click.UsageError("both ports are turned off")
    return ports


def _tls(files: Router, flags: dict[str, Any]) -> tuple[Tls | None, Tls | None]:
    """REST's and gRPC's."""
    from tfhost.serve.config import Tls, read_tls
    from tfhost.serve.listeners import tls_context

    key, certificate, client_ca = (flags[f"tls_{name}"] for name in ("key", "cert", "client_ca"))
    if (key or certificate or client_ca) and not (key and certificate):
        raise click.UsageError("TLS needs both --tls_cert and --tls_key")
    both = None
    if key:
        authority = files.read_bytes(client_ca) if client_ca else None
        both = Tls(files.read_bytes(key), files.read_bytes(certificate), authority)
    grpc = read_tls(files, flags["ssl_config_file"]) if flags["ssl_config_file"] else both
    for tls in filter(None, {both, grpc}):
        tls_context(tls)  # gRPC would not say what is wrong with them.
    return both, grpc
