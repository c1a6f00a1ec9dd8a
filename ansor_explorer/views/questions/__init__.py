"""The views. Each file is found by the registry; `labextension/src/protocol.ts` types its JSON."""
