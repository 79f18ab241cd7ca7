from tests.unit.conftest import cgroups, home, runtime, stopped  # noqa: F401
