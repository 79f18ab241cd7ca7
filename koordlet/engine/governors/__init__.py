"""The loops that act on measurements. Each asks a policy in qos/, and tells the engine."""
