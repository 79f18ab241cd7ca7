"""The gRPC messages that koordlet uses. `make proto` generates the _pb2 files."""
