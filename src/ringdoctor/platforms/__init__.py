"""What differs between operating systems, apart from the commands in `sources`."""

from ringdoctor.platforms.linux import Linux
from ringdoctor.platforms.macos import MacOS
from ringdoctor.platforms.platform import Platform

LINUX, MACOS = Linux(), MacOS()
_BY_NAME = {platform.name: platform for platform in (LINUX, MACOS)}
_UNKNOWN = Platform()


def platform_named(name: str) -> Platform:
    return _BY_NAME.get(name, _UNKNOWN)
