"""Built from native/, whose headers say what `lib` holds."""

from typing import Any

ffi: Any
lib: Any
