"""TVM in and out: definitions to graphs and back, programs to kernels."""
