"""Bit-exact models of NVIDIA, AMD and Intel matrix instructions, and backends that run them."""

import lazy_loader

__version__ = "0.1.0"

# __init__.pyi lists the public names. Each is imported when first used, which keeps start-up short.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__all__.remove("torch")  # `import *` must not need it
