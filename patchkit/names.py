"""C++ names as people read them."""


def demangle(name: str) -> str:
    """The name itself if it is not a mangled one."""
    if not name.startswith("_Z"):
        return name
    import pycxxfilt  # here, because most commands show no such name

    try:
        return pycxxfilt.demangle(name) or name
    except ValueError:
        return name
