"""Networks with open sizes.

Importers and tracers work at fixed shapes. So a model is imported at a few sizes, the *probes*.
Where the results differ only in their numbers, each number is replaced by the formula that gives
it at every probe. The network is then checked against the model at other sizes.
"""
