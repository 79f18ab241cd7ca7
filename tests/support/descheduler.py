import json


def descheduling(migration=None, balance=None, defragmentation=None, **overall):
    """A DeschedulerConfiguration, as text."""
    plugins = {"MigrationController": migration or {}} | (
        {"LowNodeLoad": balance} if balance else {}
    )
    if defragmentation is not None:
        plugins["GPUDefragmentation"] = defragmentation
    profile = {
        "plugins": {"balance": {"enabled": [{"name": name} for name in plugins]}},
        "pluginConfig": [{"name": name, "args": args} for name, args in plugins.items()],
    }
    about = {"apiVersion": "descheduler/v1alpha2", "kind": "DeschedulerConfiguration"}
    return json.dumps(about | {"deschedulingInterval": "300ms", "profiles": [profile], **overall})
