"""How graphs are run: by NumPy, by Numba kernels, or by PyTensor's compiler."""
