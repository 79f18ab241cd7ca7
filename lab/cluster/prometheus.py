"""Debian's Prometheus, on loopback, scraping one target."""

import json
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlencode

from lab import programs
from lab.koordlet import http_get
from lab.process import Daemon, LabError, free_port, run


def promtool(*words: str | Path, stdin: str = "") -> str:
    return run(programs.find_prometheus() / "promtool", *words, stdin=stdin)


class Prometheus:
    def __init__(self, home: Path, target_port: int, rules: Path, route: str) -> None:
        home.mkdir()
        job = {
            "job_name": "koordlet",
            "metrics_path": route,
            "static_configs": [{"targets": [f"127.0.0.1:{target_port}"]}],
        }
        timing = {"scrape_interval": "1s", "evaluation_interval": "1s"}
        config = {"global": timing, "rule_files": [str(rules)], "scrape_configs": [job]}
        (home / "config.yaml").write_text(json.dumps(config))
        self._home = home

    def __enter__(self) -> Self:
        self._port = free_port()
        argv = [
            str(programs.find_prometheus() / "prometheus"),
            f"--config.file={self._home}/config.yaml",
            f"--storage.tsdb.path={self._home}/data",
            f"--web.listen-address=127.0.0.1:{self._port}",
        ]
        self._daemon = Daemon(argv, self._home / "prometheus.log")
        try:
            self._daemon.wait_ready(lambda: http_get(self._port, "/-/ready")[0] == 200)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._daemon.stop(grace=0)

    def ask(self, route: str, **query: str) -> Any:
        status, body = http_get(self._port, f"/api/v1/{route}?{urlencode(query)}")
        if status != 200:
            raise LabError(f"{query}: {body}")
        return json.loads(body)["data"]

    def values(self, expression: str) -> list[float]:
        return [float(one["value"][1]) for one in self.ask("query", query=expression)["result"]]
