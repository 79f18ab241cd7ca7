import os
import time

# Under emulation everything is many times slower. This only lengthens how long a test may wait.
PATIENCE = float(os.environ.get("KOORDLET_TEST_PATIENCE", "1"))


def becomes(read, expected, timeout_s=10):
    """Assert that `read()` comes to return `expected`. A missing file or series is "not yet"."""
    deadline = time.monotonic() + timeout_s * PATIENCE
    while True:
        try:
            actual = read()
        except (OSError, LookupError) as error:
            actual = error
        if actual == expected or time.monotonic() > deadline:
            break
        time.sleep(0.02 * PATIENCE)
    assert actual == expected


def stays(read, expected, seconds=0.6):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        assert read() == expected
        time.sleep(0.02)
    assert read() == expected
