"""Carries a file's extended attributes and its ACL over to the file that replaces it."""

import errno
import os
import sys

# These describe the old content, and the kernel itself drops or renews them when a file is written.
_OF_THE_CONTENT = ("security.capability", "security.ima", "security.evm")
_COPYFILE_ACL_AND_XATTR = 0b101


def copy(folder: int, name: bytes, target: int) -> None:
    """Raises OSError rather than lose one. Call it before `fchmod`, since an ACL sets the mode too."""
    source = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    try:
        if sys.platform == "linux":
            wanted, inherited = _attributes(source), _attributes(target)
            for key, value in wanted.items() - inherited.items():
                os.setxattr(target, key, value)
            # A folder's default ACL must not open up a file that had none.
            if "system.posix_acl_access" in inherited.keys() - wanted.keys():
                os.removexattr(target, "system.posix_acl_access")
        else:
            import ctypes

            if ctypes.CDLL(None, use_errno=True).fcopyfile(source, target, None, _COPYFILE_ACL_AND_XATTR):
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise
    finally:
        os.close(source)


def _attributes(fd: int) -> dict[str, bytes]:
    return {key: os.getxattr(fd, key) for key in os.listxattr(fd) if key not in _OF_THE_CONTENT}
