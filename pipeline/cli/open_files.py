"""Each stream needs sockets, and the usual soft limit is 256 or 1024."""

import contextlib
import resource


def raise_open_file_limit(wanted: int) -> int:
    """Raise the soft limit toward `wanted`, and return how many of those may now be open."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY or soft >= wanted:
        return wanted
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (wanted if hard == resource.RLIM_INFINITY else min(wanted, hard), hard)
        )
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]
