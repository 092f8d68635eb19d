"""Simulation studies of methods that find subpopulations in astronomical catalogues."""

import lazy_loader

# `__init__.pyi` lists the public names, each of which is imported on first use.
_import_name, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__all__.remove("list")  # a star import must not shadow the builtin


def __getattr__(name: str) -> object:
    if name == "__version__":  # also on first use, since parsing the metadata slows start-up
        from importlib import metadata

        return globals().setdefault(name, metadata.version("popstudy"))  # cached as an attribute
    return _import_name(name)
