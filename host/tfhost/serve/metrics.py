"""What Prometheus is told."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

if TYPE_CHECKING:
    from tfhost.serve.versions import Versions

_SECONDS = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30]


class Metrics(Collector):
    def __init__(self, models: Mapping[str, Versions]) -> None:
        self._models = models
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        registry.register(self)
        self.requests = Counter(
            "tfhost_requests",
            "Requests that were answered.",
            ["model", "method", "protocol", "status"],
            registry=registry,
        )
        self.latency = Histogram(
            "tfhost_request_seconds",
            "From a request's arrival to its answer.",
            ["model", "method", "protocol"],
            buckets=_SECONDS,
            registry=registry,
        )
        self.in_flight = Gauge(
            "tfhost_requests_in_flight", "Requests that wait or run.", registry=registry
        )
        self.batch_requests = Histogram(
            "tfhost_batch_requests",
            "Requests in each run of a model.",
            ["model"],
            buckets=[1 << power for power in range(9)],
            registry=registry,
        )
        self.loads = Counter(
            "tfhost_model_loads",
            "Attempts to load a version.",
            ["model", "outcome"],
            registry=registry,
        )

    def collect(self) -> Iterator[GaugeMetricFamily]:
        labels = ["model", "version"]
        family = GaugeMetricFamily("tfhost_model_version", "1 for each loaded one.", labels=labels)
        for name, model in self._models.items():
            for number in model.loaded:
                family.add_metric([name, str(number)], 1)
        yield family
