"""ONNX models in. `converting` walks the graph, and the `operators` are those that TVM lacks."""
