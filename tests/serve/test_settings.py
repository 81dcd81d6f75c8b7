import datetime
import http.client
import ipaddress
import json
import socket
import ssl

import numpy as np
import pytest

from support import needs
from support.builder import Builder
from support.cli import run_tfhost
from support.serving import save, save_adder, serving
from tfhost.cli.serve import _models
from tfhost.errors import InvalidArgumentError
from tfhost.host import environment_of

grpc = needs.module("grpc")
config = needs.module("tfhost.serve.config")


def self_signed(folder):
    x509 = needs.module("cryptography.x509")
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=test"), datetime.timedelta(1)
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    signed = builder.add_extension(address, False).sign(key, hashes.SHA256())
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    (folder / "cert").write_bytes(signed.public_bytes(pem))
    (folder / "key").write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain))
    return folder / "cert", folder / "key"


def check_health(channel):
    with channel:
        return channel.unary_unary("/grpc.health.v1.Health/Check")(b"", timeout=100)


def secure_channel(server, *pem_files):
    credentials = grpc.ssl_channel_credentials(*(file.read_bytes() for file in pem_files))
    return grpc.secure_channel(server.grpc_target, credentials, [("grpc.enable_http_proxy", 0)])


def test_tls_with_client_certificates_on_both_ports(tmp_path):
    def get(context):
        connection = http.client.HTTPSConnection("127.0.0.1", server.rest_port, context=context)
        try:
            connection.request("GET", "/health/live")
            return connection.getresponse().status
        finally:
            connection.close()

    cert, key = self_signed(tmp_path)
    flags = ["--tls_cert", cert, "--tls_key", key, "--tls_client_ca", cert]
    with serving(save_adder(tmp_path / "m", 1), *flags) as server:
        context = ssl.create_default_context(cafile=cert)
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        with pytest.raises(OSError):
            get(context)
        context.load_cert_chain(cert, key)
        assert get(context) == 200
        with pytest.raises(grpc.RpcError):
            check_health(secure_channel(server, cert))
        assert check_health(secure_channel(server, cert, key, cert)) == b"\x08\x01"


def test_servings_own_tls_and_monitoring_files(tmp_path):
    cert, key = self_signed(tmp_path)
    fields = {"server_key": key.read_text(), "server_cert": cert.read_text()}
    (tmp_path / "ssl").write_text("".join(f"{k}: {json.dumps(v)}\n" for k, v in fields.items()))
    (tmp_path / "monitoring").write_text('prometheus_config { enable: true, path: "/metrics" }')
    flags = [f"--ssl_config_file={tmp_path}/ssl", f"--monitoring_config_file={tmp_path}/monitoring"]
    with serving(save_adder(tmp_path / "m", 1), *flags) as server:
        assert check_health(secure_channel(server, cert)) == b"\x08\x01"
        assert "covers only gRPC" in server.output
        assert "tfhost_model_version" in server.get("/metrics")
        server.get("/monitoring/prometheus/metrics", 404)


def test_precision_is_the_sessions(host, tmp_path):
    b, random = Builder(), np.random.default_rng(0)
    weights, x = (random.standard_normal((rows, 256), np.float32) for rows in (256, 8))
    given = b.input("x", [None, 256])
    model = save(tmp_path / "m", b, serving_default=({"x": given}, {"y": b.MatMul(given, weights)}))
    narrow = host.load_model(model, precision="int8")(x)["y"]
    assert np.abs(narrow - x @ weights).max() > 0.01
    with serving(model, "--precision", "int8") as server:
        served = server.post("m:predict", {"inputs": x.tolist()})["outputs"]
    np.testing.assert_allclose(served, narrow, atol=1e-4)


def test_a_port_in_use_and_a_missing_model_end_the_command(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        done = run_tfhost("serve", tmp_path, "--rest_api_port=0", f"--port={port}", status=1)
    assert f"--port: cannot listen on 127.0.0.1:{port}: Address already in use" in done.stderr
    done = run_tfhost("serve", "absent", "--rest_api_port=0", f"--port={port}", status=1)
    assert done.stderr.endswith("error: absent: there is no such file or directory\n")


@pytest.mark.parametrize(
    "uri", ["https://host/m.pb?sig=ab/SECRET", "ftp://user:a/SECRET@host/m/", "some/m.pbtxt"]
)
def test_a_models_name_holds_no_credential(uri):
    flags = dict.fromkeys(["model_base_path", "model_config_file", "model_name"])
    (model,) = _models(None, {**flags, "model": uri})
    assert (model.name, model.base_path) == ("m", uri)


@pytest.mark.parametrize(
    ("reader", "text", "message"),
    [
        ("read_models", "", "no model_config_list"),
        ("read_models", "model_config_list { config { name: 'a' } }", "needs a name and a base"),
        (
            "read_models",
            "model_config_list {" + "config { name: 'a' base_path: 'b' }" * 2 + "}",
            "listed twice",
        ),
        ("read_batching", "max_batch_size { value: 0 }", "at least 1"),
        ("read_batching", "max_batch_size: 8", "line 1"),
        ("read_batching", "allowed_batch_sizes: [2, 4]", "end at the largest batch size, 1000"),
        ("read_metrics_path", "prometheus_config { path: 'm' }", "must start with /"),
        ("read_tls", 'server_key: "SECRET\nSECRET"', "not an SSLConfig"),
        ("read_tls", 'server_key: "SECRET"', "needs a server_key and a server_cert"),
    ],
)
def test_bad_config_files(host, tmp_path, reader, text, message):
    (tmp_path / "file").write_text(text)
    with pytest.raises(InvalidArgumentError, match=f"file: .*{message}") as caught:
        getattr(config, reader)(environment_of(host).router, f"{tmp_path}/file")
    assert "SECRET" not in str(caught.value)
